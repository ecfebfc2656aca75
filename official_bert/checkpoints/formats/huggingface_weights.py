"""The weights of a Hugging Face folder, under our names. No file's code is ever run."""

import functools
import hashlib
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import safetensors

from official_bert.checkpoints.formats.pytorch import PytorchFile
from official_bert.checkpoints.weights import WORD_EMBEDDINGS
from official_bert.errors import BertError
from official_bert.io import files, text_files
from official_bert.modeling import BertConfig
from official_bert.modeling.families import find_family
from official_bert.modeling.families.family import MASKED_LM_BIAS, Head, tensor_names

WEIGHTS_FILE = "model.safetensors"
_PYTORCH_FILE = "pytorch_model.bin"
_BUFFERS = (".position_ids", ".token_type_ids", "._weight")
_TIED_TO_WORDS = ("decoder.weight", "vocab_projector.weight", "generator_lm_head.weight")
_BLOCK_NUMBER = re.compile(r"\.(\d{1,3})\.")


class _SafetensorsFile:
    def __init__(self, path: str) -> None:
        try:
            self._file = safetensors.safe_open(path, "numpy")
        except (safetensors.SafetensorError, OSError) as error:
            raise BertError(f"{path} cannot be read ({error}). Download it again.") from error
        names = self._file.keys()
        self.shapes = {name: tuple(self._file.get_slice(name).get_shape()) for name in names}

    def read(self, name: str) -> np.ndarray:
        return self._file.get_tensor(name)


_KINDS: dict[str, Any] = {WEIGHTS_FILE: _SafetensorsFile, _PYTORCH_FILE: PytorchFile}


class _Entry(NamedTuple):
    file: Any
    name: str
    transposed: bool = False


def _shards(folder: str, name: str) -> list[str]:
    """The file of this name, or else those that its index lists."""
    if os.path.exists(path := os.path.join(folder, name)):
        return [path]
    if not os.path.exists(index := f"{path}.index.json"):
        return []
    weight_map = text_files.read_json_object(index).get("weight_map")
    if not isinstance(weight_map, dict):
        raise BertError(f"{index} has no weight_map. Download the model again.")
    return sorted({os.path.join(folder, os.path.basename(str(n))) for n in weight_map.values()})


def _open_files(folder: str, path: str) -> list[Any]:
    """A weights file that `path` names is read, unless it is one of several shards."""
    for name, kind in _KINDS.items():
        if path.endswith(os.path.splitext(name)[1]) and not os.path.isdir(path):
            if not os.path.exists(path):
                raise BertError(f"{path} does not exist. Check the path.")
            shards = _shards(folder, name)
            is_shard = any(files.same_path(path, shard) for shard in shards)
            return [kind(each) for each in (shards if is_shard else [path])]
    for name, kind in _KINDS.items():
        if shards := _shards(folder, name):
            return [kind(shard) for shard in shards]
    raise BertError(
        f"{folder} has no {WEIGHTS_FILE} or {_PYTORCH_FILE}. HDF5 and Flax weights are not read: "
        "load the model with transformers and save it again."
    )


def _current_spelling(name: str) -> str:
    """Old files say gamma and beta. A masked-LM head's bias may be stored under its decoder."""
    name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
    return name.replace(".decoder.bias", ".bias")


class HuggingFaceWeights:
    """`head` is the class that the folder's config names, if it names one."""

    def __init__(self, folder: str, path: str, config: BertConfig, head: Head | None) -> None:
        self.path, self._folder, self._config, self._head = path, folder, config, head

    @functools.cached_property
    def _entries(self) -> dict[str, _Entry]:
        family = find_family(self._config.family)
        stored = {
            _current_spelling(name): _Entry(file, name)
            for file in _open_files(self._folder, self.path)
            for name in sorted(file.shapes, key=len, reverse=True)  # so a head's own bias wins
            if not name.endswith(_BUFFERS)
        }
        tied = [stored.pop(name) for name in list(stored) if name.endswith(_TIED_TO_WORDS)]
        numbers = [int(number) for name in stored for number in _BLOCK_NUMBER.findall(name)]
        heads = [self._head] if self._head else []
        declared = [head.suffix for head in heads]
        heads += [head for head in family.heads if head.may_be_guessed or head.suffix in declared]
        tables = [family.encoder_names(max(numbers, default=0) + 1)]
        tables += [tensor_names(head.layers) for head in heads]
        entries: dict[str, _Entry] = {}
        taken: set[str] = set()
        for ours, name in (item for table in tables for item in table.items()):
            # A bare encoder's names have no prefix.
            key = name.theirs if name.theirs in stored else name.theirs.removeprefix(family.prefix)
            # Several heads end in a layer called "classifier". The first of them gets it.
            contested = key in taken and ours != MASKED_LM_BIAS and "output_" in ours
            if key in stored and ours not in entries and not contested:
                entries[ours] = stored[key]._replace(transposed=name.transposed)
                taken.add(key)
        if tied:  # a file may hold either copy alone
            entries.setdefault(WORD_EMBEDDINGS, tied[0])
        if not self._config.position_rows:  # DeBERTa v3 ships a table that it never reads
            entries.pop("bert/embeddings/position_embeddings", None)
        others = {key.replace(".", "/"): stored[key] for key in stored if key not in taken}
        return others | entries

    @functools.cached_property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {
            name: entry.file.shapes[entry.name][:: -1 if entry.transposed else 1]
            for name, entry in self._entries.items()
        }

    def read(self, name: str) -> np.ndarray:
        entry = self._entries[name]
        value = entry.file.read(entry.name)
        return value.T if entry.transposed else value

    def fingerprint(self) -> str:
        # Any training changes the biases and norms, and they are a thousandth of the file.
        digest = hashlib.sha256(str(self.shapes.get(WORD_EMBEDDINGS)).encode())
        for name in sorted(n for n, shape in self.shapes.items() if len(shape) == 1):
            digest.update(self.read(name).tobytes())
        return digest.hexdigest()[:16]
