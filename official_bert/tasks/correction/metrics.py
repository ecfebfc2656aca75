"""GLEU as JFLEG's scorer gives it (Napoles et al., 2016), and the precision and recall of edits."""

import collections
import functools
import random
from collections.abc import Sequence

import numpy as np

from official_bert.report.content import Counts
from official_bert.tasks.correction import edits
from official_bert.tasks.correction.data import Sentence

_ORDERS = (1, 2, 3, 4)
_DRAWS = 500  # of one reference for each sentence


def _grams(words: list[str], order: int) -> collections.Counter[tuple[str, ...]]:
    return collections.Counter(zip(*(words[shift:] for shift in range(order)), strict=False))


@functools.lru_cache(maxsize=50_000)  # intervals score the same sentences again, in many subsets
def _statistics(source: str, guess: str, reference: str) -> list[int]:
    """Both lengths; for each order, the n-grams that count; and for each, how many there are.

    An n-gram of the source that the reference has changed counts against the guess.
    """
    texts, counted = [text.split() for text in (source, guess, reference)], []
    for order in _ORDERS:
        old, own, wanted = (_grams(words, order) for words in texts)
        kept = sum(min(own[gram], count) for gram, count in old.items() if gram not in wanted)
        counted.append(max((own & wanted).total() - kept, 0))
    totals = [max(len(texts[1]) + 1 - order, 0) for order in _ORDERS]
    return [len(texts[1]), len(texts[2]), *counted, *totals]


@functools.lru_cache(maxsize=4)
def _draws(count: int) -> np.ndarray:
    """[draws, sentences] in [0, 1). With these seeds they are the scorer's own."""
    generators = (random.Random(101 * draw) for draw in range(_DRAWS))
    return np.array([[each.random() for _ in range(count)] for each in generators])


def gleu(sentences: Sequence[Sentence], guesses: Sequence[str]) -> float:
    """Words are what white space separates."""
    both = zip(sentences, guesses, strict=True)
    rows = np.array([_statistics(s.text, guess, one) for s, guess in both for one in s.corrections])
    counts = np.array([len(sentence.corrections) for sentence in sentences])
    chosen = np.cumsum(counts) - counts + (_draws(len(counts)) * counts).astype(int)
    sums = np.stack([column[chosen].sum(1) for column in rows.T])  # [statistics, draws]
    (own, wanted), counted, totals = np.split(sums, [2, 2 + len(_ORDERS)])
    brevity = np.exp(np.minimum(1 - wanted / np.maximum(own, 1), 0))
    precision = np.prod(counted / np.maximum(totals, 1), 0) ** (1 / len(_ORDERS))
    return float(np.mean(brevity * precision))


@functools.lru_cache(maxsize=50_000)
def _edit_counts(source: str, guess: str, references: tuple[str, ...]) -> Counts:
    """Against the reference that suits the guess best."""
    words = edits.words_in(source)
    own, *wanted = ({*edits.differences(words, edits.words_in(t))} for t in (guess, *references))
    counts = (Counts(len(own & each), len(own), len(each)) for each in wanted)
    return max(counts, key=lambda each: (each.correct, -each.true))


def score(sentences: Sequence[Sentence], guesses: Sequence[str]) -> dict[str, float]:
    both = zip(sentences, guesses, strict=True)
    counts = (_edit_counts(one.text, guess, tuple(one.corrections)) for one, guess in both)
    total = Counts(*map(sum, zip(*counts, strict=True)))
    return {
        "eval_gleu": gleu(sentences, guesses),
        "eval_precision": total.precision,
        "eval_recall": total.recall,
        "eval_f05": 1.25 * total.correct / max(total.guessed + 0.25 * total.true, 1),
    }
