"""How a sentence-transformers folder turns hidden states into one vector."""

import dataclasses
import functools
import os

from official_bert.checkpoints import metadata
from official_bert.checkpoints.metadata import Metadata
from official_bert.errors import BertError, log
from official_bert.io import text_files

# Before `pooling_mode` named the mode, each had a switch of its own.
_MODE_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


def _modules(folder: str) -> dict[str, str]:
    """Each module's subfolder, by its class name. The names are compared, never imported."""
    path = os.path.join(folder, "modules.json")
    listed = text_files.read_json(path) if os.path.exists(path) else []
    if not isinstance(listed, list) or not all(isinstance(module, dict) for module in listed):
        raise BertError(f"{path}: expected a list of modules. Download the model again.")
    return {
        str(module.get("type")).rpartition(".")[2]: os.path.basename(str(module.get("path")))
        for module in listed
    }


def _pooling_modes(folder: str) -> list[str]:
    settings = text_files.read_json_object(os.path.join(folder, "config.json"))
    switched_on = [mode for key, mode in _MODE_SWITCHES.items() if settings.get(key)]
    modes = settings.get("pooling_mode") or switched_on
    return [str(mode) for mode in (modes if isinstance(modes, list) else [modes])] or ["mean"]


def warn_of_casing(folder: str, tokenizer_lowers: bool | None) -> None:
    settings = text_files.read_optional_json(folder, "sentence_bert_config.json")
    if settings.get("do_lower_case") and tokenizer_lowers is False:
        log.warning(f"{folder}: the model expects lower-case text. Lower-case it yourself.")


def with_pooling(described: Metadata, folder: str, positions: int) -> Metadata:
    """Adds the folder's pooling, normalisation and length, if it has them.

    Steps that `SentenceVectors` lacks are recorded too, as in "cls+Dense". Such a model refuses to
    embed, but can still be fine-tuned.
    """
    modules = _modules(folder)
    if "Pooling" not in modules:
        return described
    steps = _pooling_modes(os.path.join(folder, modules["Pooling"]))
    steps += [name for name in modules if name not in ("Transformer", "Pooling", "Normalize")]
    read = functools.partial(text_files.read_optional_json, folder)
    length = read("sentence_bert_config.json").get("max_seq_length")
    length = length or read("tokenizer_config.json").get("model_max_length")
    if prompt := read("config_sentence_transformers.json").get("default_prompt_name"):
        log.warning(f"{folder}: the model expects its {prompt!r} prompt. Put it before each text.")
    return dataclasses.replace(
        described,
        task=metadata.EMBEDDING,
        pooling="+".join(steps),
        normalize="Normalize" in modules,
        max_seq_length=min(length, positions) if type(length) is int and length > 2 else None,
    )
