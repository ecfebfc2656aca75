"""The sizes and constants of a BERT model."""

import dataclasses
import difflib
import json
import math
import os
from collections.abc import Mapping
from typing import Any

from official_bert import text_files
from official_bert.errors import BertError

ACTIVATIONS = ("gelu", "relu", "tanh", "linear")
GELU_FORMS = ("tanh", "erf")

# In the released 2018 configs, and never read by the 2018 code.
_HARMLESS_KEYS = ("directionality",)
_HARMLESS_PREFIXES = ("pooler_", "_")
_HUGGING_FACE_TANH_GELUS = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_python_tanh")
# Hugging Face keys that select other arithmetic, with the one value that is BERT's.
_HUGGING_FACE_REQUIRED = {
    "model_type": "bert",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "tie_word_embeddings": True,
    "pruned_heads": {},
}
_HUGGING_FACE_MARKS = ("model_type", "architectures", "transformers_version")


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The keys of `bert_config.json`, with the 2018 defaults, and two that it left implicit."""

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 16
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    # "gelu" means the tanh form in a 2018 config and the erf form in a Hugging Face one.
    gelu_form: str = "tanh"

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.type is int and not (type(value) is int and value > 0):
                raise BertError(f"{field.name} is {value!r}, but must be a whole number above 0.")
            if field.type is float and not (
                type(value) in (int, float) and math.isfinite(value) and 0 <= value < 1
            ):
                raise BertError(f"{field.name} is {value!r}, but must be at least 0 and below 1.")
        for name, choices in (("hidden_act", ACTIVATIONS), ("gelu_form", GELU_FORMS)):
            if getattr(self, name) not in choices:
                raise BertError(f"{name} is {getattr(self, name)!r}. Use {', '.join(choices)}.")
        if self.hidden_size % self.num_attention_heads:
            raise BertError(
                f"hidden_size {self.hidden_size} is not a multiple of "
                f"num_attention_heads {self.num_attention_heads}."
            )

    @classmethod
    def from_dict(cls, json_object: Mapping[str, Any]) -> "BertConfig":
        """Reads the keys of a 2018 or a Hugging Face config."""
        known = [field.name for field in dataclasses.fields(cls)]
        values = {key: value for key, value in json_object.items() if key in known}
        hugging_face = any(mark in json_object for mark in _HUGGING_FACE_MARKS)
        for key, expected in _HUGGING_FACE_REQUIRED.items():
            if json_object.get(key) not in (None, expected):
                raise BertError(f"{key} is {json_object[key]!r}. Only {expected!r} is supported.")
        for key in json_object:
            harmless = key in _HARMLESS_KEYS or key.startswith(_HARMLESS_PREFIXES)
            if key in known or harmless or key in _HUGGING_FACE_REQUIRED:
                continue
            # Hugging Face's bookkeeping has no fixed list, so there only a near miss is refused.
            absent = [name for name in known if name not in values]
            meant = difflib.get_close_matches(key, absent, n=1, cutoff=0.7)
            if meant:
                raise BertError(f"unknown key {key!r}. Did you mean {meant[0]!r}?")
            if not hugging_face and not key.endswith("_token_id"):
                raise BertError(f"unknown key {key!r}. Remove it, or use: {', '.join(known)}.")
        if "vocab_size" not in values:
            raise BertError("the key 'vocab_size' is missing. Add it.")
        if hugging_face:
            values.setdefault("type_vocab_size", 2)
            if values.get("hidden_act") in _HUGGING_FACE_TANH_GELUS:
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
        return dataclasses.asdict(self)

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"
