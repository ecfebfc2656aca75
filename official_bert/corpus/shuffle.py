"""A random order of any number of records, any part of which can be computed alone."""

import math

import numpy as np

_ROUNDS = 8
_SMALLEST_SIDE = 4


def _scramble(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser: every bit of the result depends on every bit of the input."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def shuffled(places: range, count: int, seed: int) -> np.ndarray:
    """The items at `places` in a seeded permutation of `range(count)`.

    A Feistel network permutes the cells of a square that is just large enough. Items that land at
    `count` or above go through it again, until they are back in range.
    """
    side = max(_SMALLEST_SIDE, math.isqrt(count) + 1)
    keys = np.random.SeedSequence(seed).generate_state(_ROUNDS, np.uint64)
    items = np.arange(places.start, places.stop, dtype=np.uint64)
    pending = np.arange(len(items))
    while len(pending):
        left, right = np.divmod(items[pending], side)
        for key in keys:
            left, right = right, (left + (_scramble(right + key) >> 1)) % side
        items[pending] = left * side + right
        pending = pending[items[pending] >= count]
    return items.astype(np.int64)
