"""The three things a text's logits can mean: one class, any number of labels, or a score.

Shapes: N texts have W windows, and a row of logits has `size` values.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import scipy.special

from official_bert.messages import first_few
from official_bert.scoring import classification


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
        return classification.probabilities(logits)

    def decide(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1)

    def confidences(self, logits: np.ndarray) -> np.ndarray:
        return self.outputs(logits).max(axis=1)

    def name(self, target: np.ndarray) -> str:
        return self.labels[int(target)]

    def scores(self, logits: np.ndarray, truth: np.ndarray, batch_size: int) -> dict[str, float]:
        macro_f1 = classification.macro_f1(truth, self.decide(logits))
        return {
            **classification.score_classes(logits, truth, batch_size),
            "eval_macro_f1": macro_f1,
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
        return classification.score_label_sets(logits, truth, batch_size)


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
        return classification.score_regression(logits, truth, batch_size)
