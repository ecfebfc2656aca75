"""Parquet, a batch of rows at a time."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from official_bert.errors import BertError, require
from official_bert.io import files, limits
from official_bert.io.tables.cells import as_text, tidy
from official_bert.io.tables.table import MAX_COLUMNS, Row, Table, within_limits

_BATCH_ROWS = 1024
_BATCH_BYTES = 64 << 20


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    import pyarrow.parquet

    with files.open_binary(path) as stream:
        try:
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        except BertError:
            raise
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise BertError(
                f"{path} cannot be read as Parquet ({tidy(str(error))[:200]}). Save it again."
            ) from error


def _longest_value(chunk: Any) -> float:
    """An estimate. Every row may repeat a value as long as the column's dictionary."""
    if not chunk.has_dictionary_page:
        return chunk.total_uncompressed_size / max(chunk.num_values, 1)
    packed = chunk.data_page_offset - chunk.dictionary_page_offset
    return packed * chunk.total_uncompressed_size / max(chunk.total_compressed_size, 1)


def _label_names(metadata: dict[bytes, bytes] | None) -> dict[str, list[str]]:
    """A Hugging Face dataset stores a `ClassLabel`, or a list of them, as numbers."""
    found = {}
    with contextlib.suppress(LookupError, ValueError, TypeError, AttributeError, RecursionError):
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        for column, feature in features.items():
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                found[tidy(column)] = [as_text(name) for name in feature["names"]]
    return found


def open_parquet(path: str) -> Table:
    with _opened(path) as content:
        schema, about = content.schema_arrow, content.metadata
        groups = map(about.row_group, range(about.num_row_groups))
        unpacked, longest = 0, 1.0
        for chunks in ([group.column(i) for i in range(group.num_columns)] for group in groups):
            unpacked += sum(max(each.total_uncompressed_size, each.num_values) for each in chunks)
            longest = max(longest, sum(map(_longest_value, chunks)))
    require(about.num_rows, f"{path} has no rows. Check the path.")
    if len(schema.names) > MAX_COLUMNS:
        raise BertError(f"{path} is over the limit of {MAX_COLUMNS:,} columns. Remove some.")
    limits.check_unpacked(path, unpacked, files.size(path))
    batch_rows = min(_BATCH_ROWS, int(_BATCH_BYTES / longest) + 1)

    def values() -> Iterator[tuple[Any, ...]]:
        with _opened(path) as content:
            for batch in content.iter_batches(batch_size=batch_rows, use_threads=False):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def rows() -> Iterator[Row]:
        found = (Row(n, [as_text(value) for value in row]) for n, row in enumerate(values(), 1))
        return within_limits(path, found)

    columns, names = [tidy(name) for name in schema.names], _label_names(schema.metadata)
    return Table(path, columns, rows, unit="row", format="Parquet", label_names=names)
