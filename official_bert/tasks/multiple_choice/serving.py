"""Takes `context` [B] and `choices` [B, C]; gives `label` and `choice` [B], `probabilities` [B, C].

A question with fewer choices than others is padded with empty strings. Ids are [B, C, S], where
a missing choice has a mask of zeros, and give `label` and `probabilities`.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE, CompactLayout
from official_bert.export import saved_model, sequences
from official_bert.export.sequences import INPUT_NAMES, Tensors
from official_bert.export.signatures import (
    Served,
    Signatures,
    first_largest,
    take_rows,
    trailing,
)
from official_bert.tokenization.in_graph import require, true_at


def _probabilities(
    served: Served, inputs_of: Callable[[tf.Tensor], Tensors], missing: tf.Tensor
) -> Tensors:
    """`missing` is [B, C], and `inputs_of` takes numbers below B * C."""
    network: Any = served.network

    def step(rows: tf.Tensor) -> Tensors:
        return {"logits": network.score(sequences.tokens_of(inputs_of(rows)), CompactLayout)}

    logits = served.in_steps(step, tf.size(missing), {"logits": tf.zeros([0])})["logits"]
    logits = tf.where(missing, MASKED_SCORE, tf.reshape(logits, tf.shape(missing)))
    return {"label": first_largest(logits), "probabilities": tf.nn.softmax(logits)}


def _from_ids(served: Served, inputs: Tensors) -> Tensors:
    mask = inputs[INPUT_NAMES[1]]
    with require(tf.shape(mask)[1] > 0, "A question must have at least one choice."):
        missing = tf.equal(tf.reduce_sum(mask, 2), 0)
    flat = {name: tf.reshape(ids, [-1, tf.shape(mask)[2]]) for name, ids in inputs.items()}
    return _probabilities(served, lambda rows: take_rows(flat, rows), missing)


def _server_padding(choices: tf.Tensor) -> tf.Tensor:
    """[B, C]: the cells that TF Serving's `pad_variable_length_inputs` added.

    It pads all rows of a request with the first choice of its first row. So a padded request starts
    at a row that ends in its own first choice, and goes on while rows have that same end.
    """
    columns = tf.range(tf.shape(choices)[1])
    own_padding = trailing(tf.equal(choices, choices[:, :1]) & (columns > 0))
    is_first = tf.reduce_any(own_padding, 1)
    firsts = tf.concat([[0], true_at(is_first)], 0)
    first = tf.gather(firsts, tf.cumsum(tf.cast(is_first, tf.int32)))  # [B]: the latest such row
    padding = tf.gather(own_padding, first)
    differs = padding & tf.not_equal(choices, tf.gather(choices[:, :1], first))
    breaks = tf.cumsum(tf.cast(tf.reduce_any(differs, 1), tf.int32))
    padding &= tf.equal(breaks, tf.gather(breaks, first))[:, None]
    # The widest request has no padding. If every row seems to, its choices really are repeated.
    return padding & ~tf.reduce_all(is_first)


def _choose(served: Served, context: tf.Tensor, choices: tf.Tensor) -> Tensors:
    count, width = tf.unstack(tf.shape(choices))
    fits = tf.equal(count, tf.size(context)) & (width > 0)
    with require(fits, "choices must have a row of strings for each context."):
        flat = tf.reshape(choices, [-1])
        owners = tf.range(tf.size(flat)) // width
    first, second = served.segment(context).take(owners), served.second_segment(flat)
    segments = served.truncate([first, second])
    missing = tf.equal(choices, "") | _server_padding(choices)
    chosen = _probabilities(served, lambda n: served.pack([s.take(n) for s in segments]), missing)
    return {**chosen, "choice": tf.gather(flat, tf.range(count) * width + chosen["label"])}


def signatures(task: Any, served: Served) -> Signatures:
    shapes = {"context": [None], "choices": [None, None]}
    specs = [tf.TensorSpec(shape, tf.string, name) for name, shape in shapes.items()]
    return served.signatures(
        lambda: saved_model.signature(lambda **texts: _choose(served, **texts), specs),
        served.ids_signature(lambda inputs: _from_ids(served, inputs), rank=3),
    )
