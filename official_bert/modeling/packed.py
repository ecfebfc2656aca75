"""What a token needs to know of its own sequence, when several sequences share a row."""

from typing import Any

import tensorflow as tf

from official_bert.batching.layouts import CompactLayout, GridLayout

# Token features that tasks give. A model passes over any that it has no use for.
LANGUAGES = "langs"  # ids of the config's `language_codes`
POSITIONS = "positions"  # rows of the position table, where they do not count up from the start
RANKS = "ranks"  # a token sees only those whose rank is not above its own


def token_feature(layout: GridLayout, name: str) -> tf.Tensor | None:
    """The [R, S] grid that was given to `BertModel.lay_out` under this name, if any."""
    return getattr(layout, "features", {}).get(name)


def cropped(layout: GridLayout, grid: tf.Tensor) -> tf.Tensor:
    """A grid of the batch, cut to the rows and columns that attention sees."""
    rows, width = tf.unstack(tf.shape(layout.sequence_ids))
    return grid[:rows, :width]


def neighbours(
    hidden: tf.Tensor, layout: GridLayout, taps: int, only: tf.Tensor | None = None
) -> tf.Tensor:
    """[T, size] to [T, taps, size]: the tokens around each, with zeros outside its sequence.

    With `only`, the result has a row for each of those tokens.
    """
    tokens = layout.tokens
    # Padding gets a position that is next to no real token's.
    positions = layout.flatten(tf.where(tokens.sequence_ids > 0, tokens.position_ids, -taps))
    centres = tf.expand_dims(tf.range(tf.size(positions)) if only is None else only, 1)
    steps = tf.range(taps) - taps // 2
    around = tf.clip_by_value(centres + steps, 0, tf.size(positions) - 1)  # [T, taps]
    inside = tf.equal(tf.gather(positions, around), tf.gather(positions, centres) + steps)
    return tf.gather(hidden, around) * tf.expand_dims(tf.cast(inside, hidden.dtype), 2)


class Sequences:
    """A layout's B sequences, as if each had a row of width S to itself."""

    def __init__(self, layout: GridLayout) -> None:
        self.layout, tokens = layout, layout.tokens
        rows, self.width = tf.unstack(tf.shape(layout.sequence_ids))
        self.count, self.lengths = tf.size(tokens.lengths), tf.expand_dims(tokens.lengths, 1)
        self.columns = tf.expand_dims(tf.range(self.width), 0)
        # Each cell's sequence and position, [R, S]. Packed sequences are numbered from 1. Padded
        # ones all have the number 1, and their row tells them apart.
        self.positions = cropped(layout, tokens.position_ids)
        numbered = tf.maximum(layout.sequence_ids - 1, 0)
        row = tf.expand_dims(tf.minimum(tf.range(rows), self.count - 1), 1)
        self.owners = tf.where(tf.gather(tokens.starts[:, 0], numbered) == row, numbered, row)

    def _cells(self, positions: tf.Tensor) -> tf.Tensor:
        starts = self.layout.tokens.starts
        return starts[:, :1] * self.width + tf.minimum(starts[:, 1:] + positions, self.width - 1)

    def at(self, grid: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """An [R, S] grid's values at [B or 1, N] positions in each sequence, [B, N]."""
        return tf.gather(tf.reshape(cropped(self.layout, grid), [-1]), self._cells(positions))

    def is_real(self, positions: tf.Tensor) -> tf.Tensor:
        """[B or 1, N] to [B, N]."""
        return (positions < self.lengths) & (self.at(self.layout.sequence_ids, positions) > 0)

    def to_grid(self, values: tf.Tensor) -> tf.Tensor:
        """[B, S] to [R, S]."""
        return tf.gather(tf.reshape(values, [-1]), self.owners * self.width + self.positions)

    def texts(self, cls_last: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        """Which positions hold a piece of the first text, and which of the second. Each is [B, S].

        Not every family has segment ids, so the separators decide. One ends every sequence.
        """
        ids, real = self.layout.tokens.token_ids, self.is_real(self.columns)
        ending = tf.maximum(self.lengths - (2 if cls_last else 1), 0)
        separators = real & (self.at(ids, self.columns) == self.at(ids, ending))
        is_text = real & ~separators & (self.columns < ending)
        is_text &= self.columns >= (0 if cls_last else 1)
        is_later = tf.cumsum(tf.cast(separators, tf.int32), 1) > 0
        return is_text & ~is_later, is_text & is_later

    def most(self, counts: tf.Tensor, bound: Any) -> tf.Tensor:
        """A size that holds each of `counts`. Where shapes are static, that is their `bound`."""
        if isinstance(self.layout, CompactLayout):
            return tf.maximum(tf.reduce_max(counts), 1)
        return bound
