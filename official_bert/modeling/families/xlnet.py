"""XLNet (Yang et al., 2019): relative positions and segments, and a second stream that predicts.

The content stream is the encoder. The query stream knows where a token stands but not what it is,
and reads the content stream with the same weights.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE, GridLayout, TokenBatch
from official_bert.errors import BertError, require
from official_bert.modeling.bert import BertModel, Block, DenseOutput, SelfAttention
from official_bert.modeling.config import BertConfig
from official_bert.modeling.families.deberta import by_distance
from official_bert.modeling.families.family import (
    MASKED_LM_BIAS,
    POOLER,
    Family,
    Head,
    Json,
    Name,
    joint_span_head,
    reads_joint_spans,
)
from official_bert.modeling.layers import Dense, Part, Seed, dropout, split_seed
from official_bert.modeling.packed import RANKS, Sequences, cropped, token_feature

# transformers sets no limit. It was pretrained on 512 tokens, and memory grows with their square.
_MOST_TOKENS = 1024


@dataclasses.dataclass(frozen=True)
class XLNetConfig(BertConfig):
    family: str = "xlnet"
    joint_spans: bool = True  # its own head for question answering, and not BERT's

    cls_last: ClassVar[bool] = True
    has_query_stream: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.hidden_size % 2 == 0, "XLNet's positions need an even hidden_size.")
        require(self.word_size == self.hidden_size, "An XLNet has no embedding_size of its own.")
        require(not self.left_to_right, "An XLNet cannot be made left-to-right.")

    @property
    def position_rows(self) -> int:
        return 0

    @property
    def segment_limit(self) -> int:
        return 3

    @property
    def masked_lm_size(self) -> int:
        return 0

    @property
    def span_head(self) -> str:
        return "joint" if self.joint_spans else "linear"


class _WordEmbeddings(Part):
    positions = shared = None

    def __init__(self, config: XLNetConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        size, stddev = config.hidden_size, config.initializer_range
        self.dropout_rate = config.hidden_dropout_prob
        self.words = self.add_matrix("words", (config.vocab_size, size), stddev)
        self.query = self.add_matrix("query", (1, 1, size), stddev)  # starts the query stream

    def parts(self) -> Mapping[str, Any]:
        return {"word_embeddings": self.words, "query": self.query}

    def call(self, tokens: TokenBatch, *, layout: GridLayout, seed: Seed) -> tf.Tensor:
        words = tf.gather(tf.convert_to_tensor(self.words), layout.flatten(tokens.token_ids))
        return dropout(words, self.dropout_rate, seed)


class _RelativeAttention(SelfAttention):
    """A score has terms for the key's content, its distance, and whether its segment is another."""

    def _make_projections(self, config: Any) -> None:
        size, heads, stddev = (
            config.hidden_size,
            config.num_attention_heads,
            config.initializer_range,
        )
        self.heads, self.head_size = heads, size // heads
        self.query, self.key, self.value, self.position_key = (
            Dense(size, size, config, use_bias=False, name=name)
            for name in ("query", "key", "value", "position_key")
        )
        self.content_bias, self.position_bias, self.segment_bias = (
            self.add_matrix(f"{name}_bias", (heads, self.head_size), stddev)
            for name in ("content", "position", "segment")
        )
        self.segment_keys = self.add_matrix("segment_keys", (2, heads, self.head_size), stddev)
        self._frequencies = 1 / np.float32(10000) ** (
            np.arange(0, size, 2, dtype=np.float32) / size
        )

    def parts(self) -> Mapping[str, Any]:
        names = ("position_key", "content_bias", "position_bias", "segment_bias", "segment_keys")
        return {**super().parts(), **{name: getattr(self, name) for name in names}}

    def _position_keys(self, width: tf.Tensor, dtype: Any, seed: Seed) -> tf.Tensor:
        """[2S, hidden], for a query's position minus a key's from S - 1 down to -S."""
        distances = tf.cast(width - 1 - tf.range(2 * width), tf.float32)
        angles = tf.expand_dims(distances, 1) * self._frequencies
        waves = tf.cast(tf.concat([tf.sin(angles), tf.cos(angles)], -1), dtype)
        return self.position_key(dropout(waves, self.dropout_rate, split_seed(seed, 1)[0]))

    def _shifted(self, query: tf.Tensor, bias: keras.Variable) -> tf.Tensor:
        return query + tf.cast(tf.expand_dims(bias, 1) * self.scale, query.dtype)

    def _content_and_segment(self, query: Any, key: Any, is_other: tf.Tensor) -> tf.Tensor:
        """[R, heads, Q, size], [R, heads, S, size] and [R, Q, S] to [R, heads, Q, S]."""
        keys = tf.cast(tf.transpose(self.segment_keys, [1, 2, 0]), key.dtype)
        both = self._shifted(query, self.segment_bias) @ tf.expand_dims(keys, 0)
        same, other = tf.split(both, 2, -1)
        segment = same + (other - same) * tf.cast(tf.expand_dims(is_other, 1), key.dtype)
        return segment + tf.matmul(self._shifted(query, self.content_bias), key, transpose_b=True)

    def logits(self, query: Any, key: Any, layout: GridLayout, seed: Seed) -> tf.Tensor:
        query, key = layout.split_heads(query), layout.split_heads(key)
        segments = cropped(layout, layout.tokens.segment_ids)
        is_other = tf.expand_dims(segments, 2) != tf.expand_dims(segments, 1)
        positions = self._position_keys(tf.shape(key)[2], key.dtype, seed)
        products = self._content_and_segment(query, key, is_other)
        products += by_distance(self._shifted(query, self.position_bias), positions)
        bias = layout.attention_bias
        if (ranks := token_feature(layout, RANKS)) is not None:
            ranks = cropped(layout, ranks)[:, None, None]
            bias += tf.where(ranks <= tf.linalg.matrix_transpose(ranks), 0.0, MASKED_SCORE)
        return tf.cast(products, tf.float32) + bias

    def for_queries(
        self, queries: tf.Tensor, hidden: tf.Tensor, places: tf.Tensor, layout: Any, seed: Seed
    ) -> tf.Tensor:
        """The query stream, [B * P, hidden] at [B, P] positions, over the content, [T, hidden]."""
        sequences, segments = Sequences(layout), layout.tokens.segment_ids
        columns, width, ranks = sequences.columns, sequences.width, token_feature(layout, RANKS)

        def per_head(values: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
            shape = [-1, length, self.heads, self.head_size]
            return tf.transpose(tf.reshape(values, shape), [0, 2, 1, 3])

        def pairs(grid: Any) -> tuple[tf.Tensor, tf.Tensor]:  # [B, P, 1] and [B, 1, S]
            return sequences.at(grid, places)[:, :, None], sequences.at(grid, columns)[:, None]

        query = per_head(self.query(queries) * self.scale, tf.shape(places)[1])
        key, value = (
            per_head(tf.gather(dense(hidden), layout.index(columns)), width)
            for dense in (self.key, self.value)
        )
        products = self._content_and_segment(query, key, tf.not_equal(*pairs(segments)))
        positions = per_head(self._position_keys(width, key.dtype, seed), 2 * width)
        every = tf.matmul(self._shifted(query, self.position_bias), positions, transpose_b=True)
        rows = tf.clip_by_value(width - 1 + columns - places[:, :, None], 0, 2 * width - 1)
        own = tf.gather(tf.transpose(every, [0, 2, 3, 1]), rows, batch_dims=2)
        products += tf.transpose(own, [0, 3, 1, 2])
        seen = tf.greater(*pairs(ranks)) & sequences.is_real(columns)[:, None]
        scores = tf.cast(products, tf.float32) + tf.where(seen, 0.0, MASKED_SCORE)[:, None]
        probabilities = dropout(
            tf.cast(tf.nn.softmax(scores), value.dtype), self.dropout_rate, seed
        )
        return tf.reshape(tf.transpose(probabilities @ value, [0, 2, 1, 3]), [-1, hidden.shape[-1]])


class _RelativeBlock(Block):
    def _make_attention_output(self, config: BertConfig) -> Any:
        dense = Dense(config.hidden_size, config.hidden_size, config, use_bias=False, name="dense")
        return DenseOutput(dense, config, name="attention_output")


@keras.saving.register_keras_serializable("official_bert")
class XLNetModel(BertModel):
    def _make_embeddings(self, config: XLNetConfig) -> tuple[Any, Any]:
        return _WordEmbeddings(config, name="embeddings"), None

    def _make_blocks(self, config: XLNetConfig) -> list[Any]:
        return [
            _RelativeBlock(
                config, _RelativeAttention(config, name="attention"), name=f"layer_{index}"
            )
            for index in range(config.distinct_layers)
        ]

    def query_stream(self, layout: GridLayout, places: tf.Tensor, seed: Seed = None) -> tf.Tensor:
        """What predicts the tokens at these [B, P] positions, [B * P, hidden].

        The layout's feature `ranks` orders the tokens. Each is predicted from those of lower rank.
        """
        content_seed, first_seed, *seeds = split_seed(seed, 2 + len(self.blocks))
        # Nothing reads the last block's content.
        states = self.hidden_states(layout, content_seed, only=tf.zeros([1], tf.int32))[:-1]
        start = tf.cast(tf.convert_to_tensor(self.embeddings.query)[0], self.compute_dtype)
        rate = self.config.hidden_dropout_prob
        queries = dropout(tf.tile(start, [tf.size(places), 1]), rate, first_seed)
        for block, hidden, block_seed in zip(self.blocks, states, seeds, strict=True):
            attention_seed, *others = split_seed(block_seed, 3)
            context = block.attention.for_queries(queries, hidden, places, layout, attention_seed)
            queries = block.after_attention(context, queries, others)
        return queries


def _fields(theirs: Json) -> Json:
    size = theirs["d_model"] // theirs["n_head"]
    if theirs.get("d_head") not in (None, size):
        raise BertError(f"d_head must be d_model over n_head, {size}.")
    return {
        "attention_probs_dropout_prob": theirs["dropout"],
        "max_position_embeddings": _MOST_TOKENS,
        "type_vocab_size": 0,
        "joint_spans": reads_joint_spans(theirs, usual=True),
    }


_ATTENTION = {
    "self/query/kernel": Name("q", by_head=True),
    "self/key/kernel": Name("k", by_head=True),
    "self/value/kernel": Name("v", by_head=True),
    "self/position_key/kernel": Name("r", by_head=True),
    "output/dense/kernel": Name("o", transposed=True, by_head=True),
    "self/content_bias": Name("r_w_bias"),
    "self/position_bias": Name("r_r_bias"),
    "self/segment_bias": Name("r_s_bias"),
    "self/segment_keys": Name("seg_embed"),
}
_BLOCK = {
    "attention/output/LayerNorm": "rel_attn.layer_norm",
    "intermediate/dense": "ff.layer_1",
    "output/dense": "ff.layer_2",
    "output/LayerNorm": "ff.layer_norm",
}
_POOLER = {POOLER: "sequence_summary.summary"}

XLNET = Family(
    model_type="xlnet",
    class_name="XLNet",
    prefix="transformer.",
    encoder={
        "embeddings/word_embeddings": "word_embedding",
        "embeddings/query": Name("mask_emb"),
        **{
            f"encoder/layer_{{}}/attention/{ours}": name.within("layer.{}.rel_attn.")
            for ours, name in _ATTENTION.items()
        },
        **{f"encoder/layer_{{}}/{ours}": f"layer.{{}}.{name}" for ours, name in _BLOCK.items()},
    },
    heads=(
        Head("ForSequenceClassification", "classification", {**_POOLER, "": "logits_proj"}),
        joint_span_head(""),
        Head("ForQuestionAnsweringSimple", "question_answering", {"cls/squad/": "qa_outputs"}),
        Head("ForTokenClassification", "tagging", {"cls/tags/": "classifier"}),
        Head("ForMultipleChoice", "multiple_choice", {**_POOLER, "cls/choices/": "logits_proj"}),
        Head("LMHeadModel", "pretraining", {MASKED_LM_BIAS: "lm_loss"}),
        Head("Model", "embedding", {}),
    ),
    keys={
        "vocab_size": "vocab_size",
        "hidden_size": "d_model",
        "num_hidden_layers": "n_layer",
        "num_attention_heads": "n_head",
        "intermediate_size": "d_inner",
        "hidden_act": "ff_activation",
        "hidden_dropout_prob": "dropout",
        "initializer_range": "initializer_range",
        "layer_norm_eps": "layer_norm_eps",
    },
    defaults={
        "d_model": 1024,
        "n_layer": 24,
        "n_head": 16,
        "d_inner": 4096,
        "dropout": 0.1,
        "ff_activation": "gelu",
    },
    required={
        "attn_type": "bi",
        "bi_data": False,
        "clamp_len": -1,
        "untie_r": True,
        "summary_type": "last",
        "summary_use_proj": True,
        "summary_activation": "tanh",
    },
    classifier_dropout_key=None,
    to_fields=_fields,
    to_keys=lambda config: {} if config.joint_spans else {"joint_spans": False},
    config_class=XLNetConfig,
    model_class=XLNetModel,
)
