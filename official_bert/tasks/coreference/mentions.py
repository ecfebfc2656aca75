"""From the network's outputs for each piece to mentions, and from those to clusters.

Every score is a product of vectors that belong to single pieces (Kirstain et al., 2021). So the
encoder can read a document in windows, and no array here grows faster than the document does.
"""

import bisect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from official_bert.batching.passages import pieces_between
from official_bert.tasks.coreference.conll import Clusters, Document, Span, without_repeats
from official_bert.tokenization import Tokenizer
from official_bert.tokenization.base import Encoding

MAX_WIDTH = 40  # pieces in a mention
MAX_ANTECEDENTS = 512  # the mentions before one, among which it looks
SPAN_SIZE, LINK_SIZE = 64, 128
# Two mentions have one of these many values for each feature. See `pair_features`.
_FEATURE_SIZES = 12, 12, 5, 7
_FIRST_FEATURES = np.cumsum([0, *_FEATURE_SIZES[:-1]])
# What the network gives each piece. A mention adds up its first and last piece's `query` and so on.
OUTPUT_SIZES = {
    "opening": SPAN_SIZE,
    "closing": SPAN_SIZE,
    "widths": MAX_WIDTH,
    **{f"{end}_{part}": LINK_SIZE for end in ("first", "last") for part in ("query", "key")},
    **{f"{end}_features": sum(_FEATURE_SIZES) for end in ("first", "last")},
}
_MENTIONS_PER_BLOCK = 256
_QUOTATION_MARK = re.compile(r"[\"“”„«»]|``|''|\n\s*\n")

# The columns of a table of mentions. Texts and words are numbers that are equal where they are.
FIRST, LAST, TEXT, FIRST_WORD, LAST_WORD, QUOTATION = range(6)


class Tokenized(NamedTuple):
    document: Document
    pieces: Encoding
    starts_word: np.ndarray  # [pieces + 1], of which the last is true

    @classmethod
    def of(cls, tokenizer: Tokenizer, document: Document) -> "Tokenized":
        pieces = tokenizer.encode_as_words(document.text)
        starts_word = np.zeros(len(pieces.ids) + 1, bool)
        starts_word[[*tokenizer.word_starts(pieces.ids), -1]] = True
        return cls(document, pieces, starts_word)

    def gold(self) -> Iterator[tuple[int, int, int]]:
        """Each mention's first piece, last piece and cluster."""
        starts = self.pieces.starts
        for number, cluster in enumerate(self.document.clusters):
            for own in filter(None, (pieces_between(self.pieces, *span) for span in cluster)):
                # A word may begin with a piece that is only its space, and has no character.
                yield bisect.bisect_left(starts, starts[own[0]]), own[-1], number

    def table(self, bounds: np.ndarray) -> np.ndarray:
        """Mentions' first and last pieces, [M, 2], to their table, [M, 6]."""
        text, (_, starts, ends) = self.document.text, self.pieces
        numbers: dict[str, int] = {}
        rows = []
        for first, last in bounds.tolist():
            words = re.findall(r"\w+", text[starts[first] : ends[last]].casefold()) or [""]
            keys = " ".join(words), words[0], words[-1]
            rows.append([first, last, *(numbers.setdefault(key, len(numbers)) for key in keys)])
        marks: list[int] = []  # an odd number of them stands before a piece in a quotation
        for found in _QUOTATION_MARK.finditer(text):
            is_open = len(marks) % 2
            if found[0] != ("“" if is_open else "”") and (is_open or found[0].strip()):
                marks.append(found.start())
        quotations = np.searchsorted(marks, [starts[first] for first, *_ in rows])
        return np.column_stack([np.reshape(rows, (-1, 5)), quotations]).astype(np.int32)


def _bucket(distances: np.ndarray, scale: float) -> np.ndarray:
    return np.minimum(scale * np.log2(np.maximum(distances, 1)), 11).astype(np.int32)


def pair_features(later: np.ndarray, earlier: np.ndarray, apart: np.ndarray) -> np.ndarray:
    """Two tables, and how many mentions apart their rows are, to feature numbers, [L, E, 4].

    They are the distance in mentions, that in pieces, the words in common, and who is quoted.
    """
    one, other = later.T[:, :, None], earlier.T[:, None, :]
    ends = FIRST_WORD, LAST_WORD
    shares_a_word = np.any([one[a] == other[b] for a in ends for b in ends], 0)
    is_nested, same_last_word = one[FIRST] <= other[LAST], one[LAST_WORD] == other[LAST_WORD]
    words = np.select(
        [is_nested, one[TEXT] == other[TEXT], same_last_word, shares_a_word], [4, 3, 2, 1]
    )
    quoted = one[QUOTATION] % 2 + 2 * (other[QUOTATION] % 2)
    turns = np.clip((one[QUOTATION] - other[QUOTATION]) // 2, 0, 3)  # speakers take turns
    quotations = np.where(quoted == 3, 3 + turns, quoted)
    distances = _bucket(apart, 1.6), _bucket(one[FIRST] - other[LAST], 1.2)
    return (np.stack([*distances, words, quotations], -1) + _FIRST_FEATURES).astype(np.int32)


def link_parts(at_first: Mapping[str, Any], at_last: Mapping[str, Any]) -> list[Any]:
    """Mentions' queries, keys and weights of the features, from the outputs at their two ends."""
    return [at_first[f"first_{n}"] + at_last[f"last_{n}"] for n in ("query", "key", "features")]


def _find(text: Tokenized, outputs: Mapping[str, np.ndarray], widest: int) -> np.ndarray:
    """The first and last pieces of the mentions, [M, 2], in order. No two of them cross."""
    count, (_, starts, ends) = len(text.pieces.ids), text.pieces
    may_open, may_close = text.starts_word[:-1], text.starts_word[1:]
    if words := text.document.words:  # those of the file, which may hold punctuation
        first_characters, last_characters = zip(*words, strict=True)
        may_open = may_open & np.isin(starts, first_characters)
        may_close = may_close & np.isin(ends, last_characters)
    found = []
    for width in range(min(MAX_WIDTH, widest, count)):
        room = count - width
        scores = np.einsum("ij,ij->i", outputs["opening"][:room], outputs["closing"][width:])
        scores += outputs["widths"][:room, width]
        firsts = np.flatnonzero((scores > 0) & may_open[:room] & may_close[width:])
        found += [(-scores[first], first, first + width) for first in firsts.tolist()]
    # For each piece: the furthest end of a mention that starts there, and the reverse.
    furthest, earliest, kept = np.full(count, -1), np.full(count, count), []
    for _, first, last in sorted(found):
        if not ((furthest[first + 1 : last + 1] > last) | (earliest[first:last] < first)).any():
            furthest[first], earliest[last] = max(furthest[first], last), min(earliest[last], first)
            kept.append((first, last))
    return np.array(in_order(kept), np.int64).reshape(-1, 2)


def in_order(mentions: Sequence[Any]) -> list[Any]:
    """By their first pieces. A mention comes before those inside it."""
    return sorted(mentions, key=lambda mention: (mention[0], -mention[1]))


def _link(table: np.ndarray, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each mention's cluster: that whose mentions together are its likeliest antecedents."""
    clusters = np.arange(len(table))
    for start in range(0, len(table), _MENTIONS_PER_BLOCK):
        origin, stop = max(start - MAX_ANTECEDENTS, 0), min(start + _MENTIONS_PER_BLOCK, len(table))
        near, skipped = table[origin:stop], start - origin
        at_ends = ({n: own[near[:, end]] for n, own in outputs.items()} for end in (FIRST, LAST))
        queries, keys, weights = link_parts(*at_ends)
        apart = np.subtract.outer(np.arange(start, stop), np.arange(origin, stop))
        features = pair_features(near[skipped:], near, apart)
        scores = queries[skipped:] @ keys.T
        scores += np.take_along_axis(weights[skipped:, None], features, 2).sum(2)
        for index, row in enumerate(scores, start):
            first = max(index - MAX_ANTECEDENTS, 0)
            # A score of 0 stands for a new cluster.
            *earlier, new = scipy.special.softmax([*row[first - origin : index - origin], 0])
            names, members = np.unique(clusters[first:index], return_inverse=True)
            if len(names) and (totals := np.bincount(members, earlier)).max() > new:
                clusters[index] = names[totals.argmax()]
    return clusters


def clusters_of(
    text: Tokenized, outputs: Mapping[str, np.ndarray], singletons: bool, widest: int
) -> Clusters:
    """`outputs` are each [pieces, size]. No mention has more than `widest` pieces."""
    bounds, (_, starts, ends) = _find(text, outputs, widest), text.pieces
    found: dict[int, set[Span]] = {}
    for (first, last), cluster in zip(bounds, _link(text.table(bounds), outputs), strict=True):
        found.setdefault(cluster, set()).add((starts[first], ends[last]))
    return without_repeats([list(own) for own in found.values() if singletons or len(own) > 1])
