"""What `extract_features.py` reads: a text on each line, as in 2018, or a table's column."""

import contextlib
from collections.abc import Callable, Iterator

from official_bert.batching.windows import TextPair
from official_bert.errors import BertError, log, require
from official_bert.io import files, formats, sources, text_files
from official_bert.io.tables import Table
from official_bert.tasks.embedding.settings import FeatureSettings

_PAIR_SEPARATOR = " ||| "


def _lines(path: str, encoding: str | None) -> Iterator[TextPair]:
    """A text a line, or a pair separated by the last ` ||| `. An empty line is an empty text."""
    for line in text_files.read_lines(path, encoding=encoding):
        first, separator, second = line.strip().rpartition(_PAIR_SEPARATOR)
        yield (first, second) if separator else (second, None)


def _table(settings: FeatureSettings) -> Table | None:
    """A 2018 file may have any name, so only a flag or the content makes a table of it."""
    path, column, encoding = settings.input_file, settings.text_column, settings.encoding
    names = [column or "", *sources.TEXT_COLUMNS]
    if column or settings.delimiter or formats.binary_format(path):
        return sources.open_source(path, names, encoding, settings.delimiter)
    if files.is_pipe(path) or not sources.is_table(path):
        return None
    first = "".join(text_files.first_lines(path, encoding, 1))
    if first.startswith(("{", "[")) and sources.is_table(path, (".json", ".jsonl", ".ndjson")):
        return sources.open_source(path, names, encoding)
    if _PAIR_SEPARATOR in first:
        return None
    with contextlib.suppress(BertError):  # lines need not pair their quotes, nor count their commas
        table = sources.open_source(path, names, encoding)
        has_header = table.has_header and (table.header_line == 1 or len(table.columns) > 1)
        if has_header or _spans_lines(table):
            return table
        if table.columns[1:]:
            log.warning(
                f"{path} may have {len(table.columns)} columns, but each line is read whole. "
                "To read one column, give its number with --text_column."
            )
    return None


def _spans_lines(table: Table) -> bool:
    return any("\n" in cell for row in table for cell in row.cells)


def _count_rows(table: Table, column: int) -> int:
    """Warns of an empty row, since only their order ties the outputs to the rows."""
    count, expected, gap = 0, table.header_line + 1, None
    has_text = False
    cells_span = table.unit == "line" and table.format != "JSON Lines"
    for row in table:
        count, has_text = count + 1, has_text or bool(row.cells[column].strip())
        if row.line > expected:
            gap = gap or expected
        expected = row.line + 1 + (sum(c.count("\n") for c in row.cells) if cells_span else 0)
    require(has_text, f"{table.path} has no texts in {table.columns[column]!r}. Check the column.")
    if gap:
        log.warning(
            f"{table.path}, {table.unit} {gap} is empty or a header, and gets no output. "
            "Remove such rows, so that outputs and rows stay in step."
        )
    return count


@formats.taking(formats.LINES, formats.TABLES)
def open_texts(settings: FeatureSettings) -> tuple[Callable[[], Iterator[TextPair]], int | None]:
    """A function that reads the texts, and their count, unless they come from a pipe.

    Counting finds the file's faults before the long work.
    """
    path, encoding = settings.input_file, settings.encoding
    if (table := _table(settings)) is not None:
        column = table.choose_column(settings.text_column, sources.TEXT_COLUMNS, "text_column")
        sources.log_read(table, {"texts": (count := _count_rows(table, column))}, {"text": column})
        return lambda: ((row.cells[column], None) for row in table), count
    total = None if files.is_pipe(path) else sum(1 for _ in _lines(path, encoding))
    if total is not None:
        sources.log_read(path, {"texts": total}, format=formats.LINES)
    return lambda: _lines(path, encoding), total
