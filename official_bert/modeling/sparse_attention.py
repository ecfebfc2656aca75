"""Attention in blocks of queries, each over its own list of keys, so that its cost is linear.

Shapes: B sequences have n blocks each, of Q queries and K keys.
"""

from typing import NamedTuple

import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE
from official_bert.modeling.layers import Seed, dropout
from official_bert.modeling.packed import Sequences


class Blocks(NamedTuple):
    """Queries and keys are positions in their sequence. Any dimension of size 1 is broadcast."""

    queries: tf.Tensor  # [B, n, Q]
    keys: tf.Tensor  # [B, n, heads, K]
    bias: tf.Tensor  # [B, n, Q, K], added to the scores


def mask_bias(seen: tf.Tensor) -> tf.Tensor:
    return tf.where(seen, 0.0, MASKED_SCORE)


def over_all_keys(sequences: Sequences, queries: tf.Tensor) -> Blocks:
    """One block for each sequence, whose [B, Q] global queries see the whole of it."""
    seen = sequences.is_real(sequences.columns)
    return Blocks(
        tf.expand_dims(queries, 1),
        tf.reshape(sequences.columns, [1, 1, 1, -1]),
        tf.reshape(mask_bias(seen), [sequences.count, 1, 1, -1]),
    )


def attend(
    sequences: Sequences,
    blocks: Blocks,
    projected: tuple[tf.Tensor, tf.Tensor, tf.Tensor],
    heads: int,
    dropout_rate: float,
    seed: Seed,
) -> tf.Tensor:
    """The scaled query, the key and the value, each [T, hidden], to [B * n * Q, hidden]."""
    size = projected[0].shape[-1] // heads

    def per_head(flat: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:  # [B * n, heads, N, size]
        rows, _, own_heads, count = tf.unstack(tf.shape(positions))
        tokens = sequences.layout.index(tf.reshape(positions, [rows, -1]))
        vectors = tf.reshape(tokens, [-1, own_heads, count]) * heads
        return tf.gather(tf.reshape(flat, [-1, size]), vectors + tf.range(heads)[:, None])

    query = per_head(projected[0], tf.expand_dims(blocks.queries, 2))
    key, value = (per_head(flat, blocks.keys) for flat in projected[1:])
    bias = tf.reshape(blocks.bias, [-1, 1, *tf.unstack(tf.shape(blocks.bias))[2:]])
    scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32) + bias
    probabilities = dropout(tf.cast(tf.nn.softmax(scores), value.dtype), dropout_rate, seed)
    context = tf.transpose(tf.matmul(probabilities, value), [0, 2, 1, 3])
    return tf.reshape(context, [-1, heads * size])


def to_tokens(
    sequences: Sequences,
    local: tf.Tensor,
    overall: tf.Tensor | None = None,
    slots: tf.Tensor | None = None,
) -> tf.Tensor:
    """The results of `attend` for consecutive blocks, and for the global queries, to [T, hidden].

    `slots`, [R, S], has each global token's number among its sequence's, and -1 for the others.
    """
    owners, local_rows = sequences.owners, tf.shape(local)[0]
    rows = owners * (local_rows // sequences.count) + sequences.positions
    if overall is not None and slots is not None:
        own = local_rows + owners * (tf.shape(overall)[0] // sequences.count) + slots
        rows, local = tf.where(slots >= 0, own, rows), tf.concat([local, overall], 0)
    return tf.gather(local, sequences.layout.flatten(rows))
