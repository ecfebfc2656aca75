"""The 2018 `loss` depends on how examples fell into batches. This recreates those batches."""

import numpy as np


def batch_sums(values: np.ndarray, batch_size: int) -> np.ndarray:
    """[N] values to the sum of each run of `batch_size`."""
    return np.add.reduceat(values, np.arange(0, len(values), batch_size))
