"""What the text of one cell means: a name, a list, an object or a number."""

import ast
import contextlib
import json
import math
import re
import unicodedata
import warnings
from typing import Any

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad"))
_NUMBER_LIKE = re.compile(r"[-+\u2212]?[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?")
_MAX_PYTHON_LITERAL_CHARACTERS = 1 << 20


class Json(str):
    """A cell that was not a string in its file. JSON output gives it its type back."""

    __slots__ = ()


_NULL = Json()


def tidy(cell: str) -> str:
    """Without stray spaces and invisible marks, and with accents composed."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.translate(_INVISIBLE))
    return " ".join(cell.split())


def name_key(name: str) -> str:
    """The same for `Review Text`, `review_text` and `review-text:`."""
    return re.sub(r"[\s_-]", "", tidy(name).casefold()).rstrip(":*")


def looks_numeric(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell.strip()) is not None


def as_text(value: Any) -> str:
    """A value from JSON, Parquet or a workbook, as it would stand in a CSV file."""
    if isinstance(value, str):
        if value.isascii():
            return value
        # Replaces a lone surrogate, as in a truncated emoji: UTF-8 cannot encode one.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, bytes):  # some programs store Parquet's strings as plain bytes
        return value.decode(errors="backslashreplace")
    if value is None or value != value:  # NaN is how pandas writes an empty cell
        return _NULL
    if isinstance(value, list | dict | bool):
        return Json(as_text(json.dumps(value, ensure_ascii=False, default=as_text)))
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return Json(value)
    return str(value).removesuffix(" 00:00:00")  # a workbook has no dates without times


def as_value(cell: str) -> Any:
    """The reverse of `as_text`."""
    return json.loads(cell or "null") if isinstance(cell, Json) else cell


def _literal(cell: str, brackets: str) -> Any:
    """JSON, or Python's spelling of it, as pandas saves a list or a dict. None for other text."""
    cell = cell.strip()
    if cell[:1] + cell[-1:] != brackets:
        return None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        if len(cell) > _MAX_PYTHON_LITERAL_CHARACTERS:
            return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(cell)  # reads literals, and runs nothing
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def as_list(cell: str) -> list[str] | None:
    """The items of `["a", "b"]` or `['a', 'b']`; None for other text."""
    items = _literal(cell, "[]")
    with contextlib.suppress(TypeError, RecursionError):
        return [as_text(item) for item in items] if isinstance(items, list) else None
    return None


def as_object(cell: str) -> dict[str, str] | None:
    """The same for `{"a": 1}`."""
    content = _literal(cell, "{}")
    with contextlib.suppress(TypeError, RecursionError):
        if isinstance(content, dict):
            return {as_text(key): as_text(value) for key, value in content.items()}
    return None
