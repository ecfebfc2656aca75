"""Temperature scaling (Guo et al., 2017): one number that makes confidence match accuracy.

It is folded into the head's weights, so every export has it, and no prediction changes.
"""

from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

from official_bert.batching.windows import encode_windows
from official_bert.errors import log
from official_bert.training.predictor import Runtime

LEAST_ROWS, _MOST_ROWS = 20, 2000
_LOG_BOUNDS = np.log([1 / 20, 20])


def temperature(logits: np.ndarray, truth: np.ndarray) -> float:
    """`truth` is [N] class ids, or [N, labels] of 0 and 1.

    As in Platt's method, a sliver of each target goes to the other answers. Otherwise a dev set
    with no mistake would call for infinite confidence.
    """
    logits, doubt = logits.astype(np.float64), 1 / (truth.size + 2)
    if truth.ndim == 1:  # the sliver goes to the likeliest wrong class, as a real mistake would
        is_true = np.arange(logits.shape[1]) == truth[:, None]
        rival = np.where(is_true, -np.inf, logits).max(axis=1)
        target = (1 - doubt) * logits[is_true] + doubt * rival
    else:
        target = np.where(truth, 1 - doubt, doubt) * logits

    def loss(log_temperature: float) -> float:
        scaled = logits * (factor := np.exp(-log_temperature))
        total = scipy.special.logsumexp(scaled, 1) if truth.ndim == 1 else np.logaddexp(0, scaled)
        return float(np.mean(total - target * factor))

    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=_LOG_BOUNDS).x))


def calibrated(task: Any, network: Any, runtime: Runtime, dev: Any) -> dict[str, np.ndarray]:
    """`Task.calibrated`, for a classifier."""
    count = len(dev.texts)
    if not task.problem.labels or dev.labels is None or count < LEAST_ROWS:
        return {}
    rows = dev.take(np.sort(np.random.default_rng(0).permutation(count)[:_MOST_ROWS]))
    windows = encode_windows(task.tokenizer, rows.texts, task.length, task.stride)
    found = temperature(task.predict(windows, runtime), rows.labels)
    log.info(f"Calibrated on {len(rows.texts):,} dev rows: temperature {found:.3g}.")
    return {
        name: weight.numpy() / np.float32(found) for name, weight in network.head.parts().items()
    }
