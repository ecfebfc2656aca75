"""Excel's xlsx. Cells give their stored values: no formula or macro is run."""

import contextlib
import itertools
import warnings
import zipfile
from collections.abc import Iterator, Set
from typing import Any

from official_bert.errors import BertError, log, require
from official_bert.io import files
from official_bert.io.tables import header
from official_bert.io.tables.cells import as_text
from official_bert.io.tables.table import Row, Table, listed

MAX_UNPACKED_BYTES = 2 << 30
_MAX_ROWS = 1 << 20  # Excel's own limit


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    import openpyxl

    with files.open_binary(path) as stream:
        try:
            unpacked = sum(part.file_size for part in zipfile.ZipFile(stream).infolist())
            if unpacked > MAX_UNPACKED_BYTES:
                raise BertError(f"{path} unpacks to over the limit of 2 GiB. Save it as CSV.")
            with warnings.catch_warnings(action="ignore"):  # of styles and other parts not read
                book = openpyxl.load_workbook(stream, True, data_only=True, keep_links=False)
            yield book
        except (BertError, MemoryError):
            raise
        except Exception as error:  # a damaged workbook fails in the zip, XML or cell parser
            raise BertError(
                f"{path} is damaged, or is not an xlsx workbook. Save it again as xlsx or CSV."
            ) from error


def _sheet_rows(path: str, sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some programs record a wrong size
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        if number > _MAX_ROWS:
            raise BertError(f"{path} is over the limit of {_MAX_ROWS:,} rows. Save it as CSV.")
        cells = [as_text(unescape(v) if isinstance(v, str) else v) for v in values]
        if not header.is_empty(cells):
            yield Row(number, cells[: header.used_width(cells)])


def open_workbook(path: str, names: Set[str]) -> Table:
    """Reads one visible sheet: the first of those with the most expected names."""
    starts, sizes = {}, {}
    with _opened(path) as book:
        for sheet in book.worksheets:
            head = list(itertools.islice(_sheet_rows(path, sheet), header.HEAD_ROWS))
            if head and sheet.sheet_state == "visible":
                width = max(len(row.cells) for row in head)
                head = [header.padded(row, width) for row in head]
                starts[sheet.title] = header.find_start(path, head, names)
                sizes[sheet.title] = len(head)
    require(starts, f"{path} has no rows. Check the path.")
    title = max(starts, key=lambda title: (starts[title].matched_names, sizes[title] > 3))
    if others := [other for other in starts if other != title]:
        log.warning(f"{path}: reading the sheet {title!r}, and not {listed(others)}.")
    start = starts[title]

    def rows() -> Iterator[Row]:
        with _opened(path) as book:
            for row in start.data(_sheet_rows(path, book[title])):
                yield header.padded(row, len(start.columns))

    return Table(path, start.columns, rows, start.is_header, unit="row", format=f"sheet {title!r}")
