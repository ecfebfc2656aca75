"""DeBERTa v2 and v3 (He et al., 2021): attention between contents and relative positions."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from official_bert.batching.layouts import GridLayout
from official_bert.errors import BertError, require
from official_bert.modeling.bert import BertModel, Block, SelfAttention
from official_bert.modeling.config import ACTIVATIONS, BertConfig, checked_field
from official_bert.modeling.families.bert import BERT, MASKED_LM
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
from official_bert.modeling.packed import neighbours


@dataclasses.dataclass(frozen=True)
class DebertaConfig(BertConfig):
    """The defaults are v3's."""

    family: str = "deberta-v2"
    max_relative_positions: int = 512
    position_buckets: int = checked_field(256, may_be_zero=True)  # 0: a vector for each distance
    content_to_position: bool = True
    position_to_content: bool = True
    share_att_key: bool = True  # positions go through the contents' query and key layers
    norm_relative_embeddings: bool = True
    position_biased_input: bool = False  # BERT's table of absolute positions as well
    conv_kernel_size: int = checked_field(0, may_be_zero=True)  # v2 has one in its first block
    conv_act: str = checked_field("tanh", choices=ACTIVATIONS)

    def __post_init__(self) -> None:
        super().__post_init__()
        taps, buckets = self.conv_kernel_size, self.position_buckets
        fits = taps <= 1 or not self.left_to_right
        require(fits, "This DeBERTa's convolution looks ahead, so it cannot be left-to-right.")
        require(not taps or taps % 2, f"conv_kernel_size is {taps}, but must be odd.")
        if buckets and not 0 < buckets // 2 < self.max_relative_positions - 1:
            raise BertError(
                f"position_buckets is {buckets}, but must be from 2 to under twice "
                "max_relative_positions."
            )

    @property
    def position_rows(self) -> int:
        return super().position_rows if self.position_biased_input else 0


def _rows_by_distance(config: DebertaConfig, farthest: int) -> np.ndarray:
    """The row of the relative embeddings for each distance from -farthest to farthest."""
    distances = np.arange(-farthest, farthest + 1)
    if exact := config.position_buckets // 2:
        # Past `exact`, buckets widen geometrically. The published models rounded in float32.
        far = np.maximum(abs(distances), exact).astype(np.float32)
        reach = np.log(np.float32((config.max_relative_positions - 1) / exact))
        bucket = np.ceil(np.log(far / exact) / reach * (exact - 1)).astype(int) + exact
        distances = np.where(abs(distances) <= exact, distances, np.sign(distances) * bucket)
    span = config.position_buckets or config.max_relative_positions
    return np.clip(distances + span, 0, 2 * span - 1).astype(np.int32)


class RelativeEmbeddings(Part):
    def __init__(self, config: DebertaConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        rows = 2 * (config.position_buckets or config.max_relative_positions)
        self.table = self.add_matrix("table", (rows, config.hidden_size), config.initializer_range)
        self.norm = LayerNorm(config, name="norm") if config.norm_relative_embeddings else None
        self.dropout_rate = config.hidden_dropout_prob
        self._farthest = 2 * max(config.max_position_embeddings, config.max_relative_positions)
        self._rows = _rows_by_distance(config, self._farthest)

    def parts(self) -> Mapping[str, Any]:
        return {"relative_embeddings": self.table, "LayerNorm": self.norm}

    def call(self, distances: tf.Tensor, *, seed: Seed) -> tf.Tensor:
        """[N] to [N, hidden]."""
        places = tf.clip_by_value(distances + self._farthest, 0, 2 * self._farthest)
        vectors = tf.gather(tf.convert_to_tensor(self.table), tf.gather(self._rows, places))
        vectors = vectors if self.norm is None else self.norm(vectors, seed=seed)
        return dropout(vectors, self.dropout_rate, seed)


def by_distance(contents: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """[R, heads, S, size] and [2S, hidden] to [R, heads, S, S].

    Cell (i, j) is content i times position S - 1 + j - i. Reading the full product in rows one
    shorter than its own lines those up, with no gather.
    """
    rows, heads, width, _ = tf.unstack(tf.shape(contents))
    per_head = tf.transpose(tf.reshape(positions, [2 * width, heads, -1]), [1, 2, 0])
    flat = tf.reshape(tf.matmul(contents, per_head[None]), [rows, heads, -1])
    shifted = flat[:, :, width - 1 : -1]
    return tf.reshape(shifted, [rows, heads, width, 2 * width - 1])[:, :, :, :width]


class DisentangledAttention(SelfAttention):
    biased_position_keys = True

    def __init__(self, config: DebertaConfig, relative: RelativeEmbeddings, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.config, self.relative = config, relative
        self.scale *= (1 + config.content_to_position + config.position_to_content) ** -0.5

        def own(name: str, wanted: bool, use_bias: bool = True) -> Dense | None:
            size, needed = config.hidden_size, wanted and not config.share_att_key
            return Dense(size, size, config, use_bias, name=name) if needed else None

        self.position_key = own(
            "position_key", config.content_to_position, self.biased_position_keys
        )
        self.position_query = own("position_query", config.position_to_content)

    def parts(self) -> Mapping[str, Any]:
        own = {"position_key": self.position_key, "position_query": self.position_query}
        return {**super().parts(), **own}

    def products(self, query: tf.Tensor, key: tf.Tensor, seed: Seed) -> tf.Tensor:
        width, products = tf.shape(key)[2], super().products(query, key, seed)
        # A query's position minus a key's, from S down to -S.
        distances = width - tf.range(2 * width + 1)
        vectors = tf.cast(self.relative(distances, seed=split_seed(seed, 1)[0]), key.dtype)
        if self.config.content_to_position:
            products += by_distance(query, (self.position_key or self.key)(vectors[1:]))
        if self.config.position_to_content:
            queries = (self.position_query or self.query)(tf.reverse(vectors[:-1], [0]))
            products += tf.transpose(by_distance(key, queries * self.scale), [0, 1, 3, 2])
        return products


class _ConvolvingBlock(Block):
    """The first block, to whose output v2 adds a convolution of its input."""

    def __init__(self, config: DebertaConfig, attention: SelfAttention, **kwargs: Any) -> None:
        super().__init__(config, attention, **kwargs)
        size, self.conv_act = config.hidden_size, config.conv_act
        shape = (config.conv_kernel_size, size, size)
        self.kernel = self.add_matrix("kernel", shape, config.initializer_range)
        self.bias = self.add_vector("bias", size)
        self.norm = LayerNorm(config, name="layer_norm")

    def parts(self) -> Mapping[str, Any]:
        own = {"conv/kernel": self.kernel, "conv/bias": self.bias, "conv/LayerNorm": self.norm}
        return {**super().parts(), **own}

    def call(
        self, hidden: tf.Tensor, *, layout: GridLayout, seed: Seed, only: tf.Tensor | None = None
    ) -> tf.Tensor:
        block_seed, own_seed = split_seed(seed, 2)
        window = neighbours(hidden, layout, self.kernel.shape[0], only)
        matrix = tf.cast(tf.reshape(self.kernel, [-1, hidden.shape[-1]]), hidden.dtype)
        bias = tf.cast(self.bias, hidden.dtype)
        mixed = tf.reshape(window, [-1, matrix.shape[0]]) @ matrix + bias
        mixed = dropout(mixed, self.config.hidden_dropout_prob, own_seed)
        output = super().call(hidden, layout=layout, seed=block_seed, only=only)
        return self.norm(output + activation(self.config, name=self.conv_act)(mixed), seed=seed)


@keras.saving.register_keras_serializable("official_bert")
class DebertaModel(BertModel):
    attention_type = DisentangledAttention

    def _make_blocks(self, config: DebertaConfig) -> list[Any]:
        self.relative = RelativeEmbeddings(config, name="relative")
        return [
            (_ConvolvingBlock if config.conv_kernel_size and not index else Block)(
                config,
                self.attention_type(config, self.relative, name="attention"),
                name=f"layer_{index}",
            )
            for index in range(config.distinct_layers)
        ]

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "encoder": self.relative}


# transformers' names and config keys. It calls both versions deberta-v2.
_ATTENTION = {
    f"encoder/layer_{{}}/attention/self/{name}": "encoder.layer.{}.attention.self."
    + f"{name.replace('position', 'pos')}_proj"
    for name in ("query", "key", "value", "position_query", "position_key")
}
_SAME_KEYS = ("share_att_key", "position_biased_input", "conv_kernel_size", "conv_act")
_NEWER_MASKED_LM = masked_lm(
    "lm_predictions.lm_head.dense", "lm_predictions.lm_head.LayerNorm", "lm_predictions.lm_head"
)


def _choices(theirs: dict[str, Any], key: str, allowed: set[str]) -> set[str]:
    """A list, or a string of names separated by bars."""
    value = theirs[key] or []
    names = {name.strip().lower() for name in (value.split("|") if type(value) is str else value)}
    if not names <= allowed:
        raise BertError(f"{key} is {value!r}. Only {', '.join(sorted(allowed))} are supported.")
    return names


def _fields(theirs: dict[str, Any]) -> dict[str, Any]:
    for key in ("embedding_size", "pooler_hidden_size"):
        if theirs.get(key) not in (None, theirs["hidden_size"]):
            raise BertError(f"{key} is {theirs[key]!r}. Only the hidden_size is supported.")
    head_size = theirs["hidden_size"] // theirs["num_attention_heads"]
    if theirs.get("attention_head_size") not in (None, head_size):
        raise BertError(f"attention_head_size must be hidden_size over the heads, {head_size}.")
    terms = _choices(theirs, "pos_att_type", {"c2p", "p2c", "none"})
    norms = _choices(theirs, "norm_rel_ebd", {"layer_norm", "none"})
    farthest = theirs["max_relative_positions"]
    return {
        "content_to_position": "c2p" in terms,
        "position_to_content": "p2c" in terms,
        "norm_relative_embeddings": "layer_norm" in norms,
        "max_relative_positions": farthest if farthest > 0 else theirs["max_position_embeddings"],
        "position_buckets": max(theirs["position_buckets"], 0),
    }


def _keys(config: DebertaConfig) -> dict[str, Any]:
    terms = {"p2c": config.position_to_content, "c2p": config.content_to_position}
    return {
        "pos_att_type": [name for name, used in terms.items() if used],
        "norm_rel_ebd": "layer_norm" if config.norm_relative_embeddings else "none",
        "max_relative_positions": config.max_relative_positions,
        "position_buckets": config.position_buckets or -1,
        "pooler_hidden_size": config.hidden_size,
    }


DEBERTA = Family(
    model_type="deberta-v2",
    class_name="DebertaV2",
    prefix="deberta.",
    encoder={
        **BERT.encoder,
        **_ATTENTION,
        "encoder/relative_embeddings": "encoder.rel_embeddings",
        "encoder/LayerNorm": "encoder.LayerNorm",
        "encoder/layer_0/conv": "encoder.conv.conv",
        "encoder/layer_0/conv/LayerNorm": "encoder.conv.LayerNorm",
    },
    heads=(
        *task_heads({POOLER: "pooler.dense"}),
        Head("ForMaskedLM", "pretraining", MASKED_LM),
        # The first checkpoints have these tensors for a decoder that transformers does not compute.
        Head("ForMaskedLM", "pretraining", _NEWER_MASKED_LM, may_be_guessed=False),
        Head("Model", "embedding", {}),
    ),
    keys={**BERT.keys, **{name: name for name in _SAME_KEYS}, "pooled_act": "pooler_hidden_act"},
    defaults={
        "hidden_size": 1536,
        "num_hidden_layers": 24,
        "num_attention_heads": 24,
        "intermediate_size": 6144,
        "type_vocab_size": 0,
        "layer_norm_eps": 1e-7,
        "relative_attention": False,
        "max_relative_positions": -1,
        "position_buckets": -1,
        "pos_att_type": None,
        "norm_rel_ebd": "none",
        "share_att_key": False,
        "position_biased_input": True,
        "pooler_hidden_act": "gelu",
    },
    required={"relative_attention": True, "conv_groups": 1},
    classifier_dropout_key=None,
    to_fields=_fields,
    to_keys=_keys,
    config_class=DebertaConfig,
    model_class=DebertaModel,
)
