"""Which of the teacher's outputs stands for which label of the data and of the student."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
import scipy.optimize

from official_bert.checkpoints.metadata import TEXT_TASKS
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError
from official_bert.tasks.classification.label_cells import label_key
from official_bert.tasks.classification.labels import stored_problem, with_problem
from official_bert.tasks.classification.metrics import Problem

log = logging.getLogger(__name__)

_LEAST_ROWS_TO_JUDGE = 30
_SUSPICIOUS_GAIN = 0.25


def with_labels(teacher: ModelSource, name: str, new_names: str | None) -> ModelSource:
    """The teacher with its task and labels filled in. `new_names` is `--teacher_labels`."""
    task = teacher.metadata.task
    if task not in (None, *TEXT_TASKS) or not teacher.classifier_outputs:
        kind = f"a model for {task.replace('_', ' ')}" if task else "an encoder with no head"
        raise BertError(
            f"{name} is {kind}, but on a task the teacher must be a classifier or a regressor.\n"
            "Fine-tune it with run_classifier.py, or distil its encoder on records: --input_file."
        )
    problem = stored_problem(teacher)
    if new_names:
        names = [label.strip() for label in new_names.split(",")]
        if not len(set(map(label_key, filter(None, names)))) == len(names) == len(problem.labels):
            raise BertError(
                f"{name} has {len(problem.labels)} labels. --teacher_labels must give each a "
                "name of its own, parted by commas."
            )
        problem = renamed(problem, names)
    return dataclasses.replace(teacher, metadata=with_problem(teacher.metadata, problem))


def renamed(problem: Problem, labels: list[str]) -> Problem:
    return dataclasses.replace(problem, labels=labels)  # type: ignore[type-var]


def places(names: Sequence[str], among: Sequence[str]) -> list[int] | None:
    """Where each name stands in the other list, if both hold the same labels."""
    keys, others = [*map(label_key, names)], [*map(label_key, among)]
    if sorted(keys) != sorted(others) or len(set(keys)) < len(keys):
        return None
    return [others.index(key) for key in keys]


def check_fit(teacher: Problem, wanted: Problem) -> None:
    if type(teacher) is not type(wanted) or teacher.size != wanted.size:
        raise BertError(
            f"The teacher is for another task. {teacher.describe()}\n"
            f"This run needs a teacher for: {wanted.describe()}"
        )
    if places(wanted.labels, teacher.labels) is None:
        pairs = [f"{a} as {b}" for a, b in zip(teacher.labels, wanted.labels, strict=True)]
        log.info(
            f"Reading the teacher's labels by position: {', '.join(pairs[:12])}. "
            "For another order, give --teacher_labels."
        )


def warn_of_another_order(labels: Sequence[str], guesses: np.ndarray, truth: np.ndarray) -> None:
    """For [N] class ids: a teacher whose outputs are misnamed would teach the wrong answers."""
    if len(truth) < _LEAST_ROWS_TO_JUDGE * len(labels):
        return
    counts = np.zeros((len(labels), len(labels)))
    np.add.at(counts, (guesses, truth), 1 / len(truth))
    outputs, better = scipy.optimize.linear_sum_assignment(counts, maximize=True)
    now, possible = np.trace(counts), counts[outputs, better].sum()
    if possible > now + _SUSPICIOUS_GAIN:
        log.warning(
            f"The teacher agrees with {now:.0%} of the training labels, but would with "
            f"{possible:.0%} under --teacher_labels={','.join(labels[i] for i in better)}."
        )
