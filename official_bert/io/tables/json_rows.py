"""JSON Lines, or one JSON list of objects. The keys are the columns."""

from collections.abc import Callable, Iterator
from typing import Any

from official_bert.errors import BertError
from official_bert.io import text_files
from official_bert.io.tables.cells import as_text, tidy
from official_bert.io.tables.table import MAX_COLUMNS, Row, Table

_Objects = Callable[[], Iterator[tuple[int, Any]]]


def _parsed_lines(path: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(text_files.read_lines(path), start=1):
        if line := line.lstrip("\ufeff").strip():
            yield number, text_files.parse_json_line(f"{path}, line {number}", line)


def _table(path: str, objects: _Objects, unit: str) -> Table:
    keys: dict[str, Any] = {}
    for number, content in objects():
        if not isinstance(content, dict):
            raise BertError(
                f'{path}, {unit} {number}: expected an object, such as {{"text": ...}}.'
            )
        keys.update(content)
        if len(keys) > MAX_COLUMNS:
            raise BertError(f"{path} is over the limit of {MAX_COLUMNS:,} keys. Remove some.")
    if not keys:
        raise BertError(f"{path} has no rows. Check the path.")

    def rows() -> Iterator[Row]:
        for number, content in objects():
            if content:
                yield Row(number, [as_text(content.get(key)) for key in keys])

    return Table(path, [tidy(as_text(key)) for key in keys], rows, unit=unit)


def open_json_lines(path: str) -> Table:
    return _table(path, lambda: _parsed_lines(path), "line")


def open_json_list(path: str) -> Table:
    """Unlike the other formats, this one is read into memory whole."""
    items = text_files.read_json(path)
    return _table(path, lambda: enumerate(items, start=1), "item")
