"""The `huggingface` format: a folder that transformers loads, head and tokenizer included."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from official_bert.checkpoints.formats.huggingface import CONFIG_FILE, WEIGHTS_FILE, config_to_json
from official_bert.checkpoints.formats.sentence_transformers import write_modules
from official_bert.checkpoints.metadata import (
    ABSTRACTIVE,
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
from official_bert.modeling.families.bert import BERT, MASKED_LM
from official_bert.modeling.families.family import Family, Head, Name, tensor_names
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


def _renamed(tensors: Mapping[str, Any], names: Mapping[str, Name], config: Any) -> dict[str, Any]:
    heads, own = config.num_attention_heads, names.keys() & tensors.keys()
    return {names[n].theirs: names[n].to_theirs(tensors[n], heads) for n in sorted(own)}


def _write_model(folder: str, tensors: dict[str, np.ndarray], config: Mapping[str, Any]) -> None:
    with open(os.path.join(folder, WEIGHTS_FILE), "wb") as file:
        file.write(safetensors.numpy.save(tensors, {"format": "pt"}))
    text_files.write_json(os.path.join(folder, CONFIG_FILE), dict(sorted(config.items())))


def _export_encoder_decoder(stored: StoredTask, family: Family, export_dir: str) -> list[str]:
    """An `EncoderDecoderModel`, whose `generate` searches as the model does."""
    task, network, model = stored
    tokenizer, tensors, decoder = model.tokenizer(), stored.tensors(), network.decoder.config
    bare = _head(family, model.metadata.updated(task=EMBEDDING), tensors)
    encoder = family.encoder_names(len(network.bert.blocks)) | tensor_names(bare.layers)
    names = {
        ours: name._replace(theirs=f"encoder.{name.theirs.removeprefix(family.prefix)}")
        for ours, name in encoder.items()
    }
    for ours, name in (
        BERT.encoder_names(decoder.num_hidden_layers) | tensor_names(MASKED_LM)
    ).items():
        names[f"decoder/{ours}"] = name.within("decoder.")
        cross = name._replace(theirs=name.theirs.replace(".attention.", ".crossattention."))
        names[f"decoder/{ours}".replace("/attention/", "/crossattention/")] = cross.within(
            "decoder."
        )
    ids = {"pad_token_id": tokenizer.pad_id}
    config = {
        "architectures": ["EncoderDecoderModel"],
        "model_type": "encoder-decoder",
        "is_encoder_decoder": True,
        "encoder": ids | config_to_json(model.require_config(), family),
        "decoder": config_to_json(decoder, BERT)
        | ids
        | {"is_decoder": True, "add_cross_attention": True},
    }
    ids |= {"decoder_start_token_id": tokenizer.cls_id, "eos_token_id": tokenizer.sep_id}
    search = {
        "num_beams": task.settings.num_beams,
        "max_new_tokens": task.settings.max_summary_length,
        "length_penalty": task.settings.length_penalty,
        "no_repeat_ngram_size": 3 * task.settings.block_trigrams,
        "suppress_tokens": list(network.never_ids),
    }

    def write(folder: str) -> None:
        _write_model(folder, _renamed(tensors, names, decoder), config | ids)
        text_files.write_json(os.path.join(folder, "generation_config.json"), search | ids)
        write_tokenizer(folder, tokenizer, network.max_seq_length)

    return publish(export_dir, write)


def export_huggingface(stored: StoredTask, export_dir: str) -> list[str]:
    """Returns the paths that were written."""
    require_no_model(export_dir)
    check_finite(stored.network)
    warn_of_abstaining(stored.model)
    _, network, model = stored
    tokenizer, tensors, recorded = model.tokenizer(), stored.tensors(), model.metadata
    family = find_family(network.bert.config.family)
    if recorded.task == ABSTRACTIVE:
        return _export_encoder_decoder(stored, family, export_dir)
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
    renamed = _renamed(tensors, names, network.bert.config)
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
        _write_model(folder, renamed, config)
        write_tokenizer(folder, tokenizer, network.max_seq_length, head.task == "tagging")
        if head.task == EMBEDDING:
            write_modules(folder, recorded, tensors, network.bert.config.hidden_size)

    return publish(export_dir, write)
