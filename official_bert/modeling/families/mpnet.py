"""MPNet (Song et al., 2020): RoBERTa's blocks, with a learned bias for each distance."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from official_bert.modeling.bert import BertModel, Block, SelfAttention
from official_bert.modeling.config import BertConfig
from official_bert.modeling.families.bert import EMBEDDINGS, blocks
from official_bert.modeling.families.family import Family
from official_bert.modeling.families.roberta import ROBERTA, roberta_heads
from official_bert.modeling.layers import Part, Seed

# As in T5. Half of the buckets are for keys after the query. Half of each half hold one distance,
# and the others widen geometrically.
_BUCKETS, _FARTHEST = 32, 128


def _buckets() -> np.ndarray:
    """For a key's position minus its query's, from -_FARTHEST to _FARTHEST."""
    offsets, side, exact = np.arange(-_FARTHEST, _FARTHEST + 1), _BUCKETS // 2, _BUCKETS // 4
    steps = np.log2(np.maximum(abs(offsets), exact) / exact) / np.log2(_FARTHEST / exact)
    wide = np.minimum(exact + (steps * (side - exact)).astype(int), side - 1)
    buckets = np.where(abs(offsets) < exact, abs(offsets), wide) + side * (offsets > 0)
    return buckets.astype(np.int32)


class _DistanceBias(Part):
    """All blocks share one."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        shape = (_BUCKETS, config.num_attention_heads)
        self.table = self.add_matrix("table", shape, config.initializer_range)

    def parts(self) -> Mapping[str, Any]:
        return {"relative_embeddings": self.table}

    def of_width(self, width: tf.Tensor) -> tf.Tensor:
        """[heads, S, S]."""
        columns = tf.range(width)
        offsets = tf.clip_by_value(columns - tf.expand_dims(columns, 1), -_FARTHEST, _FARTHEST)
        by_offset = tf.gather(tf.convert_to_tensor(self.table), _buckets())
        return tf.transpose(tf.gather(by_offset, offsets + _FARTHEST), [2, 0, 1])


class _BiasedAttention(SelfAttention):
    def __init__(self, config: BertConfig, relative: _DistanceBias, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.relative = relative

    def products(self, query: tf.Tensor, key: tf.Tensor, seed: Seed) -> tf.Tensor:
        bias = self.relative.of_width(tf.shape(key)[2])
        return super().products(query, key, seed) + tf.cast(bias, key.dtype)


@keras.saving.register_keras_serializable("official_bert")
class MPNetModel(BertModel):
    def _make_blocks(self, config: BertConfig) -> list[Any]:
        self.relative = _DistanceBias(config, name="relative")
        return [
            Block(
                config, _BiasedAttention(config, self.relative, name="attention"), name=f"layer_{i}"
            )
            for i in range(config.distinct_layers)
        ]

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "encoder": self.relative}


_BLOCK = (
    *("attention.attn.q", "attention.attn.k", "attention.attn.v", "attention.attn.o"),
    *("attention.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm"),
)

MPNET: Family = dataclasses.replace(
    ROBERTA,
    model_type="mpnet",
    class_name="MPNet",
    prefix="mpnet.",
    encoder={
        **EMBEDDINGS,
        **blocks("encoder.layer.{}", _BLOCK),
        "encoder/relative_embeddings": "encoder.relative_attention_bias",
    },
    heads=roberta_heads("mpnet."),
    keys={ours: key for ours, key in ROBERTA.keys.items() if ours != "type_vocab_size"},
    # transformers computes with these values whatever the keys say.
    required={"hidden_act": "gelu", "relative_attention_num_buckets": _BUCKETS, "pad_token_id": 1},
    classifier_dropout_key=None,
    to_fields=lambda theirs: {**ROBERTA.to_fields(theirs), "type_vocab_size": 0},
    model_class=MPNetModel,
)
