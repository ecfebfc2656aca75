"""Turns `--class_weights` into a weight for each label."""

import math
import re

import numpy as np

from official_bert.data.examples import Examples
from official_bert.data.labelled.label_cells import label_key
from official_bert.data.tables.table import listed
from official_bert.errors import BertError
from official_bert.scoring.problems import MultiLabel, Problem, Score

_MAX_WEIGHT = 1e6
_ENTRY = re.compile(r"(.+?)=([^,=]*)(?:,|$)")  # a label may hold commas


def _balanced(problem: Problem, targets: np.ndarray) -> list[float]:
    """Every class, or each label's 1s and 0s, then weigh the same in all."""
    if isinstance(problem, MultiLabel):
        ones = targets.sum(axis=0, dtype=np.int64)
        return (np.maximum(len(targets) - ones, 1) / np.maximum(ones, 1)).tolist()
    counts = np.bincount(targets, minlength=problem.size)
    return (len(targets) / problem.size / np.maximum(counts, 1)).tolist()


def class_weights(
    setting: str | None, problem: Problem, train_set: Examples | None
) -> list[float] | None:
    """`setting` is "balanced", or such as "spam=5,ham=0.5". A label that it leaves out has 1."""
    if not setting or train_set is None:
        return None
    if isinstance(problem, Score):
        raise BertError("A regression has no classes. Drop --class_weights.")
    if setting.lower() == "balanced":
        return _balanced(problem, train_set.targets["labels"])
    if _ENTRY.sub("", setting):
        raise BertError("--class_weights must be 'balanced', or a list such as spam=5,ham=0.5.")
    weights = {label_key(label): 1.0 for label in problem.labels}
    for name, number in _ENTRY.findall(setting):
        if label_key(name) not in weights:
            raise BertError(
                f"--class_weights names {name!r}, but the labels are {listed(problem.labels)}."
            )
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if not 0 < weight <= _MAX_WEIGHT:
            raise BertError(
                f"--class_weights gives {name!r} the weight {number!r}. "
                f"Give a number over 0 and up to {_MAX_WEIGHT:,.0f}."
            )
        weights[label_key(name)] = weight
    return list(weights.values())
