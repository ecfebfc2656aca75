"""An encoder with no head gives `vector` [B, hidden], pooled as `Model.embed` pools."""

import tensorflow as tf

from official_bert.batch import Batch, TokenBatch
from official_bert.export import sequences
from official_bert.export.saved_model import DEFAULT_SIGNATURE
from official_bert.export.sequences import INPUT_NAMES, Tensors
from official_bert.export.serving.served import Served, Signatures
from official_bert.tasks.features import SentenceVectors


def signatures(served: Served) -> Signatures:
    bert, length = served.task.bert, served.max_seq_length
    task = SentenceVectors(bert, length, served.known.pooling, served.known.normalize)

    def embed(text: tf.Tensor) -> Tensors:
        (segment,) = sequences.truncate([served.segment(text)], length)

        def step(rows: tf.Tensor) -> Tensors:
            inputs = served.pack([segment.take(rows)])
            tokens = TokenBatch.from_padded(*(inputs[name] for name in INPUT_NAMES))
            return {"vector": task(Batch(tokens, {}, {}))["vectors"]}

        empty = {"vector": tf.zeros([0, bert.config.hidden_size])}
        return served.in_steps(step, tf.size(text), empty)

    return {DEFAULT_SIGNATURE: served.text_signature(embed, "text")}
