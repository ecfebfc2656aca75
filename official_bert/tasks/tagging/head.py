"""A tag for each token, from a fine-tuned encoder or from a frozen one."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from official_bert.batching.layouts import Batch, LayoutType
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Tensors, TokenNetwork
from official_bert.modeling.layers import Part, Projection, Seed, cross_entropy, dropout, split_seed

# The paper's best features are the last four blocks side by side, read by two recurrent layers.
_FEATURE_BLOCKS = 4
_RECURRENT_LAYERS = 2


class Tagging(TokenNetwork):
    """Output `logits`: [B, S, labels]."""

    head_name = "cls/tags"

    def __init__(self, bert: BertModel, max_seq_length: int, num_labels: int) -> None:
        super().__init__(bert, max_seq_length)
        self.idle_weights = bert.token_idle_weights
        self.head = Projection(bert.config.hidden_size, num_labels, name="tags")

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        encoder_seed, head_seed = split_seed(seed, 2)
        layout = self.bert.lay_out(batch.tokens, layout_type)
        hidden = self.bert.for_token_heads(self.bert.encode(layout, encoder_seed)[-1])
        hidden = dropout(hidden, self.bert.config.head_dropout(), head_seed)
        return {"logits": layout.per_sequence(self.head(hidden))}

    def token_losses(self, tags: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return cross_entropy(tags, logits)


class _BiLstm(Part):
    """[B, S, inputs] to [B, S, outputs], in float32."""

    def __init__(self, inputs: int, outputs: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Without cuDNN, so that an export made on a GPU runs anywhere.
        options = {"return_sequences": True, "use_cudnn": False, "dtype": "float32"}
        self.forward = keras.layers.LSTM(outputs // 2, **options)
        self.backward = keras.layers.LSTM(outputs - outputs // 2, **options)
        for lstm in (self.forward, self.backward):
            lstm.build((None, None, inputs))

    def parts(self) -> Mapping[str, Any]:
        return {
            f"{direction}/{name}": getattr(lstm.cell, name)
            for direction, lstm in (("forward", self.forward), ("backward", self.backward))
            for name in ("kernel", "recurrent_kernel", "bias")
        }

    def call(self, values: tf.Tensor, *, lengths: tf.Tensor) -> tf.Tensor:
        # Padding stays last, and so has no effect. tf2onnx would drop a `reverse_sequence` here.
        columns, ends = tf.range(tf.shape(values)[1]), tf.expand_dims(lengths, 1)
        mirrored = tf.where(columns < ends, ends - 1 - columns, columns)  # [B, S]

        def reverse(sequences: tf.Tensor) -> tf.Tensor:
            return tf.gather(sequences, mirrored, batch_dims=1)

        return tf.concat([self.forward(values), reverse(self.backward(reverse(values)))], -1)


class FeatureTagging(Tagging):
    """The paper's feature-based tagger: only a BiLSTM on top of the encoder is trained."""

    def __init__(self, bert: BertModel, max_seq_length: int, num_labels: int) -> None:
        super().__init__(bert, max_seq_length, num_labels)
        bert.trainable, self.idle_weights = False, TokenNetwork.idle_weights
        size = bert.config.hidden_size
        features = size * min(_FEATURE_BLOCKS, bert.config.num_hidden_layers)
        self.lstms = [_BiLstm(size if i else features, size) for i in range(_RECURRENT_LAYERS)]

    def parts(self) -> Mapping[str, Any]:
        lstms = {f"cls/feature_tags/lstm_{i}": lstm for i, lstm in enumerate(self.lstms)}
        return {"bert": self.bert, **lstms, "cls/feature_tags": self.head}

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens, layout_type)
        features = tf.concat(self.bert.encode(layout)[-_FEATURE_BLOCKS:], -1)
        hidden = layout.per_sequence(tf.cast(tf.stop_gradient(features), tf.float32))
        rate = self.bert.config.hidden_dropout_prob
        for lstm, lstm_seed in zip(self.lstms, split_seed(seed, len(self.lstms)), strict=True):
            hidden = lstm(dropout(hidden, rate, lstm_seed), lengths=batch.tokens.lengths)
        return {"logits": self.head(hidden)}
