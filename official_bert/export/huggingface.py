"""The `huggingface` format: a folder that transformers loads, head and tokenizer included."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from official_bert import text_files
from official_bert.checkpoints import huggingface_names, metadata
from official_bert.checkpoints.huggingface import CONFIG_FILE
from official_bert.checkpoints.safetensors_weights import WEIGHTS_FILE
from official_bert.checkpoints.source import VOCAB_FILE
from official_bert.errors import BertError
from official_bert.export import publishing, sequences
from official_bert.export.model_folders import model_tensors, require_no_model
from official_bert.inference.stored import StoredTask


class _Architecture(NamedTuple):
    name: str
    parts: tuple[str, ...]  # prefixes of our names for its weights, beside the encoder's
    problem_type: str | None = None


_ENCODER = ("bert/embeddings/", "bert/encoder/")
_CLASSIFIER = "BertForSequenceClassification", ("bert/pooler/", "output_")
_ARCHITECTURES: dict[str | None, _Architecture] = {
    metadata.EMBEDDING: _Architecture("BertModel", ("bert/pooler/",)),
    metadata.PRETRAINING: _Architecture(
        "BertForPreTraining", ("bert/pooler/", "cls/predictions/", "cls/seq_relationship/")
    ),
    metadata.CLASSIFICATION: _Architecture(*_CLASSIFIER, "single_label_classification"),
    metadata.MULTI_LABEL: _Architecture(*_CLASSIFIER, "multi_label_classification"),
    metadata.REGRESSION: _Architecture(*_CLASSIFIER, "regression"),
    metadata.QUESTION_ANSWERING: _Architecture("BertForQuestionAnswering", ("cls/squad/",)),
    metadata.TAGGING: _Architecture("BertForTokenClassification", ("cls/tags/",)),
    metadata.MULTIPLE_CHOICE: _Architecture(
        "BertForMultipleChoice", ("bert/pooler/", "cls/choices/")
    ),
}


def _architecture(known: metadata.Metadata, tensors: Mapping[str, np.ndarray]) -> _Architecture:
    if (task := known.task) not in _ARCHITECTURES or known.freeze_encoder:
        raise BertError(f"transformers has no class for this {task} head. Use another --format.")
    architecture = _ARCHITECTURES[task]
    if task == metadata.PRETRAINING and "cls/seq_relationship/output_weights" not in tensors:
        return architecture._replace(name="BertForMaskedLM")
    return architecture


def _config(stored: StoredTask, architecture: _Architecture) -> dict[str, Any]:
    config = stored.model.require_config().to_dict()
    if config.pop("gelu_form") == "tanh" and config["hidden_act"] == "gelu":
        config["hidden_act"] = "gelu_pytorch_tanh"
    config |= {
        "architectures": [architecture.name],
        "model_type": "bert",
        "pad_token_id": sequences.padding_id(stored.model.tokenizer().vocabulary),
    }
    if architecture.problem_type:
        config["problem_type"] = architecture.problem_type
    known = stored.model.metadata
    if labels := ["score"] if known.task == metadata.REGRESSION else known.labels:
        config |= {
            "id2label": dict(enumerate(labels)),
            "label2id": {label: index for index, label in enumerate(labels)},
        }
    return dict(sorted(config.items()))


def export_huggingface(stored: StoredTask, export_dir: str) -> list[str]:
    """Returns the paths that were written."""
    require_no_model(export_dir)
    tokenizer, tensors = stored.model.tokenizer(), model_tensors(stored)
    known = stored.model.metadata
    architecture = _architecture(known, tensors)
    if known.score_scale is not None:  # transformers' head must give the score itself
        scale, mean = known.score_scale, known.score_mean or 0.0
        tensors["output_weights"] = tensors["output_weights"] * scale
        tensors["output_bias"] = tensors["output_bias"] * scale + mean
    renamed = {}
    for ours, name in huggingface_names.name_table(
        len(stored.task.bert.blocks), known.task
    ).items():
        if ours in tensors and ours.startswith(_ENCODER + architecture.parts):
            value = tensors.pop(ours)
            renamed[name.theirs] = np.ascontiguousarray(value.T) if name.transposed else value
    tokenizer_config = {
        "do_lower_case": tokenizer.do_lower_case,
        "model_max_length": stored.task.max_seq_length,
        "tokenizer_class": "BertTokenizer",
    }

    def write(folder: str) -> None:
        with open(os.path.join(folder, WEIGHTS_FILE), "wb") as file:
            file.write(safetensors.numpy.save(renamed, {"format": "pt"}))
        text_files.write_json(os.path.join(folder, CONFIG_FILE), _config(stored, architecture))
        text_files.write_json(os.path.join(folder, "tokenizer_config.json"), tokenizer_config)
        tokenizer.vocabulary.save(os.path.join(folder, VOCAB_FILE))

    return publishing.publish(export_dir, write)
