"""An encoder with no head gives `vector` [B, hidden], pooled as `Model.embed` pools."""

from collections.abc import Callable

import tensorflow as tf

from official_bert.batching.layouts import Batch, CompactLayout
from official_bert.export import sequences
from official_bert.export.sequences import INPUT_NAMES, Tensors
from official_bert.export.signatures import Served, Signatures, take_rows
from official_bert.tasks.embedding.head import SentenceVectors


def signatures(served: Served) -> Signatures:
    bert, length = served.task.bert, served.max_seq_length
    task = SentenceVectors(bert, length, served.known.pooling, served.known.normalize)

    def embed(inputs_of: Callable[[tf.Tensor], Tensors], count: tf.Tensor) -> Tensors:
        def step(rows: tf.Tensor) -> Tensors:
            tokens = sequences.tokens_of(inputs_of(rows))
            return {"vector": task(Batch(tokens, {}, {}), layout_type=CompactLayout)["vectors"]}

        return served.in_steps(step, count, {"vector": tf.zeros([0, bert.config.hidden_size])})

    def from_text(text: tf.Tensor) -> Tensors:
        (segment,) = sequences.truncate([served.segment(text)], length)
        return embed(lambda rows: served.pack([segment.take(rows)]), tf.size(text))

    def from_ids(inputs: Tensors) -> Tensors:
        return embed(lambda rows: take_rows(inputs, rows), tf.shape(inputs[INPUT_NAMES[0]])[0])

    return served.signatures(
        lambda: served.text_signature(from_text, "text"), served.ids_signature(from_ids)
    )
