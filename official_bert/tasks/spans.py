"""Entities and answers as character offsets: finding them in a text, and reporting their faults."""

import bisect
import collections
import re
from collections.abc import Callable, Mapping
from typing import Any

from official_bert.errors import BertError, log, require

START_KEYS = ("start", "start_offset", "startOffset", "start_char", "begin")
END_KEYS = ("end", "end_offset", "endOffset", "end_char")
TWO_UTF16_UNITS = re.compile("[\U00010000-\U0010ffff]")

_EXAMPLES = 3


def whole_number(value: Any) -> int:
    """A spreadsheet may have saved 5 as "5" or as 5.0."""
    if not float(value).is_integer():
        raise ValueError
    return int(float(value))


def offsets_of(span: Any, where: str) -> tuple[int, int]:
    """From `[start, end]`, which may go on, or from an object with such keys."""
    try:
        if isinstance(span, Mapping):
            ends = [next(span[k] for k in keys if k in span) for keys in (START_KEYS, END_KEYS)]
        else:
            ends = [] if isinstance(span, str) else span[:2]
        start, end = map(whole_number, ends)
    except (LookupError, StopIteration, TypeError, ValueError):
        raise BertError(
            f'{where} is {repr(span)[:60]}. Give a span as [0, 5] or {{"start": 0, "end": 5}}.'
        ) from None
    return start, end


def checked_span(text: str, span: Any, where: str) -> tuple[int, int]:
    start, end = offsets_of(span, where)
    require(
        0 <= start < end <= len(text),
        f"{where} goes from {start} to {end}, in a text of {len(text):,} characters. Count from 0, "
        "and end after its last character.",
    )
    return start, end


def is_misplaced(text: str, start: int, end: int) -> bool:
    """Whether a span ends past the text, or starts or ends with a space or in a Latin word."""
    inner, around = text[start:end], (text[max(at - 1, 0) : at + 1] for at in (start, end) if at)
    cuts = any(len(pair) == 2 and pair.isascii() and pair.isalpha() for pair in around)
    return end > len(text) or inner != inner.strip() or cuts


def from_utf16(text: str) -> Callable[[int], int]:
    """Converts an offset. JavaScript counts an emoji as two characters, and so do some tools."""
    wide = [found.start() + n for n, found in enumerate(TWO_UTF16_UNITS.finditer(text))]
    return lambda units: units - bisect.bisect_left(wide, units)


def nearest(text: str, part: str, stated: int) -> int | None:
    """The offset of the occurrence of `part` that is nearest to the stated one."""
    before = text.rfind(part, 0, max(stated, 0) + len(part))
    found = [start for start in (before, text.find(part, max(stated, 0))) if start >= 0]
    return min(found, key=lambda start: abs(start - stated), default=None)


def marked(text: str, start: int, end: int, around: int = 12) -> str:
    """Such as `to ⟦Port El⟧m last`."""
    before, inner = text[max(start - around, 0) : start], text[start:end]
    inner = inner if len(inner) <= 60 else f"{inner[:28]}…{inner[-28:]}"
    return f"{before}⟦{inner}⟧{text[end : end + around]}"


class Faults:
    """A warning for each kind of fault in a file, with its count and its first few places."""

    def __init__(self) -> None:
        self._places: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)

    def add(self, fault: str, where: str, shown: str) -> None:
        """`fault` has `{}` for the count."""
        self._places[fault].append((where, shown[:100]))

    def check_span(self, text: str, start: int, end: int, where: str) -> None:
        """Offsets that have slipped, as when a text was edited after it was annotated."""
        if is_misplaced(text, start, end):
            fault = "{} span(s) start or end in a word or with a space. Check the offsets"
            self.add(fault, where, marked(text, start, end))

    def warn(self, path: str) -> None:
        for fault, places in self._places.items():
            listed = "; ".join(f"{where}, {shown!r}" for where, shown in places[:_EXAMPLES])
            more = f"; and {len(places) - _EXAMPLES:,} more" if len(places) > _EXAMPLES else ""
            log.warning(f"{path}: {fault.format(f'{len(places):,}')}: {listed}{more}.")
