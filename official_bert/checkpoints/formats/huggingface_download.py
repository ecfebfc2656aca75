"""Fetches a model's data files from the Hugging Face hub, or finds them in its cache."""

import logging
import os
import sys

from official_bert.checkpoints.formats.huggingface import CONFIG_FILE, holds, holds_weights
from official_bert.errors import BertError

log = logging.getLogger(__name__)

_CONFIG_AND_TOKENIZER = ["*.json", "vocab.txt", "merges.txt", "*.model"]
_DOWNLOADED = [*_CONFIG_AND_TOKENIZER, "model.safetensors", "model-*.safetensors"]
_DOWNLOADED_WITHOUT_SAFETENSORS = ["pytorch_model.bin", "pytorch_model-*.bin"]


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
