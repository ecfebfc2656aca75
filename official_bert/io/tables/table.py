"""A table whose rows are read from its file each time they are asked for."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from official_bert.errors import BertError, first_few
from official_bert.io import files, limits
from official_bert.io.formats import WrongFormat
from official_bert.io.tables.cells import as_object, name_key

MAX_COLUMNS = 16_384


class Row(NamedTuple):
    line: int  # where the row starts, counting from 1
    cells: list[str]  # one a column; a JSON list or object is here as its JSON


def listed(names: Sequence[str]) -> str:
    """Names for a message, quoted and cut short."""
    return first_few([repr(name[:40]) for name in names])


def within_limits(path: str, rows: Iterable[Row]) -> Iterator[Row]:
    """For formats that store a repeated cell once, whose own sizes say too little."""
    total, packed = 0, files.size(path)
    for row in rows:
        if max(sizes := [*map(len, row.cells)], default=0) > limits.MAX_CELL_CHARACTERS:
            raise limits.cell_too_long(f"{path}, row {row.line}")
        limits.check_unpacked(path, total := total + sum(sizes), packed)
        yield row


@dataclasses.dataclass(frozen=True)
class Table:
    """Iterating streams the rows, without titles, the header and empty rows."""

    path: str
    columns: list[str]  # one that has no name is called by its number, from "1"
    rows: Callable[[], Iterator[Row]]
    has_header: bool = True
    unit: str = "line"  # what `Row.line` counts
    delimiter: str | None = None
    format: str = "rows in memory"  # for the log
    header_line: int = 0
    # By column, where the file has names for the numbers in it.
    label_names: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    def __iter__(self) -> Iterator[Row]:
        return self.rows()

    def where(self, row: Row) -> str:
        """The start of a message about the row."""
        return f"{self.path}, {self.unit} {row.line}"

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that is there. Case and spaces do not matter."""
        for name in names:
            found = [i for i, column in enumerate(self.columns) if column == name] or [
                i for i, column in enumerate(self.columns) if name_key(column) == name_key(name)
            ]
            if len(found) > 1:
                raise BertError(
                    f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both called "
                    f"{name!r}. Rename one of them."
                )
            if found:
                return found[0]
        return None

    def column(self, name: str, flag: str | None = None) -> int:
        """The column with this name, or this number from 1. `flag` is where the name came from."""
        if (index := self.find(name)) is not None:
            return index
        if name.isdecimal() and len(name) < 6 and 1 <= int(name) <= len(self.columns):
            return int(name) - 1
        remedy = f"Check --{flag}." if flag else "Add it, or correct the header."
        raise WrongFormat(f"{self.path} has no column {name!r}. {self.describe_columns()} {remedy}")

    def choose_column(self, given: str | None, usual: Sequence[str], flag: str) -> int:
        """The column that the flag names; else the first with a usual name; else the only one."""
        if given:
            return self.column(given, flag)
        if (found := self.find(*usual)) is not None:
            return found
        if len(self.columns) == 1 and flag == "text_column":
            return 0
        raise WrongFormat(
            f"{self.path} has no column called {' or '.join(usual[:2])}. "
            f"{self.describe_columns()} Name the right one with --{flag}."
        )

    def with_nested(self, name: str) -> "Table":
        """With a column for a name such as `meta.label`, if the first row's `meta` has that key."""
        outer, _, key = name.rpartition(".")
        if not outer or self.find(name) is not None:
            return self
        table = self.with_nested(outer)
        column, first = table.find(outer), next(iter(table), None)
        if column is None or first is None or key not in (as_object(first.cells[column]) or ()):
            return self

        def rows() -> Iterator[Row]:
            for line, cells in table:
                yield Row(line, [*cells, (as_object(cells[column]) or {}).get(key, "")])

        return dataclasses.replace(table, columns=[*table.columns, name], rows=rows)

    def describe_columns(self) -> str:
        if self.has_header:
            return f"It has {listed(self.columns)}."
        return f"No header was found, so its columns are numbered from 1 to {len(self.columns)}."
