"""JSON as a table: JSON Lines, a list of rows, and the objects that pandas writes."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

from official_bert.errors import BertError, require
from official_bert.io import text_files
from official_bert.io.formats import WrongFormat
from official_bert.io.tables.cells import as_text, name_key, tidy
from official_bert.io.tables.table import MAX_COLUMNS, Row, Table, listed

_ROW_LISTS = ("data", "rows", "records", "examples", "items", "instances", "annotations")


def _json_table(path: str, items: Callable[[], Iterator[tuple[int, Any]]], unit: str) -> Table:
    """Rows are all objects, or all lists, whose columns are numbered."""
    keys: dict[Any, Any] = {}
    kind = None
    for number, content in items():
        kind = kind or (list if isinstance(content, list) else dict)
        if not isinstance(content, kind):
            wanted = "a list, as above" if kind is list else 'an object, such as {"text": ...}'
            raise WrongFormat(f"{path}, {unit} {number}: expected {wanted}.")
        keys.update(dict.fromkeys(content if kind is dict else range(1, len(content) + 1)))
        if len(keys) > MAX_COLUMNS:
            raise BertError(f"{path} is over the limit of {MAX_COLUMNS:,} keys. Remove some.")
    require(keys, f"{path} has no rows. Check the path.")

    def rows() -> Iterator[Row]:
        for number, content in items():
            if content := content if kind is dict else dict(enumerate(content, start=1)):
                yield Row(number, [as_text(content.get(key)) for key in keys])

    columns, name = [tidy(as_text(key)) for key in keys], "JSON Lines" if unit == "line" else "JSON"
    return Table(path, columns, rows, kind is dict, unit, format=name)


def _count_names(keys: Any, names: Set[str]) -> int:
    return sum(name_key(key) in names for key in keys)


def _keyed_rows(content: dict[str, dict[str, Any]], names: Set[str]) -> list[dict[str, Any]]:
    """`{row: {column: cell}}`, or its transpose. The rows' keys are kept, as the last column."""

    def as_columns(keys: Any) -> tuple[int, bool, int]:
        return _count_names(keys, names), not all(map(str.isdecimal, keys)), -len(keys)

    rows = content
    if as_columns(content) > as_columns({key for inner in content.values() for key in inner}):
        rows = {}
        for column, cells in content.items():
            for key, cell in cells.items():
                rows.setdefault(key, {})[column] = cell
    return [row | {"index": row.get("index", key)} for key, row in rows.items() if row]


def _rows_in(path: str, content: Any, names: Set[str], may_be_row: bool) -> list[Any]:
    """The rows of a file that is one JSON value. JSON Lines of one line `may_be_row`."""
    if not isinstance(content, dict):
        items = content if isinstance(content, list) else [content]
        return [{"text": s} for s in items] if all(isinstance(s, str) for s in items) else items
    if all(isinstance(value, dict) for value in content.values()):
        return _keyed_rows(content, names)
    lists = {key: value for key, value in content.items() if isinstance(value, list)}
    tables = [key for key, rows in lists.items() if rows and isinstance(rows[0], dict | list)]
    if "columns" in lists and tables == ["data"]:  # pandas's orient="split"
        columns = [*map(as_text, lists["columns"])]
        fits = all(isinstance(row, list) and len(row) == len(columns) for row in lists["data"])
        require(fits, f'{path}: a row of "data" does not fit its "columns". Save it again.')
        return [dict(zip(columns, row, strict=True)) for row in lists["data"]]
    own = [key for key in content if key not in tables and not isinstance(content[key], dict)]
    if tables and not _count_names(own, names - {"id", "labels", "index"}):
        is_alone = len(content) == 1 and not _count_names(content, names)
        if is_alone or (len(tables) == 1 and tables[0] in _ROW_LISTS and not may_be_row):
            return lists[tables[0]]
        are_objects = [isinstance(lists[key][0], dict) for key in tables]
        if sum(are_objects) == len(content) > 1 and not may_be_row:
            raise WrongFormat(f"{path} has several tables: {listed(tables)}. Save each by itself.")
    if len(lists) == len(content) and not may_be_row:  # a list for each column
        sizes = ", ".join(f"{key[:40]!r} has {len(own):,}" for key, own in [*lists.items()][:12])
        is_even = len(set(map(len, lists.values()))) == 1
        require(is_even, f"{path}: each column needs as many cells, but {sizes}. Add the missing.")
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return [content]


def open_json(
    path: str, start: Sequence[str], names: Set[str], encoding: str | None, says_lines: bool
) -> Table:
    """`start` has the first two lines. `says_lines` if the file's name is that of JSON Lines."""

    def lines() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(text_files.read_lines(path, encoding=encoding), start=1):
            if line := line.lstrip("\ufeff").strip():
                yield number, text_files.parse_json_line(f"{path}, line {number}", line)

    first = None
    with contextlib.suppress(ValueError, RecursionError):
        first = json.loads(start[0], strict=False) if start[1:] else None
    if not start or first is not None or (says_lines and start[0][0] != "[" and start[0] != "{"):
        if start[1:] or not start:
            return _json_table(path, lines, "line")
        content = next(lines())[1]
    else:
        content = text_files.read_json(path, encoding)
    rows = _rows_in(path, content, names, says_lines)
    is_line = not start[1:] and len(rows) == 1 and rows[0] is content
    return _json_table(path, lambda: enumerate(rows, start=1), "line" if is_line else "item")
