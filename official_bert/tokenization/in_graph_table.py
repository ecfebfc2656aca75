"""What `words.py` does to each code point, as arrays that a graph can look up.

The table is computed from the Python tokenizer's own rules. An export therefore keeps the Unicode
version that it was made with, whichever ICU, regular expressions and locale its server has.
"""

import enum
import functools
import sys
import unicodedata
from typing import NamedTuple

import numpy as np

from official_bert.tokenization import words

CAPITAL_SIGMA, FINAL_SIGMA = "Σ", "ς"

_NONCHARACTERS = [
    *range(0xFDD0, 0xFDF0),
    *(plane << 16 | last for plane in range(17) for last in (0xFFFE, 0xFFFF)),
]
# TensorFlow will not encode a noncharacter. Tag characters are free to stand in, being deleted.
STAND_INS = {code_point: 0xE0020 + index for index, code_point in enumerate(_NONCHARACTERS)}


class Kind(enum.IntEnum):
    NOTHING = 0
    ACCENT = 1  # removed, but its place in the text goes to the character before it
    SPACE = 2
    LETTER = 3
    PUNCTUATION = 4
    IDEOGRAPH = 5


class Case(enum.IntEnum):
    """How a character bears on a capital sigma near it, which is lower-cased by its neighbours."""

    SKIPPED = 0
    CASELESS = 1
    CASED = 2


class CharacterTable(NamedTuple):
    """E ranges of code points. Each code point becomes up to W characters."""

    firsts: np.ndarray  # [E]: where each range starts, rising
    kinds: np.ndarray  # [E, W]
    shifts: np.ndarray  # [E, W]: the new code point less the old
    cases: np.ndarray  # [E]
    mark_orders: np.ndarray  # [E, W]: Unicode's combining classes, by which NFD sorts


class _Entry(NamedTuple):
    kinds: tuple[Kind, ...]
    shifts: tuple[int, ...] = (0,)
    case: Case = Case.CASELESS
    mark_orders: tuple[int, ...] = (0,)


_PLAIN = _Entry((Kind.LETTER,))
_PLAIN_IDEOGRAPH = _Entry((Kind.IDEOGRAPH,))


def _case(character: str) -> Case:
    if (character + CAPITAL_SIGMA).lower().endswith(FINAL_SIGMA):
        return Case.CASED
    skipped = ("a" + character + CAPITAL_SIGMA).lower().endswith(FINAL_SIGMA)
    return Case.SKIPPED if skipped else Case.CASELESS


def _entry(character: str, lower_case: bool) -> _Entry:
    if words.IDEOGRAPH.match(character):
        if lower_case and unicodedata.decomposition(character):
            return _Entry((Kind.IDEOGRAPH,), (ord(words.fold(character)) - ord(character),))
        return _PLAIN_IDEOGRAPH
    if stand_in := STAND_INS.get(ord(character)):
        return _Entry((Kind.LETTER,), (stand_in - ord(character),))
    if unicodedata.category(character) in ("Cn", "Co", "Cs"):  # most code points, and no rule
        return _PLAIN
    if words.is_deleted(character):
        return _Entry((Kind.NOTHING,), case=Case.SKIPPED)
    if character.isspace():
        return _Entry((Kind.SPACE,))
    folded = words.fold(character) if lower_case else character
    kinds = tuple(Kind.PUNCTUATION if words.is_punctuation(c) else Kind.LETTER for c in folded)
    shifts = tuple(ord(c) - ord(character) for c in folded)
    if not lower_case:
        return _Entry(kinds)
    orders = tuple(map(unicodedata.combining, folded or unicodedata.normalize("NFD", character)[0]))
    return _Entry(kinds or (Kind.ACCENT,), shifts or (0,), _case(character), orders)


@functools.cache
def character_table(lower_case: bool) -> CharacterTable:
    ranges: dict[int, _Entry] = {}
    previous = None
    for code_point in range(sys.maxunicode + 1):
        if (entry := _entry(chr(code_point), lower_case)) != previous:
            ranges[code_point] = previous = entry
    width = max(len(entry.kinds) for entry in ranges.values())

    def padded(rows: list[tuple[int, ...]]) -> np.ndarray:
        return np.array([row + (0,) * (width - len(row)) for row in rows], np.int32)

    return CharacterTable(
        firsts=np.array(list(ranges), np.int32),
        kinds=padded([entry.kinds for entry in ranges.values()]),
        shifts=padded([entry.shifts for entry in ranges.values()]),
        cases=np.array([entry.case for entry in ranges.values()], np.int32),
        mark_orders=padded([entry.mark_orders for entry in ranges.values()]),
    )
