"""What the training loop needs from an encoder with a head, and the heads that tasks share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from official_bert.batching.examples import UNLABELLED, Examples
from official_bert.batching.layouts import Batch, LayoutType
from official_bert.errors import require
from official_bert.modeling import BertModel
from official_bert.modeling.config import BertConfig
from official_bert.modeling.layers import Dense, LayerNorm, Part, Seed, activation

Tensors = dict[str, tf.Tensor]

# By sentence-transformers' names: a token's weight, from its rank (1 for `[CLS]`) and the length.
_TOKEN_WEIGHTS: dict[str, Callable[[tf.Tensor, tf.Tensor], tf.Tensor]] = {
    "mean": lambda rank, length: 1 / length,
    "cls": lambda rank, length: tf.equal(rank, 1),
    "lasttoken": lambda rank, length: tf.equal(rank, length),
    "mean_sqrt_len_tokens": lambda rank, length: tf.math.rsqrt(length),
    "weightedmean": lambda rank, length: 2 * rank / (length * (length + 1)),
}
POOLINGS = ("max", *_TOKEN_WEIGHTS)


class Network(Part):
    """An encoder with a head and a loss."""

    head_name = ""  # the prefix of the weights of `head`, in a network that has one
    # Outputs that are [B, S, ...], with a value for each token. All others are [B, ...].
    token_outputs: tuple[str, ...] = ()
    # Prefixes of the weights that the network stores but never reads.
    idle_weights: tuple[str, ...] = ()
    # Prefixes of the weights that the resume state holds, but the finished model does not.
    training_only_weights: tuple[str, ...] = ()

    def __init__(self, bert: BertModel, max_seq_length: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.bert = bert
        self.max_seq_length = max_seq_length

    def parts(self) -> Mapping[str, Any]:
        return {"bert": self.bert, self.head_name: getattr(self, "head", None)}

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        """The outputs. Logits are always float32. Dropout is on if there is a seed."""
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


class MaskedLMHead(Part):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        size, stddev = config.masked_lm_size, config.initializer_range
        self.dense: Any = Dense(config.hidden_size, size, config, name="dense") if size else None
        self.activation = activation(config)
        self.norm: Any = LayerNorm(config, size, name="layer_norm") if size else None
        # A head that is wider than the word embeddings has the other columns for itself.
        extra = (config.vocab_size, size - config.word_size)
        self.extra = self.add_matrix("extra", extra, stddev) if size > config.word_size else None
        self.bias = self.add_vector("output_bias", config.vocab_size)

    def parts(self) -> Mapping[str, Any]:
        return {
            "transform/dense": self.dense,
            "transform/LayerNorm": self.norm,
            "extra_embeddings": self.extra,
            "output_bias": self.bias,
        }

    def table(self, word_embeddings: keras.Variable) -> tf.Tensor:
        """A row for each piece, as wide as the result of `transform`."""
        words = tf.convert_to_tensor(word_embeddings)
        return words if self.extra is None else tf.concat([words, self.extra], -1)

    def transform(self, hidden: tf.Tensor) -> tf.Tensor:
        """[N, hidden] to [N, the width of `table`]."""
        return hidden if self.dense is None else self.norm(self.activation(self.dense(hidden)))

    def call(self, hidden: tf.Tensor, *, word_embeddings: keras.Variable) -> tf.Tensor:
        """[N, hidden] to [N, vocabulary]."""
        hidden = self.transform(hidden)
        table = tf.cast(self.table(word_embeddings), hidden.dtype)
        product = tf.matmul(hidden, table, transpose_b=True)
        return tf.nn.bias_add(tf.cast(product, tf.float32), self.bias)


class TokenNetwork(Network):
    """Target `tags`: [B, max_seq_length]. Every token that has one counts the same."""

    token_outputs = ("logits",)
    idle_weights: tuple[str, ...] = ("bert/pooler/",)

    def token_losses(self, tags: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """[B, S] and [B, S, ...] to [B, S]."""
        raise NotImplementedError

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        width = tf.shape(outputs["logits"])[1]
        tags = tf.maximum(tf.cast(batch.targets["tags"], tf.int32)[:, :width], 0)
        losses = self.token_losses(tags, outputs["logits"])
        return {"loss": tf.pad(losses, [[0, 0], [0, self.max_seq_length - width]])}

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        return {"loss": (examples.targets["tags"] != UNLABELLED).astype(np.float32)}


def check_pooling(pooling: str | None) -> None:
    require(
        pooling in (None, *POOLINGS),
        f"The model makes its vectors with {pooling}, which is not supported. "
        "extract_features.py --pooling=mean gives vectors, but not the model's own.",
    )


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
        check_pooling(pooling)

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
