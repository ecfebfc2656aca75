"""Lays examples out on a grid, several to a row, so that attention sees little padding."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from official_bert.batch import Batch, TokenBatch
from official_bert.data.examples import Examples

# Under XLA each shape costs a compilation, so rows are rounded up to one of these shares of B.
_STATIC_ROW_SHARES = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)


def place(lengths: np.ndarray, width: int) -> np.ndarray:
    """A row and a column for each sequence, [B, 2]: the longest left, then short ones."""
    order, sizes = np.argsort(lengths, kind="stable").tolist(), lengths.tolist()
    starts = np.zeros((len(sizes), 2), np.int32)
    shortest, longest, row = 0, len(order) - 1, 0
    while shortest <= longest:
        used = 0
        while shortest <= longest and used + sizes[order[shortest]] <= width:
            if used + sizes[order[longest]] <= width:
                index, longest = order[longest], longest - 1
            else:
                index, shortest = order[shortest], shortest + 1
            starts[index] = row, used
            used += sizes[index]
        row += 1
    return starts


def _with_fillers(examples: Examples, size: int) -> Examples:
    """Fills a short batch with sequences of one token, whose targets are zero."""
    missing = size - len(examples)
    if not missing:
        return examples
    zeros = {name: _grow(values[:0], missing) for name, values in examples.targets.items()}
    ids = np.zeros(missing, np.int32)
    fillers = Examples(ids, ids.astype(np.int8), np.arange(missing + 1), zeros)
    return Examples.concatenate([examples, fillers])


def _grow(array: np.ndarray, *sizes: int) -> np.ndarray:
    """Pads the leading dimensions with zeros, to `sizes`."""
    shape = (*sizes, *array.shape[len(sizes) :])
    if shape == array.shape:
        return array
    grown = np.zeros(shape, array.dtype)
    grown[tuple(map(slice, array.shape))] = array
    return grown


def pack(
    examples: Examples,
    size: int,
    loss_weights: Mapping[str, np.ndarray] | None = None,
    static_width: int | None = None,
) -> Batch:
    """A batch of NumPy arrays with exactly `size` sequences. Fillers have no loss weight."""
    examples = _with_fillers(examples, size)
    lengths = examples.lengths
    width = max(static_width or 0, int(lengths.max()))
    starts = place(lengths, width)
    rows = int(starts[:, 0].max()) + 1
    if static_width:
        choices = (math.ceil(size * share) for share in _STATIC_ROW_SHARES)
        rows = next(choice for choice in choices if choice >= rows)
    positions = examples.positions()
    cells = np.repeat(starts[:, 0] * width + starts[:, 1], lengths) + positions

    def grid(values: np.ndarray) -> np.ndarray:
        flat = np.zeros(rows * width, np.int32)
        flat[cells] = values
        return flat.reshape(rows, width)

    tokens = TokenBatch(
        token_ids=grid(examples.token_ids),
        segment_ids=grid(examples.segment_ids),
        position_ids=grid(positions),
        sequence_ids=grid(np.repeat(np.arange(1, size + 1), lengths)),
        starts=starts,
        lengths=lengths.astype(np.int32),
    )
    weights = {name: _grow(values, size) for name, values in (loss_weights or {}).items()}
    return Batch(tokens, dict(examples.targets), weights)


def stack(batches: Sequence[Batch]) -> Batch:
    """Adds a leading dimension. Grids of different shapes are padded to the largest."""

    def stack_arrays(*arrays: np.ndarray) -> np.ndarray:
        shape = np.max([array.shape for array in arrays], axis=0).tolist()
        return np.stack([_grow(array, *shape) for array in arrays])

    return tf.nest.map_structure(stack_arrays, *batches)
