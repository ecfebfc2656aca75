"""What a text's logits mean, and how they are scored: one class, any number of labels, or a score.

Shapes: N texts have W windows, and a row of logits has `size` values.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import scipy.special

from official_bert.checkpoints.metadata import CLASSIFICATION, MULTI_LABEL, REGRESSION
from official_bert.errors import first_few

_VALUES_PER_CHUNK = 1 << 20
_CALIBRATION_BINS = 15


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

    def window_weights(self, logits: np.ndarray) -> np.ndarray:
        """How much each of one text's [W, size] logits counts when they are joined."""
        return np.full(logits.shape, 1 / len(logits))

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        """Probabilities or scores, [N, size]."""
        return logits

    def decide(self, logits: np.ndarray) -> np.ndarray:
        """The predictions, in the form of training targets."""
        raise NotImplementedError

    def confidences(self, logits: np.ndarray) -> np.ndarray | None:
        return None

    def is_right(self, logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """[N]: whether the whole of each prediction is."""

        def matches(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
            return (self.decide(logits) == truth).reshape(len(truth), -1).all(axis=1)

        return by_chunk(matches, logits, truth)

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
        leads = _leads(logits)
        weights = np.exp(leads - np.repeat(np.maximum.reduceat(leads, firsts), counts, axis=0))
        return np.add.reduceat(weights * logits, firsts) / np.add.reduceat(weights, firsts)

    def window_weights(self, logits: np.ndarray) -> np.ndarray:
        return np.broadcast_to(scipy.special.softmax(_leads(logits), axis=0), logits.shape)

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(logits, axis=-1)

    def decide(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1)

    def confidences(self, logits: np.ndarray) -> np.ndarray:
        return by_chunk(lambda some: self.outputs(some).max(axis=1), logits)

    def name(self, target: np.ndarray) -> str:
        return self.labels[int(target)]

    def scores(self, logits: np.ndarray, truth: np.ndarray, batch_size: int) -> dict[str, float]:
        """`eval_f1` is that of class 1 if there are two classes, and otherwise the macro F1."""
        correct, guessed, true = counts = self.counts(logits, truth)
        rows, hits = float(len(truth)), correct.sum()
        spread = (rows**2 - guessed @ guessed) * (rows**2 - true @ true)
        f1 = _macro_f1(*counts[:, 1:]) if self.size == 2 else _macro_f1(*counts)
        return {
            "eval_accuracy": float(hits / rows),
            "eval_f1": f1,
            "eval_mcc": float(spread and (hits * rows - guessed @ true) / spread**0.5),
            **_losses(by_chunk(_cross_entropy, logits, truth), batch_size),
            "eval_macro_f1": _macro_f1(*counts),
        }

    def counts(self, logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """[3, size]: how often each class was predicted rightly, was predicted, and was true."""
        guesses = self.decide(logits)
        each = truth[guesses == truth], guesses, truth
        return np.array([np.bincount(ids, minlength=self.size) for ids in each])


@dataclasses.dataclass(frozen=True)
class MultiLabel(Problem):
    """Targets are [N, labels] of 0 and 1. A label applies if its probability is over a half."""

    labels: Sequence[str]
    task = MULTI_LABEL
    summary = "Each text has any number of the labels"

    def _join(self, logits: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(logits, firsts)

    def window_weights(self, logits: np.ndarray) -> np.ndarray:
        return np.arange(len(logits))[:, None] == logits.argmax(axis=0)

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.expit(logits)

    def decide(self, logits: np.ndarray) -> np.ndarray:
        return logits > 0

    def confidences(self, logits: np.ndarray) -> np.ndarray:
        """That of the label which is most in doubt."""
        return self.outputs(by_chunk(lambda some: np.abs(some).min(axis=1), logits))

    def value(self, target: np.ndarray) -> list[str]:
        return [self.labels[index] for index in np.flatnonzero(target).tolist()]

    def name(self, target: np.ndarray) -> str:
        return ", ".join(self.value(target))

    def scores(self, logits: np.ndarray, truth: np.ndarray, batch_size: int) -> dict[str, float]:
        """Accuracy counts the texts with every label right, and `eval_f1` counts single decisions.

        The means over labels leave out those for which the score is not defined.
        """
        correct, guessed, true = counts = self.counts(logits, truth)
        precisions = [_average_precision(logits[:, i], truth[:, i]) for i in np.flatnonzero(true)]
        return {
            "eval_accuracy": float(self.is_right(logits, truth).mean()),
            "eval_f1": float(2 * correct.sum() / max(guessed.sum() + true.sum(), 1)),
            "eval_macro_f1": _macro_f1(*counts),
            "eval_average_precision": float(sum(precisions) / max(len(precisions), 1)),
            **_losses(by_chunk(_binary_cross_entropy, logits, truth), batch_size),
        }

    def counts(self, logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """[3, size]: how often each label was predicted rightly, was predicted, and was true."""

        def count(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
            guesses, truth = self.decide(logits), truth > 0
            return np.array([[one.sum(axis=0) for one in (guesses & truth, guesses, truth)]])

        return by_chunk(count, logits, truth).sum(axis=0)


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
        from scipy.stats import rankdata  # slow to import, and a loaded model does not need it

        scores = logits[:, 0].astype(np.float64)
        varied = np.ptp(scores) > 0 and np.ptp(truth) > 0
        return {
            "eval_pearson": float(varied and np.corrcoef(scores, truth)[0, 1]),
            "eval_spearman": float(varied and np.corrcoef(rankdata([scores, truth], axis=1))[0, 1]),
            **_losses((scores - truth) ** 2, batch_size),
        }


def by_chunk(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """Applies `function` to some rows at a time. With thousands of labels, a copy is gigabytes."""
    rows = max(1, _VALUES_PER_CHUNK // arrays[0].shape[1])
    firsts = range(0, len(arrays[0]) or 1, rows)
    return np.concatenate([function(*(a[i : i + rows] for a in arrays)) for i in firsts])


def calibration_error(confidences: np.ndarray, is_right: np.ndarray) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, by bin."""
    bins = np.minimum(confidences * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - is_right)).sum() / len(bins))


def _leads(logits: np.ndarray) -> np.ndarray:
    return np.diff(np.sort(logits, axis=1)[:, -2:], axis=1)


def _macro_f1(correct: np.ndarray, guessed: np.ndarray, true: np.ndarray) -> float:
    """Over the labels that were predicted or true."""
    used = guessed + true > 0
    return float((2 * correct[used] / (guessed + true)[used]).sum() / max(used.sum(), 1))


def _average_precision(scores: np.ndarray, truth: np.ndarray) -> float:
    """As scikit-learn's, which is too slow to call for each label of each subset."""
    positives = np.sort(scores[truth > 0])
    hits = len(positives) - np.searchsorted(positives, positives)
    return float((hits / (len(scores) - np.searchsorted(np.sort(scores), positives))).mean())


def _cross_entropy(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    log_probabilities = scipy.special.log_softmax(logits.astype(np.float64), axis=-1)
    return -log_probabilities[np.arange(len(truth)), truth]


def _binary_cross_entropy(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, np.where(truth, -logits, logits).astype(np.float64)).mean(axis=1)


def _losses(losses: np.ndarray, batch_size: int) -> dict[str, float]:
    """`loss` is the 2018 mean of batch means, in which a short last batch counts in full."""
    firsts = np.arange(0, len(losses), batch_size)
    batch_means = np.add.reduceat(losses, firsts) / np.diff(firsts, append=len(losses))
    return {"eval_loss": float(losses.mean()), "loss": float(batch_means.mean())}
