"""SpanBERT (Joshi et al., 2020): a masked token is also predicted from around its span."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch, LayoutType
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.heads import MaskedLMHead, Tensors
from official_bert.modeling.layers import Dense, LayerNorm, Part, Seed, activation
from official_bert.tasks.pretraining.head import Pretraining, Slots
from official_bert.tasks.pretraining.masking import LEFT_BOUNDARIES, RIGHT_BOUNDARIES

_PLACE_SIZE = 200
_PLACES = 64  # in a span; any later token shares the last one's vector


class _SpanBoundaryHead(Part):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        size = config.hidden_size
        self.places = self.add_matrix("places", (_PLACES, _PLACE_SIZE), config.initializer_range)
        self.dense = Dense(2 * size + _PLACE_SIZE, size, config, name="dense")
        self.activation = activation(config)
        self.norm = LayerNorm(config, name="layer_norm")
        self.second_layer = MaskedLMHead(config, name="second_layer")

    def parts(self) -> Mapping[str, Any]:
        return {
            "position_embeddings": self.places,
            "dense": self.dense,
            "LayerNorm": self.norm,
            "": self.second_layer,
        }

    def call(
        self, left: tf.Tensor, right: tf.Tensor, places: tf.Tensor, *, words: keras.Variable
    ) -> tf.Tensor:
        """Two of [N, hidden], and [N] places in the span from 0, to [N, vocabulary]."""
        rows = tf.clip_by_value(places, 0, _PLACES - 1)
        vectors = tf.cast(tf.gather(tf.convert_to_tensor(self.places), rows), left.dtype)
        hidden = self.norm(self.activation(self.dense(tf.concat([left, right, vectors], -1))))
        return self.second_layer(hidden, word_embeddings=words)


class SpanPretraining(Pretraining):
    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length, next_sentence=False)
        self.boundary_head = _SpanBoundaryHead(bert.config, name="span_boundary")

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "cls/span_boundary": self.boundary_head}

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout, targets = self.bert.lay_out(batch.tokens, layout_type), batch.targets
        slots, words = Slots(layout, targets), self.bert.embeddings.words
        training = seed is not None
        around = [slots.take(layout.index(targets[n])) for n in (LEFT_BOUNDARIES, RIGHT_BOUNDARIES)]
        hidden = self.bert.encode(layout, seed, only=tf.concat([slots.tokens, *around], 0))[-1]
        masked, left, right = tf.split(hidden, 3)
        places = slots.take(targets["masked_lm_positions"] - targets[LEFT_BOUNDARIES] - 1)
        from_inside = self.masked_lm_head(masked, word_embeddings=words)
        from_around = self.boundary_head(left, right, places, words=words)
        outputs = slots.outputs("masked_lm", from_inside, training)
        return outputs | slots.outputs("span_boundary", from_around, training)

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        weights = examples.targets["masked_lm_weights"]
        return {"masked_lm_loss": weights, "span_boundary_loss": weights}
