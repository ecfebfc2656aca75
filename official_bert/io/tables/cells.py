"""What the text of one cell means: a name, a list, an object or a number."""

import ast
import json
import math
import re
import unicodedata
import warnings
from typing import Any

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad"))
_NUMBER_LIKE = re.compile(r"[-+\u2212]?[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?")
# NumPy writes ['a' 'b'] with no commas, and array(['a', 'b'], dtype=object) inside an object.
# A quote that never closes takes the rest of the cell, so that the time stays linear.
_QUOTED = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_NUMPY = re.compile(
    rf"""({_QUOTED}|[\d.]+|True|False)(\s+(?=['"\dTF-]))?|array(?=\()|,\s*dtype=[\w'<]+"""
)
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


def spelling_key(label: str) -> str:
    """The same for spellings that differ in case, width or a final period."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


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


def typed(cell: str) -> Any:
    """The reverse of `as_text`."""
    return json.loads(cell or "null") if isinstance(cell, Json) else cell


def as_value(cell: str) -> Any:
    """The list or object in a cell, as JSON or as pandas saves it; None for other text."""
    cell = cell.strip()
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return None
    try:
        return json.loads(cell, strict=False)
    except (ValueError, RecursionError):
        if len(cell) > _MAX_PYTHON_LITERAL_CHARACTERS:
            return None
    cell = _NUMPY.sub(lambda found: (found[1] or "") + ("," if found[2] else ""), cell)
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(cell)  # reads literals, and runs nothing
        return json.loads(json.dumps(value)) if isinstance(value, list | dict) else None
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def as_list(cell: str) -> list[str] | None:
    """The items of `["a", "b"]` or `['a', 'b']`; None for other text."""
    return [*map(as_text, items)] if isinstance(items := as_value(cell), list) else None


def as_object(cell: str) -> dict[str, str] | None:
    """The same for `{"a": 1}`."""
    if not isinstance(content := as_value(cell), dict):
        return None
    return {as_text(key): as_text(value) for key, value in content.items()}
