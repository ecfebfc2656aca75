"""What a task reads. A source is a path, or a table that is already in memory."""

import contextlib
import functools
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from official_bert.errors import BertError, first_few, log, require
from official_bert.io import files, formats, text_files
from official_bert.io.formats import TABLE_SUFFIXES
from official_bert.io.frames import unused_name
from official_bert.io.tables import Row, Table, delimited, folders, open_table
from official_bert.io.tables.cells import name_key, typed
from official_bert.io.tables.table import listed
from official_bert.settings import Source

Record = TypeVar("Record")

HELD_OUT_FILE = "held_out.jsonl"
TEXT_COLUMNS = ("text", "sentence", "content", "body")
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


def has_columns(
    source: Source, encoding: str | None, delimiter: str | None, column: str | None = None
) -> bool:
    """Whether a file of texts is a table: by its name, its first bytes, or the flags."""
    if is_table(source):
        return True
    text_files.refuse_pipe(path := name_of(source))
    if formats.binary_format(path):
        return True
    first, mark = "".join(text_files.first_lines(path, encoding, 1)), delimited.named(delimiter)
    if column and name_key(column) in map(name_key, re.split(r'[\t,;|"]', first[:10_000])):
        return True
    return mark is not None and mark != " " and mark in first  # any text has spaces


def open_source(
    source: Source, names: Iterable[str], encoding: str | None = None, delimiter: str | None = None
) -> Table:
    """`names` are columns that the table may have. One with a dot may be a key inside a cell."""
    names = list(names)
    if not isinstance(source, Table):
        source = open_table(name_of(source), names, encoding, delimiter)
    return functools.reduce(Table.with_nested, names, source)


def open_held_out(source: Source, columns: Sequence[str]) -> Table | None:
    """The rows that a run held out, if this is their file. Flags describe only the user's files."""
    if isinstance(source, str) and os.path.basename(source) == HELD_OUT_FILE:
        with contextlib.suppress(BertError):
            table = open_table(source, columns, "utf-8")
            return table if table.columns == list(columns) else None
    return None


def log_read(
    source: Table | str,
    counts: Mapping[str, int],
    used: Mapping[str, int | Sequence[int] | None] | None = None,
    labels: Sequence[str] = (),
    format: str = "",
) -> None:
    """Tells the user what was read. `used` has a table's columns by role; the rest are ignored.

    a.csv: 20 rows, read as CSV. Text: 'review'. Label: 'stars'. Ignored: 'id'. 2 labels: '1', '5'.
    """
    sizes = ", ".join(f"{count:,} {noun}" for noun, count in counts.items())
    if not isinstance(source, Table):
        parts = [f"{source}: {sizes}, read as {format}"]
    else:
        no_header = "" if source.has_header else " with no header"
        parts = [f"{source.path}: {sizes}, read as {format or source.format}{no_header}"]
        roles = {role: [c] if isinstance(c, int) else c or [] for role, c in (used or {}).items()}
        roles["ignored"] = sorted(set(range(len(source.columns))).difference(*roles.values()))
        for role, indices in roles.items():
            if names := [source.columns[index] for index in indices]:
                numbers = f"column{'s' * (len(names) > 1)} {first_few(names)}"
                shown = listed(names) if source.has_header else numbers
                parts.append(f"{role.capitalize()}: {shown}")
    if labels:
        parts.append(f"{len(labels):,} labels: {listed(labels)}")
    log.info(". ".join(parts) + ".")


def digest(source: Source) -> str:
    if isinstance(source, Table):
        content = json.dumps([source.columns, *(row.cells for row in source)])
    elif files.is_dir(path := name_of(source)):
        names = folders.text_names(path)
        content = json.dumps({name: files.digest(os.path.join(path, name)) for name in names})
    else:
        return files.digest(path)
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def lines_as_table(path: str, encoding: str | None) -> Table:
    def rows() -> Iterator[Row]:
        lines = text_files.read_lines(path, encoding=encoding)
        return map(Row, itertools.count(1), ([line] for line in lines))

    return Table(path, ["text"], rows, format=formats.LINES)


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
        self,
        source: Source,
        column: str | None,
        usual: Sequence[str],
        encoding: str | None,
        delimiter: str | None = None,
    ) -> None:
        with formats.taking(formats.TABLES, formats.LINES):
            if has_columns(source, encoding, delimiter, column):
                self.table = open_source(source, [column or "", *usual], encoding, delimiter)
                self.column = self.table.choose_column(column, usual, "text_column")
            else:
                formats.require_text(name_of(source))
                self.table, self.column = lines_as_table(name_of(source), encoding), 0
        self.count = sum(1 for _ in self.table)
        require(self.count, f"{self.table.path} has no texts. Check the path.")
        if not isinstance(source, Table):
            log_read(self.table, {"texts": self.count}, {"text": self.column})


def with_columns(
    table: Table, row: Row, answer: Mapping[str, Any], without: int | None = None
) -> dict[str, Any]:
    """A line of `predictions.jsonl`. A column whose name is taken, say `label`, is `label_2`.

    `without` is a column that the answer has already.
    """
    found = {"line": row.line, **answer}
    if table.format != formats.LINES:
        for index, name in enumerate(table.columns):
            if index != without or name not in answer:
                free = unused_name(name, [*found, *table.columns]) if name in found else name
                found[free] = typed(row.cells[index])
    return found


def write_json_lines(path: str, objects: Iterable[Mapping[str, Any]]) -> None:
    lines = (json.dumps(one, ensure_ascii=False) for one in objects)
    escaped = (_NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", line) for line in lines)
    text_files.write_lines(path, escaped)
