"""CSV and TSV. The delimiter, and whether `"` quotes, are found from the content."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace

from official_bert.errors import BertError, log
from official_bert.io import text_files
from official_bert.io.limits import MAX_CELL_CHARACTERS
from official_bert.io.tables import header
from official_bert.io.tables.table import Row, Table

_DELIMITERS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "|"}  # the first wins a tie
_NO_DELIMITER = "\ud800"  # a lone surrogate, which no text file can hold
_STAND_IN = "\ud801"  # for a delimiter of several characters, as `csv` takes only one
_NAMED = {"space": " ", "\\t": "\t"} | {name: mark for mark, name in _DELIMITERS.items()}
_FORMATS = {",": "CSV", "\t": "TSV", None: "one column"}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_CODE_FENCE = re.compile(r"\s*```+ ?\w*\s*")
_LONE_CR = re.compile(r"\r(?!\r*\n|\r*$)")


def named(flag: str | None) -> str | None:
    """The delimiter that a value of `--delimiter` stands for."""
    if flag is None:
        return None
    delimiter = _NAMED.get(flag.lower(), flag.replace("\\t", "\t"))
    if not delimiter or delimiter.isalnum() or re.search('["\r\n\ud800-\udfff]', delimiter):
        raise BertError(
            f"--delimiter is {flag[:40]!r}, which cannot separate columns. Give tab, space, or "
            "marks such as ; or ||| (in quotes, for the shell)."
        )
    return delimiter


def _without_fence(path: str, rows: Iterator[Row]) -> Iterator[Row]:
    """Drops the Markdown code fence that a table copied from a chat or a README may bring."""
    fences: list[int] = []
    for index, row in enumerate(rows):
        if len(fences) == 2:
            raise BertError(
                f"{path}, line {row.line}: text follows the ``` that ends the table on line "
                f"{fences[1]}. Remove it, and both lines of ```."
            )
        # A line of introduction may come first.
        if (fences or index < 2) and len(row.cells) == 1 and _CODE_FENCE.fullmatch(row.cells[0]):
            fences.append(row.line)
        else:
            yield row


@dataclass(frozen=True)
class _Dialect:
    path: str
    encoding: str | None
    delimiter: str = _NO_DELIMITER
    quoted: bool = True

    def lines(self) -> Iterator[str]:
        for line in text_files.read_lines_with_ends(self.path, self.encoding):
            for part in _LONE_CR.split(line) if "\r" in line else (line,):
                yield part.rstrip("\r\n") + "\n"

    def rows(self, strict: bool = True) -> Iterator[Row]:
        """Every row that is not empty."""
        return _without_fence(self.path, self._rows(strict))

    def _rows(self, strict: bool) -> Iterator[Row]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        is_long = len(self.delimiter) > 1
        lines = self.lines()
        reader = csv.reader(
            (line.replace(self.delimiter, _STAND_IN) for line in lines) if is_long else lines,
            delimiter=_STAND_IN if is_long else self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        line = 1
        try:
            for cells in reader:
                if is_long:
                    cells = [cell.replace(_STAND_IN, self.delimiter) for cell in cells]
                is_hint = line == 1 and _EXCEL_HINT.fullmatch(self.delimiter.join(cells))
                if not header.is_empty(cells) and not is_hint:
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            too_long = f"a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters, or "
            cause = too_long if "field limit" in str(error) else ""
            raise BertError(
                f'{self.path}, line {line}: {cause}a cell that starts with " does not end with '
                'one. Put the whole cell in quotes, and write each " inside it as "".'
            ) from error

    def head(self) -> list[Row]:
        return list(itertools.islice(self.rows(strict=False), header.HEAD_ROWS))


def _fit(dialect: _Dialect, names: Set[str]) -> tuple[int, bool, float]:
    """Expected names in the header; whether there are columns; the fraction of rows that agree."""
    head = dialect.head()
    start = header.find_start(dialect.path, head, names)
    widths = [len(row.cells) for row in head if row.line >= start.row.line]
    width = len(start.row.cells) if start.matched_names else statistics.mode(widths)
    agreement = widths.count(width) / len(widths)
    has_columns = width > 1 and (start.matched_names > 0 or agreement > 0.8 or min(widths) > 1)
    return start.matched_names, has_columns, round(agreement, 1)


def _find_delimiter(file: _Dialect, names: Set[str], usual: str | None) -> str:
    """Sniffers such as clevercsv ignore column names, and split a column of prose at its commas."""
    sample = "".join(itertools.islice(file.lines(), header.HEAD_ROWS))
    if (hint := _EXCEL_HINT.fullmatch(sample.partition("\n")[0])) and hint[1] in _DELIMITERS:
        return hint[1]
    fits = {_NO_DELIMITER: _fit(replace(file, quoted=usual == ","), names)}
    for delimiter in filter(sample.__contains__, _DELIMITERS):
        quotings = (True, False) if delimiter == "\t" else (True,)
        fit = max(_fit(replace(file, delimiter=delimiter, quoted=q), names) for q in quotings)
        # In prose, a space follows each comma.
        is_prose = not usual or not re.search(re.escape(delimiter) + r'(?! [^"])', sample)
        if fit[1] and (fit[0] or delimiter == "\t" or not is_prose):
            fits[delimiter] = fit
    return max(fits, key=lambda d: (fits[d], d == "\t", d == usual))


def _uses_quotes(dialect: _Dialect, usual: str | None) -> bool:
    """Spreadsheets quote a TSV's cells and most programs do not, so the whole file decides."""
    if dialect.delimiter in (",", ";", "|"):
        return True
    if dialect.delimiter == _NO_DELIMITER and usual is None:
        return False
    try:
        return not any(_spans_rows(row, dialect.delimiter) for row in dialect.rows())
    except BertError:
        return False


def _spans_rows(row: Row, delimiter: str) -> bool:
    """Whether each line of a quoted row is as wide as a row, as when two stray quotes pair up."""
    text = delimiter.join(row.cells)
    if "\n" not in text or len(row.cells) < 2:
        return False
    return all(line.count(delimiter) == len(row.cells) - 1 for line in text.split("\n") if line)


def open_delimited(
    path: str, names: Set[str], usual: str | None, encoding: str | None, delimiter: str | None
) -> Table:
    """`usual` is the delimiter that the file's name suggests; None for plain text."""
    file = _Dialect(path, encoding)
    if delimiter and not any(
        delimiter in line for line in itertools.islice(file.lines(), header.HEAD_ROWS)
    ):
        log.warning(f"{path} has no {delimiter!r} in its first lines, so --delimiter is not used.")
        delimiter = None
    delimiter = delimiter or _find_delimiter(file, names, usual)
    dialect = _Dialect(path, encoding, delimiter)
    dialect = replace(dialect, quoted=_uses_quotes(dialect, usual))
    rest = itertools.islice(dialect.rows(), header.HEAD_ROWS, None)
    start = header.find_start(path, dialect.head(), names, rest)
    spills = header.Spills(f"{path}, line", start)
    width = len(start.columns)
    needed = header.used_width(start.row.cells) if start.is_header else width

    name = _DELIMITERS.get(delimiter, repr(delimiter))

    def rows() -> Iterator[Row]:
        for row in spills.watch(start.data(dialect.rows())):
            cells = row.cells
            if len(cells) == width:
                yield row
            elif len(cells) >= needed and header.is_empty(cells[width:]):
                yield header.padded(row, width)
            else:
                raise BertError(
                    f"{path}, line {row.line}: {len(cells)} column(s), but the table has {width}. "
                    f"Look for a missing cell, or a {name} or line break in a "
                    "text that is not in quotes."
                )

    found = None if delimiter == _NO_DELIMITER else delimiter
    kind = _FORMATS.get(found, f"columns separated by {found!r}")
    return Table(path, start.columns, rows, start.is_header, "line", found, kind, start.header_line)
