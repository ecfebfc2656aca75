"""A table whose rows are read from its file each time they are asked for."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from official_bert.errors import BertError, first_few
from official_bert.io.formats import WrongFormat
from official_bert.io.tables.cells import name_key

MAX_COLUMNS = 16_384


class Row(NamedTuple):
    line: int  # where the row starts, counting from 1
    cells: list[str]  # one a column; a JSON list or object is here as its JSON


def listed(names: Sequence[str]) -> str:
    """Names for a message, quoted and cut short."""
    return first_few([repr(name[:40]) for name in names])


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

    def describe_columns(self) -> str:
        if self.has_header:
            return f"It has {listed(self.columns)}."
        return f"No header was found, so its columns are numbered from 1 to {len(self.columns)}."
