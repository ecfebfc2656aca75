"""Finds and describes a model in Hugging Face's layout."""

import dataclasses
import glob
import logging
import os
import sys
from typing import Any

from official_bert import text_files
from official_bert.checkpoints import metadata, sentence_transformers
from official_bert.checkpoints.metadata import Metadata
from official_bert.errors import BertError
from official_bert.modeling import BertConfig
from official_bert.tokenization.vocabulary import CLS, MASK, PAD, SEP, UNK, Vocabulary

log = logging.getLogger(__name__)

CONFIG_FILE = "config.json"
_DOWNLOADED = ["*.json", "vocab.txt", "model.safetensors", "model-*.safetensors"]


def _cached(name: str) -> str | None:
    """The folder of a model whose config and weights are already on this disk."""
    import huggingface_hub

    try:
        config = huggingface_hub.try_to_load_from_cache(name, CONFIG_FILE)
    except ValueError:  # not a valid name
        return None
    folder = os.path.dirname(config) if isinstance(config, str) else None
    return folder if folder and glob.glob("*.safetensors", root_dir=folder) else None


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
        return huggingface_hub.snapshot_download(name, allow_patterns=_DOWNLOADED)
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


def read_vocabulary(folder: str) -> Vocabulary | None:
    """From `vocab.txt`, or from `tokenizer.json`, which is all that transformers 5 saves."""
    if os.path.exists(path := os.path.join(folder, "vocab.txt")):
        return Vocabulary.from_file(path)
    model = text_files.read_optional_json(folder, "tokenizer.json").get("model")
    if not isinstance(model, dict):
        return None
    path, ids = os.path.join(folder, "tokenizer.json"), model.get("vocab")
    if model.get("type", "WordPiece") != "WordPiece" or not isinstance(ids, dict):
        raise BertError(f"{path} is not a WordPiece tokenizer, the only kind that is supported.")
    by_id = {index: token for token, index in ids.items() if isinstance(index, int)}
    size = min(max(by_id, default=-1) + 1, 2 * len(by_id))
    return Vocabulary(tuple(by_id.get(index, "") for index in range(size)), path)


def _lower_case(folder: str) -> bool | None:
    """The tokenizer's casing. Settings that the 2018 tokenizer does not have are refused."""
    tokenizer = text_files.read_optional_json(folder, "tokenizer.json")
    normalizer = tokenizer.get("normalizer") or {}
    settings = {
        "do_lower_case": normalizer.get("lowercase"),
        "strip_accents": normalizer.get("strip_accents"),
        "tokenize_chinese_chars": normalizer.get("handle_chinese_chars"),
        **text_files.read_optional_json(folder, "tokenizer_config.json"),
    }
    lower_case = settings["do_lower_case"]
    expected = {
        "strip_accents": lower_case,
        "tokenize_chinese_chars": True,
        "do_basic_tokenize": True,
        "word_tokenizer_type": "basic",
    }
    for key, value in expected.items():
        if settings.get(key) not in (None, value):
            raise BertError(
                f"{folder}: the tokenizer sets {key} to {settings[key]!r}. BERT's own tokenizer "
                "cannot do that, and would give this model other ids than it was trained on."
            )
    added = {token.get("content") for token in tokenizer.get("added_tokens") or []}
    added |= set(text_files.read_optional_json(folder, "added_tokens.json"))
    if added := added - {PAD, UNK, CLS, SEP, MASK}:
        log.warning(f"{folder} has {len(added)} added tokens. They are cut like ordinary text.")
    return lower_case


def _labels(config: dict[str, Any], path: str) -> list[str]:
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
        raise BertError(f"{path}: id2label must name each id from 0 up. Mend it.")
    return [str(names[str(index)]) for index in range(len(names))]


def _head(config: dict[str, Any], path: str) -> Metadata:
    architecture = str((config.get("architectures") or [""])[0])
    if architecture.endswith("ForQuestionAnswering"):
        return Metadata(metadata.QUESTION_ANSWERING)
    if architecture.endswith(("ForMaskedLM", "ForPreTraining")):
        return Metadata(metadata.PRETRAINING)
    if architecture.endswith("ForMultipleChoice"):
        return Metadata(metadata.MULTIPLE_CHOICE)
    if architecture.endswith("ForTokenClassification"):
        return Metadata(metadata.TAGGING, labels=_labels(config, path))
    if not architecture.endswith("ForSequenceClassification"):
        return Metadata()
    labels = _labels(config, path)
    if config.get("problem_type") == "multi_label_classification":
        return Metadata(metadata.MULTI_LABEL, labels=labels)
    if len(labels) == 1:
        return Metadata(metadata.REGRESSION)
    return Metadata(metadata.CLASSIFICATION, labels=labels)


def read_metadata(folder: str) -> Metadata:
    path = os.path.join(folder, CONFIG_FILE)
    config = text_files.read_json_object(path)
    known = dataclasses.replace(_head(config, path), do_lower_case=_lower_case(folder))
    positions = config.get("max_position_embeddings", BertConfig.max_position_embeddings)
    return sentence_transformers.with_pooling(known, folder, positions)
