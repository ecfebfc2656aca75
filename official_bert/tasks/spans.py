"""Entities and answers as character offsets: finding them in a text, and reporting their faults."""

import collections

from official_bert.errors import log

_EXAMPLES = 3
_CHARACTERS_AROUND = 12


def nearest(text: str, part: str, stated: int) -> int | None:
    """The offset of the occurrence of `part` that is nearest to the stated one."""
    before = text.rfind(part, 0, max(stated, 0) + len(part))
    found = [start for start in (before, text.find(part, max(stated, 0))) if start >= 0]
    return min(found, key=lambda start: abs(start - stated), default=None)


def marked(text: str, start: int, end: int) -> str:
    """Such as `to ⟦Port El⟧m last`."""
    before, inner = text[max(start - _CHARACTERS_AROUND, 0) : start], text[start:end]
    inner = inner if len(inner) <= 60 else f"{inner[:28]}…{inner[-28:]}"
    return f"{before}⟦{inner}⟧{text[end : end + _CHARACTERS_AROUND]}"


class Faults:
    """A warning for each kind of fault in a file, with its count and its first few places."""

    def __init__(self) -> None:
        self._places: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)

    def add(self, fault: str, where: str, shown: str) -> None:
        """`fault` has `{}` for the count."""
        self._places[fault].append((where, shown[:100]))

    def warn(self, path: str) -> None:
        for fault, places in self._places.items():
            listed = "; ".join(f"{where}, {shown!r}" for where, shown in places[:_EXAMPLES])
            more = f"; and {len(places) - _EXAMPLES:,} more" if len(places) > _EXAMPLES else ""
            log.warning(f"{path}: {fault.format(f'{len(places):,}')}: {listed}{more}.")
