"""A batch of texts as one vector of C codes, and the vector operations that tokenizers need.

A code is a code point or a mark. No rule and no piece reaches across a mark, and the vector always
starts and ends with one. Tables are constants, so an export needs no assets and no initialiser.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_bert.tokenization.in_graph import true_at

# The marks: between words, before each text, and from ADDED on, an added token by its id.
BREAK, START, ADDED = range(sys.maxunicode + 1, sys.maxunicode + 4)
SAME = -1  # in a replacement: the code that is replaced
KEEP, DELETE, FIRST_REPLACEMENT = range(3)

# Rules are tried on these code points, and each stands for those up to the next. The gaps are
# surrogates, and planes that are unassigned or private.
_TRIED = [
    *range(0xD800),
    *range(0xE000, 0x34001),
    *range(0xE0000, 0xE0201),
    *(0xF0000, 0xFFFFE, 0x100000, 0x10FFFE),
]
CHARACTERS = "".join(map(chr, _TRIED))


class Inexact(Exception):
    """The tokenizer has a rule with no form in the graph. The message names it."""


class Text(NamedTuple):
    codes: tf.Tensor  # [C]
    spans: tf.Tensor  # [C, 2]: where each came from, as a start and an end within its own text

    @property
    def marks(self) -> tf.Tensor:
        return self.codes >= BREAK

    @property
    def firsts(self) -> tf.Tensor:
        """[C]: whether this is a character that follows a mark."""
        return shifted(marks := self.marks) & ~marks

    def where(self, kept: tf.Tensor) -> "Text":
        places = true_at(kept)
        return Text(tf.gather(self.codes, places), tf.gather(self.spans, places))

    def span(self, firsts: tf.Tensor, lasts: tf.Tensor) -> tf.Tensor:
        """[N, 2], for N stretches of the vector."""
        return tf.stack(
            [tf.gather(self.spans[:, 0], firsts), tf.gather(self.spans[:, 1], lasts)], 1
        )


def places_of(values: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.size(values))


def count_up(flags: tf.Tensor, exclusive: bool = False) -> tf.Tensor:
    return tf.cumsum(tf.cast(flags, tf.int32), exclusive=exclusive)


def shifted(values: tf.Tensor, by: int = 1) -> tf.Tensor:
    """Each place gets the value `by` places before it, or else zero."""
    return tf.pad(values, [[by, 0]])[:-by] if by > 0 else tf.pad(values, [[0, -by]])[-by:]


def latest(flags: tf.Tensor) -> tf.Tensor:
    """The nearest true place at or before each. The first flag must be true."""
    return tf.gather(true_at(flags), count_up(flags) - 1)


def earliest(flags: tf.Tensor) -> tf.Tensor:
    """The nearest true place at or after each. The last flag must be true."""
    return tf.gather(true_at(flags), count_up(flags, exclusive=True))


def updated(values: tf.Tensor, places: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(values, places[:, None], new)


def tally(places: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """[size]: how often each place is named."""
    return tf.math.unsorted_segment_sum(tf.ones_like(places), places, size)


def is_in(codes: tf.Tensor, characters: str) -> tf.Tensor:
    return tf.reduce_any(tf.equal(codes[:, None], list(map(ord, characters))), 1)


def repeat(counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each place as often as its count, and the number of each copy."""
    stops = tf.cumsum(counts)
    copies = tf.range(stops[-1])
    places = tf.searchsorted(stops, copies, side="right")
    return places, copies - tf.gather(stops - counts, places)


def loop(step: Callable[..., Any], *state: tf.Tensor) -> Any:
    """Repeats `step` until the state's first tensor is empty. Sizes may change, but no rank.

    No size may be known at the start: TensorFlow's graph optimizer would take it for the last one.
    """
    shapes = tuple(tf.TensorShape([None] * tensor.shape.rank) for tensor in state)
    return tf.while_loop(
        lambda first, *_: tf.size(first) > 0, step, state, shapes, parallel_iterations=1
    )


def follow(successors: tf.Tensor, firsts: tf.Tensor) -> tf.Tensor:
    """[N]: the places on the chains from `firsts`. A successor of N ends a chain.

    Each step doubles the length of a jump, so even a long chain takes few steps.
    """
    end = tf.size(successors)

    def step(_: tf.Tensor, reached: tf.Tensor, jumps: tf.Tensor) -> tuple[tf.Tensor, ...]:
        new = tf.gather(jumps, reached)
        new = tf.gather(new, true_at(new < end))
        return new, tf.concat([reached, new], 0), tf.gather(jumps, jumps)

    reached = loop(step, firsts, firsts, tf.concat([successors, [end]], 0))[1]
    return tally(reached, end + 1)[:-1] > 0


def integers(values: Iterable[int]) -> tf.Tensor:
    return tf.constant(np.fromiter(values, np.int32))


class PairTable:
    """A number for some pairs of numbers."""

    def __init__(self, table: Mapping[tuple[int, int], int], default: int) -> None:
        keys = np.array([*(a << 32 | b for a, b in table), np.iinfo(np.int64).max], np.int64)
        values, order = np.array([*table.values(), default], np.int32), np.argsort(keys)
        self._keys, self._values = tf.constant(keys[order]), tf.constant(values[order])
        self._default = default

    def __call__(self, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        keys = tf.cast(first, tf.int64) * (1 << 32) + tf.cast(second, tf.int64)
        rows = tf.searchsorted(self._keys, keys)
        found = tf.equal(tf.gather(self._keys, rows), keys)
        return tf.where(found, tf.gather(self._values, rows), self._default)


class CharacterTable:
    """A number or a flag for each code, from one for each of `CHARACTERS`."""

    def __init__(self, values: Iterable[int], for_marks: int = False) -> None:
        table = np.array([*values, for_marks], np.bool_ if type(for_marks) is bool else np.int32)
        changes = np.flatnonzero(table[1:] != table[:-1]) + 1
        self._later_firsts = integers(
            [*np.array([*_TRIED, BREAK])[changes], np.iinfo(np.int32).max]
        )
        self._values = tf.constant(table[[0, *changes]])

    def __call__(self, codes: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._values, tf.searchsorted(self._later_firsts, codes, side="right"))


@functools.cache
def characters_that(test: Callable[[str], Any]) -> CharacterTable:
    with tf.init_scope():
        return CharacterTable(bool(test(character)) for character in CHARACTERS)


class Replacements:
    """Entries that each stand for some codes: `KEEP`, `DELETE`, and then those that are given."""

    def __init__(self, *given: Sequence[int]) -> None:
        entries = [[SAME], [], *given]
        self._codes = integers(itertools.chain(*entries))
        self.lengths = integers(map(len, entries))
        self._firsts = integers(itertools.accumulate(map(len, entries), initial=0))

    def expand(self, codes: tf.Tensor, entries: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The new codes, the place of the code that each replaces, and its rank in its entry."""
        places, ranks = repeat(tf.gather(self.lengths, entries))
        new = tf.gather(self._codes, tf.gather(self._firsts, tf.gather(entries, places)) + ranks)
        return tf.where(tf.equal(new, SAME), tf.gather(codes, places), new), places, ranks

    def __call__(self, text: Text, entries: tf.Tensor) -> Text:
        """Replaces each code by its entry, [C]. A flag stands for `KEEP` or the first given."""
        if entries.dtype == tf.bool:
            entries = tf.where(entries, FIRST_REPLACEMENT, KEEP)
        codes, places, _ = self.expand(text.codes, entries)
        return Text(codes, tf.gather(text.spans, places))


class Matches(NamedTuple):
    """Key `keys[i]` stands in `codes[firsts[i]:stops[i]]`."""

    firsts: tf.Tensor
    stops: tf.Tensor
    keys: tf.Tensor

    def where(self, kept: tf.Tensor) -> "Matches":
        rows = true_at(kept)
        return Matches(*(tf.gather(field, rows) for field in self))

    def cover(self, size: tf.Tensor) -> tf.Tensor:
        """[size]: whether a place is in a match."""
        return tf.cumsum(tally(self.firsts, size) - tally(self.stops, size)) > 0


class Trie:
    """Finds keys, which are sequences of codes, by their numbers. Only a first may be a mark."""

    def __init__(self, keys: Iterable[tuple[int, Iterable[int]]]) -> None:
        children: dict[tuple[int, int], int] = {}
        ends = {}
        for number, key in keys:
            node = 0
            for code in key:
                node = children.setdefault((node, code), len(children) + 1)
            ends[node] = number
        self._child = PairTable(children, default=0)
        self._keys = integers(ends.get(node, -1) for node in range(len(children) + 1))

    def walk(self, codes: tf.Tensor, record: Callable[..., Any], *state: tf.Tensor) -> Any:
        """Calls `record(matches, *state)` for the new state, with the matches of each length."""

        def step(firsts: tf.Tensor, stops: tf.Tensor, nodes: tf.Tensor, *state: tf.Tensor) -> Any:
            nodes = self._child(nodes, tf.gather(codes, stops))
            firsts, stops, nodes = Matches(firsts, stops + 1, nodes).where(nodes > 0)
            found = Matches(firsts, stops, tf.gather(self._keys, nodes))
            return firsts, stops, nodes, *record(found.where(found.keys >= 0), *state)

        firsts = places_of(codes)[:-1]
        return loop(step, firsts, firsts, firsts * 0, *state)[3:]

    def at_each_place(self, codes: tf.Tensor, shortest: bool = False) -> Matches:
        """C rows: the longest match that starts at each place. With none, the stop is 0."""

        def record(found: Matches, stops: tf.Tensor, keys: tf.Tensor) -> Any:
            if shortest:
                found = found.where(tf.gather(stops, found.firsts) < 1)
            firsts = found.firsts
            return updated(stops, firsts, found.stops), updated(keys, firsts, found.keys)

        return Matches(places_of(codes), *self.walk(codes, record, codes * 0, codes * 0))

    def from_the_left(self, codes: tf.Tensor) -> Matches:
        """The first match, as long as possible, then the first after that one, and so on."""
        found = self.at_each_place(codes)
        found = found.where(found.stops > 0)
        successors = tf.searchsorted(found.firsts, found.stops)
        return found.where(follow(successors, places_of(successors)[:1]))
