"""The weights of a Hugging Face folder. Safetensors files hold numbers only, and run no code."""

import functools
import hashlib
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import safetensors

from official_bert import text_files
from official_bert.checkpoints import huggingface_names
from official_bert.checkpoints.weights import WORD_EMBEDDINGS
from official_bert.errors import BertError

WEIGHTS_FILE = "model.safetensors"
_SHARD_INDEX_FILE = "model.safetensors.index.json"
# Buffers, and copies of tied weights.
_DERIVED = (".position_ids", ".token_type_ids", ".decoder.weight", ".decoder.bias")


class _Entry(NamedTuple):
    file: Any
    name: str
    transposed: bool


def _shards(folder: str) -> list[str]:
    if os.path.exists(os.path.join(folder, WEIGHTS_FILE)):
        return [os.path.join(folder, WEIGHTS_FILE)]
    index = os.path.join(folder, _SHARD_INDEX_FILE)
    if not os.path.exists(index):
        raise BertError(
            f"{folder} has no {WEIGHTS_FILE}. Pickled and HDF5 weights are not read: "
            "load the model with transformers and save it again."
        )
    weight_map = text_files.read_json_object(index).get("weight_map")
    if not isinstance(weight_map, dict):
        raise BertError(f"{index} has no weight_map. Download the model again.")
    return sorted({os.path.join(folder, os.path.basename(str(n))) for n in weight_map.values()})


class SafetensorsWeights:
    def __init__(self, folder: str, path: str, num_layers: int, task: str | None) -> None:
        self.path, self._folder = path, folder
        self._our_names = {
            name.theirs: (ours, name.transposed)
            for ours, name in huggingface_names.name_table(num_layers, task).items()
        }

    @functools.cached_property
    def _entries(self) -> dict[str, _Entry]:
        entries = {}
        for shard in _shards(self._folder):
            try:
                file = safetensors.safe_open(shard, "numpy")
            except (safetensors.SafetensorError, OSError) as error:
                raise BertError(f"{shard} cannot be read ({error}). Download it again.") from error
            for stored in file.keys():  # noqa: SIM118  (not a dict)
                if not stored.endswith(_DERIVED):
                    spelt = huggingface_names.current_spelling(stored)
                    ours, transposed = self._our_names.get(spelt, (spelt.replace(".", "/"), False))
                    entries[ours] = _Entry(file, stored, transposed)
        return entries

    @functools.cached_property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {
            name: tuple(
                entry.file.get_slice(entry.name).get_shape()[:: -1 if entry.transposed else 1]
            )
            for name, entry in self._entries.items()
        }

    def read(self, name: str) -> np.ndarray:
        entry = self._entries[name]
        value = entry.file.get_tensor(entry.name)
        return value.T if entry.transposed else value

    def fingerprint(self) -> str:
        # Any training changes the vectors, and they are a thousandth of the file.
        digest = hashlib.sha256(str(self.shapes.get(WORD_EMBEDDINGS)).encode())
        for name in sorted(n for n, shape in self.shapes.items() if len(shape) == 1):
            digest.update(self.read(name).tobytes())
        return digest.hexdigest()[:16]
