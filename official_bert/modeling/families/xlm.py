"""XLM (Lample and Conneau, 2019): BERT's blocks, with languages in place of segments."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from official_bert.batching.layouts import GridLayout
from official_bert.errors import BertError, require
from official_bert.modeling.bert import BertModel, Embeddings
from official_bert.modeling.config import BertConfig
from official_bert.modeling.families.bert import blocks
from official_bert.modeling.families.family import (
    MASKED_LM_BIAS,
    Family,
    Head,
    Json,
    joint_span_head,
    reads_joint_spans,
)
from official_bert.modeling.packed import LANGUAGES, token_feature


@dataclasses.dataclass(frozen=True)
class XLMConfig(BertConfig):
    family: str = "xlm"
    languages: str = ""  # the codes of those that have an embedding, in order, with commas
    language: str = ""  # of every text. With none, no language's embedding is added
    joint_spans: bool = False  # XLNet's head for question answering

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.language and self.language not in self.language_codes:
            raise BertError(
                f"The model has no embedding for the language {self.language!r}. "
                f"It has: {', '.join(self.language_codes) or 'none'}."
            )

    @property
    def language_codes(self) -> list[str]:
        return self.languages.split(",") if self.languages else []

    @property
    def masked_lm_size(self) -> int:
        return 0

    @property
    def span_head(self) -> str:
        return "joint" if self.joint_spans else "linear"

    def with_language(self, language: str) -> BertConfig:
        return dataclasses.replace(self, language=language)


class _LanguageEmbeddings(Embeddings):
    def __init__(self, config: XLMConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        codes, size, stddev = config.language_codes, config.word_size, config.initializer_range
        self.languages = self.add_matrix("languages", (len(codes), size), stddev) if codes else None
        self.language = codes.index(config.language) if config.language else None

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "language_embeddings": self.languages}

    def _of_words(self, words: tf.Tensor, layout: GridLayout) -> tf.Tensor:
        given = token_feature(layout, LANGUAGES)
        ids = self.language if given is None else layout.flatten(given)
        if ids is None or self.languages is None:
            return words
        return words + tf.gather(tf.convert_to_tensor(self.languages), ids)


@keras.saving.register_keras_serializable("official_bert")
class XLMModel(BertModel):
    token_features = (LANGUAGES,)

    @property
    def has_pooler(self) -> bool:
        return False

    def _make_embeddings(self, config: XLMConfig) -> tuple[Any, Any]:
        return _LanguageEmbeddings(config, name="embeddings"), self._make_projection(config)


def _fields(theirs: Json) -> Json:
    count = theirs["n_langs"] if theirs["use_lang_emb"] and theirs["n_langs"] > 1 else 0
    named = {index: code for code, index in (theirs.get("lang2id") or {}).items()}
    summary = theirs["summary_type"]
    fits = summary == "first" or (summary == "last" and theirs["causal"])
    require(fits, f"summary_type is {summary!r}. Only 'first' is supported.")
    return {
        "intermediate_size": 4 * theirs["emb_dim"],
        "type_vocab_size": 0,
        "languages": ",".join(named.get(index, str(index)) for index in range(count)),
        "joint_spans": reads_joint_spans(theirs, usual=False),
    }


def _keys(config: XLMConfig) -> Json:
    codes = config.language_codes
    keys: Json = {"n_langs": max(len(codes), 1), "use_lang_emb": bool(codes)}
    keys["summary_type"] = "last" if config.left_to_right else "first"
    if codes:
        keys["lang2id"] = {code: index for index, code in enumerate(codes)}
        keys["id2lang"] = dict(enumerate(codes))
    if config.language:
        keys["lang_id"] = codes.index(config.language)
    return keys | ({"joint_spans": True} if config.joint_spans else {})


_BLOCK = (
    *("attentions.{}.q_lin", "attentions.{}.k_lin", "attentions.{}.v_lin", "attentions.{}.out_lin"),
    *("layer_norm1.{}", "ffns.{}.lin1", "ffns.{}.lin2", "layer_norm2.{}"),
)
_SUMMARY = "sequence_summary.summary"

XLM = Family(
    model_type="xlm",
    class_name="XLM",
    prefix="transformer.",
    encoder={
        "embeddings/word_embeddings": "embeddings",
        "embeddings/position_embeddings": "position_embeddings",
        "embeddings/language_embeddings": "lang_embeddings",
        "embeddings/LayerNorm": "layer_norm_emb",
        **blocks("", _BLOCK),
    },
    heads=(
        Head("ForSequenceClassification", "classification", {"": _SUMMARY}),
        joint_span_head("qa_outputs."),
        Head("ForQuestionAnsweringSimple", "question_answering", {"cls/squad/": "qa_outputs"}),
        Head("ForTokenClassification", "tagging", {"cls/tags/": "classifier"}),
        Head(
            "ForMultipleChoice", "multiple_choice", {"cls/choices/": _SUMMARY}, then="logits_proj"
        ),
        Head("WithLMHeadModel", "pretraining", {MASKED_LM_BIAS: "pred_layer.proj"}),
        Head("Model", "embedding", {}),
    ),
    keys={
        "vocab_size": "vocab_size",
        "hidden_size": "emb_dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "max_position_embeddings": "max_position_embeddings",
        "initializer_range": "init_std",
        "layer_norm_eps": "layer_norm_eps",
        "left_to_right": "causal",
        "language": "language",
    },
    defaults={
        "emb_dim": 2048,
        "n_heads": 16,
        "n_langs": 1,
        "use_lang_emb": True,
        "causal": False,
        "summary_type": "first",
    },
    required={
        **dict.fromkeys(("gelu_activation", "is_encoder"), True),
        **dict.fromkeys(("summary_use_proj", "summary_proj_to_labels"), True),
        **dict.fromkeys(("sinusoidal_embeddings", "asm"), False),
        "summary_activation": None,
    },
    classifier_dropout_key=None,
    to_fields=_fields,
    to_keys=_keys,
    config_class=XLMConfig,
    model_class=XLMModel,
)
