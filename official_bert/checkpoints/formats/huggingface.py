"""A model in Hugging Face's layout: its config, weights, head and pooling, and how to fetch it.

Only data is read. No file's code is ever run.
"""

import dataclasses
import functools
import glob
import hashlib
import logging
import os
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import safetensors

from official_bert.checkpoints import metadata
from official_bert.checkpoints.formats import sentence_transformers
from official_bert.checkpoints.formats.pytorch import PytorchFile
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.weights import WORD_EMBEDDINGS, Weights
from official_bert.errors import BertError, StorageFault, log, require, storage_faults
from official_bert.io import files, text_files
from official_bert.modeling import BertConfig
from official_bert.modeling.config import HUGGING_FACE_REQUIRED, TANH_GELUS, check_required
from official_bert.modeling.families import find_family
from official_bert.modeling.families.family import (
    MASKED_LM_BIAS,
    Family,
    Head,
    Json,
    Name,
    tensor_names,
)
from official_bert.tokenization.tokenizer_files import read_input_settings, read_tokenizer
from official_bert.tokenization.vocabulary import Vocabulary

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
FOLDER_MARKS = (CONFIG_FILE, sentence_transformers.MODULES_FILE)

_PYTORCH_FILE = "pytorch_model.bin"
_BUFFERS = (".position_ids", ".token_type_ids", "._weight")
_TIED_TO_WORDS = (
    *("decoder.weight", "vocab_projector.weight", "generator_lm_head.weight"),
    *("lm_loss.weight", "pred_layer.proj.weight"),
)
_BLOCK_NUMBER = re.compile(r"\.(\d{1,3})\.")
_MOST_UNNAMED_LABELS = 100_000
_BERT_DEFAULTS = BertConfig(1, type_vocab_size=2).to_dict()
del _BERT_DEFAULTS["vocab_size"]
_DOWNLOADED = ["*.json", "vocab.txt", "merges.txt", "*.model", WEIGHTS_FILE, "model-*.safetensors"]
_ENCODER_SUBFOLDER = "0_*/"  # where older sentence-transformers kept the encoder


def _in_either_layout(patterns: list[str]) -> list[str]:
    return [*patterns, *(_ENCODER_SUBFOLDER + pattern for pattern in patterns)]


def _holds_weights(folder: str) -> bool:
    patterns = _in_either_layout(["*.safetensors", "pytorch_model*.bin"])
    return any(glob.glob(pattern, root_dir=folder or ".") for pattern in patterns)


def read_config(path: str) -> BertConfig:
    """A 2018 config, one of ours, or transformers'."""
    content, (folder, name) = text_files.read_json_object(path), os.path.split(path)
    if content.get("model_type") is None and name == CONFIG_FILE and _holds_weights(folder):
        content["model_type"] = "bert"  # the oldest of transformers' files do not say
    try:
        return _from_json(content)
    except BertError as error:
        raise BertError(f"{path}: {error}") from None


def _declared_head(content: Json, family: Family) -> Head | None:
    names = content.get("architectures")
    architecture = str(names[0]) if names and isinstance(names, list) else ""
    return next((head for head in family.heads if architecture.endswith(head.suffix)), None)


def _from_json(content: Json) -> BertConfig:
    family = find_family(content.get("model_type") or "bert")
    head = _declared_head(content, family)
    if head and head.task != metadata.PRETRAINING:  # only a masked-LM head has anything to tie
        content = {key: value for key, value in content.items() if key != "tie_word_embeddings"}
    dropout: Json = {"classifier_dropout": content.get(family.classifier_dropout_key or "")}
    if family.model_type == "bert":
        config = BertConfig.from_dict(content)
        find_family(config.family, "family")
        return dataclasses.replace(config, **dropout)
    theirs = {**_BERT_DEFAULTS, **family.defaults, **content}
    required = {**HUGGING_FACE_REQUIRED, "model_type": family.model_type, **family.required}
    check_required(theirs, {k: v for k, v in required.items() if k not in family.ignored})
    fields = {ours: theirs[key] for ours, key in family.keys.items() if key in theirs}
    try:
        fields |= family.to_fields(theirs)
    except (TypeError, AttributeError, ZeroDivisionError) as error:
        raise BertError(f"a value has the wrong type ({error}). Restore the file.") from None
    return BertConfig.from_dict({**_with_gelu_form(fields), **dropout, "family": family.model_type})


def _with_gelu_form(fields: Json) -> Json:
    """Their activations name the form of GELU. Ours has one for the whole model."""
    activations = {name: value for name, value in fields.items() if name.endswith("_act")}
    tanh = [name for name, value in activations.items() if value in TANH_GELUS]
    if tanh and "gelu" in activations.values():
        raise BertError("the activations mix two forms of GELU, which is not supported.")
    return {**fields, **dict.fromkeys(tanh, "gelu"), "gelu_form": "tanh" if tanh else "erf"}


def config_to_json(config: BertConfig, family: Family) -> Json:
    """Refuses a config that transformers' class for the family cannot express."""
    fields = dataclasses.asdict(config)
    tanh = {name: "gelu_pytorch_tanh" for name in fields if fields[name] == "gelu"}
    values = fields | tanh if config.gelu_form == "tanh" else fields
    theirs = {
        **{key: value for key, value in family.required.items() if value is not None},
        **{key: values[ours] for ours, key in family.keys.items()},
        **family.to_keys(config),
        "model_type": family.model_type,
    }
    if config.classifier_dropout is not None and family.classifier_dropout_key:
        theirs[family.classifier_dropout_key] = config.classifier_dropout
    again = _from_json(theirs)
    for name, value in fields.items():
        unused = name == "gelu_form" and "gelu" not in fields.values()
        if getattr(again, name) != value and not unused:
            raise BertError(
                f"transformers' {family.class_name} classes cannot have {name} {value!r}. "
                "Use another --format."
            )
    return theirs


class _SafetensorsFile:
    def __init__(self, path: str) -> None:
        try:
            with storage_faults(path):
                # A memory map would keep a second copy of the weights resident.
                self._file = safetensors.safe_open(path, "numpy", backend="pread")
        except StorageFault:
            raise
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
    form: Name = Name("")
    then: "tuple[_Entry, _Entry] | None" = None  # the weight and bias of a head's `then`

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.form.our_shape(self.file.shapes[self.name])
        return (*self.then[0].shape[:1], *shape[1:]) if self.then else shape

    def read(self) -> np.ndarray:
        value = self.form.to_ours(self.file.read(self.name))
        if not self.then:
            return value
        weight, bias = (entry.read().astype(np.float32) for entry in self.then)
        return weight @ value.astype(np.float32) + (bias if value.ndim == 1 else 0)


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
            require(os.path.exists(path), f"{path} does not exist. Check the path.")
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


class _Weights:
    """The folder's tensors under our names. `head` is the class that the config names, if any."""

    def __init__(
        self, folder: str, path: str, config: BertConfig, head: Head | None, is_tied: bool
    ) -> None:
        self.path, self._folder, self._config, self._head = path, folder, config, head
        self._is_tied = is_tied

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
        if not self._is_tied:  # a leftover masked-LM head would need its own output matrix
            heads, tied = [head for head in heads if head.task != metadata.PRETRAINING], []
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
                entries[ours] = stored[key]._replace(form=name)
                taken.add(key)
        for head in (head for head in heads if head.then):
            keys = f"{head.then}.weight", f"{head.then}.bias"
            for ours in tensor_names(head.layers).keys() & entries.keys():
                if stored.keys() >= set(keys):
                    entries[ours] = entries[ours]._replace(then=(stored[keys[0]], stored[keys[1]]))
                    taken.update(keys)
        if tied:  # a file may hold either copy alone
            entries.setdefault(WORD_EMBEDDINGS, tied[0])
        if not self._config.position_rows:  # DeBERTa v3 ships a table that it never reads
            entries.pop("bert/embeddings/position_embeddings", None)
        others = {key.replace(".", "/"): stored[key] for key in stored if key not in taken}
        return others | entries

    @functools.cached_property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {name: entry.shape for name, entry in self._entries.items()}

    def read(self, name: str) -> np.ndarray:
        return self._entries[name].read()

    def fingerprint(self) -> str:
        # Any training changes the biases and norms, and they are a thousandth of the file.
        digest = hashlib.sha256(str(self.shapes.get(WORD_EMBEDDINGS)).encode())
        for name in sorted(n for n, shape in self.shapes.items() if len(shape) == 1):
            digest.update(self.read(name).tobytes())
        return digest.hexdigest()[:16]


def _labels(config: Json, path: str) -> list[str]:
    count = config.get("num_labels", config.get("_num_labels"))
    unnamed = range(count if type(count) is int and 0 < count <= _MOST_UNNAMED_LABELS else 2)
    names = config.get("id2label") or {str(index): f"LABEL_{index}" for index in unnamed}
    if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
        raise BertError(f"{path}: id2label must name each id from 0 up. Correct it.")
    return [str(names[str(index)]) for index in range(len(names))]


def _described(head: Head | None, content: Json, path: str) -> Metadata:
    if head is None or head.task == metadata.EMBEDDING:
        return Metadata()
    if head.task not in (metadata.CLASSIFICATION, metadata.TAGGING):
        return Metadata(head.task)
    labels = _labels(content, path)
    if head.task == metadata.CLASSIFICATION:
        if content.get("problem_type") == "multi_label_classification":
            return Metadata(metadata.MULTI_LABEL, labels=labels)
        if len(labels) == 1 or content.get("problem_type") == "regression":
            return Metadata(metadata.REGRESSION)
    return Metadata(head.task, labels=labels)


def open_folder(folder: str, name: str) -> tuple[Weights, BertConfig, Vocabulary | None, Metadata]:
    """`name` is what the user gave: the folder, a weights file in it, or a hub name."""
    if files.is_url(folder):
        raise BertError(f"{folder}: a Hugging Face folder must be on a local disk. Copy it there.")
    encoder = sentence_transformers.encoder_folder(folder)
    config = read_config(path := os.path.join(encoder, CONFIG_FILE))
    vocabulary, lower_case = read_tokenizer(encoder, config.vocab_size)
    content = text_files.read_json_object(path)
    head = _declared_head(content, find_family(config.family))
    described = _described(head, content, path).updated(
        do_lower_case=lower_case, **{name: getattr(config, name) for name in metadata.ARITHMETIC}
    )
    truncates_left, gives_segments = read_input_settings(encoder)
    if truncates_left:
        described = described.updated(truncation_side="left")
    if not gives_segments and config.type_vocab_size > (0 if config.is_plain else 1):
        described = described.updated(segment_ids=False)
    is_tied = content.get("tie_word_embeddings") is not False
    weights, described = sentence_transformers.with_modules(
        _Weights(encoder, name, config, head, is_tied),
        described,
        folder,
        config.max_position_embeddings,
        lambda module: _open_files(module, module),
    )
    return weights, config, vocabulary, described


def _cached(name: str) -> str | None:
    """The folder of a model whose config and weights are already on this disk."""
    import huggingface_hub

    try:
        marks = [huggingface_hub.try_to_load_from_cache(name, mark) for mark in FOLDER_MARKS]
    except ValueError:  # not a valid name
        return None
    folder = next((os.path.dirname(mark) for mark in marks if isinstance(mark, str)), None)
    return folder if folder and _holds_weights(folder) else None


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
        patterns = [*_in_either_layout(_DOWNLOADED), f"*_Dense/{WEIGHTS_FILE}"]
        folder = huggingface_hub.snapshot_download(name, allow_patterns=patterns)
        find = functools.partial(glob.glob, root_dir=folder)
        pickled = [
            each + _PYTORCH_FILE for each in find("*_Dense/") if not find(each + WEIGHTS_FILE)
        ]
        if not any(map(find, _in_either_layout(["*.safetensors"]))):
            pickled += _in_either_layout([_PYTORCH_FILE, "pytorch_model-*.bin"])
        if not pickled:
            return folder
        return huggingface_hub.snapshot_download(name, allow_patterns=patterns + pickled)
    except Exception as error:  # the client's errors share no base class
        if cached:
            log.info(f"The Hugging Face hub did not answer. Using the cached copy of {name}.")
            return cached
        if isinstance(error, utils.RepositoryNotFoundError):
            raise BertError("The Hugging Face hub has no public model of that name.") from error
        raise BertError(
            f"If it is a model on the Hugging Face hub, it could not be fetched "
            f"({type(error).__name__})."
        ) from error
    finally:
        if silence:
            utils.enable_progress_bars()
