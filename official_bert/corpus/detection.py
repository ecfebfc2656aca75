"""Tells a corpus file's format from its first lines."""

import itertools
import re
from collections.abc import Iterator, Sequence

import sentencex

from official_bert.corpus import options
from official_bert.errors import BertError

WIKI_OPENING = re.compile(r"<doc(\s[^<]*)?>")

_SAMPLE_CHARACTERS = 1 << 16
_JSON_LINE = re.compile(r'\{\s*"(\\.|[^"\\])*"\s*:')
_JSON_DOCUMENT = re.compile(r'\[\s*\{\s*"|\{\n"|\[\s*"(\\.|[^"\\])*"\s*,\s*"')
_SENTENCE_END = re.compile(r"[.!?。！？।؟]\W*$")
_WRAP_WIDTHS = range(50, 133)
_WRAP_RAGGEDNESS = 15
_FEWEST_WRAPPED_LINES = 10


def detect_format(path: str, lines: Iterator[str], language: str) -> tuple[str, Iterator[str]]:
    """The format, and all of `lines` again, so that a pipe is read only once."""
    blank = 0
    sample: list[str] = []
    characters = 0
    for line in lines:
        if not sample and not line.strip():
            blank += 1
            continue
        sample.append(line)
        characters += len(line) + 1
        if characters >= _SAMPLE_CHARACTERS:
            break
    found = _format_of(path, [line[:_SAMPLE_CHARACTERS].strip() for line in sample], language)
    return found, itertools.chain(itertools.repeat("", blank), sample, lines)


def _format_of(path: str, sample: Sequence[str], language: str) -> str:
    text = [line for line in sample if line]
    if not text:
        return options.SENTENCES
    # Past the first line too, so that a stray heading does not turn markup into training text.
    if any(map(WIKI_OPENING.fullmatch, text[:5])):
        return options.WIKIEXTRACTOR
    if _JSON_DOCUMENT.match("\n".join(text[:3])):
        raise BertError(
            f"{path} looks like one JSON value. Write one object a line (JSON Lines), "
            "or give --input_format if it is plain text."
        )
    if _JSON_LINE.match(text[0]) or 2 * sum(bool(_JSON_LINE.match(t)) for t in text) > len(text):
        return options.JSON_LINES
    if _is_wrapped(sample):
        return options.WRAPPED
    several = [line for line in text if len(sentencex.segment(language, line)) > 1]
    mostly_several = 2 * sum(map(len, several)) > sum(map(len, text))
    return options.PARAGRAPHS if mostly_several else options.SENTENCES


def _is_wrapped(sample: Sequence[str]) -> bool:
    """Whether the lines inside paragraphs break at one width, wherever the sentence has got to."""
    inner = [line for line, following in itertools.pairwise(sample) if line and following]
    if len(inner) < _FEWEST_WRAPPED_LINES:
        return False
    width = sorted(map(len, inner))[len(inner) * 19 // 20]
    broken = sum(
        len(line) >= width - _WRAP_RAGGEDNESS and not _SENTENCE_END.search(line[-8:])
        for line in inner
    )
    has_sentences = any(". " in line for line in inner)
    return width in _WRAP_WIDTHS and has_sentences and broken > 0.7 * len(inner)
