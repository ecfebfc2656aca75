"""Packs examples into a batch, and derives the masks and gathers that the encoder needs.

Shapes: B sequences lie on a grid of R rows of width S. A row holds one sequence or several.
Dense layers see the grid as one matrix of T tokens, and only attention sees the rows.
"""

import functools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_bert import tf_private
from official_bert.batching.examples import Examples

MASKED_SCORE = -10000.0
# Under XLA each shape costs a compilation, so rows are rounded up to one of these fractions of B.
_STATIC_ROW_FRACTIONS = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)


class TokenBatch(NamedTuple):
    token_ids: tf.Tensor  # [R, S]
    segment_ids: tf.Tensor  # [R, S]
    position_ids: tf.Tensor  # [R, S]
    sequence_ids: tf.Tensor  # [R, S]: 0 on padding, else the same within a sequence
    starts: tf.Tensor  # [B, 2]: row and column of each sequence's first token
    lengths: tf.Tensor  # [B]: up to the last real token

    @classmethod
    def from_padded(
        cls,
        input_ids: tf.Tensor,
        input_mask: tf.Tensor | None = None,
        segment_ids: tf.Tensor | None = None,
    ) -> "TokenBatch":
        """The 2018 layout, each [B, S]: one sequence a row."""
        ids = tf.cast(input_ids, tf.int32)
        zeros = tf.zeros_like(ids)
        mask = zeros + 1 if input_mask is None else tf.cast(input_mask, tf.int32)
        positions = zeros + tf.range(tf.shape(ids)[1])
        rows = tf.range(tf.shape(ids)[0])
        return cls(
            token_ids=ids,
            segment_ids=zeros if segment_ids is None else tf.cast(segment_ids, tf.int32),
            position_ids=positions,
            sequence_ids=mask,
            starts=tf.stack([rows, tf.zeros_like(rows)], axis=1),
            lengths=tf.reduce_max((positions + 1) * mask, axis=1),
        )

    def split(self, lengths: tf.Tensor, width: int) -> "TokenBatch":
        """For examples that each join C sequences of these `lengths`, [B, C]: B * C rows of one.

        A sequence of no tokens gets a row of padding.
        """
        origins = self.starts[:, :1] * tf.shape(self.token_ids)[1] + self.starts[:, 1:]
        firsts = tf.reshape(origins + tf.cumsum(lengths, axis=1, exclusive=True), [-1, 1])
        positions = tf.range(width)
        mask = tf.cast(positions < tf.reshape(lengths, [-1, 1]), tf.int32)
        ids, segments = (
            tf.gather(tf.reshape(grid, [-1]), (firsts + positions) * mask) * mask
            for grid in (self.token_ids, self.segment_ids)
        )
        return TokenBatch.from_padded(ids, mask, segments)


class Batch(NamedTuple):
    """What a task sees of its examples. Every target and weight leads with the B dimension."""

    tokens: TokenBatch
    targets: dict[str, tf.Tensor]
    loss_weights: dict[str, tf.Tensor]


def place(lengths: np.ndarray, width: int) -> np.ndarray:
    """Each sequence's row and column, [B, 2]. A row takes long sequences first, then short ones."""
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


def with_fillers(examples: Examples, size: int) -> Examples:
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
    examples = with_fillers(examples, size)
    lengths = examples.lengths
    width = max(static_width or 0, int(lengths.max()))
    starts = place(lengths, width)
    rows = int(starts[:, 0].max()) + 1
    if static_width:
        choices = (math.ceil(size * fraction) for fraction in _STATIC_ROW_FRACTIONS)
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


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """`tf.custom_gradient`, but a model that uses it can be freed.

    TensorFlow registers each traced gradient function for good, and with it the graph and weights
    that it refers to. Here the graph owns the function, and the registry gets a weak reference.
    """

    @tf.custom_gradient
    def with_weak_gradient(*inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        result, gradient = function(*inputs)
        if tf.executing_eagerly():
            return result, gradient
        graph = result.graph
        graph.official_bert_gradients = [*getattr(graph, "official_bert_gradients", ()), gradient]
        reference: Any = weakref.ref(gradient)
        return result, lambda upstream: reference()(upstream)

    return with_weak_gradient


def visible(query_ids: tf.Tensor, key_ids: tf.Tensor) -> tf.Tensor:
    """Sequence ids, [R, Q] and [R, K], to whether a query may see a key, [R, 1, Q, K]."""
    # LiteRT has no slice that adds axes.
    queries = tf.expand_dims(tf.expand_dims(query_ids, 1), 3)
    keys = tf.expand_dims(tf.expand_dims(key_ids, 1), 1)
    # A padding cell looks at the real tokens of its row, as it did in the 2018 release.
    return (keys > 0) & (tf.equal(queries, keys) | tf.equal(queries, 0))


class GridLayout:
    """Computes every cell of the grid, padding too. All shapes are static, as XLA needs."""

    allows_loops = True  # not so for a converter that has no control flow

    def __init__(self, tokens: TokenBatch, heads: int) -> None:
        self.tokens, self._heads = tokens, heads
        self._set_grid(tokens.sequence_ids)

    def _set_grid(self, sequence_ids: tf.Tensor) -> None:
        self.sequence_ids = sequence_ids  # of the grid that attention sees
        self._rows, self._width = tf.unstack(tf.shape(sequence_ids))

    @functools.cached_property
    def attention_bias(self) -> tf.Tensor:
        """[R, 1, S, S]. Made on demand, since a model for long texts must do without it."""
        return tf.where(visible(self.sequence_ids, self.sequence_ids), 0.0, MASKED_SCORE)

    def flatten(self, grid: tf.Tensor) -> tf.Tensor:
        """[R, S] to [T]."""
        return tf.reshape(grid, [-1])

    def split_heads(self, hidden: tf.Tensor) -> tf.Tensor:
        """[T, heads * size] to [R, heads, S, size]."""
        shape = [self._rows, self._width, self._heads, hidden.shape[-1] // self._heads]
        return tf.transpose(tf.reshape(hidden, shape), [0, 2, 1, 3])

    def merge_heads(self, per_head: tf.Tensor) -> tf.Tensor:
        """[R, heads, S, size] to [T, heads * size]."""
        merged = tf.transpose(per_head, [0, 2, 1, 3])
        return tf.reshape(merged, [-1, self._heads * per_head.shape[-1]])

    def _token_at(self, cells: tf.Tensor) -> tf.Tensor:
        return cells

    def index(self, positions: tf.Tensor) -> tf.Tensor:
        """Positions within each sequence, [B, N], to indices into the T tokens."""
        rows, columns = self.tokens.starts[:, :1], self.tokens.starts[:, 1:]
        return self._token_at(rows * self._width + tf.minimum(columns + positions, self._width - 1))

    def first_tokens(self) -> tf.Tensor:
        """The index of each sequence's `[CLS]`, [B]."""
        return self.index(tf.zeros([1, 1], tf.int32))[:, 0]

    def last_tokens(self) -> tf.Tensor:
        """The index of each sequence's last token, [B]."""
        return self.index(tf.maximum(self.tokens.lengths - 1, 0)[:, None])[:, 0]

    def per_sequence(self, values: tf.Tensor, fill: float = 0.0) -> tf.Tensor:
        """[T, N] to [B, S, N], with `fill` past the end of each sequence."""
        positions = tf.range(tf.shape(self.tokens.token_ids)[1])[None]
        real = positions < self.tokens.lengths[:, None]
        gathered = tf.gather(values, self.index(positions))
        return tf.where(real[..., None], gathered, tf.cast(fill, values.dtype))


class CompactLayout(GridLayout):
    """Computes real tokens only. T differs from batch to batch."""

    def __init__(self, tokens: TokenBatch, heads: int) -> None:
        self.tokens, self._heads = tokens, heads
        rows = tf.reduce_max(tf.concat([[1], tokens.starts[:, 0] + 1], 0))
        width = tf.reduce_max(tf.concat([[1], tokens.starts[:, 1] + tokens.lengths], 0))
        sequence_ids = tokens.sequence_ids[:rows, :width]
        self._set_grid(sequence_ids)
        # Column 0 always counts, so that a row of nothing but padding still has a first token.
        kept = tf.reshape((sequence_ids > 0) | tf.equal(tf.range(width), 0), [-1])
        self._cell_of_token = tf.cast(tf.where(kept)[:, 0], tf.int32)  # [T]
        # A padding cell borrows the token before it. Attention masks it, and nothing reads it.
        self._token_of_cell = tf.cumsum(tf.cast(kept, tf.int32)) - 1  # [R * S]
        # Gathers that pad and transpose in one pass.
        head, cells = tf.range(heads), self._cell_of_token[:, None]
        grid = tf.reshape(self._token_of_cell, [self._rows, 1, self._width])
        self._to_heads = grid * heads + head[:, None]  # [R, heads, S]
        self._from_heads = (cells // width * heads + head) * width + cells % width  # [T, heads]

    def flatten(self, grid: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(grid[: self._rows, : self._width], [-1]), self._cell_of_token)

    def _token_at(self, cells: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._token_of_cell, cells)

    def split_heads(self, hidden: tf.Tensor) -> tf.Tensor:
        @custom_gradient
        def split(flat: tf.Tensor) -> tuple[tf.Tensor, object]:
            vectors = tf.reshape(flat, [-1, flat.shape[-1] // self._heads])
            # Padding cells have no gradient, so the way back is a gather too, not a slow scatter.
            return tf.gather(vectors, self._to_heads), self.merge_heads

        return split(hidden)

    def merge_heads(self, per_head: tf.Tensor) -> tf.Tensor:
        size = per_head.shape[-1]
        gathered = tf.gather(tf.reshape(per_head, [-1, size]), self._from_heads)
        return tf.reshape(gathered, [-1, self._heads * size])


LayoutType = type[GridLayout]


def default_layout() -> LayoutType:
    """Skips padding, except under XLA, which would compile again for every new mask."""
    return GridLayout if tf_private.is_tracing_for_xla() else CompactLayout
