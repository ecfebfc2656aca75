"""Hidden states, for use outside the model."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from official_bert.batching.layouts import Batch, LayoutType
from official_bert.errors import BertError
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network, Tensors
from official_bert.modeling.layers import Seed

# By sentence-transformers' names: a token's weight, from its rank (1 for `[CLS]`) and the length.
_TOKEN_WEIGHTS: dict[str, Callable[[tf.Tensor, tf.Tensor], tf.Tensor]] = {
    "mean": lambda rank, length: 1 / length,
    "cls": lambda rank, length: tf.equal(rank, 1),
    "lasttoken": lambda rank, length: tf.equal(rank, length),
    "mean_sqrt_len_tokens": lambda rank, length: tf.math.rsqrt(length),
    "weightedmean": lambda rank, length: 2 * rank / (length * (length + 1)),
}
_POOLINGS = ("max", *_TOKEN_WEIGHTS)


class HiddenStates(Network):
    """Output `hidden_states`: [B, S, layers, hidden]. Layer 0 is the first block, -1 the last."""

    token_outputs = ("hidden_states",)
    idle_weights = ("bert/pooler/",)

    def __init__(self, bert: BertModel, max_seq_length: int, layers: Sequence[int]) -> None:
        super().__init__(bert, max_seq_length)
        self.layer_indices = tuple(layers)

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens, layout_type)
        outputs = self.bert.encode(layout, seed)
        chosen = [layout.per_sequence(outputs[index]) for index in self.layer_indices]
        return {"hidden_states": tf.cast(tf.stack(chosen, axis=2), tf.float32)}


class SentenceVectors(Network):
    """Output `vectors`: [B, layers * hidden], pooled over all tokens, `[CLS]` and `[SEP]` too."""

    idle_weights = ("bert/pooler/",)

    def __init__(
        self,
        bert: BertModel,
        max_seq_length: int,
        pooling: str | None = None,
        normalize: bool | None = None,
        layers: Sequence[int] = (-1,),
    ) -> None:
        super().__init__(bert, max_seq_length)
        self.pooling, self.normalize = pooling or "mean", normalize
        self.layer_indices = tuple(layers)
        if self.pooling not in _POOLINGS:
            raise BertError(
                f"The model makes its vectors with {self.pooling}, which is not supported. "
                "extract_features.py --pooling=mean gives vectors, but not the model's own."
            )

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens, layout_type)
        outputs = self.bert.encode(layout, seed)
        hidden = tf.cast(tf.concat([outputs[i] for i in self.layer_indices], -1), tf.float32)
        if self.pooling == "max":
            vectors = tf.reduce_max(layout.per_sequence(hidden, tf.float32.min), axis=1)
        else:
            padded = layout.per_sequence(hidden)  # [B, S, size], with zeros past each end
            ranks = tf.cast(tf.range(tf.shape(padded)[1]) + 1, tf.float32)[None]
            lengths = tf.cast(tf.maximum(batch.tokens.lengths, 1), tf.float32)[:, None]
            weights = _TOKEN_WEIGHTS[self.pooling](ranks, lengths)
            vectors = tf.reduce_sum(padded * tf.cast(weights, tf.float32)[..., None], axis=1)
        return {"vectors": tf.math.l2_normalize(vectors, -1) if self.normalize else vectors}
