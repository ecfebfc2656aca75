"""CSV and TSV. The delimiter, and whether `"` quotes, are found from the content."""

import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator, Set

from official_bert.errors import BertError
from official_bert.io import text_files
from official_bert.io.tables import header
from official_bert.io.tables.table import Row, Table

MAX_CELL_CHARACTERS = 16 << 20

_DELIMITERS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "|"}  # the first wins a tie
_NO_DELIMITER = "\ud800"  # half a surrogate pair, which no text file can hold
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_CODE_FENCE = re.compile(r"\s*```+ ?\w*\s*")
_LONE_CR = re.compile(r"\r(?!\r*\n|\r*$)")


def _lines(path: str) -> Iterator[str]:
    for line in text_files.read_lines_with_ends(path):
        for part in _LONE_CR.split(line) if "\r" in line else (line,):
            yield part.rstrip("\r\n") + "\n"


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


@dataclasses.dataclass(frozen=True)
class _Dialect:
    path: str
    delimiter: str
    quoted: bool = True

    def rows(self, strict: bool = True) -> Iterator[Row]:
        """Every row that is not empty."""
        return _without_fence(self.path, self._rows(strict))

    def _rows(self, strict: bool) -> Iterator[Row]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        reader = csv.reader(
            _lines(self.path),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        line = 1
        try:
            for cells in reader:
                is_hint = line == 1 and _EXCEL_HINT.fullmatch(self.delimiter.join(cells))
                if not header.is_empty(cells) and not is_hint:
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                cause = f"a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters, or "
            else:
                cause = ""
            raise BertError(
                f'{self.path}, line {line}: {cause}a cell that starts with " does not end with '
                'one. Put the whole cell in quotes, and write each " inside it as "".'
            ) from error

    def head(self) -> list[Row]:
        return list(itertools.islice(self.rows(strict=False), header.HEAD_ROWS))


def _fit(dialect: _Dialect, names: Set[str]) -> tuple[int, bool, float]:
    """Expected names in the header; whether there are columns; the share of rows that agree."""
    head = dialect.head()
    start = header.find_start(dialect.path, head, names)
    widths = [len(row.cells) for row in head if row.line >= start.row.line]
    if start.known_names:
        width = len(start.row.cells)
        return start.known_names, width > 1, widths.count(width) / len(widths)
    width, count = collections.Counter(widths).most_common(1)[0]
    share = count / len(widths)
    return 0, width > 1 and (share > 0.8 or min(widths) > 1), share


def _is_prose(dialect: _Dialect) -> bool:
    """Whether a space follows each delimiter, as it does a comma in a sentence."""
    lines = itertools.islice(_lines(dialect.path), header.HEAD_ROWS)
    bare = re.compile(re.escape(dialect.delimiter) + r'(?! [^"])')
    return dialect.delimiter != "\t" and not any(map(bare.search, lines))


def _find_delimiter(path: str, names: Set[str], usual: str | None) -> str:
    sample = "".join(itertools.islice(_lines(path), header.HEAD_ROWS))
    if (hint := _EXCEL_HINT.fullmatch(sample.partition("\n")[0])) and hint[1] in _DELIMITERS:
        return hint[1]
    fits = {_NO_DELIMITER: _fit(_Dialect(path, _NO_DELIMITER, quoted=usual == ","), names)}
    for delimiter in filter(sample.__contains__, _DELIMITERS):
        dialects = [_Dialect(path, delimiter), _Dialect(path, delimiter, quoted=False)]
        fit = max(_fit(dialect, names) for dialect in dialects[: 1 + (delimiter == "\t")])
        if fit[1] and (fit[0] or delimiter == "\t" or (usual and not _is_prose(dialects[0]))):
            fits[delimiter] = fit
    return max(fits, key=lambda d: (*fits[d][:2], round(fits[d][2], 1), d == "\t", d == usual))


def _uses_quotes(path: str, delimiter: str, usual: str | None) -> bool:
    """Spreadsheets quote a TSV's cells and most programs do not, so the whole file decides."""
    if delimiter not in ("\t", _NO_DELIMITER):
        return True
    if delimiter == _NO_DELIMITER and usual is None:
        return False
    try:
        spanning = [row for row in _Dialect(path, delimiter).rows() if _spans_rows(row)][:1]
    except BertError:
        return False
    return not spanning


def _spans_rows(row: Row) -> bool:
    """Whether each line of a quoted row is as wide as a row, as when two stray quotes pair up."""
    text = "\t".join(row.cells)
    if "\n" not in text or len(row.cells) < 2:
        return False
    return all(line.count("\t") == len(row.cells) - 1 for line in text.split("\n") if line)


def open_delimited(path: str, names: Set[str], usual: str | None) -> Table:
    """`usual` is the delimiter that the file's name suggests; None for plain text."""
    delimiter = _find_delimiter(path, names, usual)
    dialect = _Dialect(path, delimiter, _uses_quotes(path, delimiter, usual))
    start = header.find_start(path, dialect.head(), names)
    width = len(start.columns)
    needed = header.used_width(start.row.cells) if start.is_header else width

    def rows() -> Iterator[Row]:
        for row in start.data(dialect.rows()):
            cells = row.cells
            if len(cells) == width:
                yield row
            elif len(cells) >= needed and header.is_empty(cells[width:]):
                yield Row(row.line, cells[:width] + [""] * (width - len(cells)))
            else:
                raise BertError(
                    f"{path}, line {row.line}: {len(cells)} column(s), but the table has {width}. "
                    f"Look for a missing cell, or a {_DELIMITERS[delimiter]} or line break in a "
                    "text that is not in quotes."
                )

    known = delimiter if delimiter in _DELIMITERS else None
    return Table(path, start.columns, rows, start.is_header, delimiter=known)
