"""What a report shows: learning curves, scores by class, confusions and mistakes, for any task."""

import dataclasses
import math
import numbers
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

MAX_MISTAKES = 50

Interval = tuple[float, float]

# By how a score's name ends. Counts and thresholds are no scores.
_RANGES: dict[tuple[str, ...], Interval | None] = {
    ("questions", "threshold"): None,
    ("loss",): (0, math.inf),
    ("mcc", "pearson", "spearman"): (-1, 1),
}
_IN_PERCENT = re.compile("(best_|has_answer_|no_answer_)?(exact_match|f1)")  # SQuAD's


def score_range(name: str) -> Interval | None:
    usual = (0, 100 if _IN_PERCENT.fullmatch(name) else 1)
    return next((ends for endings, ends in _RANGES.items() if name.endswith(endings)), usual)


def shown_scores(names: Collection[str]) -> list[str]:
    """Without the 2018 `loss`, which repeats `eval_loss`, averaged by batch."""
    return [name for name in names if not (name.startswith("loss") and f"eval_{name}" in names)]


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, numbers.Integral) else f"{value:,.4f}"


class Baseline(NamedTuple):
    """A simple method's scores on the dev set, under the names of the model's."""

    name: str
    scores: Mapping[str, float]
    to_beat: Sequence[str]  # the scores in which a model should not be worse
    chance: str = ""  # the score in which this method is no better than guessing, if any
    note: str = ""  # what it was fitted and scored on, if not on every row


@dataclasses.dataclass
class History:
    """A run's losses and evaluations so far. The resume state stores them."""

    losses: dict[int, float] = dataclasses.field(default_factory=dict)  # by step, smoothed
    evaluations: dict[int, dict[str, float]] = dataclasses.field(default_factory=dict)  # by step

    def to_json(self) -> dict[str, Any]:
        return {name: list(by_step.items()) for name, by_step in vars(self).items()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "History":
        return cls(**{name: dict(pairs) for name, pairs in content.items()})

    def best_step(self, metric: str) -> int | None:
        """The first step with the best score. For a loss, that is the lowest."""
        sign = -1 if "loss" in metric else 1
        scores = {
            step: sign * scores[metric]
            for step, scores in self.evaluations.items()
            if math.isfinite(scores.get(metric, math.nan))
        }
        return max(scores, key=scores.__getitem__, default=None)

    def evaluations_since_best(self, metric: str) -> int:
        best = self.best_step(metric)
        return 0 if best is None else sum(step > best for step in self.evaluations)


class Counts(NamedTuple):
    correct: int
    guessed: int
    true: int

    @property
    def precision(self) -> float:
        return self.correct / max(self.guessed, 1)

    @property
    def recall(self) -> float:
        return self.correct / max(self.true, 1)

    @property
    def f1(self) -> float:
        return 2 * self.correct / max(self.guessed + self.true, 1)


@dataclasses.dataclass(frozen=True)
class ClassScores:
    label: str
    precision: float
    recall: float
    f1: float
    support: int  # how often the class is the true label

    @classmethod
    def from_counts(cls, label: str, correct: int, predicted: int, expected: int) -> "ClassScores":
        counts = Counts(correct, predicted, expected)
        return cls(label, counts.precision, counts.recall, counts.f1, int(expected))


@dataclasses.dataclass(frozen=True)
class Confusion:
    labels: Sequence[str]
    counts: np.ndarray  # [expected, predicted]

    @classmethod
    def from_ids(
        cls, labels: Sequence[str], expected: np.ndarray, predicted: np.ndarray
    ) -> "Confusion":
        counts = np.zeros((len(labels), len(labels)), np.int32)
        np.add.at(counts, (expected, predicted), 1)
        return cls(labels, counts)

    def most_confused(self, most: int) -> dict[int, str]:
        """{id: label} of the `most` classes with the most errors, in their own order."""
        errors = self.counts.sum(axis=1) + self.counts.sum(axis=0) - 2 * self.counts.diagonal()
        return {i: self.labels[i] for i in sorted(np.argsort(-errors, kind="stable")[:most])}

    def class_scores(self) -> list[ClassScores]:
        totals = (self.counts.diagonal(), self.counts.sum(axis=0), self.counts.sum(axis=1))
        return [ClassScores.from_counts(*row) for row in zip(self.labels, *totals, strict=True)]


@dataclasses.dataclass(frozen=True)
class Coverage:
    """How accurate a classifier is on the fraction of texts of which it is most confident."""

    confidences: np.ndarray
    is_right: np.ndarray
    calibration_error: float
    threshold: float | None = None  # below it, the model abstains

    def at(self, thresholds: Any) -> tuple[Any, Any]:
        """The coverage and the accuracy at each threshold. No text makes no mistake."""
        order = np.argsort(-self.confidences)
        answered = np.searchsorted(-self.confidences[order], np.negative(thresholds), "right")
        wrong = np.cumsum([0, *~self.is_right[order]])[answered]
        return answered / len(order), 1 - wrong / np.maximum(answered, 1)


class WeightedWord(NamedTuple):
    start: int
    end: int
    weight: float


@dataclasses.dataclass(frozen=True)
class Mistake:
    text: str  # line breaks are kept
    expected: str
    predicted: str
    confidence: float | None = None  # a probability
    where: str = ""  # such as "line 12", or a question's id
    words: Sequence[WeightedWord] = ()  # of `text`; a positive weight favours the prediction
    record: Any = None  # what the task needs in order to weight them


@dataclasses.dataclass(frozen=True)
class Repeats:
    """The scores of several runs that differ in their fold or their seed."""

    title: str
    runs: Mapping[str, Mapping[str, float]]  # by the run's folder
    baselines: Sequence[Baseline] = ()  # their means

    def summary(self) -> dict[str, dict[str, float]]:
        """Of each score that every run has."""
        first, *others = runs = self.runs.values()
        names = [n for n in shown_scores(first) if score_range(n) and all(n in o for o in others)]
        values = {name: np.array([run[name] for run in runs], float) for name in names}
        return {
            name: {"mean": own.mean(), "std": own.std(ddof=1), "min": own.min(), "max": own.max()}
            for name, own in values.items()
        }


class ScoreTable(NamedTuple):
    title: str
    rows: list[list[str]]  # the first is the header
    notes: list[str]


def _score_table(
    title: str, header: list[str], cells: Mapping[str, list[str]], baselines: Sequence[Baseline]
) -> ScoreTable:
    rows = [["", *header, *(one.name for one in baselines)]]
    for name, own in cells.items():
        rows.append([name, *own, *(number(one.scores.get(name)) for one in baselines)])
    return ScoreTable(title, rows, [f"{b.name} was {b.note}." for b in baselines if b.note])


@dataclasses.dataclass(frozen=True)
class Report:
    """The page shows the `MAX_MISTAKES` most confident mistakes; without confidences, the first."""

    title: str
    scores: Mapping[str, float]  # as in eval_results.txt
    history: History = dataclasses.field(default_factory=History)
    classes: Sequence[ClassScores] = ()
    confusion: Confusion | None = None
    mistakes: Sequence[Mistake] = ()
    facts: Mapping[str, object] = dataclasses.field(default_factory=dict)  # such as the dev file
    step: int = 0  # of the weights that were scored; the curves mark it
    coverage: Coverage | None = None
    intervals: Mapping[str, Interval] = dataclasses.field(default_factory=dict)  # of `scores`
    baselines: Sequence[Baseline] = ()
    repeats: Mapping[str, Repeats] = dataclasses.field(default_factory=dict)  # "folds", "seeds"
    base_model: str | None = None
    settings: Mapping[str, object] = dataclasses.field(default_factory=dict)
    warnings: Sequence[str] = ()

    def score_tables(self) -> Iterator[ScoreTable]:
        """For the page and the terminal alike."""
        if cells := {
            name: [
                number(self.scores[name]),
                " to ".join(map(number, self.intervals.get(name, ()))),
            ]
            for name in shown_scores(self.scores)
        }:
            yield _score_table("Scores", ["model", "95% interval"], cells, self.baselines)
        for own in self.repeats.values():
            cells = {name: [*map(number, each.values())] for name, each in own.summary().items()}
            yield _score_table(own.title, ["mean", "std", "min", "max"], cells, own.baselines)
