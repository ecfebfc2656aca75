"""ROUGE, and the sentences of an article that score best against its summary."""

import collections
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

# rouge-score's own tokenizer, which this equals on ASCII, deletes all other letters.
# Ideographs and kana, which have no spaces between words, count one by one.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_LONGEST_UNSTEMMED = 3
_NAMES = {"rouge1": "rouge1", "rouge2": "rouge2", "rougeLsum": "rougeL"}

Grams = collections.Counter[tuple[str, ...]]


@functools.cache
def _stemmer() -> Any:
    from nltk.stem.porter import PorterStemmer  # slow to import, and only scoring needs it

    return PorterStemmer()


@functools.lru_cache(maxsize=100_000)
def _stem(word: str) -> str:
    return _stemmer().stem(word)


class _Tokenizer:
    @staticmethod
    def tokenize(text: str) -> list[str]:
        words = _WORD.findall(text.lower())
        return [_stem(word) if len(word) > _LONGEST_UNSTEMMED else word for word in words]


@functools.lru_cache(maxsize=20_000)  # intervals score the same summaries again, in many subsets
def _score(reference: str, summary: str) -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(list(_NAMES), tokenizer=_Tokenizer()).score(reference, summary)


def rouge(summary: Sequence[str], reference: Sequence[str]) -> dict[str, float]:
    """The F1 of `rouge1`, `rouge2` and summary-level `rougeL`. Both are lists of sentences."""
    scores = _score("\n".join(reference), "\n".join(summary))
    return {ours: float(scores[theirs].fmeasure) for theirs, ours in _NAMES.items()}


def mean_rouge(scores: Sequence[dict[str, float]], prefix: str) -> dict[str, float]:
    totals = {name: sum(each[name] for each in scores) for name in _NAMES.values()}
    return {f"{prefix}_{name}": total / len(scores) for name, total in totals.items()}


def _grams(sentence: str) -> tuple[Grams, Grams]:
    words = _Tokenizer.tokenize(sentence)
    return Grams(zip(words)), Grams(itertools.pairwise(words))


def oracle(sentences: Sequence[str], reference: Sequence[str], most: int) -> list[int]:
    """Adds the sentence that most raises ROUGE-1 plus ROUGE-2, while one does, up to `most`."""
    wanted = _grams(" ".join(reference))
    # For each sentence and order: the n-grams shared with the reference, and how many in all.
    offered = [
        [(own & goal, own.total()) for own, goal in zip(_grams(sentence), wanted, strict=True)]
        for sentence in sentences
    ]

    def value(indices: list[int]) -> float:
        total = 0.0
        for order, goal in enumerate(wanted):
            shared = sum((offered[index][order][0] for index in indices), Grams()) & goal
            size = sum(offered[index][order][1] for index in indices)
            total += 2 * shared.total() / max(size + goal.total(), 1)
        return total

    chosen: list[int] = []
    for _ in range(most):
        options = [[*chosen, index] for index in range(len(sentences)) if index not in chosen]
        chosen = max([chosen, *options], key=value)
    return sorted(chosen)
