"""The three things a text's logits can mean: one class, any number of labels, or a score.

Shapes: N texts have W windows, and a row of logits has `size` values.
"""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import scipy.special
import scipy.stats
import sklearn.metrics

from official_bert.errors import first_few


class Problem:
    labels: Sequence[str]
    summary: ClassVar[str]
    # F1 at a threshold is flat early in training, and a ranking can be right while values are not.
    best_metric: ClassVar[str] = "eval_loss"

    @property
    def size(self) -> int:
        return len(self.labels) or 1

    def describe(self) -> str:
        return f"{self.summary}: {first_few(self.labels)}."

    def join_windows(self, logits: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """[W, size] to [N, size]. Text i has the windows from `bounds[i]` to `bounds[i + 1]`."""
        if len(logits) == len(bounds) - 1:
            return logits
        return self._join(logits, bounds[:-1], np.diff(bounds)).astype(np.float32)

    def _join(self, logits: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        """Probabilities or scores, [N, size]."""
        raise NotImplementedError

    def decide(self, logits: np.ndarray) -> np.ndarray:
        """The predictions, in the form of training targets."""
        raise NotImplementedError

    def confidences(self, logits: np.ndarray) -> np.ndarray | None:
        return None

    def name(self, target: np.ndarray) -> str:
        """One text's target or prediction, in words."""
        raise NotImplementedError

    def scores(self, logits: np.ndarray, truth: np.ndarray, batch_size: int) -> dict[str, float]:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class SingleLabel(Problem):
    """Targets are [N] class ids."""

    labels: Sequence[str]
    summary = "Each text has one of the labels"
    best_metric = "eval_macro_f1"

    def _join(self, logits: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Weighted by the odds of a window's best class over its second.

        In a plain mean, many windows that show nothing would outvote the one that decides.
        """
        leads = np.diff(np.sort(logits, axis=1)[:, -2:], axis=1)
        weights = np.exp(leads - np.repeat(np.maximum.reduceat(leads, firsts), counts, axis=0))
        return np.add.reduceat(weights * logits, firsts) / np.add.reduceat(weights, firsts)

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        return probabilities(logits)

    def decide(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1)

    def confidences(self, logits: np.ndarray) -> np.ndarray:
        return self.outputs(logits).max(axis=1)

    def name(self, target: np.ndarray) -> str:
        return self.labels[int(target)]

    def scores(self, logits: np.ndarray, truth: np.ndarray, batch_size: int) -> dict[str, float]:
        mean_f1 = macro_f1(truth, self.decide(logits))
        return {
            **score_classes(logits, truth, batch_size),
            "eval_macro_f1": mean_f1,
        }


@dataclasses.dataclass(frozen=True)
class MultiLabel(Problem):
    """Targets are [N, labels] of 0 and 1. A label applies if its probability is over a half."""

    labels: Sequence[str]
    summary = "Each text has any number of the labels"

    def _join(self, logits: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(logits, firsts)

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.expit(logits)

    def decide(self, logits: np.ndarray) -> np.ndarray:
        return logits > 0

    def confidences(self, logits: np.ndarray) -> np.ndarray:
        """That of the label which is most in doubt."""
        return self.outputs(np.abs(logits).min(axis=1))

    def names(self, target: np.ndarray) -> list[str]:
        return [self.labels[index] for index in np.flatnonzero(target).tolist()]

    def name(self, target: np.ndarray) -> str:
        return ", ".join(self.names(target))

    def scores(self, logits: np.ndarray, truth: np.ndarray, batch_size: int) -> dict[str, float]:
        return score_label_sets(logits, truth, batch_size)


@dataclasses.dataclass(frozen=True)
class Score(Problem):
    """Targets are [N] numbers. The head learns them less `mean` and divided by `scale`."""

    mean: float = 0.0
    scale: float = 1.0
    labels = ()

    def describe(self) -> str:
        return "Each text has a score."

    def _join(self, logits: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.add.reduceat(logits, firsts) / counts[:, None]

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def decide(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0]

    def name(self, target: np.ndarray) -> str:
        return np.format_float_positional(np.float32(target), 6, fractional=False, trim="-")

    def scores(self, logits: np.ndarray, truth: np.ndarray, batch_size: int) -> dict[str, float]:
        return score_regression(logits, truth, batch_size)


# MERGED Metrics of classifiers and regressors, under their `eval_results.txt` keys.


def probabilities(logits: np.ndarray) -> np.ndarray:
    return scipy.special.softmax(logits, axis=-1)


def _losses(losses: np.ndarray, batch_size: int) -> dict[str, float]:
    """`loss` is the 2018 mean of batch means, in which a short last batch counts in full."""
    batch_means = batch_sums(losses, batch_size) / batch_sums(np.ones(len(losses)), batch_size)
    return {"eval_loss": float(losses.mean()), "loss": float(batch_means.mean())}


def score_classes(logits: np.ndarray, labels: np.ndarray, batch_size: int) -> dict[str, float]:
    """F1 is that of class 1 if there are two classes, and otherwise the mean over classes."""
    log_probabilities = scipy.special.log_softmax(logits.astype(np.float64), axis=-1)
    guesses = logits.argmax(axis=-1)
    average = "binary" if logits.shape[1] == 2 else "macro"
    with warnings.catch_warnings(action="ignore"):  # with one class only, both are zero
        f1 = sklearn.metrics.f1_score(labels, guesses, average=average)
        mcc = sklearn.metrics.matthews_corrcoef(labels, guesses)
    return {
        "eval_accuracy": float((guesses == labels).mean()),
        "eval_f1": float(f1),
        "eval_mcc": float(mcc),
        **_losses(-log_probabilities[np.arange(len(labels)), labels], batch_size),
    }


def macro_f1(labels: np.ndarray, guesses: np.ndarray) -> float:
    """The mean over the classes that occur on either side."""
    with warnings.catch_warnings(action="ignore"):
        return float(sklearn.metrics.f1_score(labels, guesses, average="macro"))


def score_label_sets(logits: np.ndarray, labels: np.ndarray, batch_size: int) -> dict[str, float]:
    """Accuracy counts the texts with every label right, and `eval_f1` counts single decisions.

    The means over labels leave out those for which the score is not defined.
    """
    truth, guesses, wide = labels > 0, logits > 0, logits.astype(np.float64)
    doubled_hits = 2 * (truth & guesses).sum(axis=0)
    totals = truth.sum(axis=0) + guesses.sum(axis=0)
    f1s = doubled_hits[totals > 0] / totals[totals > 0]
    precisions = [
        sklearn.metrics.average_precision_score(truth[:, label], wide[:, label])
        for label in np.flatnonzero(truth.any(axis=0))
    ]
    return {
        "eval_accuracy": float((truth == guesses).all(axis=1).mean()),
        "eval_f1": float(doubled_hits.sum() / max(totals.sum(), 1)),
        "eval_macro_f1": float(f1s.sum() / max(len(f1s), 1)),
        "eval_average_precision": float(sum(precisions) / max(len(precisions), 1)),
        **_losses(np.logaddexp(0, np.where(truth, -wide, wide)).mean(axis=1), batch_size),
    }


def score_regression(logits: np.ndarray, labels: np.ndarray, batch_size: int) -> dict[str, float]:
    """The correlations are zero where either side is constant."""
    scores = logits[:, 0].astype(np.float64)
    varied = np.ptp(scores) > 0 and np.ptp(labels) > 0
    with warnings.catch_warnings(action="ignore"):
        pearson = scipy.stats.pearsonr(scores, labels).statistic if varied else 0
        spearman = scipy.stats.spearmanr(scores, labels).statistic if varied else 0
    return {
        "eval_pearson": float(pearson),
        "eval_spearman": float(spearman),
        **_losses((scores - labels) ** 2, batch_size),
    }


# MERGED The 2018 `loss` depends on how examples fell into batches. This recreates those batches.


def batch_sums(values: np.ndarray, batch_size: int) -> np.ndarray:
    """[N] values to the sum of each run of `batch_size`."""
    return np.add.reduceat(values, np.arange(0, len(values), batch_size))
