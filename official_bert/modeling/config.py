"""The sizes and constants of a BERT model."""

import dataclasses
import difflib
import json
import math
import os
from collections.abc import Mapping
from typing import Any, ClassVar

from official_bert.errors import BertError, require
from official_bert.io import text_files

ACTIVATIONS = ("gelu", "relu", "tanh", "linear")
GELU_FORMS = ("tanh", "erf")
TANH_GELUS = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_python_tanh")

KEYS_OF_2018 = [
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
    *("hidden_act", "hidden_dropout_prob", "attention_probs_dropout_prob"),
    *("max_position_embeddings", "type_vocab_size", "initializer_range"),
]
# A config that needs no other key is a plain BERT, which is stored in format version 1.
BERT_KEYS = [*KEYS_OF_2018, "layer_norm_eps", "gelu_form"]

# Hugging Face keys that select other arithmetic, with the one value that is BERT's.
HUGGING_FACE_REQUIRED = {
    "model_type": "bert",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "tie_word_embeddings": True,
    "pruned_heads": {},
}
_MULTIPLES = {"num_hidden_layers": "num_hidden_groups", "hidden_size": "num_attention_heads"}
_HUGGING_FACE_MARKS = ("model_type", "architectures", "transformers_version")


def checked_field(default: Any, **limits: Any) -> Any:
    """A field with `choices`, `may_be_zero` or `below`, in place of its type's usual limits."""
    return dataclasses.field(default=default, metadata=limits)


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The keys of `bert_config.json`, with the 2018 defaults, and some that it left implicit."""

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = checked_field("gelu", choices=ACTIVATIONS)
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = checked_field(16, may_be_zero=True)
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    # "gelu" means the tanh form in a 2018 config and the erf form in a Hugging Face one.
    gelu_form: str = checked_field("tanh", choices=GELU_FORMS)

    # What BERT's relatives change. `to_dict` leaves these out while they have BERT's values.
    family: str = "bert"  # transformers' model_type, and the key of a record in FAMILIES
    embedding_size: int | None = None  # narrow embeddings, then a dense layer to hidden_size
    num_hidden_groups: int | None = None  # distinct blocks, each shared by consecutive layers
    position_offset: int = checked_field(0, may_be_zero=True)  # unused first position rows
    pooled_act: str = checked_field("tanh", choices=ACTIVATIONS)
    left_to_right: bool = False
    classifier_dropout: float | None = None  # before a task's head, in place of its usual rate
    classifier_pooling: str = checked_field("cls", choices=("cls", "mean"))  # what the pooler reads

    has_biases: ClassVar[bool] = True
    cls_last: ClassVar[bool] = False  # as in the tokenizer's template
    # Masked tokens are predicted by a stream of their own, and not from the encoder's output.
    has_query_stream: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if fault := _fault(field, getattr(self, field.name)):
                raise BertError(f"{field.name} is {getattr(self, field.name)!r}{fault}.")
        if not isinstance(self, _config_class(self.family)):
            raise BertError(f"A config of the family {self.family} must come from from_dict.")
        for whole, part in _MULTIPLES.items():
            size, divisor = getattr(self, whole), getattr(self, part) or 1
            require(size % divisor == 0, f"{whole} {size} is not a multiple of {part} {divisor}.")

    @property
    def is_plain(self) -> bool:
        """Whether this is BERT itself, which the 2018 code can run."""
        return set(self.to_dict()) - {"classifier_dropout"} == set(BERT_KEYS)

    @property
    def word_size(self) -> int:
        return self.embedding_size or self.hidden_size

    @property
    def masked_lm_size(self) -> int:
        """The width of the masked-LM head's dense layer; 0 if there is none."""
        return self.word_size

    @property
    def language_codes(self) -> list[str]:
        """The languages that have an embedding, in the order of its rows."""
        return []

    @property
    def span_head(self) -> str:
        """The kind of head that finds answers: linear, feed_forward or joint."""
        return "linear"

    @property
    def distinct_layers(self) -> int:
        return self.num_hidden_groups or self.num_hidden_layers

    @property
    def position_rows(self) -> int:
        """The rows of the position table; 0 if there is none."""
        return self.max_position_embeddings + self.position_offset

    @property
    def segment_limit(self) -> int:
        """Segment ids are below this. A model with no table of segments ignores 0 and 1."""
        return self.type_vocab_size or 2

    def with_language(self, language: str) -> "BertConfig":
        """For texts in this language."""
        raise BertError("The model has no language embeddings. Drop --model_language.")

    def head_dropout(self, usual: float | None = None) -> float:
        """The rate before a task's head. A head's `usual` one is by default the hidden layers'."""
        rates = self.classifier_dropout, usual, self.hidden_dropout_prob
        return next(rate for rate in rates if rate is not None)

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> "BertConfig":
        """Reads the keys of a 2018 config, of one of ours, or of a Hugging Face BERT's."""
        hugging_face = any(mark in json_object for mark in _HUGGING_FACE_MARKS)
        if not issubclass(cls, needed := _config_class(str(json_object.get("family")))):
            cls = needed
        # Hugging Face BERTs carry stray keys, such as an embedding_size that nothing reads.
        keys = BERT_KEYS if hugging_face else [field.name for field in dataclasses.fields(cls)]
        values = {key: value for key, value in json_object.items() if key in keys}
        check_required(json_object, HUGGING_FACE_REQUIRED)
        for key in json_object:
            # The released 2018 configs have keys that the 2018 code never read.
            unread = key == "directionality" or key.startswith(("pooler_", "_"))
            if key in keys or unread or key in HUGGING_FACE_REQUIRED:
                continue
            # Hugging Face's bookkeeping has no fixed list, so there only a near miss is refused.
            absent = [name for name in keys if name not in values]
            meant = difflib.get_close_matches(key, absent, n=1, cutoff=0.7)
            if meant:
                raise BertError(f"unknown key {key!r}. Did you mean {meant[0]!r}?")
            if not hugging_face and not key.endswith("_token_id"):
                raise BertError(f"unknown key {key!r}. Remove it, or use: {', '.join(keys)}.")
        require("vocab_size" in values, "the key 'vocab_size' is missing. Add it.")
        if hugging_face:
            values.setdefault("type_vocab_size", 2)
            if values.get("hidden_act") in TANH_GELUS:
                values.update(hidden_act="gelu", gelu_form="tanh")
            values.setdefault("gelu_form", "erf")
        return cls(**values)

    @classmethod
    def from_json_file(cls, json_file: str | os.PathLike[str]) -> "BertConfig":
        content = text_files.read_json_object(os.fspath(json_file))
        try:
            return cls.from_dict(content)
        except BertError as error:
            raise BertError(f"{json_file}: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        values, bert = dataclasses.asdict(self), dataclasses.asdict(BertConfig(self.vocab_size))
        for key in ("classifier_dropout", "classifier_pooling"):
            if values[key] == bert[key]:  # in every family, so that earlier releases read it
                del values[key]
        return {
            key: value
            for key, value in values.items()
            if key in BERT_KEYS or key not in bert or value != bert[key] or self.family != "bert"
        }

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"


def _config_class(family: str) -> type[BertConfig]:
    from official_bert.modeling.families import FAMILIES  # the families import this module

    return FAMILIES[family].config_class if family in FAMILIES else BertConfig


def check_required(json_object: Mapping[str, Any], required: Mapping[str, Any]) -> None:
    for key, expected in required.items():
        if json_object.get(key) not in (None, expected):
            raise BertError(f"{key} is {json_object[key]!r}. Only {expected!r} is supported.")


def _fault(field: dataclasses.Field[Any], value: Any) -> str | None:
    """What is wrong with a field's value, as the end of a sentence."""
    if field.type is int or (field.type == int | None and value is not None):
        if field.metadata.get("may_be_zero"):
            return None if type(value) is int and value >= 0 else ", but must be a whole number"
        return None if type(value) is int and value > 0 else ", but must be a whole number above 0"
    if field.type is float or (field.type == float | None and value is not None):
        most = field.metadata.get("below", 1)
        fits = type(value) in (int, float) and math.isfinite(value) and 0 <= value < most
        return None if fits else f", but must be at least 0 and below {most}"
    if field.type in (bool, str) and type(value) is not field.type:
        return ", but must be " + ("true or false" if field.type is bool else "a name")
    choices = field.metadata.get("choices")
    return f". Use {', '.join(choices)}" if choices and value not in choices else None
