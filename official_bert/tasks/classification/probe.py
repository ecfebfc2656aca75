"""A classifier or regressor that is fitted in seconds: kernel ridge regression on frozen features.

Its prediction for each row, had that row been left out of the fit, has a closed form.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize
from sklearn.utils.extmath import safe_sparse_dot

from official_bert.tasks.classification.metrics import Problem, Score, SingleLabel

_RIDGE = 1.0
# The kernel is exact for this many rows. Beyond, it is approximated from a sample (Nyström).
_MOST_LANDMARKS = 2000
_MOST_VALUES = 50_000_000  # rows times landmarks
_ROWS_PER_CHUNK = 2000
_CALIBRATION_VALUES = 200_000


def _kernel(views: Sequence[Any], rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """An RBF kernel on the mean cosine."""
    cosines = sum(safe_sparse_dot(v[rows], v[others].T, dense_output=True) for v in views)
    return np.exp(2 * (np.asarray(cosines, np.float64) / len(views) - 1))


def _features(views: Sequence[Any], labelled: int) -> np.ndarray:
    """A vector for each row, whose products with those of labelled rows give the kernel."""
    rows = np.arange(views[0].shape[0])
    count = min(_MOST_LANDMARKS, _MOST_VALUES // len(rows))
    landmarks = np.random.default_rng(0).permutation(labelled)[:count]
    kernel = _kernel(views, landmarks, landmarks)
    root = np.linalg.cholesky(kernel + 1e-3 * np.eye(len(kernel)))  # texts may repeat
    chunks = np.split(rows, rows[_ROWS_PER_CHUNK::_ROWS_PER_CHUNK])
    kernels = (_kernel(views, landmarks, chunk) for chunk in chunks)
    return np.vstack([scipy.linalg.solve_triangular(root, own, lower=True).T for own in kernels])


def logits(problem: Problem, views: Sequence[Any], targets: np.ndarray) -> np.ndarray:
    """For each row. The first have the `targets`, and each of them is left out of its own fit.

    Each of the `views`, such as sentence vectors or TF-IDF, has a unit vector for each row.
    """
    count, features = len(targets), _features(views, len(targets))
    wanted = np.c_[targets] == np.arange(problem.size) if type(problem) is SingleLabel else targets
    wanted = wanted.reshape(count, -1).astype(np.float64)
    known, centred = features[:count], wanted - wanted.mean(axis=0)
    inverse = np.linalg.inv(known.T @ known + _RIDGE * np.eye(known.shape[1]))
    values = features @ (inverse @ (known.T @ centred))
    leverage = np.einsum("ij,ij->i", known @ inverse, known)[:, None]
    values[:count] = (values[:count] - leverage * centred) / (1 - leverage)
    values += wanted.mean(axis=0)
    if isinstance(problem, Score):
        return values
    some = np.random.default_rng(0).permutation(count)[: _CALIBRATION_VALUES // problem.size]

    def loss(line: np.ndarray) -> float:
        return problem.scores(line[0] * (values[some] - line[1]), targets[some], count)["eval_loss"]

    bounds, options = [(1, 50), (0, 1)], {"xatol": 0.05, "fatol": 1e-3}
    best = scipy.optimize.minimize(
        loss, [8, 0.4], (), "Nelder-Mead", bounds=bounds, options=options
    )
    return best.x[0] * (values - best.x[1])
