"""Scores vectors on each kind of dev set: by retrieval, by correlation, or by nearest neighbour."""

import collections
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.stats

from official_bert import ranking
from official_bert.report import Mistake
from official_bert.tasks.embedding.batches import numbered
from official_bert.tasks.embedding.data import Kind, TextSet

MAIN_SCORES = {Kind.PAIRS: "ndcg_at_10", Kind.SCORED: "spearman", Kind.LABELLED: "accuracy"}


class Comparison:
    """Compares each of `first` with some of `second`. Only pairs have a `second` of their own.

    `answers` has three values for each record.
      A pair: the positive's rank, whether it is nearer than all its negatives (NaN if it has
        none), and the number of the nearest wrong document.
      A scored pair: the similarity.
      A labelled text: whether its nearest neighbour has its label, NaN, and that one's number.
    """

    def __init__(self, dev: TextSet) -> None:
        self.dev, items = dev, dev.records
        if dev.kind is Kind.PAIRS:
            self.first = numbered([item.texts[0] for item in items])
            self.second = numbered([*(text for i in items for text in i.texts[1:]), *dev.corpus])
        else:
            self.first, self.second = numbered([t for item in items for t in item.texts]), {}
        self._records_of = collections.defaultdict(list)
        for index, item in enumerate(items):
            self._records_of[self.first[item.texts[0]]].append(index)

    def answers(self, vectors: Any) -> np.ndarray:
        """[records, 3], from the vectors of `first` and then of `second`. They may be sparse."""
        items, count = self.dev.records, len(self.first)
        found = np.full((len(items), 3), np.nan)
        if self.dev.kind is Kind.SCORED:
            left, right = (vectors[[self.first[i.texts[side]] for i in items]] for side in (0, 1))
            products = left * right if isinstance(left, np.ndarray) else left.multiply(right)
            found[:, 0] = np.asarray(products.sum(axis=1)).ravel()
            return found
        others = vectors[count:] if self.second else vectors
        fill = self._rank if self.second else self._neighbour
        for number, scores in ranking.similarities(vectors[:count], others):
            fill(number, scores.astype(float), found)
        return found

    def _rank(self, query: int, scores: np.ndarray, found: np.ndarray) -> None:
        records = self._records_of[query]
        texts = [self.dev.records[index].texts for index in records]
        positives = list(dict.fromkeys(self.second[own[1]] for own in texts))
        if (itself := self.second.get(texts[0][0])) is not None and itself not in positives:
            scores[itself] = -np.inf
        wrong = scores.copy()
        wrong[positives] = -np.inf
        positives.sort(key=lambda number: -scores[number])
        for index, (_, positive, *negatives) in zip(records, texts, strict=True):
            own = scores[self.second[positive]]
            # Ties count against the model, or one that gives all texts one vector would be perfect.
            rank = (wrong >= own).sum() + positives.index(self.second[positive]) + 1
            wins = (
                all(own > scores[self.second[text]] for text in negatives) if negatives else np.nan
            )
            found[index] = rank, wins, wrong.argmax()

    def _neighbour(self, text: int, scores: np.ndarray, found: np.ndarray) -> None:
        scores[text] = -np.inf
        nearest = self._records_of[int(scores.argmax())][0]
        for index in self._records_of[text]:
            is_right = self.dev.records[nearest].target == self.dev.records[index].target
            found[index, ::2] = is_right, nearest

    def mistakes(self, answers: np.ndarray) -> Iterator[Mistake]:
        """The worst first."""
        dev, documents = self.dev, list(self.second)
        badness = answers[:, 0] - 1 if dev.kind is Kind.PAIRS else 1 - answers[:, 0]
        if dev.kind is Kind.SCORED:
            ranks = scipy.stats.rankdata([[i.target for i in dev.records], answers[:, 0]], axis=1)
            badness = np.abs(ranks[0] - ranks[1]) - len(answers) / 4
        for index in np.argsort(-badness, kind="stable")[: (badness > 0).sum()]:
            item, (value, _, other) = dev.records[index], answers[index]
            if dev.kind is Kind.SCORED:
                shown = "\n".join(item.texts), f"score {item.target:g}", f"cosine {value:.2f}"
            elif dev.kind is Kind.LABELLED:
                near = dev.records[int(other)]
                shown = item.texts[0], item.target, f"{near.target}, as in: {near.texts[0]}"
            elif value > len(self._records_of[self.first[item.texts[0]]]):
                shown = item.texts[0], f"(rank {value:.0f}) {item.texts[1]}", documents[int(other)]
            else:  # only other right answers may be ahead of it
                continue
            yield Mistake(*shown, where=dev.where(item))


def scores_of(dev: TextSet, answers: np.ndarray) -> dict[str, float]:
    if dev.kind is Kind.LABELLED:
        return {"accuracy": float(answers[:, 0].mean())}
    if dev.kind is Kind.SCORED:
        pairs = [item.target for item in dev.records], answers[:, 0]
        with warnings.catch_warnings(action="ignore"):  # a constant has no correlation: NaN
            found = scipy.stats.spearmanr(*pairs), scipy.stats.pearsonr(*pairs)
        return {"spearman": float(found[0].statistic), "pearson": float(found[1].statistic)}
    queries: dict[str, dict[str, tuple[float, float]]] = collections.defaultdict(dict)
    for item, rank in zip(dev.records, answers[:, 0], strict=True):
        queries[item.texts[0]][item.texts[1]] = rank, item.target
    scores = ranking.measures(judged.values() for judged in queries.values())
    wins = answers[~np.isnan(answers[:, 1]), 1]
    return scores | ({"triplet_accuracy": float(wins.mean())} if len(wins) else {})


def tfidf_scores(comparison: Comparison) -> dict[str, float]:
    """Of vectors that count the character n-grams of the dev set's own texts."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = [*comparison.first, *comparison.second]
    is_small = sum(map(len, texts)) < 1_000_000
    options = {"analyzer": "char_wb", "ngram_range": (3, 4)} if is_small else {}
    vectorizer = TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **options)
    return scores_of(comparison.dev, comparison.answers(vectorizer.fit_transform(texts)))
