"""Excel's xlsx and xls. Cells give their stored values: no formula or macro is run."""

import contextlib
import functools
import io
import itertools
import warnings
import zipfile
from collections.abc import Callable, Iterator, Set
from typing import IO, Any

from official_bert.errors import BertError, log, require
from official_bert.io import files, formats, limits
from official_bert.io.tables import header
from official_bert.io.tables.cells import as_text
from official_bert.io.tables.table import Row, Table, listed, within_limits

MAX_UNPACKED_BYTES = 2 << 30
_MAX_ROWS = 1 << 20  # Excel's own limit
_BLOCK_BYTES = 1 << 20

Sheets = dict[str, Callable[[], Iterator[list[Any]]]]  # the values of each visible one, by title


def _check_size(path: str, unpacked: int) -> None:
    require(unpacked <= MAX_UNPACKED_BYTES, f"{path} unpacks to over the limit of 2 GiB. Use CSV.")
    limits.check_unpacked(path, unpacked, files.size(path))


def _check_cells(path: str, part: IO[bytes]) -> None:
    """The XML parser would hold a whole cell before it could be measured."""
    since_tag = 0
    while block := part.read(_BLOCK_BYTES):
        since_tag = 0 if b"<" in block else since_tag + len(block)
        if since_tag > 4 * limits.MAX_CELL_CHARACTERS:
            raise limits.cell_too_long(path)


def _xlsx_sheets(path: str, stream: IO[bytes]) -> Sheets:
    import openpyxl
    from openpyxl.utils.escape import unescape

    archive = zipfile.ZipFile(stream)
    if "[Content_Types].xml" not in archive.namelist():
        raise formats.WrongFormat(f"{path} is a zip archive, but not an xlsx workbook.")
    _check_size(path, sum(part.file_size for part in archive.infolist()))
    for part in archive.infolist():
        if part.file_size > 4 * limits.MAX_CELL_CHARACTERS:
            _check_cells(path, archive.open(part))
    with warnings.catch_warnings(action="ignore"):  # of styles and other parts not read
        book = openpyxl.load_workbook(stream, True, data_only=True, keep_links=False)

    def values(sheet: Any) -> Iterator[list[Any]]:
        sheet.reset_dimensions()  # some programs record a wrong size
        for row in sheet.iter_rows(values_only=True):
            yield [unescape(value) if isinstance(value, str) else value for value in row]

    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    return {sheet.title: functools.partial(values, sheet) for sheet in visible}


def _xls_sheets(path: str, stream: IO[bytes]) -> Sheets:
    import xlrd

    _check_size(path, files.size(path))
    book = xlrd.open_workbook(file_contents=stream.read(), logfile=io.StringIO(), ragged_rows=True)

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return moment.time() if cell.value < 1 else moment
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        if cell.ctype == xlrd.XL_CELL_NUMBER and cell.value.is_integer():
            return int(cell.value)
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    def values(sheet: Any) -> Iterator[list[Any]]:
        return ([value(cell) for cell in row] for row in sheet.get_rows())

    return {s.name: functools.partial(values, s) for s in book.sheets() if not s.visibility}


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Sheets]:
    is_xls = formats.binary_format(path) == formats.XLS
    with files.open_binary(path) as stream:
        try:
            yield (_xls_sheets if is_xls else _xlsx_sheets)(path, stream)
        except (BertError, MemoryError):
            raise
        except Exception as error:  # a damaged workbook fails in the zip, XML or cell parser
            raise formats.WrongFormat(
                f"{path} is damaged, has a password, or is not an {'xls' if is_xls else 'xlsx'} "
                "workbook. Save it again as xlsx or CSV."
            ) from error


def _sheet_rows(path: str, sheet: Iterator[list[Any]]) -> Iterator[Row]:
    rows = (Row(number, [*map(as_text, values)]) for number, values in enumerate(sheet, start=1))
    for number, cells in within_limits(path, rows):
        if number > _MAX_ROWS:
            raise BertError(f"{path} is over the limit of {_MAX_ROWS:,} rows. Save it as CSV.")
        if not header.is_empty(cells):
            yield Row(number, cells[: header.used_width(cells)])


def open_workbook(path: str, names: Set[str]) -> Table:
    """Reads one visible sheet: the first of those with the most expected names."""
    starts, sizes = {}, {}
    with _opened(path) as sheets:
        for title, sheet in sheets.items():
            if head := list(itertools.islice(_sheet_rows(path, sheet()), header.HEAD_ROWS)):
                width = max(len(row.cells) for row in head)
                head = [header.padded(row, width) for row in head]
                starts[title], sizes[title] = header.find_start(path, head, names), len(head)
    require(starts, f"{path} has no rows. Check the path.")
    title = max(starts, key=lambda title: (starts[title].matched_names, sizes[title] > 3))
    if others := [other for other in starts if other != title]:
        log.warning(f"{path}: reading the sheet {title!r}, and not {listed(others)}.")
    start = starts[title]
    spills = header.Spills(f"{path}, row", start)

    def rows() -> Iterator[Row]:
        with _opened(path) as sheets:
            for row in spills.watch(start.data(_sheet_rows(path, sheets[title]()))):
                yield header.padded(row, len(start.columns))

    return Table(
        path,
        start.columns,
        rows,
        start.is_header,
        "row",
        None,
        f"the sheet {title!r}",
        start.header_line,
    )
