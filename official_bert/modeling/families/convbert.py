"""ConvBERT (Jiang et al., 2020): half of each block's heads are convolutions over a short span."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from official_bert.batching.layouts import GridLayout
from official_bert.errors import BertError, require
from official_bert.modeling.bert import BertModel, Block, DenseOutput, SelfAttention
from official_bert.modeling.config import BertConfig
from official_bert.modeling.families.bert import BERT
from official_bert.modeling.families.electra import ELECTRA, GENERATOR
from official_bert.modeling.families.family import POOLER, Family, Head, Name, task_heads
from official_bert.modeling.layers import Dense, Part, Seed
from official_bert.modeling.packed import neighbours


@dataclasses.dataclass(frozen=True)
class ConvBertConfig(BertConfig):
    """`num_attention_heads` counts those that attend. transformers counts the convolutions too."""

    family: str = "convbert"
    conv_kernel_size: int = 9
    num_groups: int = 1  # of columns, which the feed-forward layer keeps apart

    def __post_init__(self) -> None:
        super().__post_init__()
        taps, groups = self.conv_kernel_size, self.num_groups
        require(taps % 2, f"conv_kernel_size is {taps}, but must be odd.")
        require(
            self.hidden_size % (2 * self.num_attention_heads) == 0,
            f"hidden_size {self.hidden_size} is not a multiple of the number of heads.",
        )
        require(
            self.hidden_size % groups == self.intermediate_size % groups == 0,
            f"hidden_size and intermediate_size must be multiples of num_groups {groups}.",
        )
        require(not self.left_to_right, "ConvBERT's convolutions cannot be made left-to-right.")


class _MixedAttention(SelfAttention):
    def _make_projections(self, config: Any) -> None:
        size, half, stddev = config.hidden_size, config.hidden_size // 2, config.initializer_range
        self.heads, self.taps = config.num_attention_heads, config.conv_kernel_size
        self.scale = (half // self.heads) ** -0.5
        self.query = Dense(size, half, config, name="query")
        self.key = Dense(size, half, config, name="key")
        self.value = Dense(size, half, config, name="value")
        # A separable convolution makes a key for the span. With the query, it decides the kernel.
        self.depthwise = self.add_matrix("depthwise", (self.taps, 1, size), stddev)
        self.pointwise = self.add_matrix("pointwise", (1, size, half), stddev)
        self.span_bias = self.add_matrix("span_bias", (1, half), 0)
        self.span_kernel = Dense(half, self.heads * self.taps, config, name="span_kernel")
        self.span_value = Dense(size, half, config, name="span_value")

    def parts(self) -> Mapping[str, Any]:
        names = ("depthwise", "pointwise", "span_bias", "span_kernel", "span_value")
        return {**super().parts(), **{name: getattr(self, name) for name in names}}

    def _convolved(self, hidden: tf.Tensor, query: tf.Tensor, layout: GridLayout) -> tf.Tensor:
        depthwise, pointwise, bias = (
            tf.cast(tf.reshape(weight, [-1, weight.shape[-1]]), hidden.dtype)
            for weight in (self.depthwise, self.pointwise, self.span_bias)
        )
        key = tf.reduce_sum(neighbours(hidden, layout, self.taps) * depthwise, 1) @ pointwise + bias
        logits = tf.reshape(self.span_kernel(key * query), [-1, self.heads, self.taps])
        kernels = tf.cast(tf.nn.softmax(tf.cast(logits, tf.float32)), hidden.dtype)
        half = query.shape[-1]
        values = neighbours(self.span_value(hidden), layout, self.taps)
        values = tf.reshape(values, [-1, self.taps, self.heads, half // self.heads])
        weighted = values * tf.expand_dims(tf.transpose(kernels, [0, 2, 1]), 3)
        return tf.reshape(tf.reduce_sum(weighted, 1), [-1, half])

    def call(self, hidden: tf.Tensor, *, layout: GridLayout, seed: Seed) -> tf.Tensor:
        query, key, value = self.project(hidden)
        attended = self.attend(query, key, value, layout, seed)
        return tf.concat([attended, self._convolved(hidden, query / self.scale, layout)], -1)


class _GroupedDense(Part):
    """Each group of input columns makes its own group of outputs."""

    def __init__(self, inputs: int, outputs: int, config: ConvBertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        shape = (outputs // config.num_groups, inputs // config.num_groups, config.num_groups)
        self.kernel = self.add_matrix("kernel", shape, config.initializer_range)
        self.bias = self.add_vector("bias", outputs)

    def parts(self) -> Mapping[str, Any]:
        return {"kernel": self.kernel, "bias": self.bias}

    def call(self, values: tf.Tensor) -> tf.Tensor:
        matrices = tf.unstack(tf.transpose(tf.cast(self.kernel, values.dtype)))
        groups = zip(tf.split(values, len(matrices), -1), matrices, strict=True)
        products = tf.concat([group @ matrix for group, matrix in groups], -1)
        return products + tf.cast(self.bias, values.dtype)


class _GroupedBlock(Block):
    def _make_feed_forward(self, config: Any) -> tuple[Any, Any]:
        sizes = config.hidden_size, config.intermediate_size
        intermediate = _GroupedDense(*sizes, config, name="intermediate")
        narrowing = _GroupedDense(sizes[1], sizes[0], config, name="dense")
        return intermediate, DenseOutput(narrowing, config, name="feed_forward_output")


@keras.saving.register_keras_serializable("official_bert")
class ConvBertModel(BertModel):
    """As in transformers, its multiple-choice head reads the last token, with no pooler."""

    depends_on_task = True

    def _make_blocks(self, config: ConvBertConfig) -> list[Any]:
        kind = Block if config.num_groups == 1 else _GroupedBlock
        return [
            kind(config, _MixedAttention(config, name="attention"), name=f"layer_{index}")
            for index in range(config.distinct_layers)
        ]

    @property
    def has_pooler(self) -> bool:
        return self.task != "multiple_choice"

    def summary_tokens(self, layout: GridLayout) -> tf.Tensor:
        return layout.first_tokens() if self.has_pooler else layout.last_tokens()


def _fields(theirs: dict[str, Any]) -> dict[str, Any]:
    if (heads := theirs["num_attention_heads"]) % 2:
        raise BertError(f"num_attention_heads is {heads}, but must be even.")
    return {**ELECTRA.to_fields(theirs), "num_attention_heads": heads // 2}


_OURS, _THEIRS = "encoder/layer_{}/attention/self/", "encoder.layer.{}.attention.self."
_SPAN_KEY = {"depthwise": "depthwise.weight", "pointwise": "pointwise.weight", "span_bias": "bias"}
_SAME_KEYS = (*BERT.keys, "conv_kernel_size", "num_groups")

CONVBERT = Family(
    model_type="convbert",
    class_name="ConvBert",
    prefix="convbert.",
    encoder={
        **ELECTRA.encoder,
        **{
            _OURS + ours: Name(f"{_THEIRS}key_conv_attn_layer.{theirs}", transposed=True)
            for ours, theirs in _SPAN_KEY.items()
        },
        _OURS + "span_kernel": _THEIRS + "conv_kernel_layer",
        _OURS + "span_value": _THEIRS + "conv_out_layer",
    },
    heads=(
        *task_heads({POOLER: "classifier.dense"}, "classifier.out_proj", choice_pooler={}),
        Head("ForMaskedLM", "pretraining", GENERATOR),
        Head("Model", "embedding", {}),
    ),
    keys={name: name for name in _SAME_KEYS},
    defaults={"embedding_size": 768},
    required={
        "hidden_act": "gelu",  # its masked-LM head ignores the key
        "head_ratio": 2,
        "summary_type": "last",
        "summary_use_proj": False,
        "summary_activation": None,
    },
    to_fields=_fields,
    to_keys=lambda config: {
        "embedding_size": config.word_size,
        "num_attention_heads": 2 * config.num_attention_heads,
    },
    config_class=ConvBertConfig,
    model_class=ConvBertModel,
)
