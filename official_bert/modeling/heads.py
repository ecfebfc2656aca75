"""What the training loop needs from an encoder with a head, and the heads that tasks share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from official_bert.batching.examples import UNLABELLED, Examples
from official_bert.batching.layouts import Batch, GridLayout, LayoutType
from official_bert.modeling import BertModel
from official_bert.modeling.config import BertConfig
from official_bert.modeling.layers import Dense, LayerNorm, Part, Seed, activation, gelu_erf

Tensors = dict[str, tf.Tensor]

# By sentence-transformers' names: a token's weight, from its rank (1 for `[CLS]`) and the first and
# last ranks that are pooled.
_TOKEN_WEIGHTS: dict[str, Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]] = {
    "mean": lambda rank, first, last: 1 / (last - first + 1),
    "cls": lambda rank, first, last: tf.equal(rank, first),
    "lasttoken": lambda rank, first, last: tf.equal(rank, last),
    "mean_sqrt_len_tokens": lambda rank, first, last: tf.math.rsqrt(last - first + 1),
    "weightedmean": lambda rank, first, last: 2 * rank / ((last + first) * (last - first + 1)),
}
_VECTOR_ACTIVATIONS = {
    "tanh": tf.tanh,
    "relu": tf.nn.relu,
    "gelu": gelu_erf,
    "sigmoid": tf.sigmoid,
    "identity": tf.identity,
    "normalize": lambda vectors: tf.math.l2_normalize(vectors, -1),
}


class Network(Part):
    """An encoder with a head and a loss."""

    head_name = ""  # the prefix of the weights of `head`, in a network that has one
    # Outputs that are [B, S, ...], with a value for each token. All others are [B, ...].
    token_outputs: tuple[str, ...] = ()
    # Prefixes of the weights that the network stores but never reads.
    idle_weights: tuple[str, ...] = ()
    # Prefixes of the weights that the resume state holds, but the finished model does not.
    training_only_weights: tuple[str, ...] = ()
    # Why a graph that takes only ids could not give this network's outputs, if that is so.
    graph_fault = ""
    # By the prefix of some weights' names: their learning rate, as a multiple of the run's.
    rate_factors: tuple[tuple[str, float], ...] = ()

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


class WholeBatchNetwork(Network):
    """Its loss compares the examples of a batch with each other, so it is no sum over shards."""

    def placed(self, outputs: Tensors, batch: Batch) -> Tensors:
        """All that the loss reads, in float32 tensors for the whole batch.

        This shard's examples are at their places and the rest is zero, so shards add up.
        """
        raise NotImplementedError

    def batch_loss(self, whole: Tensors) -> tf.Tensor:
        """From the sum of `placed` over all shards."""
        raise NotImplementedError

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        return {}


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


class VectorStep(Part):
    """What a sentence model does to its pooled vector: perhaps a dense layer, then a function."""

    def __init__(self, function: str, kernel: np.ndarray | None, bias: np.ndarray | None) -> None:
        super().__init__()
        self.function = _VECTOR_ACTIVATIONS[function]
        self.kernel = None if kernel is None else self.add_matrix("kernel", kernel.shape, 0)
        self.bias = None if bias is None else self.add_vector("bias", len(bias))
        for weight, value in ((self.kernel, kernel), (self.bias, bias)):
            if weight is not None and value is not None:
                weight.assign(value.astype(np.float32))

    def parts(self) -> Mapping[str, Any]:
        return {"kernel": self.kernel, "bias": self.bias}

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        vectors = vectors if self.kernel is None else tf.matmul(vectors, self.kernel)
        return self.function(vectors if self.bias is None else vectors + self.bias)


class SentenceVectors(Network):
    """Output `vectors`: [B, size], pooled over all tokens, `[CLS]` and `[SEP]` too.

    `pooling` is a mode, or several joined by "+". `steps` are by the prefix of their weights.
    A target `prompt_lengths`, [B], leaves that many first tokens out of the pooling.
    """

    idle_weights = ("bert/pooler/",)

    def __init__(
        self,
        bert: BertModel,
        max_seq_length: int,
        pooling: str | None = None,
        normalize: bool | None = None,
        layers: Sequence[int] = (-1,),
        steps: Mapping[str, VectorStep] | None = None,
    ) -> None:
        super().__init__(bert, max_seq_length)
        self.modes, self.normalize = tuple((pooling or "mean").split("+")), normalize
        self.layer_indices, self.steps = tuple(layers), dict(steps or {})
        self.size = len(self.modes) * len(layers) * bert.config.hidden_size

    def parts(self) -> Mapping[str, Any]:
        return {"bert": self.bert, **self.steps}

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens, layout_type)
        skipped = batch.targets.get("prompt_lengths")
        if self.modes == ("cls",) and self.layer_indices == (-1,) and skipped is None:
            first = self.bert.encode(layout, seed, only=layout.first_tokens())[-1]
            return {"vectors": self._finished(tf.cast(first, tf.float32))}
        return {"vectors": self.pool(layout, self.bert.encode(layout, seed), skipped)}

    def pool(
        self, layout: GridLayout, outputs: Sequence[tf.Tensor], skipped: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Each block's output, [T, hidden], to the vectors."""
        hidden = tf.cast(tf.concat([outputs[i] for i in self.layer_indices], -1), tf.float32)
        padded = layout.per_sequence(hidden)  # [B, S, size], with zeros past each end
        ranks = tf.cast(tf.range(tf.shape(padded)[1]) + 1, tf.float32)[None]
        last = tf.cast(tf.maximum(layout.tokens.lengths, 1), tf.float32)[:, None]
        first = tf.ones_like(last)
        if skipped is not None:
            first = tf.minimum(tf.cast(skipped, tf.float32)[:, None] + 1, last)
        is_pooled = (ranks >= first) & (ranks <= last)

        def pooled(mode: str) -> tf.Tensor:
            if mode == "max":
                return tf.reduce_max(tf.where(is_pooled[..., None], padded, tf.float32.min), axis=1)
            weights = tf.cast(_TOKEN_WEIGHTS[mode](ranks, first, last), tf.float32)
            return tf.reduce_sum(padded * tf.where(is_pooled, weights, 0.0)[..., None], axis=1)

        return self._finished(tf.concat([pooled(mode) for mode in self.modes], -1))

    def _finished(self, vectors: tf.Tensor) -> tf.Tensor:
        for step in self.steps.values():
            vectors = step(vectors)
        return tf.math.l2_normalize(vectors, -1) if self.normalize else vectors
