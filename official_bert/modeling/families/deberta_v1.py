"""The first DeBERTa (He et al., 2021): v2's attention, with one matrix for query, key and value."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from official_bert.errors import require
from official_bert.modeling.families.bert import BERT
from official_bert.modeling.families.deberta import (
    DEBERTA,
    DebertaConfig,
    DebertaModel,
    DisentangledAttention,
)
from official_bert.modeling.families.family import Name
from official_bert.modeling.layers import Dense

# What v2 added, with the values that leave it out.
_WITHOUT_V2 = {
    "position_buckets": 0,
    "share_att_key": False,
    "norm_relative_embeddings": False,
    "conv_kernel_size": 0,
}


@dataclasses.dataclass(frozen=True)
class DebertaV1Config(DebertaConfig):
    family: str = "deberta"
    position_buckets: int = dataclasses.field(default=0, metadata={"may_be_zero": True})
    share_att_key: bool = False
    norm_relative_embeddings: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in _WITHOUT_V2.items():
            require(getattr(self, name) == value, f"{name} is for the family deberta-v2.")


class _FusedAttention(DisentangledAttention):
    """The matrix has each head's query, key and value side by side. Keys have no bias."""

    biased_position_keys = False

    def _make_projections(self, config: Any) -> None:
        size, self.heads = config.hidden_size, config.num_attention_heads
        self.query_key_value = Dense(size, 3 * size, config, use_bias=False, name="query_key_value")
        self.query_bias = self.add_vector("query_bias", size)
        self.value_bias = self.add_vector("value_bias", size)

    def parts(self) -> Mapping[str, Any]:
        names = ("query_key_value", "query_bias", "value_bias", "position_key", "position_query")
        return {name: getattr(self, name) for name in names}

    def project(self, hidden: tf.Tensor, queries: tf.Tensor | None = None) -> tuple[Any, ...]:
        def apart(inputs: tf.Tensor) -> list[tf.Tensor]:
            size = inputs.shape[-1]
            fused = tf.reshape(self.query_key_value(inputs), [-1, 3 * size // self.heads])
            return [tf.reshape(third, [-1, size]) for third in tf.split(fused, 3, -1)]

        query, key, value = apart(hidden)
        query = query if queries is None else apart(queries)[0]
        query += tf.cast(self.query_bias, query.dtype)
        return query * self.scale, key, value + tf.cast(self.value_bias, value.dtype)


@keras.saving.register_keras_serializable("official_bert")
class DebertaV1Model(DebertaModel):
    attention_type = _FusedAttention


def _fields(theirs: dict[str, Any]) -> dict[str, Any]:
    return {**DEBERTA.to_fields(theirs), **_WITHOUT_V2}


def _keys(config: DebertaV1Config) -> dict[str, Any]:
    own = ("pos_att_type", "max_relative_positions", "pooler_hidden_size")
    return {key: value for key, value in DEBERTA.to_keys(config).items() if key in own}


_OURS, _THEIRS = "encoder/layer_{}/attention/self/", "encoder.layer.{}.attention.self."

DEBERTA_V1 = dataclasses.replace(
    DEBERTA,
    model_type="deberta",
    class_name="Deberta",
    encoder={
        **BERT.encoder,
        _OURS + "query_key_value": _THEIRS + "in_proj",
        _OURS + "query_bias": Name(_THEIRS + "q_bias"),
        _OURS + "value_bias": Name(_THEIRS + "v_bias"),
        _OURS + "position_key": _THEIRS + "pos_proj",
        _OURS + "position_query": _THEIRS + "pos_q_proj",
        "encoder/relative_embeddings": "encoder.rel_embeddings",
    },
    heads=tuple(head for head in DEBERTA.heads if head.task != "multiple_choice"),
    keys={
        **BERT.keys,
        "position_biased_input": "position_biased_input",
        "pooled_act": "pooler_hidden_act",
    },
    defaults={key: value for key, value in DEBERTA.defaults.items() if key not in BERT.keys}
    | {"type_vocab_size": 0, "layer_norm_eps": 1e-7},
    required={"relative_attention": True, "talking_head": False},
    to_fields=_fields,
    to_keys=_keys,
    config_class=DebertaV1Config,
    model_class=DebertaV1Model,
)
