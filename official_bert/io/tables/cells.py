"""What the text of one cell means: a name, a list or a number."""

import ast
import json
import re
import unicodedata
import warnings
from typing import Any

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad"))
_NUMBER_LIKE = re.compile(r"[-+\u2212]?[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?")
_MAX_PYTHON_LIST_CHARACTERS = 1 << 20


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
        return ""
    if isinstance(value, list | dict | bool):
        return as_text(json.dumps(value, ensure_ascii=False, default=as_text))
    return str(value).removesuffix(" 00:00:00")  # a workbook has no dates without times


def as_list(cell: str) -> list[str] | None:
    """The items of `["a", "b"]`, or of `['a', 'b']` as pandas saves it; None for other text."""
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    try:
        return [as_text(item) for item in json.loads(cell)]
    except (ValueError, RecursionError):
        if len(cell) > _MAX_PYTHON_LIST_CHARACTERS:
            return None
    try:
        with warnings.catch_warnings(action="ignore"):
            items = ast.literal_eval(cell)  # reads literals, and runs nothing
        return [as_text(item) for item in items] if isinstance(items, list) else None
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
