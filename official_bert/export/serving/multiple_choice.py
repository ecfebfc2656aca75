"""Takes `context` [B] and `choices` [B, C]; gives `label` and `choice` [B], `probabilities` [B, C].

A question with fewer choices than others is padded with empty strings.
"""

from typing import Any

import tensorflow as tf

from official_bert.batch import MASKED_SCORE, TokenBatch
from official_bert.export import saved_model, sequences
from official_bert.export.sequences import ABSENT, INPUT_NAMES, Tensors
from official_bert.export.serving.served import Served, Signatures, require
from official_bert.export.serving.windows import first_largest


def _choose(served: Served, context: tf.Tensor, choices: tf.Tensor) -> Tensors:
    task: Any = served.task
    count, width = tf.unstack(tf.shape(choices))
    fits = tf.equal(count, tf.size(context)) & (width > 0)
    with require(fits, "choices must have a row of strings for each context."):
        flat = tf.reshape(choices, [-1])
        owners = tf.range(tf.size(flat)) // width
    second = served.segment(flat)
    second = second._replace(lengths=tf.where(second.lengths > 0, second.lengths, ABSENT))
    first = served.segment(context).take(owners)
    segments = sequences.truncate([first, second], served.max_seq_length)

    def step(rows: tf.Tensor) -> Tensors:
        inputs = served.pack([segment.take(rows) for segment in segments])
        return {"logits": task.score(TokenBatch.from_padded(*(inputs[n] for n in INPUT_NAMES)))}

    logits = served.in_steps(step, tf.size(flat), {"logits": tf.zeros([0])})["logits"]
    logits = tf.where(tf.equal(choices, ""), MASKED_SCORE, tf.reshape(logits, [count, width]))
    label = first_largest(logits)
    choice = tf.gather(flat, tf.range(count) * width + label)
    return {"label": label, "choice": choice, "probabilities": tf.nn.softmax(logits)}


def signatures(served: Served) -> Signatures:
    specs = [
        tf.TensorSpec([None], tf.string, "context"),
        tf.TensorSpec([None, None], tf.string, "choices"),
    ]
    choose = saved_model.signature(lambda **texts: _choose(served, **texts), specs)
    return {saved_model.DEFAULT_SIGNATURE: choose}
