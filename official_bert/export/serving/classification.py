"""A classifier gives `label` [B] and `probabilities` [B, labels]."""

import tensorflow as tf

from official_bert.export.sequences import Tensors
from official_bert.export.signatures import Served, Signatures
from official_bert.tasks.classification.serving import _signatures


def signatures(served: Served) -> Signatures:
    labels = served.known.labels

    def respond(logits: tf.Tensor) -> Tensors:
        label = tf.gather(tf.constant(labels), tf.argmax(logits, 1))
        return {"label": label, "probabilities": tf.nn.softmax(logits)}

    return _signatures(served, len(labels), respond)
