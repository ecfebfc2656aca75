"""Finds and describes a model in Hugging Face's layout."""

import logging
import os
from typing import Any

from official_bert import text_files
from official_bert.checkpoints import metadata
from official_bert.checkpoints.metadata import Metadata
from official_bert.errors import BertError
from official_bert.tokenization.vocabulary import CLS, MASK, PAD, SEP, UNK, Vocabulary

log = logging.getLogger(__name__)

CONFIG_FILE = "config.json"
_DOWNLOADED = ["*.json", "vocab.txt", "model.safetensors", "model-*.safetensors"]


def download(name: str) -> str:
    """The local folder of a hub model. Only data files are fetched."""
    import huggingface_hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return huggingface_hub.snapshot_download(name, allow_patterns=_DOWNLOADED)
    except Exception as error:  # the client's errors share no base class
        raise BertError(
            f"{name} is not a local checkpoint, and could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network."
        ) from error


def _optional_json(folder: str, name: str) -> dict[str, Any]:
    path = os.path.join(folder, name)
    return text_files.read_json_object(path) if os.path.exists(path) else {}


def read_vocabulary(folder: str) -> Vocabulary | None:
    """From `vocab.txt`, or from `tokenizer.json`, which is all that transformers 5 saves."""
    if os.path.exists(path := os.path.join(folder, "vocab.txt")):
        return Vocabulary.from_file(path)
    model = _optional_json(folder, "tokenizer.json").get("model")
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
    tokenizer = _optional_json(folder, "tokenizer.json")
    normalizer = tokenizer.get("normalizer") or {}
    settings = {
        "do_lower_case": normalizer.get("lowercase"),
        "strip_accents": normalizer.get("strip_accents"),
        "tokenize_chinese_chars": normalizer.get("handle_chinese_chars"),
        **_optional_json(folder, "tokenizer_config.json"),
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
    added |= set(_optional_json(folder, "added_tokens.json"))
    if added := added - {PAD, UNK, CLS, SEP, MASK}:
        log.warning(f"{folder} has {len(added)} added tokens. They are cut like ordinary text.")
    return lower_case


def read_metadata(folder: str) -> Metadata:
    path = os.path.join(folder, CONFIG_FILE)
    config = text_files.read_json_object(path)
    architecture = str((config.get("architectures") or [""])[0])
    task, labels = None, None
    if architecture.endswith("ForQuestionAnswering"):
        task = metadata.QUESTION_ANSWERING
    elif architecture.endswith(("ForMaskedLM", "ForPreTraining")):
        task = metadata.PRETRAINING
    elif architecture.endswith("ForSequenceClassification"):
        names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
            raise BertError(f"{path}: id2label must name each id from 0 up. Mend it.")
        task = metadata.CLASSIFICATION if len(names) > 1 else metadata.REGRESSION
        labels = [str(names[str(i)]) for i in range(len(names))] if len(names) > 1 else None
    elif architecture.endswith(("ForTokenClassification", "ForMultipleChoice")):
        task = architecture  # a task that no script has, so its head stays unused
    return Metadata(task=task, labels=labels, do_lower_case=_lower_case(folder))
