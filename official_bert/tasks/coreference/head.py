"""Vectors for each piece, whose products score mentions and the links between them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import MASKED_SCORE, Batch, GridLayout, LayoutType
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.heads import Network, Tensors
from official_bert.modeling.layers import Dense, Seed, dropout, gelu_erf, split_seed
from official_bert.tasks.coreference import mentions, stretches
from official_bert.tasks.coreference.mentions import MAX_WIDTH, OUTPUT_SIZES

_PREFIX = "cls/coreference"
_INNER_SIZE = 1024
_DROPOUT = 0.2
_MENTION_PRIOR = -4.0  # the logit of a span, before training. Few spans are mentions


class Coreference(Network):
    """Each name of `OUTPUT_SIZES` is an output, [B, S, size].

    For the examples of `stretches.py`, they are [B, pieces, size], without special tokens.
    """

    token_outputs = tuple(OUTPUT_SIZES)
    idle_weights = ("bert/pooler/",)

    def __init__(self, bert: BertModel, length: int, first_piece: int, rate_factor: float) -> None:
        super().__init__(bert, length * stretches.WINDOWS)
        self.window_length, self.first_piece = length, first_piece
        self.rate_factors = ((_PREFIX, rate_factor),)
        plain = BertConfig(vocab_size=1)  # biases, whatever the family
        self.inner = Dense(bert.config.hidden_size, _INNER_SIZE, plain, name="inner")
        self.outer = Dense(_INNER_SIZE, sum(OUTPUT_SIZES.values()), plain, name="outer")

    def parts(self) -> Mapping[str, Any]:
        return {"bert": self.bert, f"{_PREFIX}/inner": self.inner, f"{_PREFIX}/outer": self.outer}

    def _vectors(self, layout: GridLayout, seed: Seed) -> tf.Tensor:
        """[T, all sizes]."""
        seeds = split_seed(seed, 3)
        rate = _DROPOUT if self.bert.config.hidden_dropout_prob else 0
        hidden = dropout(self.bert.encode(layout, seeds[0])[-1], rate, seeds[1])
        inner = dropout(gelu_erf(self.inner(hidden)), rate, seeds[2])
        return tf.cast(self.outer(inner), tf.float32)

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        if "window_lengths" not in batch.targets:
            layout = self.bert.lay_out(batch.tokens, layout_type)
            return _by_name(layout.per_sequence(self._vectors(layout, seed)))
        windows = batch.tokens.split(batch.targets["window_lengths"], self.window_length)
        layout = self.bert.lay_out(windows, layout_type)
        size = (self.window_length - 2) * stretches.WINDOWS
        positions = tf.range(size // stretches.WINDOWS)[None] + self.first_piece
        pieces = tf.reshape(layout.index(positions), [-1, size])
        return _by_name(tf.gather(self._vectors(layout, seed), pieces))

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        targets = batch.targets
        return {"mentions": _mention_loss(outputs, targets), "links": _link_loss(outputs, targets)}

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        """Both losses are by the mention."""
        is_real = (examples.targets["clusters"] >= 0).astype(np.float32)
        counts = (examples.targets["spans"][:, :, 0] >= 0).sum(1)
        return {"mentions": np.maximum(counts, 1).astype(np.float32), "links": is_real}


def _by_name(vectors: tf.Tensor) -> Tensors:
    found = dict(zip(OUTPUT_SIZES, tf.split(vectors, [*OUTPUT_SIZES.values()], 2), strict=True))
    scales = {"opening": mentions.SPAN_SIZE**-0.25}
    scales |= dict.fromkeys(("first_query", "last_query"), mentions.LINK_SIZE**-0.5)
    found |= {name: found[name] * scale for name, scale in scales.items()}
    return found | {"widths": found["widths"] + _MENTION_PRIOR}


def _band(square: tf.Tensor) -> tf.Tensor:
    """[B, P, P] to [B, P, MAX_WIDTH]: each row from its diagonal on, by a skewing reshape."""
    size = tf.shape(square)[1]
    flat = tf.reshape(tf.pad(square, [[0, 0], [0, 2], [0, MAX_WIDTH]]), [tf.shape(square)[0], -1])
    row = size + MAX_WIDTH + 1
    return tf.reshape(flat[:, : size * row], [-1, size, row])[:, :, :MAX_WIDTH]


def _mention_loss(outputs: Tensors, targets: Tensors) -> tf.Tensor:
    """Summed over the spans of whole words, for each true mention, [B]."""
    products = tf.matmul(outputs["opening"], outputs["closing"], transpose_b=True)
    logits, size = _band(products) + outputs["widths"], tf.shape(products)[1]
    starts_word = tf.cast(targets["starts_word"], tf.float32)
    after = tf.range(size)[:, None] + tf.range(1, MAX_WIDTH + 1)
    ends_word = tf.gather(tf.pad(starts_word, [[0, 0], [0, MAX_WIDTH]]), after, axis=1)
    first, last = tf.unstack(targets["spans"], 2, axis=2)
    is_real = (first >= 0) & (last - first < MAX_WIDTH)
    rows = tf.range(tf.shape(first)[0])[:, None] * size
    cells = tf.where(is_real, (rows + first) * MAX_WIDTH + last - first, -1)
    labels = tf.math.unsorted_segment_sum(tf.cast(is_real, tf.float32), cells, tf.size(logits))
    labels = tf.minimum(tf.reshape(labels, tf.shape(logits)), 1)
    losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
    total = tf.reduce_sum(losses * starts_word[:, :-1, None] * ends_word, [1, 2])
    return total / tf.maximum(tf.reduce_sum(tf.cast(first >= 0, tf.float32), 1), 1)


def _link_loss(outputs: Tensors, targets: Tensors) -> tf.Tensor:
    """For each true mention, how unlikely its antecedents are together, or none, [B, M]."""
    table, clusters = tf.maximum(targets["mentions"], 0), targets["clusters"]
    at_ends = (
        {n: tf.gather(own, table[:, :, end], batch_dims=1) for n, own in outputs.items()}
        for end in (mentions.FIRST, mentions.LAST)
    )
    queries, keys, weights = mentions.link_parts(*at_ends)
    features = tf.gather(weights, tf.cast(targets["features"], tf.int32), batch_dims=2)
    scores = tf.matmul(queries, keys, transpose_b=True) + tf.reduce_sum(features, 3)
    ranks = tf.range(tf.shape(clusters)[1])
    is_earlier = ranks < ranks[:, None]
    is_right = is_earlier & tf.equal(clusters[:, :, None], clusters[:, None])
    new = tf.zeros_like(scores[:, :, :1])  # the score of a new cluster
    if_new = tf.where(tf.reduce_any(is_right, 2, keepdims=True), MASKED_SCORE, new)
    every = tf.concat([new, tf.where(is_earlier, scores, MASKED_SCORE)], 2)
    right = tf.concat([if_new, tf.where(is_right, scores, MASKED_SCORE)], 2)
    return tf.reduce_logsumexp(every, 2) - tf.reduce_logsumexp(right, 2)
