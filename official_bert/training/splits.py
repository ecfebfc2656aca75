"""Splits a training set: a held-out dev set, or the folds of cross-validation.

Both take a group for each record, and keep groups whole. `strata` are [N] class ids or scores.
"""

from collections.abc import Hashable, Sequence

import numpy as np

_SEED = 0  # not --seed, so that runs on one file can be compared


def _shuffled(
    groups: Sequence[Hashable], strata: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """Each record's group number; the groups that can be spared, by stratum; the count of all.

    The only group of a class cannot be spared, since training would never see that class.
    """
    numbers: dict[Hashable, int] = {}
    of_records = np.array([numbers.setdefault(group, len(numbers)) for group in groups])
    order = np.random.default_rng(_SEED).permutation(len(numbers))
    if strata is not None:
        strata = strata[np.unique(of_records, return_index=True)[1]]
        order = order[np.argsort(strata[order], kind="stable")]
        if strata.dtype.kind != "f":
            _, classes, sizes = np.unique(strata, return_inverse=True, return_counts=True)
            order = order[sizes[classes[order]] > 1]
    return of_records, order, len(numbers)


def hold_out(groups: Sequence[Hashable], strata: np.ndarray | None, fraction: float) -> np.ndarray:
    """Which records are held out, [N] bool. Each class is among them in proportion."""
    of_records, order, total = _shuffled(groups, strata)
    count = min(max(1, round(total * fraction)), len(order) // 2)
    # Steps are at least 2, so no two neighbours are taken and no class is taken whole.
    return np.isin(of_records, order[(2 * np.arange(count) + 1) * len(order) // (2 * count or 1)])


def folds(groups: Sequence[Hashable], strata: np.ndarray | None, count: int) -> np.ndarray:
    """Each record's fold, [N], or -1 if it is always trained on. Few records leave folds empty."""
    of_records, order, total = _shuffled(groups, strata)
    of_groups = np.full(total, -1)
    of_groups[order] = np.arange(len(order)) % count
    return of_groups[of_records]
