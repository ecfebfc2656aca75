"""Multi-head self-attention."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from official_bert.batch import GridLayout
from official_bert.modeling import ops
from official_bert.modeling.config import BertConfig
from official_bert.modeling.layers import Dense, Part


class SelfAttention(Part):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        size, stddev = config.hidden_size, config.initializer_range
        self.scale = (size // config.num_attention_heads) ** -0.5
        self.dropout_rate = config.attention_probs_dropout_prob
        self.query = Dense(size, size, stddev, name="query")
        self.key = Dense(size, size, stddev, name="key")
        self.value = Dense(size, size, stddev, name="value")

    def parts(self) -> Mapping[str, Any]:
        return {"query": self.query, "key": self.key, "value": self.value}

    def probabilities(self, hidden: tf.Tensor, layout: GridLayout) -> tf.Tensor:
        """[T, hidden] to how much each query attends to each key, [R, heads, S, S]."""
        query = layout.split_heads(self.query(hidden) * self.scale)  # [R, heads, S, size]
        key = layout.split_heads(self.key(hidden))
        scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32)
        return tf.cast(tf.nn.softmax(scores + layout.attention_bias), hidden.dtype)

    def call(self, hidden: tf.Tensor, *, layout: GridLayout, seed: ops.Seed) -> tf.Tensor:
        """[T, hidden] to [T, hidden]."""
        probabilities = ops.dropout(self.probabilities(hidden, layout), self.dropout_rate, seed)
        return layout.merge_heads(tf.matmul(probabilities, layout.split_heads(self.value(hidden))))
