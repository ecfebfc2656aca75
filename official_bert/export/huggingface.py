"""The `huggingface` format: a folder that transformers loads, head and tokenizer included."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from official_bert.checkpoints.formats.huggingface import CONFIG_FILE, WEIGHTS_FILE, config_to_json
from official_bert.checkpoints.formats.sentence_transformers import write_modules
from official_bert.checkpoints.metadata import (
    CLASSIFICATION,
    EMBEDDING,
    MULTI_LABEL,
    PRETRAINING,
    REGRESSION,
    Metadata,
)
from official_bert.errors import BertError, log
from official_bert.export.publishing import (
    StoredTask,
    check_finite,
    publish,
    require_no_model,
    warn_of_abstaining,
)
from official_bert.io import text_files
from official_bert.modeling.families import find_family
from official_bert.modeling.families.family import Family, Head, tensor_names
from official_bert.tokenization.tokenizer_files import write_tokenizer

# transformers has one class for these, and a key that tells them apart.
_PROBLEM_TYPES: dict[str | None, str] = {
    CLASSIFICATION: "single_label_classification",
    MULTI_LABEL: "multi_label_classification",
    REGRESSION: "regression",
}


def _head(family: Family, recorded: Metadata, tensors: Mapping[str, np.ndarray]) -> Head:
    """The family's first class for the task whose last layer the model has."""
    task = CLASSIFICATION if recorded.task in _PROBLEM_TYPES else recorded.task
    heads = () if recorded.settings.get("freeze_encoder") else family.heads
    for head in heads:
        last_layers = {name for name in tensor_names(head.layers) if name.endswith("output_bias")}
        if head.task == task and last_layers <= tensors.keys():
            return head
    if task == PRETRAINING:  # as with DeBERTa's mask decoder
        log.warning(
            "transformers does not compute this masked-LM head, so it gets the encoder alone."
        )
        return _head(family, recorded.updated(task=EMBEDDING), tensors)
    raise BertError(
        f"transformers has no class for this {recorded.task} head. Use another --format."
    )


def _task_keys(recorded: Metadata) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    if recorded.task in _PROBLEM_TYPES:
        keys["problem_type"] = _PROBLEM_TYPES[recorded.task]
    if labels := ["score"] if recorded.task == REGRESSION else recorded.labels:
        keys["id2label"] = dict(enumerate(labels))
        keys["label2id"] = {label: index for index, label in enumerate(labels)}
    return keys


def export_huggingface(stored: StoredTask, export_dir: str) -> list[str]:
    """Returns the paths that were written."""
    require_no_model(export_dir)
    check_finite(stored.network)
    warn_of_abstaining(stored.model)
    _, network, model = stored
    tokenizer, tensors, recorded = model.tokenizer(), stored.tensors(), model.metadata
    family = find_family(network.bert.config.family)
    head = _head(family, recorded, tensors)
    config = {"architectures": [family.class_name + head.suffix], "pad_token_id": tokenizer.pad_id}
    config |= config_to_json(model.require_config(), family) | _task_keys(recorded)
    if config["pad_token_id"] != tokenizer.pad_id:
        log.warning(
            f"transformers will take id {config['pad_token_id']} for padding when it counts "
            "positions, so its outputs will differ for a text with that piece."
        )
    if recorded.score_scale is not None:  # transformers' head must give the score itself
        scale, mean = recorded.score_scale, recorded.score_mean or 0.0
        tensors["output_weights"] = tensors["output_weights"] * scale
        tensors["output_bias"] = tensors["output_bias"] * scale + mean
    names = family.encoder_names(len(network.bert.blocks)) | tensor_names(head.layers)
    renamed = {
        name.theirs: name.to_theirs(tensors[ours], network.bert.config.num_attention_heads)
        for ours, name in names.items()
        if ours in tensors
    }
    if head.then:  # it passes on the one value that it gets
        ones = np.ones((1, 1), np.float32)
        renamed |= {f"{head.then}.weight": ones, f"{head.then}.bias": 0 * ones[0]}
        config["id2label"] = {0: "score"}
    if language := config.get("language"):
        log.warning(
            f"The model reads every text as {language}. transformers does so only if it is given "
            f"langs, with {config['lang_id']} for each token."
        )

    def write(folder: str) -> None:
        with open(os.path.join(folder, WEIGHTS_FILE), "wb") as file:
            file.write(safetensors.numpy.save(renamed, {"format": "pt"}))
        text_files.write_json(os.path.join(folder, CONFIG_FILE), dict(sorted(config.items())))
        write_tokenizer(folder, tokenizer, network.max_seq_length, head.task == "tagging")
        if head.task == EMBEDDING:
            write_modules(folder, recorded, tensors, network.bert.config.hidden_size)

    return publish(export_dir, write)
