"""A model in Hugging Face's layout: its config, its head, and fetching its data files."""

import dataclasses
import glob
import logging
import os
import sys
from typing import Any

from official_bert.checkpoints import metadata
from official_bert.checkpoints.formats import sentence_transformers
from official_bert.checkpoints.formats.huggingface_weights import HuggingFaceWeights
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.weights import Weights
from official_bert.errors import BertError, log
from official_bert.io import text_files
from official_bert.modeling import BertConfig
from official_bert.modeling.config import HUGGING_FACE_REQUIRED, TANH_GELUS, check_required
from official_bert.modeling.families import find_family
from official_bert.modeling.families.family import Family, Head, Json

CONFIG_FILE = "config.json"
_MOST_UNNAMED_LABELS = 100_000
_BERT_DEFAULTS = BertConfig(1, type_vocab_size=2).to_dict()
del _BERT_DEFAULTS["vocab_size"]
_CONFIG_AND_TOKENIZER = ["*.json", "vocab.txt", "merges.txt", "*.model"]
_DOWNLOADED = [*_CONFIG_AND_TOKENIZER, "model.safetensors", "model-*.safetensors"]
_DOWNLOADED_WITHOUT_SAFETENSORS = ["pytorch_model.bin", "pytorch_model-*.bin"]


def holds(folder: str, pattern: str) -> bool:
    return bool(glob.glob(pattern, root_dir=folder or "."))


def holds_weights(folder: str) -> bool:
    return holds(folder, "*.safetensors") or holds(folder, "pytorch_model*.bin")


def read_config(path: str) -> BertConfig:
    """A 2018 config, one of ours, or transformers'."""
    content, (folder, name) = text_files.read_json_object(path), os.path.split(path)
    if content.get("model_type") is None and name == CONFIG_FILE and holds_weights(folder):
        content["model_type"] = "bert"  # the oldest of transformers' files do not say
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


def config_to_json(config: BertConfig, family: Family) -> Json:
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


def _labels(config: Json, path: str) -> list[str]:
    count = config.get("num_labels", config.get("_num_labels"))
    unnamed = range(count if type(count) is int and 0 < count <= _MOST_UNNAMED_LABELS else 2)
    names = config.get("id2label") or {str(index): f"LABEL_{index}" for index in unnamed}
    if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
        raise BertError(f"{path}: id2label must name each id from 0 up. Mend it.")
    return [str(names[str(index)]) for index in range(len(names))]


def _declared_head(content: Json, config: BertConfig) -> Head | None:
    architecture = str((content.get("architectures") or [""])[0])
    heads = find_family(config.family).heads
    return next((head for head in heads if architecture.endswith(head.suffix)), None)


def _described(head: Head | None, content: Json, path: str) -> Metadata:
    if head is None or head.task == metadata.EMBEDDING:
        return Metadata()
    if head.task not in (metadata.CLASSIFICATION, metadata.TAGGING):
        return Metadata(head.task)
    labels = _labels(content, path)
    if head.task == metadata.CLASSIFICATION:
        if content.get("problem_type") == "multi_label_classification":
            return Metadata(metadata.MULTI_LABEL, labels=labels)
        if len(labels) == 1:
            return Metadata(metadata.REGRESSION)
    return Metadata(head.task, labels=labels)


def read_metadata(folder: str, config: BertConfig) -> Metadata:
    """All but the casing, which the tokenizer's files give."""
    content = text_files.read_json_object(path := os.path.join(folder, CONFIG_FILE))
    described = _described(_declared_head(content, config), content, path)
    return sentence_transformers.with_pooling(described, folder, config.max_position_embeddings)


def open_weights(folder: str, name: str, config: BertConfig) -> Weights:
    content = text_files.read_json_object(os.path.join(folder, CONFIG_FILE))
    return HuggingFaceWeights(folder, name, config, _declared_head(content, config))


def _cached(name: str) -> str | None:
    """The folder of a model whose config and weights are already on this disk."""
    import huggingface_hub

    try:
        config = huggingface_hub.try_to_load_from_cache(name, CONFIG_FILE)
    except ValueError:  # not a valid name
        return None
    folder = os.path.dirname(config) if isinstance(config, str) else None
    return folder if folder and holds_weights(folder) else None


def download(name: str) -> str:
    """The local folder of a hub model. Only data files are fetched."""
    import huggingface_hub
    from huggingface_hub import utils

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    cached = _cached(name)
    silence = (cached or not sys.stderr.isatty()) and not utils.are_progress_bars_disabled()
    if silence:
        utils.disable_progress_bars()
    try:
        folder = huggingface_hub.snapshot_download(name, allow_patterns=_DOWNLOADED)
        if holds(folder, "*.safetensors"):
            return folder
        patterns = _DOWNLOADED + _DOWNLOADED_WITHOUT_SAFETENSORS
        return huggingface_hub.snapshot_download(name, allow_patterns=patterns)
    except Exception as error:  # the client's errors share no base class
        if cached:
            log.info(f"The Hugging Face hub did not answer. Using the cached copy of {name}.")
            return cached
        raise BertError(
            f"{name} is not a local checkpoint, and could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network."
        ) from error
    finally:
        if silence:
            utils.enable_progress_bars()
