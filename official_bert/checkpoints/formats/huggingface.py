"""Describes a model in Hugging Face's layout."""

import glob
import os
from typing import Any

from official_bert.checkpoints import metadata
from official_bert.checkpoints.formats import huggingface_config, sentence_transformers
from official_bert.checkpoints.formats.huggingface_weights import HuggingFaceWeights
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.weights import Weights
from official_bert.errors import BertError
from official_bert.io import text_files
from official_bert.modeling import BertConfig
from official_bert.modeling.families import find_family
from official_bert.modeling.families.family import Head

CONFIG_FILE = "config.json"
_MOST_UNNAMED_LABELS = 100_000


def holds(folder: str, pattern: str) -> bool:
    return bool(glob.glob(pattern, root_dir=folder or "."))


def holds_weights(folder: str) -> bool:
    return holds(folder, "*.safetensors") or holds(folder, "pytorch_model*.bin")


def _labels(config: dict[str, Any], path: str) -> list[str]:
    count = config.get("num_labels", config.get("_num_labels"))
    unnamed = range(count if type(count) is int and 0 < count <= _MOST_UNNAMED_LABELS else 2)
    names = config.get("id2label") or {str(index): f"LABEL_{index}" for index in unnamed}
    if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
        raise BertError(f"{path}: id2label must name each id from 0 up. Mend it.")
    return [str(names[str(index)]) for index in range(len(names))]


def _declared_head(content: dict[str, Any], config: BertConfig) -> Head | None:
    architecture = str((content.get("architectures") or [""])[0])
    heads = find_family(config.family).heads
    return next((head for head in heads if architecture.endswith(head.suffix)), None)


def _described(head: Head | None, content: dict[str, Any], path: str) -> Metadata:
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


def read_config(path: str) -> BertConfig:
    """A config file of any kind. The oldest of transformers' have only their name to show it."""
    folder, name = os.path.split(path)
    is_theirs = name == CONFIG_FILE and holds_weights(folder)
    return huggingface_config.read_config(path, "bert" if is_theirs else None)


def read_metadata(folder: str, config: BertConfig) -> Metadata:
    """All but the casing, which the tokenizer's files give."""
    content = text_files.read_json_object(path := os.path.join(folder, CONFIG_FILE))
    described = _described(_declared_head(content, config), content, path)
    return sentence_transformers.with_pooling(described, folder, config.max_position_embeddings)


def open_weights(folder: str, name: str, config: BertConfig) -> Weights:
    content = text_files.read_json_object(os.path.join(folder, CONFIG_FILE))
    return HuggingFaceWeights(folder, name, config, _declared_head(content, config))
