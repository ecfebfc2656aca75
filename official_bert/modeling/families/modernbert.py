"""ModernBERT (Warner et al., 2024): rotary positions, gates, and mostly local attention."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from official_bert.batching.layouts import GridLayout
from official_bert.errors import BertError
from official_bert.modeling import long_attention
from official_bert.modeling.bert import BertModel
from official_bert.modeling.config import BertConfig, checked_field
from official_bert.modeling.families.family import POOLER, Family, Head, masked_lm, task_heads
from official_bert.modeling.layers import (
    Dense,
    LayerNorm,
    Part,
    Seed,
    activation,
    dropout,
    split_seed,
)


@dataclasses.dataclass(frozen=True)
class ModernBertConfig(BertConfig):
    family: str = "modernbert"
    global_attn_every_n_layers: int = 3
    local_attention: int = 128  # other layers see half this many tokens to each side
    global_rope_theta: float = checked_field(160000.0, below=10**12)
    local_rope_theta: float = checked_field(10000.0, below=10**12)
    pooling: str = checked_field("cls", choices=("cls", "mean"))

    has_biases: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_size // self.num_attention_heads % 2:
            raise BertError("Rotary positions need heads of an even size. Change hidden_size.")
        if self.left_to_right:
            raise BertError("A ModernBERT cannot be made left-to-right. Use another model.")

    @property
    def position_rows(self) -> int:
        return 0


class _RotaryAttention(Part):
    def __init__(self, config: ModernBertConfig, is_global: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        size, self.heads = config.hidden_size, config.num_attention_heads
        self.head_size = size // self.heads
        self.reach = None if is_global else config.local_attention // 2
        self.dropout_rate = config.attention_probs_dropout_prob
        theta = np.float32(config.global_rope_theta if is_global else config.local_rope_theta)
        pairs = np.arange(0, self.head_size, 2, dtype=np.float32)
        self._frequencies = 1 / theta ** (pairs / self.head_size)
        self.query_key_value = Dense(size, 3 * size, config, name="query_key_value")

    def parts(self) -> Mapping[str, Any]:
        return {"query_key_value": self.query_key_value}

    def _per_head(self, hidden: tf.Tensor, layout: GridLayout) -> list[tf.Tensor]:
        """[T, hidden] to the rotated query and key, and the value: [R, heads, S, size]."""
        positions = tf.cast(layout.flatten(layout.tokens.position_ids), tf.float32)
        angles = positions[:, None, None] * self._frequencies  # [T, 1, size / 2]
        cos, sin = tf.cast(tf.cos(angles), hidden.dtype), tf.cast(tf.sin(angles), hidden.dtype)

        def rotate(values: tf.Tensor) -> tf.Tensor:  # value i pairs with value i + size / 2
            x, y = tf.split(tf.reshape(values, [-1, self.heads, self.head_size]), 2, -1)
            rotated = tf.concat([x * cos - y * sin, y * cos + x * sin], -1)
            return tf.reshape(rotated, [-1, values.shape[-1]])

        query, key, value = tf.split(self.query_key_value(hidden), 3, -1)
        flat = rotate(query * self.head_size**-0.5), rotate(key), value
        return [layout.split_heads(values) for values in flat]

    def scores(self, hidden: tf.Tensor, layout: GridLayout) -> tf.Tensor:
        query, key, _ = self._per_head(hidden, layout)
        ids = layout.sequence_ids
        return long_attention.masked_scores(query, key, ids, ids, self.reach)

    def call(self, hidden: tf.Tensor, *, layout: GridLayout, seed: Seed) -> tf.Tensor:
        query, key, value = self._per_head(hidden, layout)
        ids, reach = layout.sequence_ids, self.reach
        if layout.allows_loops:
            context = long_attention.attend(query, key, value, ids, reach, self.dropout_rate, seed)
        else:
            scores = long_attention.masked_scores(query, key, ids, ids, reach)
            context = tf.matmul(tf.nn.softmax(scores), value)
        return layout.merge_heads(context)


class _PreNormBlock(Part):
    def __init__(self, config: ModernBertConfig, index: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config, size, inner = config, config.hidden_size, config.intermediate_size
        is_global = index % config.global_attn_every_n_layers == 0
        # The first block's input has just been normalised.
        self.attention_norm = LayerNorm(config, name="attention_norm") if index else None
        self.attention = _RotaryAttention(config, is_global, name="attention")
        self.attention_output = Dense(size, size, config, name="attention_output")
        self.feed_forward_norm = LayerNorm(config, name="feed_forward_norm")
        self.intermediate = Dense(size, 2 * inner, config, name="intermediate")
        self.feed_forward_output = Dense(inner, size, config, name="feed_forward_output")

    def parts(self) -> Mapping[str, Any]:
        return {
            "attention/LayerNorm": self.attention_norm,
            "attention/self": self.attention,
            "attention/output/dense": self.attention_output,
            "intermediate/LayerNorm": self.feed_forward_norm,
            "intermediate/dense": self.intermediate,
            "output/dense": self.feed_forward_output,
        }

    def _attention_input(self, hidden: tf.Tensor, seed: Seed = None) -> tf.Tensor:
        return hidden if self.attention_norm is None else self.attention_norm(hidden, seed=seed)

    def attention_scores(self, hidden: tf.Tensor, layout: GridLayout) -> tf.Tensor:
        return self.attention.scores(self._attention_input(hidden), layout)

    def call(
        self, hidden: tf.Tensor, *, layout: GridLayout, seed: Seed, only: tf.Tensor | None = None
    ) -> tf.Tensor:
        config, seeds = self.config, split_seed(seed, 3)
        context = self.attention(self._attention_input(hidden, seed), layout=layout, seed=seeds[0])
        if only is not None:
            context, hidden = tf.gather(context, only), tf.gather(hidden, only)
        rate = config.attention_probs_dropout_prob
        hidden += dropout(self.attention_output(context), rate, seeds[1])
        inner, gate = tf.split(self.intermediate(self.feed_forward_norm(hidden, seed=seed)), 2, -1)
        gated = activation(config, seed is not None)(inner) * gate
        dropped = dropout(gated, config.hidden_dropout_prob, seeds[2])
        return hidden + self.feed_forward_output(dropped)


@keras.saving.register_keras_serializable("official_bert")
class ModernBertModel(BertModel):
    """Its pooler ends in a LayerNorm, and also stands before the heads that read each token."""

    config: ModernBertConfig
    token_idle_weights = ()

    def _make_blocks(self, config: ModernBertConfig) -> list[Any]:
        self.final_norm = LayerNorm(config, name="final_norm")
        self.pooler_norm = LayerNorm(config, name="pooler_norm")
        return [_PreNormBlock(config, i, name=f"layer_{i}") for i in range(config.distinct_layers)]

    def parts(self) -> Mapping[str, Any]:
        norms = {"encoder/LayerNorm": self.final_norm, "pooler/LayerNorm": self.pooler_norm}
        return {**super().parts(), **norms}

    def hidden_states(
        self, layout: GridLayout, seed: Seed = None, only: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        *earlier, last = super().hidden_states(layout, seed, only)
        return [*earlier, self.final_norm(last, seed=seed)]

    def pool(self, summaries: tf.Tensor) -> tf.Tensor:
        return self.pooler_norm(super().pool(summaries))

    def pooled_output(self, layout: GridLayout, last_hidden: tf.Tensor) -> tf.Tensor:
        if self.config.pooling == "cls":
            return super().pooled_output(layout, last_hidden)
        real = tf.cast(layout.flatten(layout.tokens.sequence_ids) > 0, tf.float32)[:, None]
        sums, counts = (
            tf.reduce_sum(layout.per_sequence(values), 1)
            for values in (tf.cast(last_hidden, tf.float32) * real, real)
        )
        return self.pool(tf.cast(sums / tf.maximum(counts, 1), last_hidden.dtype))

    def encode_and_pool(self, layout: GridLayout, seed: Seed = None) -> tf.Tensor:
        if self.config.pooling == "cls":
            return super().encode_and_pool(layout, seed)
        return self.pooled_output(layout, self.encode(layout, seed)[-1])

    def for_token_heads(self, last_hidden: tf.Tensor) -> tf.Tensor:
        return self.pool(last_hidden)


# transformers' names and config keys. Its `head` is both our pooler and our masked-LM transform.
_BLOCK = {
    "attention/LayerNorm": "attn_norm",
    "attention/self/query_key_value": "attn.Wqkv",
    "attention/output/dense": "attn.Wo",
    "intermediate/LayerNorm": "mlp_norm",
    "intermediate/dense": "mlp.Wi",
    "output/dense": "mlp.Wo",
}
_POOLER = {POOLER: "head.dense", "bert/pooler/LayerNorm": "head.norm"}
_MASKED_LM = masked_lm("head.dense", "head.norm", "decoder")
_SAME_KEYS = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
    *("max_position_embeddings", "initializer_range", "global_attn_every_n_layers"),
    *("local_attention", "global_rope_theta", "local_rope_theta"),
)
_LAYER_TYPES = {"global": "full_attention", "local": "sliding_attention"}


def _fields(theirs: dict[str, Any]) -> dict[str, Any]:
    """transformers 5 spells out each layer's type, and nests the rotary settings."""
    fields: dict[str, Any] = {"type_vocab_size": 0}
    if theirs["classifier_activation"] != theirs["hidden_activation"]:
        if theirs.get("architectures") != ["ModernBertModel"]:
            raise BertError("classifier_activation differs from hidden_activation: not supported.")
        fields["pooled_act"] = theirs["hidden_activation"]  # it has no head to read the key
    if types := theirs.get("layer_types"):
        is_global = [kind == _LAYER_TYPES["global"] for kind in types]
        period = [*is_global[1:], True].index(True) + 1
        if is_global != [layer % period == 0 for layer in range(theirs["num_hidden_layers"])]:
            raise BertError("layer_types must have full attention at even steps from the first.")
        if period < len(types) or theirs.get("global_attn_every_n_layers", 0) < period:
            fields["global_attn_every_n_layers"] = period
    for ours, kind in _LAYER_TYPES.items():
        rotary = (theirs.get("rope_parameters") or {}).get(kind) or {}
        if rotary.get("rope_type", "default") != "default":
            raise BertError(f"rope_type is {rotary['rope_type']!r}. Only 'default' is supported.")
        if "rope_theta" in rotary:
            fields[f"{ours}_rope_theta"] = rotary["rope_theta"]
    return fields


MODERNBERT = Family(
    model_type="modernbert",
    class_name="ModernBert",
    prefix="model.",
    encoder={
        "embeddings/word_embeddings": "embeddings.tok_embeddings",
        "embeddings/LayerNorm": "embeddings.norm",
        **{f"encoder/layer_{{}}/{ours}": f"layers.{{}}.{name}" for ours, name in _BLOCK.items()},
        "encoder/LayerNorm": "final_norm",
    },
    heads=(
        *task_heads(_POOLER, before_tokens=_POOLER, span="classifier"),
        Head("ForMaskedLM", "pretraining", _MASKED_LM),
        Head("Model", "embedding", {}),
    ),
    keys={
        **{name: name for name in _SAME_KEYS},
        "hidden_act": "hidden_activation",
        "hidden_dropout_prob": "mlp_dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "layer_norm_eps": "norm_eps",
        "pooled_act": "classifier_activation",
        "pooling": "classifier_pooling",
    },
    defaults={
        "num_hidden_layers": 22,
        "intermediate_size": 1152,
        "max_position_embeddings": 8192,
        "hidden_activation": "gelu",
        "classifier_activation": "gelu",
        "mlp_dropout": 0.0,
        "attention_dropout": 0.0,
        "norm_eps": 1e-5,
    },
    required={
        **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False),
        "decoder_bias": True,
        "rope_scaling": None,
    },
    ignored=("position_embedding_type",),
    to_fields=_fields,
    config_class=ModernBertConfig,
    model_class=ModernBertModel,
)
