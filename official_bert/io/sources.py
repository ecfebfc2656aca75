"""What a task reads. A source is a path, or a table that is already in memory."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from official_bert.errors import require
from official_bert.io import files, text_files
from official_bert.io.tables import Row, Table, open_table
from official_bert.settings import Source

Record = TypeVar("Record")

TEXT_COLUMNS = ("text", "sentence", "content", "body")
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".json", ".jsonl", ".ndjson", ".parquet")
_ROWS_PER_CHUNK = 2048
_CHARACTERS_PER_CHUNK = 1 << 20
# Half a surrogate pair has no UTF-8, and some readers end a line at the other three.
_NEEDS_ESCAPE = re.compile("[\ud800-\udfff\x85\u2028\u2029]")


class Dataset(NamedTuple, Generic[Record]):
    records: list[Record]
    path: str = ""  # empty for the texts of one call, or of one chunk
    table: Any = None  # the `Table` that has a row for each record, if there is one

    def where(self, line: int) -> str:
        return f"{self.table.unit if self.table else 'line'} {line}"


def name_of(source: Source) -> str:
    return source.path if isinstance(source, Table) else source or ""


def is_table(source: Source, suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> bool:
    return isinstance(source, Table) or name_of(source).lower().removesuffix(".gz").endswith(
        suffixes
    )


def open_source(source: Source, names: Iterable[str], encoding: str | None = None) -> Table:
    """`names` are columns that the table may have."""
    return source if isinstance(source, Table) else open_table(name_of(source), names, encoding)


def digest(source: Source) -> str:
    if not isinstance(source, Table):
        return files.digest(name_of(source))
    content = json.dumps([source.columns, *(row.cells for row in source)])
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def lines_as_table(path: str, encoding: str | None) -> Table:
    def rows() -> Iterator[Row]:
        lines = text_files.read_lines(path, encoding=encoding)
        return map(Row, itertools.count(1), ([line] for line in lines))

    return Table(path, ["text"], rows)


def chunks(table: Table) -> Iterator[list[Row]]:
    """Prediction holds one chunk of rows at a time, so memory does not grow with the input."""
    rows: list[Row] = []
    size = 0
    for row in table:
        rows.append(row)
        size += sum(map(len, row.cells))
        if len(rows) == _ROWS_PER_CHUNK or size >= _CHARACTERS_PER_CHUNK:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows


class Texts:
    """A column of a table, or a file with a text on each line. Counting finds any fault early."""

    def __init__(
        self, source: Source, column: str | None, usual: Sequence[str], encoding: str | None
    ) -> None:
        if is_table(source):
            self.table = open_source(source, [column or "", *usual], encoding)
            self.column = self.table.choose_column(column, usual, "text_column")
        else:
            text_files.refuse_pipe(name_of(source))
            self.table, self.column = lines_as_table(name_of(source), encoding), 0
        self.count = sum(1 for _ in self.table)
        require(self.count, f"{self.table.path} has no texts. Check the path.")


def write_json_lines(path: str, objects: Iterable[Mapping[str, Any]]) -> None:
    lines = (json.dumps(one, ensure_ascii=False) for one in objects)
    escaped = (_NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", line) for line in lines)
    text_files.write_lines(path, escaped)
