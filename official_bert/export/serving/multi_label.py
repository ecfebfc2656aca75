"""A multi-label classifier gives `labels` and `probabilities`, each [B, labels].

A row of `labels` has the name of each label that applies, and an empty string for the others.
"""

import tensorflow as tf

from official_bert.export.sequences import Tensors
from official_bert.export.signatures import Served, Signatures
from official_bert.tasks.classification.serving import _signatures


def signatures(served: Served) -> Signatures:
    labels = served.known.labels

    def respond(logits: tf.Tensor) -> Tensors:
        chosen = tf.where(logits > 0, tf.constant([labels]), "")
        return {"labels": chosen, "probabilities": tf.sigmoid(logits)}

    return _signatures(served, len(labels), respond)
