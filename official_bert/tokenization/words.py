"""Splits text into words: cleaning, lower-casing, and splitting at punctuation and ideographs.

Character classes come from Python's Unicode tables, as they did in the 2018 release.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from official_bert.tokenization.vocabulary import CONTINUATION

MAX_WORD_CHARACTERS = 200

IDEOGRAPH_RANGES = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)
IDEOGRAPH = re.compile("[" + "".join(f"{chr(a)}-{chr(b)}" for a, b in IDEOGRAPH_RANGES) + "]")

# Python takes these control characters for spaces. BERT deletes them, joining their neighbours.
_FALSE_SPACE = re.compile("[\x0b\x0c\x1c-\x1f\x85]")
_CHUNK = re.compile(r"\S+")
_IDEOGRAPH_OR_WORD = re.compile(rf"{IDEOGRAPH.pattern}|[^\s{IDEOGRAPH.pattern[1:]}+")
_POSSESSIVES = ("'s", "’s")
_ASCII_WORD = re.compile("[A-Za-z0-9]+|.")
_SHORT_TEXT = 256


class Word(NamedTuple):
    """A normalised word. Its character `i` came from `chunk[starts[i]:ends[i]]`."""

    text: str
    starts: Sequence[int]
    ends: Sequence[int]


@functools.cache
def is_deleted(character: str) -> bool:
    if character in "\t\n\r":
        return False
    return character == "\ufffd" or unicodedata.category(character) in ("Cc", "Cf")


@functools.cache
def is_punctuation(character: str) -> bool:
    if "!" <= character <= "~":
        return not character.isalnum()
    return unicodedata.category(character).startswith("P")


def is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def extend_over_marks(text: str, starts: Sequence[int], ends: list[int]) -> None:
    """An accent that a normalizer composed or removed goes to the piece before it, in place."""
    if not text.isascii():
        for index, (start, following) in enumerate(itertools.pairwise([*starts, len(text)])):
            while start < ends[index] < following and is_mark(text[ends[index]]):
                ends[index] += 1


def stands_alone(character: str) -> bool:
    return is_punctuation(character) or bool(IDEOGRAPH.match(character))


def _decomposed(text: str) -> str:
    """NFD. Python's own takes time with the square of the length of a run of marks."""
    if len(text) <= _SHORT_TEXT:
        return unicodedata.normalize("NFD", text)
    characters = "".join(unicodedata.normalize("NFD", character) for character in text)
    runs = itertools.groupby(characters, lambda character: not unicodedata.combining(character))
    return "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)


def fold(text: str) -> str:
    """Lower-cases and removes accents."""
    return "".join(c for c in _decomposed(text.lower()) if unicodedata.category(c) != "Mn")


def _without_false_spaces(text: str) -> str:
    # NUL is deleted later like any control character, and meanwhile keeps the offsets.
    return text if text.isprintable() else _FALSE_SPACE.sub("\0", text)


def chunks(text: str) -> list[str]:
    """The stretches between white space. Each is tokenized independently of the others."""
    return _without_false_spaces(text).split()


def located_chunks(text: str) -> Iterator[re.Match[str]]:
    return _CHUNK.finditer(_without_false_spaces(text))


def corpus_words(text: str) -> Iterator[tuple[int, int]]:
    """The bounds of words as tagged corpora have them.

    Ideographs, a final 's and the marks around a word are words. Marks inside a word stay in it.
    """
    for match in _IDEOGRAPH_OR_WORD.finditer(text):
        first, last = start, end = match.span()
        while first < last and is_punctuation(text[first]):
            first += 1
        while first < last and is_punctuation(text[last - 1]):
            last -= 1
        stem = last - 2 if text.endswith(_POSSESSIVES, first, last) else last
        yield from itertools.pairwise(
            sorted({*range(start, first + 1), stem, *range(last, end + 1)})
        )


def word_texts(chunk: str, lower_case: bool) -> list[str]:
    if chunk.isascii() and chunk.isprintable():
        return _ASCII_WORD.findall(chunk.lower() if lower_case else chunk)
    return [word.text for word in located_words(chunk, lower_case)]


def pieces_of(word: str, vocabulary: Container[str], longest_piece: int) -> list[str]:
    """WordPiece: the longest pieces from the left. Empty if any part has no piece."""
    pieces, start, prefix = [], 0, ""
    while start < len(word):
        for end in range(min(len(word), start + longest_piece), start, -1):
            if (piece := prefix + word[start:end]) in vocabulary:
                break
        else:
            return []
        pieces.append(piece)
        start, prefix = end, CONTINUATION
    return pieces


def located_words(chunk: str, lower_case: bool) -> Iterator[Word]:
    kept = (index for index, character in enumerate(chunk) if not is_deleted(character))
    for ideographs, group in itertools.groupby(kept, lambda i: bool(IDEOGRAPH.match(chunk, i))):
        for indices in ([index] for index in group) if ideographs else [list(group)]:
            yield from _split_at_punctuation(_normalise(chunk, indices, lower_case))


def _normalise(chunk: str, indices: list[int], lower_case: bool) -> Word:
    text = "".join(chunk[index] for index in indices)
    if not lower_case or text.isascii():
        return Word(text.lower() if lower_case else text, indices, [i + 1 for i in indices])
    starts: list[int] = []
    ends: list[int] = []
    for index in indices:
        length = _folded_length(chunk[index])
        starts += [index] * length
        ends += [index + 1] * length
        if not length and ends:  # an accent belongs to the letter before it
            ends[-1] = index + 1
    # Folded as a whole, because the lower case of a sigma depends on its neighbours.
    return Word(fold(text), starts, ends)


@functools.cache
def _folded_length(character: str) -> int:
    return len(fold(character))


def _split_at_punctuation(word: Word) -> Iterator[Word]:
    marks = [index for index, character in enumerate(word.text) if is_punctuation(character)]
    cuts = sorted({0, len(word.text), *marks, *(mark + 1 for mark in marks)})
    for first, last in itertools.pairwise(cuts):
        yield Word(word.text[first:last], word.starts[first:last], word.ends[first:last])
