"""MobileBERT (Sun et al., 2020): narrow blocks between bottlenecks, on trigrams of words."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from official_bert.batching.layouts import GridLayout
from official_bert.errors import require
from official_bert.modeling.bert import BertModel, Embeddings, SelfAttention
from official_bert.modeling.config import BertConfig
from official_bert.modeling.families.bert import BERT, MASKED_LM
from official_bert.modeling.families.family import POOLER, Family, Head, Name, task_heads
from official_bert.modeling.layers import Dense, Part, Seed, activation, dropout, split_seed
from official_bert.modeling.packed import neighbours

_MOST_FEED_FORWARDS = 16


@dataclasses.dataclass(frozen=True)
class MobileBertConfig(BertConfig):
    family: str = "mobilebert"
    intra_bottleneck_size: int = 128  # the width inside a block
    num_feedforward_networks: int = 4
    classifier_activation: bool = True  # whether there is a pooler

    def __post_init__(self) -> None:
        super().__post_init__()
        narrow, heads = self.intra_bottleneck_size, self.num_attention_heads
        require(
            narrow % heads == 0,
            f"intra_bottleneck_size {narrow} is not a multiple of num_attention_heads {heads}.",
        )
        require(self.word_size <= self.hidden_size, "embedding_size cannot exceed hidden_size.")
        most = _MOST_FEED_FORWARDS
        require(self.num_feedforward_networks <= most, f"num_feedforward_networks is over {most}.")
        require(not self.left_to_right, "MobileBERT's trigrams cannot be made left-to-right.")

    @property
    def masked_lm_size(self) -> int:
        return self.hidden_size


class _NoNorm(Part):
    """A LayerNorm's scale and shift, without its normalising."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gamma, self.beta = (
            self.add_vector("gamma", size, "ones"),
            self.add_vector("beta", size),
        )

    def parts(self) -> Mapping[str, Any]:
        return {"gamma": self.gamma, "beta": self.beta}

    def call(self, values: tf.Tensor, *, seed: Seed = None) -> tf.Tensor:
        return values * tf.cast(self.gamma, values.dtype) + tf.cast(self.beta, values.dtype)


class _Output(Part):
    """Dense, dropout, the residual if there is one, and NoNorm."""

    def __init__(self, inputs: int, outputs: int, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dense = Dense(inputs, outputs, config, name="dense")
        self.norm, self.dropout_rate = _NoNorm(outputs, name="norm"), config.hidden_dropout_prob

    def parts(self) -> Mapping[str, Any]:
        return {"dense": self.dense, "LayerNorm": self.norm}

    def call(self, values: tf.Tensor, residual: Any = None, *, seed: Seed = None) -> tf.Tensor:
        values = dropout(self.dense(values), self.dropout_rate, seed)
        return self.norm(values if residual is None else values + residual)


class _TrigramEmbeddings(Embeddings):
    def __init__(self, config: MobileBertConfig, **kwargs: Any) -> None:
        super().__init__(config, config.hidden_size, **kwargs)
        self.trigram = Dense(3 * config.word_size, config.hidden_size, config, name="trigram")

    def _make_norm(self, config: BertConfig, size: int) -> Any:
        return _NoNorm(size, name="norm")

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "trigram": self.trigram}

    def _of_words(self, words: tf.Tensor, layout: GridLayout) -> tf.Tensor:
        around = tf.reverse(neighbours(words, layout, 3), [1])  # the next word comes first
        return self.trigram(tf.reshape(around, [-1, 3 * words.shape[-1]]))


class _NarrowAttention(SelfAttention):
    """Queries and keys share a bottleneck. Values come from the block's wide input."""

    def _make_projections(self, config: Any) -> None:
        wide, narrow = config.hidden_size, config.intra_bottleneck_size
        self.scale = (narrow // config.num_attention_heads) ** -0.5
        self.bottleneck = _Output(wide, narrow, config, name="bottleneck")
        self.query = Dense(narrow, narrow, config, name="query")
        self.key = Dense(narrow, narrow, config, name="key")
        self.value = Dense(wide, narrow, config, name="value")

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "bottleneck": self.bottleneck}

    def project(self, hidden: tf.Tensor, queries: tf.Tensor | None = None) -> tuple[Any, ...]:
        narrow = self.bottleneck(hidden)
        return self.query(narrow) * self.scale, self.key(narrow), self.value(hidden)


class _BottleneckBlock(Part):
    def __init__(self, config: MobileBertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        wide, narrow, inner = (
            config.hidden_size,
            config.intra_bottleneck_size,
            config.intermediate_size,
        )
        self.config, numbers = config, range(config.num_feedforward_networks)
        self.narrowing = _Output(wide, narrow, config, name="narrowing")
        self.attention = _NarrowAttention(config, name="attention")
        self.attention_output = _Output(narrow, narrow, config, name="attention_output")
        self.intermediates = [Dense(narrow, inner, config, name=f"inner_{n}") for n in numbers]
        self.feed_forward_outputs = [
            _Output(inner, narrow, config, name=f"out_{n}") for n in numbers
        ]
        self.widening = _Output(narrow, wide, config, name="widening")

    def parts(self) -> Mapping[str, Any]:
        parts = {
            "bottleneck": self.narrowing,
            "attention/self": self.attention,
            "attention/output": self.attention_output,
            "output/bottleneck": self.widening,
        }
        prefixes = [*(f"ffn_{n}/" for n in range(len(self.intermediates) - 1)), ""]
        for index, prefix in enumerate(prefixes):
            parts[f"{prefix}intermediate/dense"] = self.intermediates[index]
            parts[f"{prefix}output"] = self.feed_forward_outputs[index]
        return parts

    def attention_scores(self, hidden: tf.Tensor, layout: GridLayout) -> tf.Tensor:
        return self.attention.scores(hidden, layout)

    def call(
        self, hidden: tf.Tensor, *, layout: GridLayout, seed: Seed, only: tf.Tensor | None = None
    ) -> tf.Tensor:
        attention_seed, output_seed = split_seed(seed, 2)
        context = self.attention(hidden, layout=layout, seed=attention_seed)
        if only is not None:
            context, hidden = tf.gather(context, only), tf.gather(hidden, only)
        narrow = self.attention_output(context, self.narrowing(hidden))
        for intermediate, output in zip(self.intermediates, self.feed_forward_outputs, strict=True):
            narrow = output(activation(self.config, seed is not None)(intermediate(narrow)), narrow)
        return self.widening(narrow, hidden, seed=output_seed)


@keras.saving.register_keras_serializable("official_bert")
class MobileBertModel(BertModel):
    config: MobileBertConfig

    def _make_embeddings(self, config: MobileBertConfig) -> tuple[Any, Any]:
        return _TrigramEmbeddings(config, name="embeddings"), None

    def _make_blocks(self, config: MobileBertConfig) -> list[Any]:
        return [_BottleneckBlock(config, name=f"layer_{i}") for i in range(config.distinct_layers)]

    @property
    def has_pooler(self) -> bool:
        return self.config.classifier_activation


_OUTPUTS = {
    "bottleneck": "bottleneck.input",
    "attention/self/bottleneck": "bottleneck.attention",
    "output/bottleneck": "output.bottleneck",
    **{f"ffn_{n}/output": f"ffn.{n}.output" for n in range(_MOST_FEED_FORWARDS)},
}
_BLOCK = {
    **{
        f"{o}/{part}": f"{t}.{part}" for o, t in _OUTPUTS.items() for part in ("dense", "LayerNorm")
    },
    **{
        f"ffn_{n}/intermediate/dense": f"ffn.{n}.intermediate.dense"
        for n in range(_MOST_FEED_FORWARDS)
    },
}
_POOLER = {POOLER: "mobilebert.pooler.dense"}
_MASKED_LM: dict[str, Any] = {
    **MASKED_LM,
    "cls/predictions/extra_embeddings": Name("cls.predictions.dense.weight", transposed=True),
}
_NEXT_SENTENCE = {"cls/seq_relationship/": "cls.seq_relationship"}
_SAME_KEYS = (
    *(*BERT.keys, "embedding_size", "intra_bottleneck_size"),
    *("num_feedforward_networks", "classifier_activation"),
)

MOBILEBERT = Family(
    model_type="mobilebert",
    class_name="MobileBert",
    prefix="mobilebert.",
    encoder={
        **BERT.encoder,
        "embeddings/trigram": "embeddings.embedding_transformation",
        **{f"encoder/layer_{{}}/{o}": f"encoder.layer.{{}}.{name}" for o, name in _BLOCK.items()},
    },
    heads=(
        *task_heads(_POOLER),
        Head("ForPreTraining", "pretraining", {**_POOLER, **_MASKED_LM, **_NEXT_SENTENCE}),
        Head("ForMaskedLM", "pretraining", {**_POOLER, **_MASKED_LM}),
        Head("Model", "embedding", _POOLER),
    ),
    keys={name: name for name in _SAME_KEYS},
    defaults={
        "hidden_size": 512,
        "num_hidden_layers": 24,
        "num_attention_heads": 4,
        "intermediate_size": 512,
        "hidden_act": "relu",
        "hidden_dropout_prob": 0.0,
        "embedding_size": 128,
    },
    required={
        **dict.fromkeys(("trigram_input", "use_bottleneck", "key_query_shared_bottleneck"), True),
        "use_bottleneck_attention": False,
        "normalization_type": "no_norm",
    },
    config_class=MobileBertConfig,
    model_class=MobileBertModel,
)
