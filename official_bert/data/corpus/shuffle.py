"""A random order of any number of records, any part of which can be computed alone."""

import numpy as np

_ROUNDS = 8


def _scramble(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser: every bit of the result depends on every bit of the input."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def shuffled(places: range, count: int, seed: int) -> np.ndarray:
    """The items at `places` in a seeded permutation of `range(count)`.

    A Feistel network permutes the numbers below a power of four. Those that land at `count` or
    above go through it again, until they are back in range.
    """
    half = max(2, ((count - 1).bit_length() + 1) // 2)
    low_bits = (1 << half) - 1
    keys = np.random.SeedSequence(seed).generate_state(_ROUNDS, np.uint64)
    items = np.arange(places.start, places.stop, dtype=np.uint64)
    pending = np.arange(len(items))
    while len(pending):
        left, right = items[pending] >> half, items[pending] & low_bits
        for key in keys:
            left, right = right, left ^ (_scramble(right + key) & low_bits)
        items[pending] = (left << half) | right
        pending = pending[items[pending] >= count]
    return items.astype(np.int64)
