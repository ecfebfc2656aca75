"""Decides which text goes into each record. A plan holds offsets in the store, not tokens."""

import bisect
import dataclasses
import itertools
import random
from collections.abc import Iterator, Sequence

import numpy as np

from official_bert.corpus.objectives import RecordKind
from official_bert.corpus.options import RecordOptions
from official_bert.corpus.store import ArrayFile, Store
from official_bert.corpus.workspace import Step

# Texts A and B. In a masked-LM-only record, B is empty. `is_random` is the pair's label: in a
# sentence-order record, that A and B are swapped.
PLAN = np.dtype([("starts", np.int64, 2), ("lengths", np.int32, 2), ("is_random", np.int32)])

_TRIES_FOR_ANOTHER_DOCUMENT = 10

Draft = tuple[int, int, int, int, bool]  # where A starts and ends, the same for B, the label


def plan_records(
    store: Store, options: RecordOptions, pack: bool, _tokenizer: object, task: tuple[range, int]
) -> Step:
    """Plans one pass over a chunk of sentences. The task is that chunk and a seed."""
    chunk, seed = task
    with store.open("sentences") as sentences, store.open("documents") as documents:
        found = list(_Planner(sentences, documents, chunk, options, pack, seed).drafts())
    drafts = np.array(found, np.int64).reshape(-1, 5)
    starts, lengths = drafts[:, [0, 2]], drafts[:, [1, 3]] - drafts[:, [0, 2]]
    # A single text is only ever too long by the separator at its end, which `batches` drops.
    kept = lengths if options.masked_lm_only else trimmed_lengths(lengths, options.text_length)
    plans = np.empty(len(drafts), PLAN)
    # A token is as likely to go from the front as from the back. A packed pair loses its outer
    # ends only, or the document that both texts come from could be trimmed away.
    from_front = (1.0, 0.0) if pack else 0.5
    plans["starts"] = starts + np.random.default_rng(seed).binomial(lengths - kept, from_front)
    plans["lengths"], plans["is_random"] = kept, drafts[:, 4]
    added = {"plans": len(plans), "planned_tokens": kept.sum(), "trimmed": (lengths - kept).sum()}
    return store.step({"plans": plans}, plan_steps=1, **added)


def trimmed_lengths(lengths: np.ndarray, room: int) -> np.ndarray:
    """[N, 2] lengths after the longer text, B on a tie, has lost tokens until both fit."""
    a, b = lengths.T
    a = np.minimum(a, np.maximum(room - b, (room + 1) // 2))
    return np.stack([a, np.minimum(b, room - a)], axis=1)


@dataclasses.dataclass
class _Planner:
    """Sentences are numbered from the start of the chunk; tokens and documents as stored."""

    sentences: ArrayFile
    documents: ArrayFile
    chunk: range
    options: RecordOptions
    pack: bool
    seed: int

    def __post_init__(self) -> None:
        sentences, documents, chunk = self.sentences, self.documents, self.chunk
        self._random = random.Random(self.seed).random
        self._document_count = len(documents) - 1
        self._bounds = sentences.read(chunk.start, len(chunk) + 1).tolist()
        self._first_document = bisect.bisect_right(documents, chunk.start) - 1
        later = documents.read(self._first_document + 1, len(chunk)).tolist()
        self._openings = [start - chunk.start for start in later if start < chunk.stop]
        self._opens_document = set(self._openings)

    def drafts(self) -> Iterator[Draft]:
        """Plans each document separately, or the whole chunk as one text when packing."""
        plan = self.single_texts if self.options.masked_lm_only else self.pairs
        if self.options.kind == RecordKind.ORDERED_PAIRS:
            plan = self.ordered_pairs
        edges = [0, *([] if self.pack else self._openings), len(self._bounds) - 1]
        for first, last in itertools.pairwise(edges):
            yield from plan(first, last)

    def _below(self, limit: int) -> int:
        return int(self._random() * limit)

    def _target_length(self) -> int:
        room = self.options.text_length
        return 2 + self._below(room - 1) if self._random() < self.options.short_seq_prob else room

    def single_texts(self, first: int, last: int) -> Iterator[Draft]:
        """As many whole sentences as fit, and each sentence exactly once."""
        bounds = self._bounds
        while first < last:
            limit = bounds[first] + self._target_length()
            end = bisect.bisect_right(bounds, limit, first + 2, last + 1) - 1
            yield bounds[first], bounds[end], 0, 0, False
            first = end

    def pairs(self, first: int, last: int) -> Iterator[Draft]:
        """Gathers sentences to a target length and cuts them in two. Half get a random B."""
        bounds, target = self._bounds, self._target_length()
        while first < last:
            end = bisect.bisect_left(bounds, bounds[first] + target, first + 1, last)
            cuts: Sequence[int] = range(first + 1, end)
            if self.pack:  # a true B continues the document in which A ends
                cuts = [cut for cut in cuts if cut not in self._opens_document]
            cut = cuts[self._below(len(cuts))] if cuts else first + 1 + self._below(end - first - 1)
            if cuts and self._random() < 0.5:
                yield bounds[first], bounds[cut], bounds[cut], bounds[end], False
                first = end
            else:
                yield bounds[first], bounds[cut], *self._random_text(first, cut, target), True
                first = cut
            if self.pack:
                target = self._target_length()

    def ordered_pairs(self, first: int, last: int) -> Iterator[Draft]:
        """Gathers two sentences or more, cuts them in two, and swaps half of the pairs."""
        bounds, opening = self._bounds, first
        while first < last:
            first = max(opening, min(first, last - 2))  # step back if one sentence is left
            target = bounds[first] + self._target_length()
            end = bisect.bisect_left(bounds, target, min(first + 2, last), last)
            start, stop = bounds[first], bounds[end]
            # A document of one sentence is cut between any two tokens.
            cuts = bounds[first + 1 : end] or range(start + 1, stop)
            if cuts:
                cut = cuts[self._below(len(cuts))]
                swapped = self._random() < 0.5
                yield (cut, stop, start, cut, True) if swapped else (start, cut, cut, stop, False)
            first = end

    def _document_of(self, sentence: int) -> int:
        return self._first_document + bisect.bisect_right(self._openings, sentence)

    def _random_text(self, first: int, cut: int, target: int) -> tuple[int, int]:
        """Sentences from anywhere in the store but A's documents, to bring A up to `target`."""
        a_start, a_end = self._bounds[first], self._bounds[cut]
        own = range(self._document_of(first), self._document_of(cut - 1) + 1)
        wanted = max(1, target - (a_end - a_start))
        for _ in range(_TRIES_FOR_ANOTHER_DOCUMENT):
            document = self._below(self._document_count)
            opening, closing = self.documents.read(document, 2)
            sentence = opening + self._below(closing - opening)
            most = wanted if self.pack else min(wanted, closing - sentence)
            bounds = self.sentences.read(sentence, most + 1)
            start = bounds[0]
            end = bounds[bisect.bisect_left(bounds, start + wanted, 1, len(bounds) - 1)]
            if document not in own and not start < a_start < end:
                break
        return start, end
