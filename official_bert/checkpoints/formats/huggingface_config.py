"""Translates between transformers' `config.json` and our configs, by a family's table."""

import dataclasses
from typing import Any

from official_bert.errors import BertError
from official_bert.io import text_files
from official_bert.modeling import BertConfig
from official_bert.modeling.config import (
    BERT_KEYS,
    HUGGING_FACE_REQUIRED,
    TANH_GELUS,
    check_required,
)
from official_bert.modeling.families import find_family
from official_bert.modeling.families.family import Family, Json

_BERT_DEFAULTS = {
    field.name: field.default
    for field in dataclasses.fields(BertConfig)
    if field.name in BERT_KEYS and field.default is not dataclasses.MISSING
} | {"type_vocab_size": 2}


def read_config(path: str, model_type: str | None = None) -> BertConfig:
    """A 2018 config, one of ours, or transformers'. `model_type` is for a file that has none."""
    content = text_files.read_json_object(path)
    if model_type and content.get("model_type") is None:
        content["model_type"] = model_type
    try:
        return _from_json(content)
    except BertError as error:
        raise BertError(f"{path}: {error}") from None


def _from_json(content: Json) -> BertConfig:
    if content.get("model_type") in (None, "bert"):
        config = BertConfig.from_dict(content)
        find_family(config.family, "family")
        return config
    family = find_family(content["model_type"])
    theirs = {**_BERT_DEFAULTS, **family.defaults, **content}
    required = {**HUGGING_FACE_REQUIRED, "model_type": family.model_type, **family.required}
    check_required(theirs, {k: v for k, v in required.items() if k not in family.ignored})
    fields = {ours: theirs[key] for ours, key in family.keys.items() if key in theirs}
    try:
        fields |= family.to_fields(theirs)
    except (TypeError, AttributeError, ZeroDivisionError) as error:
        raise BertError(f"a value has the wrong type ({error}). Restore the file.") from None
    return BertConfig.from_dict({**_with_gelu_form(fields), "family": family.model_type})


def _with_gelu_form(fields: Json) -> Json:
    """Their activations name the form of GELU. Ours has one for the whole model."""
    activations = {name: value for name, value in fields.items() if name.endswith("_act")}
    tanh = [name for name, value in activations.items() if value in TANH_GELUS]
    if tanh and "gelu" in activations.values():
        raise BertError("the activations mix two forms of GELU, which is not supported.")
    return {**fields, **dict.fromkeys(tanh, "gelu"), "gelu_form": "tanh" if tanh else "erf"}


def _their_value(config: BertConfig, name: str) -> Any:
    value = getattr(config, name)
    return "gelu_pytorch_tanh" if (value, config.gelu_form) == ("gelu", "tanh") else value


def to_json(config: BertConfig, family: Family) -> Json:
    """Refuses a config that transformers' class for the family cannot express."""
    theirs = {
        **{key: value for key, value in family.required.items() if value is not None},
        **{key: _their_value(config, ours) for ours, key in family.keys.items()},
        **family.to_keys(config),
        "model_type": family.model_type,
    }
    again = _from_json(theirs)
    for name, value in dataclasses.asdict(config).items():
        unused = name == "gelu_form" and "gelu" not in dataclasses.astuple(config)
        if getattr(again, name) != value and not unused:
            raise BertError(
                f"transformers' {family.class_name} classes cannot have {name} {value!r}. "
                "Use another --format."
            )
    return theirs
