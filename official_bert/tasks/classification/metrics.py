"""What a text's logits mean, and how they are scored: one class, any number of labels, or a score.

Shapes: N texts have W windows, and a row of logits has `size` values.
"""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import scipy.special
import scipy.stats
import sklearn.metrics

from official_bert.checkpoints.metadata import CLASSIFICATION, MULTI_LABEL, REGRESSION
from official_bert.errors import first_few


class Problem:
    labels: Sequence[str]
    task: ClassVar[str]  # as a model stores it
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
        return np.add.reduceat(logits, firsts) / counts[:, None]  # the mean

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        """Probabilities or scores, [N, size]."""
        return logits

    def decide(self, logits: np.ndarray) -> np.ndarray:
        """The predictions, in the form of training targets."""
        raise NotImplementedError

    def confidences(self, logits: np.ndarray) -> np.ndarray | None:
        return None

    def name(self, target: np.ndarray) -> str:
        """One text's target or prediction, in words."""
        raise NotImplementedError

    def value(self, target: np.ndarray) -> Any:
        """The same for a program: a label, a list of labels or a float."""
        return self.name(target)

    def scores(self, logits: np.ndarray, truth: np.ndarray, batch_size: int) -> dict[str, float]:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class SingleLabel(Problem):
    """Targets are [N] class ids."""

    labels: Sequence[str]
    task = CLASSIFICATION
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
        return scipy.special.softmax(logits, axis=-1)

    def decide(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1)

    def confidences(self, logits: np.ndarray) -> np.ndarray:
        return self.outputs(logits).max(axis=1)

    def name(self, target: np.ndarray) -> str:
        return self.labels[int(target)]

    def scores(self, logits: np.ndarray, truth: np.ndarray, batch_size: int) -> dict[str, float]:
        """`eval_f1` is that of class 1 if there are two classes, and otherwise the macro F1."""
        log_probabilities = scipy.special.log_softmax(logits.astype(np.float64), axis=-1)
        guesses, average = self.decide(logits), "binary" if self.size == 2 else "macro"
        with warnings.catch_warnings(action="ignore"):  # with one class only, they are zero
            return {
                "eval_accuracy": float((guesses == truth).mean()),
                "eval_f1": float(sklearn.metrics.f1_score(truth, guesses, average=average)),
                "eval_mcc": float(sklearn.metrics.matthews_corrcoef(truth, guesses)),
                **_losses(-log_probabilities[np.arange(len(truth)), truth], batch_size),
                "eval_macro_f1": float(sklearn.metrics.f1_score(truth, guesses, average="macro")),
            }


@dataclasses.dataclass(frozen=True)
class MultiLabel(Problem):
    """Targets are [N, labels] of 0 and 1. A label applies if its probability is over a half."""

    labels: Sequence[str]
    task = MULTI_LABEL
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

    def value(self, target: np.ndarray) -> list[str]:
        return [self.labels[index] for index in np.flatnonzero(target).tolist()]

    def name(self, target: np.ndarray) -> str:
        return ", ".join(self.value(target))

    def scores(self, logits: np.ndarray, truth: np.ndarray, batch_size: int) -> dict[str, float]:
        """Accuracy counts the texts with every label right, and `eval_f1` counts single decisions.

        The means over labels leave out those for which the score is not defined.
        """
        truth, guesses, wide = truth > 0, logits > 0, logits.astype(np.float64)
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


@dataclasses.dataclass(frozen=True)
class Score(Problem):
    """Targets are [N] numbers. The head learns them less `mean` and divided by `scale`."""

    mean: float = 0.0
    scale: float = 1.0
    labels = ()
    task = REGRESSION

    def describe(self) -> str:
        return "Each text has a score."

    def decide(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 0]

    def value(self, target: np.ndarray) -> float:
        return float(target)

    def name(self, target: np.ndarray) -> str:
        return np.format_float_positional(np.float32(target), 6, fractional=False, trim="-")

    def scores(self, logits: np.ndarray, truth: np.ndarray, batch_size: int) -> dict[str, float]:
        """The correlations are zero where either side is constant."""
        scores = logits[:, 0].astype(np.float64)
        varied = np.ptp(scores) > 0 and np.ptp(truth) > 0
        with warnings.catch_warnings(action="ignore"):
            return {
                "eval_pearson": float(varied and scipy.stats.pearsonr(scores, truth).statistic),
                "eval_spearman": float(varied and scipy.stats.spearmanr(scores, truth).statistic),
                **_losses((scores - truth) ** 2, batch_size),
            }


def _losses(losses: np.ndarray, batch_size: int) -> dict[str, float]:
    """`loss` is the 2018 mean of batch means, in which a short last batch counts in full."""
    firsts = np.arange(0, len(losses), batch_size)
    batch_means = np.add.reduceat(losses, firsts) / np.diff(firsts, append=len(losses))
    return {"eval_loss": float(losses.mean()), "loss": float(batch_means.mean())}
