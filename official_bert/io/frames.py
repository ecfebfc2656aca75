"""Rows in memory: pandas, Arrow, Hugging Face datasets and lists. None of those is imported."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from official_bert.errors import BertError, require
from official_bert.io.tables import Row, Table
from official_bert.io.tables.cells import as_text, name_key, tidy

_KINDS = "Give a path, a DataFrame, a list of dicts, an Arrow table or a Dataset."


def _label_names(values: Any, feature: Any) -> Any:
    """A Dataset stores a `ClassLabel` as its number, which is -1 where there is none."""
    if isinstance(values, list):
        return [_label_names(value, getattr(feature, "feature", feature)) for value in values]
    if values is None or not hasattr(feature, "int2str"):
        return values
    return feature.int2str(values) if values >= 0 else None


def _as_mapping(row: Any) -> Any:
    if isinstance(row, list | tuple):
        names = getattr(row, "_fields", map(str, range(1, len(row) + 1)))
        return dict(zip(names, row, strict=True))
    return {"text": row} if isinstance(row, str) else row


def _columns(data: Any, name: str) -> list[tuple[Any, Sequence[Any]]]:
    if hasattr(data, "iloc"):  # pandas has several kinds of missing value
        frame = data.to_frame("text") if data.ndim == 1 else data
        return [(key, c.astype(object).where(c.notna(), None).tolist()) for key, c in frame.items()]
    if hasattr(data, "to_pydict"):
        return list(data.to_pydict().items())
    if hasattr(data, "features") and hasattr(data, "num_rows"):
        return [(key, _label_names(v, data.features[key])) for key, v in data.to_dict().items()]
    require(isinstance(data, list), f"{name} is a {type(data).__name__}. {_KINDS}")
    rows = [_as_mapping(row) for row in data]
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise BertError(
                f"{name}, row {index}: {repr(row)[:40]} is neither a dict nor a string."
            )
    keys = dict.fromkeys(key for row in rows for key in row)
    return [(key, [row.get(key) for row in rows]) for key in keys]


def _plain(value: Any) -> Any:
    """As JSON could hold it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [_plain(item) for item in items]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float | None) else str(value)


def listed_rows(data: Any) -> Any:
    """A tuple, an array or an iterator of rows as a list. Anything else stays as it is."""
    is_frame = any(hasattr(data, mark) for mark in ("iloc", "to_pydict", "num_rows"))
    is_rows = isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping)
    return list(data) if is_rows and not is_frame else data


def to_table(data: Any, name: str, keep_empty: bool = False) -> Table:
    """Cells are text, as they would be in a file. Rows count from 0. Messages call it `name`."""
    columns = _columns(listed_rows(data), name)
    cells = ([as_text(_plain(value)) for value in values] for _, values in columns)
    rows = [Row(index, list(row)) for index, row in enumerate(zip(*cells, strict=True))]
    rows = [row for row in rows if keep_empty or any(map(str.strip, row.cells))]
    require(rows, f"{name} has no rows.")
    return Table(name, [tidy(str(key)) for key, _ in columns], rows.__iter__, unit="row")


def unused_name(name: str, columns: Sequence[str]) -> str:
    taken = set(map(name_key, columns))
    names = [name, *(f"{name}_{number}" for number in range(2, len(columns) + 2))]
    return next(name for name in names if name_key(name) not in taken)


def with_answers(data: Any, read: Any, answers: Sequence[Mapping[str, Any]]) -> Any:
    """A copy of `data`, of the same kind, with a column for each key of the answers.

    `read` is the `Table` or the list of dicts that was read. For a path, that gives the rows.
    """
    columns = read.columns if isinstance(read, Table) else list(read[0])
    added = {unused_name(key, columns): [a[key] for a in answers] for key in answers[0]}
    if hasattr(data, "iloc"):
        return (data.to_frame() if data.ndim == 1 else data).assign(**added)
    if isinstance(data, str):
        data = (
            read
            if isinstance(read, list)
            else [dict(zip(columns, r.cells, strict=True)) for r in read]
        )
    if isinstance(data, list):
        rows = map(_as_mapping, data)
        return [{**row, **{key: added[key][i] for key in added}} for i, row in enumerate(rows)]
    for key, values in added.items():
        is_arrow = hasattr(data, "to_pydict")
        data = data.append_column(key, [values]) if is_arrow else data.add_column(key, values)
    return data
