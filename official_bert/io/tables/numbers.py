"""Numbers with a decimal point or a decimal comma, and perhaps thousands separators."""

import re
import unicodedata
from collections.abc import Iterable

from official_bert.io.tables.cells import tidy

MAX_MAGNITUDE = 1e15  # its square, a loss, still fits a float32


def _pattern(mark: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}([{thousands} '\u2019]\d{{3}})+"
    return re.compile(rf"[-+]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def readings(cell: str) -> dict[str, float]:
    """The cell's value for each decimal mark that it could be written with."""
    text, found = tidy(unicodedata.normalize("NFKC", cell)).replace("\u2212", "-"), {}
    for mark, pattern in _PATTERNS.items():
        if len(text) < 100 and pattern.fullmatch(text):
            value = float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", "."))
            if abs(value) <= MAX_MAGNITUDE:
                found[mark] = value
    return found


def decimal_mark(cells: Iterable[str], delimiter: str | None) -> str | None:
    """The column's decimal mark, for an ambiguous cell such as `1,234`; None if unknown."""
    shown: set[str] = set()
    ambiguous, has_plain = set(), False
    for cell in cells:
        found = readings(cell)
        if len(found) == 1:
            shown.update(found)
        elif len(set(found.values())) > 1:
            ambiguous.add("," if "," in cell else ".")
        else:
            has_plain = has_plain or bool(found)
    if shown:
        return shown.pop() if len(shown) == 1 else None
    # Semicolons come from the countries where 1.234 beside 850 is over a thousand.
    return "." if ambiguous <= {"."} and not (delimiter == ";" and has_plain) else None
