"""What a sentence-transformers folder adds to an encoder: the modules that make a vector."""

import functools
import glob
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from official_bert.checkpoints import metadata
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.weights import Weights
from official_bert.errors import BertError, log
from official_bert.io import text_files

MODULES_FILE = "modules.json"
_CONFIG_FILE = "config.json"
_SENTENCE_CONFIG = "sentence_bert_config.json"
# Before sentence-transformers' `pooling_mode` named the mode, each had a switch of its own.
_MODE_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


def _modules(folder: str) -> dict[str, str]:
    """Each sentence-transformers module's subfolder, by its class name. None is imported."""
    path = os.path.join(folder, MODULES_FILE)
    listed = text_files.read_json(path) if os.path.exists(path) else []
    if not isinstance(listed, list) or not all(isinstance(module, dict) for module in listed):
        raise BertError(f"{path}: expected a list of modules. Download the model again.")
    return {
        str(module.get("type")).rpartition(".")[2]: os.path.basename(str(module.get("path")))
        for module in listed
    }


def _pooling_modes(folder: str) -> list[str]:
    settings = text_files.read_json_object(os.path.join(folder, _CONFIG_FILE))
    switched_on = [mode for key, mode in _MODE_SWITCHES.items() if settings.get(key)]
    modes = settings.get("pooling_mode") or switched_on
    return [str(mode) for mode in (modes if isinstance(modes, list) else [modes])] or ["mean"]


def _with_pooling(described: Metadata, folder: str, encoder: str, positions: int) -> Metadata:
    """Adds sentence-transformers' pooling, normalisation and sizes, if the folder has them.

    Steps that `SentenceVectors` lacks are recorded too, as in "cls+Dense". Such a model refuses to
    embed, but can still be fine-tuned.
    """
    read = functools.partial(text_files.read_optional_json, encoder)
    # Older models name this file after their family.
    names = [
        _SENTENCE_CONFIG,
        *sorted(glob.glob("sentence_*_config.json", root_dir=encoder or ".")),
    ]
    settings, modules = next(filter(None, map(read, names)), {}), _modules(folder)
    if settings.get("do_lower_case") and described.do_lower_case is False:
        log.warning(f"{folder}: the model expects lower-case text. Lower-case it yourself.")
    if "Pooling" not in modules:
        return described
    steps = _pooling_modes(os.path.join(folder, modules["Pooling"]))
    steps += [name for name in modules if name not in ("Transformer", "Pooling", "Normalize")]
    length = settings.get("max_seq_length") or read("tokenizer_config.json").get("model_max_length")
    whole = text_files.read_optional_json(
        path := os.path.join(folder, "config_sentence_transformers.json")
    )
    if (size := whole.get("truncate_dim")) is not None and (type(size) is not int or size < 1):
        raise BertError(f"{path}: truncate_dim is {size!r}. Give a whole number above 0.")
    if prompt := whole.get("default_prompt_name"):
        log.warning(f"{folder}: the model expects its {prompt!r} prompt. Put it before each text.")
    return described.updated(
        task=metadata.EMBEDDING,
        pooling="+".join(steps),
        normalize="Normalize" in modules,
        truncate_dim=size,
        max_seq_length=min(length, positions) if type(length) is int and length > 2 else None,
    )


def encoder_folder(folder: str) -> str:
    first_module = next(iter(_modules(folder).values()), "")
    return os.path.join(folder, first_module) if first_module.startswith("0_") else folder


def with_modules(
    weights: Weights,
    described: Metadata,
    folder: str,
    positions: int,
    open_files: Callable[[str], list[Any]],
) -> tuple[Weights, Metadata]:
    return weights, _with_pooling(described, folder, encoder_folder(folder), positions)


def write_modules(
    folder: str, recorded: Metadata, tensors: Mapping[str, np.ndarray], size: int
) -> None:
    """Makes a sentence model of the encoder in `folder`."""
