"""Edits as tags on words: finding them from a correction, and applying them to words and to text.

A word gets one edit in a pass, so a correction that needs more takes several passes.
"""

import collections
import difflib
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import rapidfuzz
from rapidfuzz.distance import OSA, Indel

KEEP, DELETE, MERGE = "KEEP", "DELETE", "MERGE"
SPELL, CAPITALIZE, LOWER = "SPELL", "CAPITALIZE", "LOWER"
# These go on after a space: with a word, or with an ending to drop and one to add, as in `y>ies`.
REPLACE, APPEND, PREPEND, ENDING = "REPLACE", "APPEND", "PREPEND", "ENDING"

MAX_LEXICON = 50_000
_LETTER = (
    r"[\w\xad\u0300-\u036f\u0483-\u0489\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0981-\u0dff\u200c]"
)
_CLITIC = r"['’](?i:s|t|d|m|ll|re|ve)\b"  # any other apostrophe before a word opens a quotation
# An emoji may have several characters: a flag's two, a skin tone, or others that are joined to it.
_MARK = (
    r"[\U0001f1e6-\U0001f1ff]{2}"
    r"|\S(?:[\ufe0f\u20e3\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]|\u200d\S)*"
)
_WORD = re.compile(
    rf"https?://\S+|[\u3040-\u30ff\u3400-\u9fff]|{_LETTER}+(?:['’]{_LETTER}+)*|{_CLITIC}|{_MARK}"
)
_SPLIT_PUNCTUATION = re.compile(r"\w [.,;:!?](\s|$)")
_NO_SPACE_BEFORE = re.compile(r"[.,;:!?%)\]}”’»/-]$|n['’]t$|['’](s|d|m|ll|re|ve)$|[\u3000-\u9fff]")
_NO_SPACE_AFTER = re.compile(r"[(\[{“‘«$/-]$|[\u3000-\u9fff]")
_DOUBLED = re.compile(r"(.)\1")
_LONGEST_ENDING, _SHORTEST_STEM = 3, 3
_MOST_ALIGNED = 10_000  # pairs of words in one stretch of differences

Words = Sequence[str]


def words_in(text: str) -> list[str]:
    return _WORD.findall(text)


def word_spans(text: str) -> list[tuple[int, int]]:
    return [found.span() for found in _WORD.finditer(text)]


def _in_case_of(model: str, word: str) -> str:
    return word[:1].upper() + word[1:] if model[:1].isupper() else word


class Lexicon:
    """The known words in lower case, the commonest first."""

    def __init__(self, words: Words) -> None:
        self.words = list(words)
        self.ranks = {word: rank for rank, word in enumerate(self.words)}
        self.respelled = functools.lru_cache(maxsize=10_000)(self._respelled)

    @classmethod
    def of(cls, sentences: Iterable[Words], also: Words = ()) -> "Lexicon":
        counts = collections.Counter(w.lower() for own in sentences for w in own if w.isalpha())
        ranked = dict.fromkeys([*(word for word, _ in counts.most_common()), *also])
        return cls(list(ranked)[:MAX_LEXICON])

    def __contains__(self, word: str) -> bool:
        return word.lower() in self.ranks

    def _respelled(self, word: str) -> str | None:
        """The nearest known word. A slip costs as much as being 50 times rarer."""
        if word in self or not (word.isalpha() and word[1:].islower() and 2 < len(word) < 30):
            return None
        typed, most = word.lower(), 1 + (len(word) > 4) + (len(word) > 8)
        near = rapidfuzz.process.extract(
            typed, self.words, scorer=OSA.distance, score_cutoff=most, limit=None
        )

        def cost(found: Any) -> float:
            known, slips, rank = found
            # People seldom miss the first letter, and they drop or double more than they replace.
            slips += 0.5 * (known[0] != typed[0]) + 0.25 * Indel.distance(known, typed)
            slips -= 0.5 * (_DOUBLED.sub(r"\1", known) == _DOUBLED.sub(r"\1", typed))
            return (rank + 100) * 50.0**slips

        return _in_case_of(word, min(near, key=cost)[0]) if near else None


def _align_closely(source: Words, target: Words, lexicon: Lexicon) -> Iterator[tuple[Words, Words]]:
    """Pairs up words that look alike: one with one or with none, or two with the two joined."""
    if len(source) * len(target) > _MOST_ALIGNED:
        yield from (
            (source[i : i + 1], target[i : i + 1]) for i in range(max(len(source), len(target)))
        )
        return
    rows, columns = len(source), len(target)
    best = {(rows, columns): (0.0, 0, 0)}  # the cost from here on, and the step to take
    for i, j in itertools.product(range(rows, -1, -1), range(columns, -1, -1)):
        steps = [(1.0, a, b) for a, b in ((1, 0), (0, 1)) if i + a <= rows and j + b <= columns]
        if i < rows and j < columns:
            distance = Indel.normalized_distance(source[i].lower(), target[j].lower())
            differ_in_kind = source[i][-1].isalnum() != target[j][-1].isalnum()
            steps.append((0.3 + 1.5 * distance + differ_in_kind, 1, 1))
            if i + 1 < rows and source[i] + source[i + 1] == target[j] and target[j] in lexicon:
                steps.append((0.0, 2, 1))
        if steps:
            best[i, j] = min((cost + best[i + a, j + b][0], a, b) for cost, a, b in steps)
    i = j = 0
    while (i, j) != (rows, columns):
        _, a, b = best[i, j]
        yield source[i : i + a], target[j : j + b]
        i, j = i + a, j + b


def differences(source: Words, target: Words) -> list[tuple[int, int, tuple[str, ...]]]:
    """Each stretch of the source that differs, with the words that stand there in the target."""
    # On a long text, commas and the like must not start a match, or the time grows as a square.
    steps = difflib.SequenceMatcher(None, source, target, len(target) > 2000).get_opcodes()
    return [(a, b, tuple(target[c:d])) for kind, a, b, c, d in steps if kind != "equal"]


def _word_tag(old: str, new: str, lexicon: Lexicon) -> str:
    """A tag that serves many words comes before one that names the new word."""
    stem = len(os.path.commonprefix([old, new]))
    general = [CAPITALIZE, LOWER, SPELL]
    if stem >= _SHORTEST_STEM and max(len(old), len(new)) - stem <= _LONGEST_ENDING:
        general += [f"{ENDING} {old[stem:]}>{new[stem:]}"] * (old + new).isalpha()
    fitting = (tag for tag in general if edited(old, tag, lexicon) == [new])
    return KEEP if old == new else next(fitting, f"{REPLACE} {new}")


def tags_between(source: Words, target: Words, lexicon: Lexicon) -> list[str]:
    """Each word's first edit on the way to the target."""
    tags = [KEEP] * len(source)
    for at, stop, new in differences(source, target) if source else ():
        added = []
        for old, words in _align_closely(source[at:stop], new, lexicon):
            if not old:
                added.append((at, words[0]))
            elif len(old) == len(words):
                tags[at] = _word_tag(old[0], words[0], lexicon)
            else:
                tags[at] = MERGE if words else DELETE
            at += len(old)
        for place, word in added:
            if tags[max(place - 1, 0)] == KEEP and place:
                tags[place - 1] = f"{APPEND} {word}"
            elif not place:  # of several words, the last comes first
                tags[0] = f"{PREPEND} {word}"
    return tags


def edited(word: str, tag: str, lexicon: Lexicon) -> list[str]:
    """An edit that does not fit the word leaves it as it is."""
    kind, _, value = tag.partition(" ")
    new: str | None = None
    if kind in (APPEND, PREPEND):
        return [word, value] if kind == APPEND else [value, word]
    if kind == DELETE:
        return []
    if kind == REPLACE:
        new = value
    elif kind in (CAPITALIZE, LOWER):
        new = word[:1].upper() + word[1:] if kind == CAPITALIZE else word.lower()
    elif kind == SPELL:
        new = lexicon.respelled(word)
    elif kind == ENDING and word.endswith((endings := value.split(">"))[0]):
        formed = word.removesuffix(endings[0]) + endings[1]
        new = formed if formed in lexicon else None
    return [new or word]


def apply(words: Words, tags: Words, lexicon: Lexicon) -> list[str]:
    result: list[str] = []
    joins = False
    for word, tag in zip(words, tags, strict=True):
        if joins and result[-1] + word in lexicon:
            result[-1] += word
        else:
            result += edited(word, tag, lexicon)
        joins = tag == MERGE
    return result


class Edit(NamedTuple):
    """`text[start:end]` becomes `replacement`."""

    start: int
    end: int
    original: str
    replacement: str


def _usual_ties(word: str) -> tuple[bool, bool]:
    """Whether a new word touches the one before it, and the one after it."""
    return bool(_NO_SPACE_BEFORE.match(word)), bool(_NO_SPACE_AFTER.match(word))


def _typed_ties(text: str, start: int, end: int) -> tuple[bool, bool]:
    """The same for a word of the text, which shows whether a mark such as `"` opens or closes."""
    word, left, right = (
        text[start:end],
        text[start - 1 : start].strip(),
        text[end : end + 1].strip(),
    )
    (back, on), is_mark, is_dash = _usual_ties(word), not word[-1].isalnum(), word in ("—", "–")
    back = back or is_dash or (is_mark and not on and not right.isalnum())
    on = on or is_dash or (is_mark and not left.isalnum() and right.isalnum())
    return bool(left and back), bool(right and on)


def text_edits(text: str, spans: Sequence[tuple[int, int]], corrected: Words) -> Iterator[Edit]:
    """What turns the words at `spans` into the corrected ones. All else stays as it was typed."""
    words = [text[start:end] for start, end in spans]
    is_split = bool(spans and _SPLIT_PUNCTUATION.search(text[spans[0][0] : spans[-1][1]]))

    def space(left: tuple[bool, bool], right: tuple[bool, bool]) -> str:
        """Text that came split into words, as in most corpora, stays so."""
        return "" if (left[1] or right[0]) and not is_split else " "

    for first, stop, new in differences(words, corrected):
        before = [_typed_ties(text, *span) for span in spans[max(first - 1, 0) : first]]
        after = [_typed_ties(text, *span) for span in spans[stop : stop + 1]]
        # With the gaps on both sides, which belong to the edit only where they must change.
        start = spans[first - 1][1] if before else spans[0][0]
        end = spans[stop][0] if after else spans[-1][1]
        old_gaps = [text[start : spans[first][0] if first < stop else end]]
        old_gaps.append(text[spans[stop - 1][1] if first < stop else start : end])
        ties = [*before, *map(_usual_ties, new), *after]
        gaps = list(itertools.starmap(space, itertools.pairwise(ties)))
        gaps = [""] * (not before) + gaps + [""] * (not after)
        # A line break, or two spaces, stays where a space belongs. An insertion has one old gap.
        for side in (0, -1) if first < stop else (0 if gaps[0] else -1,):
            if old_gaps[side] and (gaps[side] or "\n" in old_gaps[side]):
                gaps[side] = gaps[side] if "\n" in gaps[side] else old_gaps[side]
            elif not old_gaps[side] and first < stop and len(new) == stop - first:
                gaps[side] = ""
        written = "".join(itertools.chain(*zip(gaps, [*new, ""], strict=False)))
        yield _trimmed(text, start, end, written)


def _trimmed(text: str, start: int, end: int, written: str) -> Edit:
    """Without the white space that is the same before and after."""
    while start < end and written and written[0] == text[start] and written[0].isspace():
        start, written = start + 1, written[1:]
    while start < end and written and written[-1] == text[end - 1] and written[-1].isspace():
        end, written = end - 1, written[:-1]
    return Edit(start, end, text[start:end], written)


def with_edits(text: str, edits: Iterable[Edit]) -> str:
    parts, done = [], 0
    for start, end, _, replacement in edits:
        parts += [text[done:start], replacement]
        done = end
    return "".join([*parts, text[done:]])
