"""What a classifier or regressor should beat: one answer for every text, and TF-IDF."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from official_bert.batching.windows import TextPair
from official_bert.report.content import Baseline
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score, SingleLabel

# TF-IDF is fitted on a sample of rows that has at most this many characters, and scored on another.
_MOST_CHARACTERS = 1_000_000
_MOST_CHARACTERS_TIMES_LABELS = 50_000_000
_MOST_LABELS = 200
_MOST_NGRAMS = 100_000
_CHARACTERS_A_TEXT = 2000
_MOST_LOGITS = 5_000_000


def tfidf(fitted: Sequence[TextPair], others: Sequence[TextPair] = ()) -> Any:
    """A sparse row of character n-grams for each of `fitted`, then of `others`.

    A pair has those of each text, those that they share, and their cosine.
    """
    vectorizer = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, max_features=_MOST_NGRAMS
    )
    sides = 1 if fitted[0][1] is None else 2

    def texts(pairs: Sequence[TextPair]) -> list[str]:
        # The dot gives an empty text an n-gram.
        return [(t or "").strip()[:_CHARACTERS_A_TEXT] or "." for p in pairs for t in p[:sides]]

    features = vectorizer.fit_transform(texts(fitted))
    if others:
        features = scipy.sparse.vstack([features, vectorizer.transform(texts(others))], "csr")
    if sides == 1:
        return features
    first, second = features[::2], features[1::2]
    shared = first.multiply(second)
    return scipy.sparse.hstack([first / 2, second / 2, shared, shared.sum(axis=1)], "csr")


def _sample(rows: Rows, characters: int, most_rows: int | None = None) -> Rows:
    order = np.random.default_rng(0).permutation(len(rows.texts))[:most_rows]
    sizes = (sum(min(len(t or " "), _CHARACTERS_A_TEXT) for t in rows.texts[i]) for i in order)
    count = np.searchsorted(np.cumsum([*sizes]), characters, "right")
    return rows if count == len(rows.texts) else rows.take(np.sort(order[:count]))


def _constant_logits(problem: Problem, targets: np.ndarray) -> np.ndarray:
    """[size]: the mean score, or each label's frequency as a logit."""
    if isinstance(problem, Score):
        return targets.mean(keepdims=True, dtype=np.float64)
    if isinstance(problem, SingleLabel):
        return np.log(np.bincount(targets, minlength=problem.size) + 0.5)
    ones = targets.sum(axis=0, dtype=np.int64)
    return np.log((ones + 0.5) / (len(targets) - ones + 0.5))


def _tfidf_logits(problem: Problem, train: Rows, dev: Rows) -> np.ndarray:
    """Of a ridge regression, or of a linear SVM for each label."""
    features, targets = tfidf(train.texts, dev.texts), np.asarray(train.labels)
    known, unknown = features[: len(targets)], features[len(targets) :]
    if isinstance(problem, Score):
        return Ridge().fit(known, targets.astype(np.float64)).predict(unknown)[:, None]

    def margins(applies: np.ndarray) -> np.ndarray:
        if applies.all() or not applies.any():
            return np.full(len(dev.texts), 1e3 if applies[0] else -1e3)
        return LinearSVC(random_state=0, tol=0.01).fit(known, applies).decision_function(unknown)

    columns = targets.T if isinstance(problem, MultiLabel) else targets == np.c_[: problem.size]
    with warnings.catch_warnings(action="ignore"):  # that it has not converged
        return np.stack([margins(column > 0) for column in columns], axis=1)


def compared_with(task: Any, train: Rows | None, dev: Rows) -> list[Baseline]:
    """Without training rows there is no TF-IDF, and the one answer is that of the dev rows."""
    problem: Problem = task.problem
    to_beat, chance = {
        SingleLabel: (["eval_accuracy", "eval_macro_f1"], "eval_mcc"),
        MultiLabel: (["eval_f1"], "eval_average_precision"),
        Score: (["eval_loss"], "eval_pearson"),
    }[type(problem)]

    def note(**samples: tuple[Rows, Rows]) -> str:
        said = (
            f"{verb} on {len(some.texts):,} of {len(whole.texts):,} rows"
            for verb, (some, whole) in samples.items()
            if some is not whole
        )
        return " and ".join(said)

    scored = _sample(dev, np.iinfo(np.int64).max, _MOST_LOGITS // problem.size)
    constant = _constant_logits(problem, np.asarray((train or dev).labels))
    scores = task.score(scored, np.tile(constant, (len(scored.texts), 1)))
    name = "mean" if isinstance(problem, Score) else "majority"
    found = [Baseline(name, scores, to_beat, chance, note(scored=(scored, dev)))]
    if train and problem.size <= _MOST_LABELS:
        most = min(_MOST_CHARACTERS, _MOST_CHARACTERS_TIMES_LABELS // problem.size)
        fitted, scored = _sample(train, most), _sample(scored, _MOST_CHARACTERS)
        scores = task.score(scored, _tfidf_logits(problem, fitted, scored))
        if problem.labels:  # an SVM gives no probabilities
            scores = {name: value for name, value in scores.items() if "loss" not in name}
        said = note(fitted=(fitted, train), scored=(scored, dev))
        found.append(Baseline("TF-IDF", scores, to_beat, note=said))
    return found
