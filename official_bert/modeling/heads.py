"""What the training loop and the predictor need from a task."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch, LayoutType
from official_bert.modeling import BertModel
from official_bert.modeling.config import BertConfig
from official_bert.modeling.layers import Dense, LayerNorm, Part, Seed, activation

Tensors = dict[str, tf.Tensor]


class Network(Part):
    """An encoder with a head and a loss."""

    # Outputs that are [B, S, ...], with a value for each token. All others are [B, ...].
    token_outputs: tuple[str, ...] = ()
    # Prefixes of the weights that the task stores but never reads.
    idle_weights: tuple[str, ...] = ()
    # Prefixes of the weights that the resume state holds, but the finished model does not.
    training_only_weights: tuple[str, ...] = ()

    def __init__(self, bert: BertModel, max_seq_length: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.bert = bert
        self.max_seq_length = max_seq_length

    def parts(self) -> Mapping[str, Any]:
        return {"bert": self.bert}

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        """The outputs. Dropout is on if there is a seed."""
        raise NotImplementedError

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        """Unreduced losses, with the names and shapes of `weights_of`."""
        raise NotImplementedError

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        """How much each loss value counts.

        The loop divides each loss by the sum of its weights over the whole batch, so an update
        does not depend on replicas, accumulation or packing.
        """
        return {"loss": np.ones(len(examples), np.float32)}


# MERGED The layers that turn hidden states into logits. Logits are always float32.


class MaskedLMHead(Part):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dense = Dense(config.hidden_size, config.word_size, config, name="dense")
        self.activation = activation(config)
        self.norm = LayerNorm(config, config.word_size, name="layer_norm")
        self.bias = self.add_vector("output_bias", config.vocab_size)

    def parts(self) -> Mapping[str, Any]:
        return {
            "transform/dense": self.dense,
            "transform/LayerNorm": self.norm,
            "output_bias": self.bias,
        }

    def call(self, hidden: tf.Tensor, *, word_embeddings: keras.Variable) -> tf.Tensor:
        """[N, hidden] to [N, vocabulary]."""
        hidden = self.norm(self.activation(self.dense(hidden)))
        product = tf.matmul(hidden, tf.cast(word_embeddings, hidden.dtype), transpose_b=True)
        return tf.nn.bias_add(tf.cast(product, tf.float32), self.bias)
