"""Finds where a grid of cells starts, and whether it starts with a header."""

import collections
import dataclasses
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence, Set

from official_bert.errors import BertError, first_few, log, require
from official_bert.io.tables.cells import looks_numeric, name_key, tidy
from official_bert.io.tables.table import MAX_COLUMNS, Row

HEAD_ROWS = 200
_MAX_TITLE_ROWS = 20
_UNNAMED = re.compile(r"^Unnamed: \d+$")  # as pandas saves a column that had no name
_NAME = re.compile(r"[^\W\d][\w/#()-]*( [\w/#()-]+){0,2}")


@dataclasses.dataclass(frozen=True)
class Start:
    row: Row  # the header, or else the first row of data
    is_header: bool
    matched_names: int  # how many of its cells are names that the caller expects
    columns: list[str]

    @property
    def header_line(self) -> int:
        return self.row.line if self.is_header else 0

    def data(self, rows: Iterable[Row]) -> Iterator[Row]:
        """A header that comes again, as in files that were joined, is no data either."""
        header = self.row.cells if self.is_header and len(self.columns) > 1 else None
        for row in rows:
            again = header and _same_cells(row.cells, header)
            if row.line > self.header_line and not again:
                yield row


class Spills:
    """Warns once of a few rows with cells under no name, as after a comma with no quotes."""

    def __init__(self, place: str, start: Start) -> None:
        names = start.row.cells
        named = [_UNNAMED.sub("", name) for name in names] if start.is_header else names
        self._place, self._width, self._is_done = place, used_width(named), False

    def watch(self, rows: Iterable[Row]) -> Iterator[Row]:
        lines, total, first = [], 0, ""
        for row in rows:
            total += 1
            if len(row.cells) > self._width and not is_empty(extra := row.cells[self._width :]):
                first = first or next(filter(str.strip, extra))
                lines.append(row.line)
            yield row
        if 0 < len(lines) <= total / 2 and not self._is_done:
            self._is_done = True
            more = f" So do {first_few([*map(str, lines[1:])], 5)}." if lines[1:] else ""
            log.warning(
                f"{self._place} {lines[0]} has {first.strip()[:40]!r} in a column with no name, "
                f"which most leave empty.{more} If a text was cut there, join it, in quotes."
            )


def _same_cells(cells: Sequence[str], others: Sequence[str]) -> bool:
    """Where files were joined, the first may have a byte-order mark."""
    return cells[1:] == others[1:] and tidy(cells[0]) == tidy(others[0])


def is_empty(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def used_width(cells: Sequence[str]) -> int:
    """Up to the last cell that is not empty."""
    return next((size for size in range(len(cells), 0, -1) if cells[size - 1].strip()), 0)


def padded(row: Row, width: int) -> Row:
    return Row(row.line, row.cells[:width] + [""] * (width - len(row.cells)))


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _count_names(rows: Sequence[Row], names: Set[str]) -> int:
    """The expected names in the first row. One that recurs in its column is a label, not a name."""
    first = rows[0].cells
    found = {i: key for i, cell in enumerate(first) if (key := name_key(cell[:500])) in names}
    others = [row.cells for row in rows[1:] if found and not _same_cells(row.cells, first)]
    labels = {i for i in found if any(cells[i : i + 1] == [first[i]] for cells in others)}
    return len({key for index, key in found.items() if index not in labels})


def _named_header(head: Sequence[Row], names: Set[str]) -> tuple[int, int]:
    """The row with the most expected names, and how many. One name may be a label by chance."""
    best = (0, 0, 0)
    for index, row in enumerate(head[:_MAX_TITLE_ROWS]):
        count = _count_names(head[index:], names)
        below_titles = all(
            _filled(above) < _filled(row) or above.cells[0].startswith("# ")
            for above in head[:index]
        )
        set_apart = index and row.line > head[index - 1].line + 1 and not _is_data(head[index:])
        if count > 1 or (count and (below_titles or (set_apart and index < 4))):
            best = max(best, (count, _filled(row), -index))
    return -best[2], best[0]


def _first_full_row(head: Sequence[Row]) -> int:
    """Titles are narrower than the table, and have one cell or end above an empty row."""
    usual = collections.Counter(map(_filled, reversed(head))).most_common(1)[0][0]
    for index, row in enumerate(head[:_MAX_TITLE_ROWS]):
        if _filled(row) >= usual:
            apart = index and row.line > head[index - 1].line + 1
            return (
                index
                if apart
                else next(i for i, r in enumerate(head) if _filled(r) >= min(2, usual))
            )
    return 0


def _by_column(rows: Sequence[Row]) -> Iterator[tuple[str, list[str]]]:
    """Each cell of the first row, with the filled cells below it."""
    for index, cell in enumerate(rows[0].cells):
        below = [tidy(row.cells[index]) for row in rows[1:] if index < len(row.cells)]
        if cell.strip() and any(below):
            yield tidy(cell), [value for value in below if value]


def _fraction(test: Callable[[str], object], cells: Sequence[str]) -> float:
    return sum(bool(test(cell)) for cell in cells) / len(cells)


def _is_data(rows: Sequence[Row]) -> bool:
    """Whether a cell of the first row is like those below it: a number, a repeat or an id."""
    rows = [rows[0], *(row for row in rows[1:] if not _same_cells(row.cells, rows[0].cells))]
    return any(
        cell in below
        or (looks_numeric(cell) and _fraction(looks_numeric, below) > 0.5)
        or (re.search(r"\d", cell) and re.sub(r"\d+", "0", cell) == re.sub(r"\d+", "0", below[0]))
        for cell, below in _by_column(rows)
    )


def _is_header(rows: Sequence[Row]) -> bool:
    """Whether a first row with no expected name differs in kind from the rest."""
    if _filled(rows[0]) < 2 or _is_data(rows):
        return False
    columns = list(_by_column(rows))
    if any(_fraction(looks_numeric, below) > 0.9 for _, below in columns):
        return True
    # Above a few values that repeat. With many, a row of data may well have a rare one.
    if any(min(collections.Counter(below).values()) > 2 for _, below in columns):
        return True
    return all(_NAME.fullmatch(cell) for cell, _ in columns) and any(
        statistics.median(map(len, below)) > 1.5 * len(cell) for cell, below in columns
    )


def find_start(path: str, head: Sequence[Row], names: Set[str], rest: Iterable[Row] = ()) -> Start:
    """`head` has the first rows that are not empty, and `names` the keys of expected columns.

    `rest` is read only to see whether the columns that `head` leaves empty are ever used.
    """
    require(head, f"{path} has no rows. Check the path.")
    if max(len(row.cells) for row in head) > MAX_COLUMNS:
        raise BertError(f"{path} is over the limit of {MAX_COLUMNS:,} columns. Remove some.")
    index, matched_names = _named_header(head, names)
    if not matched_names:
        index = _first_full_row(head)
    first = head[index]
    is_header = bool(matched_names) or _is_header(head[index:])
    width = min(len(first.cells), max(used_width(row.cells) for row in head[index:]))
    if width < len(first.cells):
        width = min(
            len(first.cells), max(width, max((used_width(r.cells) for r in rest), default=0))
        )
    given = [tidy(cell) if is_header else "" for cell in first.cells[:width]]
    columns = [name or str(number) for number, name in enumerate(given, start=1)]
    # With no header below it, a narrow row is more likely faulty data than a title.
    return Start(first if is_header else head[0], is_header, matched_names, columns)
