"""Formats that name their own columns: JSON Lines, a JSON list of objects, and Parquet."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from official_bert.errors import BertError, require
from official_bert.io import files, text_files
from official_bert.io.formats import WrongFormat
from official_bert.io.tables.cells import as_text, tidy
from official_bert.io.tables.table import MAX_COLUMNS, Row, Table


def _json_table(path: str, objects: Callable[[], Iterator[tuple[int, Any]]], unit: str) -> Table:
    keys: dict[str, Any] = {}
    for number, content in objects():
        if not isinstance(content, dict):
            raise WrongFormat(
                f'{path}, {unit} {number}: expected an object, such as {{"text": ...}}.'
            )
        keys.update(content)
        if len(keys) > MAX_COLUMNS:
            raise BertError(f"{path} is over the limit of {MAX_COLUMNS:,} keys. Remove some.")
    require(keys, f"{path} has no rows. Check the path.")

    def rows() -> Iterator[Row]:
        for number, content in objects():
            if content:
                yield Row(number, [as_text(content.get(key)) for key in keys])

    kind = "JSON Lines" if unit == "line" else "JSON"
    return Table(path, [tidy(as_text(key)) for key in keys], rows, unit=unit, format=kind)


def open_json_lines(path: str, encoding: str | None) -> Table:
    def objects() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(text_files.read_lines(path, encoding=encoding), start=1):
            if line := line.lstrip("\ufeff").strip():
                yield number, text_files.parse_json_line(f"{path}, line {number}", line)

    return _json_table(path, objects, "line")


def open_json_list(path: str, encoding: str | None) -> Table:
    """Unlike the other formats, this one is read into memory whole."""
    items = text_files.read_json(path, encoding)
    return _json_table(path, lambda: enumerate(items, start=1), "item")


@contextlib.contextmanager
def _parquet(path: str) -> Iterator[Any]:
    import pyarrow.parquet

    with files.open_binary(path) as stream:
        try:
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise BertError(
                f"{path} cannot be read as Parquet ({tidy(str(error))[:200]}). Save it again."
            ) from error


def open_parquet(path: str) -> Table:
    with _parquet(path) as content:
        names, count = content.schema_arrow.names, content.metadata.num_rows
    require(count, f"{path} has no rows. Check the path.")
    if len(names) > MAX_COLUMNS:
        raise BertError(f"{path} is over the limit of {MAX_COLUMNS:,} columns. Remove some.")

    def values() -> Iterator[tuple[Any, ...]]:
        with _parquet(path) as content:
            for batch in content.iter_batches(batch_size=1024, use_threads=False):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def rows() -> Iterator[Row]:
        return (Row(n, [as_text(value) for value in row]) for n, row in enumerate(values(), 1))

    return Table(path, [tidy(name) for name in names], rows, unit="row", format="Parquet")
