"""A 95% interval for any score, from how it varies between subsets of the dev set."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.stats

from official_bert.report.content import Interval, score_range

_SUBSETS = 200
_LEAST_GROUPS = 4


def take(answers: Any, indices: np.ndarray) -> Any:
    """Some of a task's answers, which are an array, a list or a dict in the records' order."""
    if isinstance(answers, np.ndarray):
        return answers[indices]
    if isinstance(answers, Mapping):
        return {key: answers[key] for key in take(list(answers), indices)}
    return [answers[index] for index in indices]


def intervals(
    scores: Mapping[str, float],
    groups: Sequence[Hashable],
    score_subset: Callable[[np.ndarray], Mapping[str, float]],
    subset_size: int,
) -> dict[str, Interval]:
    """Records of one group, such as a document's sentences, are drawn together.

    Subsets are drawn without replacement (the delete-d jackknife). Unlike the bootstrap's they can
    be far smaller than the dev set, so the cost does not grow with it.
    """
    by_group: dict[Hashable, list[int]] = {}
    for index, group in enumerate(groups):
        by_group.setdefault(group, []).append(index)
    members, count = list(by_group.values()), len(by_group)
    if count < _LEAST_GROUPS:
        return {}
    size = min(count // 2, max(_LEAST_GROUPS, subset_size * count // len(groups)))
    random = np.random.default_rng(0)
    subsets = (random.choice(count, size, replace=False) for _ in range(_SUBSETS))
    drawn = [score_subset(np.sort([i for g in own for i in members[g]])) for own in subsets]
    found, quantile = {}, float(scipy.stats.t.ppf(0.975, count - 1))
    for name, score in scores.items():
        values = [each[name] for each in drawn if name in each]
        if len(values) > 1 and np.isfinite([score, *values]).all() and (ends := score_range(name)):
            error = float(np.std(values, ddof=1)) * math.sqrt(size / (count - size))
            found[name] = _interval(score, error, quantile, count, ends)
    return found


def _interval(score: float, error: float, quantile: float, count: int, ends: Interval) -> Interval:
    """From a standard error, and within the `ends` of the score's range."""
    least, most = ends
    if math.isinf(most):  # a loss is skewed, so its interval is even on a log scale
        factor = math.exp(quantile * error / score) if score > 0 else 1
        return score / factor, score * factor
    # Wilson's interval, for as many coin flips as have this error. A perfect score has none.
    fraction = min(max((score - least) / (most - least), 0), 1)
    variance, unit_error = fraction * (1 - fraction), error / (most - least)
    pull = quantile**2 * (unit_error**2 / variance if variance * unit_error > 1e-12 else 1 / count)
    centre, half = fraction + pull / 2, math.sqrt(pull * variance + pull**2 / 4)
    low, high = (
        least + (most - least) * end / (1 + pull) for end in (centre - half, centre + half)
    )
    return min(max(low, least), score), max(min(high, most), score)
