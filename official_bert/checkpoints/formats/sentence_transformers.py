"""What a sentence-transformers folder adds to an encoder, read and written as plain data."""

import functools
import glob
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from official_bert.checkpoints import sentence_model
from official_bert.checkpoints.metadata import EMBEDDING, Metadata
from official_bert.checkpoints.sentence_model import DENSE, NORMALIZE, dense_names
from official_bert.checkpoints.weights import Weights
from official_bert.errors import BertError, log, require
from official_bert.io import text_files

MODULES_FILE = "modules.json"
_CONFIG_FILE = "config.json"
_ENCODER_CONFIG = "sentence_bert_config.json"
_MODEL_CONFIG = "config_sentence_transformers.json"
# Before `pooling_mode` named the modes, each had a switch. Their vectors join in this order.
_MODE_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = {
    "tanh": "torch.nn.modules.activation.Tanh",
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu": "torch.nn.modules.activation.GELU",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
    "identity": "torch.nn.modules.linear.Identity",
}


class _Module(NamedTuple):
    kind: str  # the name of its class
    folder: str

    @property
    def config(self) -> dict[str, Any]:
        return text_files.read_json_object(os.path.join(self.folder, _CONFIG_FILE))


def _modules(folder: str) -> list[_Module]:
    path = os.path.join(folder, MODULES_FILE)
    listed = text_files.read_json(path) if os.path.exists(path) else []
    if not isinstance(listed, list) or not all(isinstance(module, dict) for module in listed):
        raise BertError(f"{path}: expected a list of modules. Download the model again.")
    return [
        _Module(
            str(module.get("type")).rpartition(".")[2],
            os.path.join(folder, os.path.basename(str(module.get("path")))),
        )
        for module in listed
    ]


def encoder_folder(folder: str) -> str:
    first = [module.folder for module in _modules(folder)[:1]]
    return first[0] if first and os.path.basename(first[0]).startswith("0_") else folder


def _pooling_modes(config: Mapping[str, Any]) -> list[str]:
    switched_on = [mode for key, mode in _MODE_SWITCHES.items() if config.get(key)]
    modes = config.get("pooling_mode") or switched_on
    return [str(mode) for mode in (modes if isinstance(modes, list) else [modes])] or ["mean"]


def _dense_step(config: Mapping[str, Any]) -> str:
    """Such as "Dense:tanh". A variant that we lack gets a name that `sentence_model` refuses."""
    ends = {config.get(f"module_{end}_name") for end in ("input", "output")}
    if config.get("use_residual") or not ends <= {None, "sentence_embedding"}:
        return f"{DENSE}:{'residual' if config.get('use_residual') else 'of tokens'}"
    return f"{DENSE}:{str(config.get('activation_function', 'Tanh')).rpartition('.')[2].lower()}"


class _WithDense:
    """The encoder's tensors, and those of the Dense modules."""

    def __init__(self, encoder: Weights, dense: Mapping[str, np.ndarray]) -> None:
        self._encoder, self._dense = encoder, dense
        self.path, self.fingerprint = encoder.path, encoder.fingerprint
        self.shapes = {**encoder.shapes, **{name: value.shape for name, value in dense.items()}}

    def read(self, name: str) -> np.ndarray:
        return self._dense[name] if name in self._dense else self._encoder.read(name)


def _prompts(config: Mapping[str, Any], path: str) -> dict[str, Any]:
    prompts, default = config.get("prompts") or {}, config.get("default_prompt_name")
    are_texts = isinstance(prompts, dict) and all(type(p) is str for p in prompts.values())
    require(are_texts, f"{path}: prompts must map names to texts. Correct it.")
    require(
        default is None or str(default) in prompts,
        f"{path}: default_prompt_name is {default!r}, which is not among the prompts. Correct it.",
    )
    kept = {name: prompt for name, prompt in prompts.items() if prompt}
    return {"prompts": kept or None, "default_prompt_name": default if default in kept else None}


def with_modules(
    weights: Weights,
    described: Metadata,
    folder: str,
    positions: int,
    open_files: Callable[[str], list[Any]],
) -> tuple[Weights, Metadata]:
    """Adds the pooling, the later modules, the prompts and the sizes, if the folder has them.

    Modules that we lack are recorded too. Such a model refuses to embed, but can be fine-tuned.
    """
    read = functools.partial(text_files.read_optional_json, encoder := encoder_folder(folder))
    # Older models name this file after their family.
    names = [_ENCODER_CONFIG, *sorted(glob.glob("sentence_*_config.json", root_dir=encoder or "."))]
    settings, modules = next(filter(None, map(read, names)), {}), _modules(folder)
    if settings.get("do_lower_case") and described.do_lower_case is False:
        log.warning(f"{folder}: the model expects lower-case text. Lower-case it yourself.")
    if not any(module.kind == "Pooling" for module in modules):
        return weights, described
    steps, dense, pools_prompt = list[str](), dict[str, np.ndarray](), True
    for module in modules:
        if module.kind == "Pooling":
            steps += _pooling_modes(module.config)
            pools_prompt = module.config.get("include_prompt") is not False
        elif module.kind == DENSE:
            kernel, bias = dense_names(len(steps))
            stored = {n: f.read(n) for f in open_files(module.folder) for n in f.shapes}
            require("linear.weight" in stored, f"{module.folder} has no linear.weight. Restore it.")
            dense[kernel] = stored["linear.weight"].T
            dense |= {bias: stored["linear.bias"]} if "linear.bias" in stored else {}
            steps.append(_dense_step(module.config))
        elif module.kind not in ("Transformer", "Dropout"):
            steps.append(module.kind)
    length = settings.get("max_seq_length") or read("tokenizer_config.json").get("model_max_length")
    whole = text_files.read_optional_json(path := os.path.join(folder, _MODEL_CONFIG))
    if (size := whole.get("truncate_dim")) is not None and (type(size) is not int or size < 1):
        raise BertError(f"{path}: truncate_dim is {size!r}. Give a whole number above 0.")
    similarity = str(whole.get("similarity_fn_name") or "cosine").removesuffix("_product")
    described = described.updated(
        task=EMBEDDING,
        pooling="+".join(steps[: -1 if steps[-1] == NORMALIZE else None]),
        normalize=steps[-1] == NORMALIZE,
        truncate_dim=size,
        pools_prompt=None if pools_prompt else False,
        similarity=None if similarity == "cosine" else similarity,
        max_seq_length=min(length, positions) if type(length) is int and length > 2 else None,
        **_prompts(whole, path),
    )
    return _WithDense(weights, dense) if dense else weights, described


def _pooling_config(recorded: Metadata, modes: list[str], size: int) -> dict[str, Any]:
    """With switches where they can say it, since older versions of the library know only those."""
    config: dict[str, Any] = {"word_embedding_dimension": size}
    config |= {"include_prompt": False} if recorded.pools_prompt is False else {}
    if modes != [mode for mode in _MODE_SWITCHES.values() if mode in modes]:
        return config | {"pooling_mode": modes}
    return config | {key: mode in modes for key, mode in _MODE_SWITCHES.items()}


def write_modules(
    folder: str, recorded: Metadata, tensors: Mapping[str, np.ndarray], size: int
) -> None:
    """Makes a sentence model of the encoder in `folder`, if it records a pooling."""
    if not recorded.pooling:
        return
    sentence_model.check(recorded, tensors)
    modes, steps = sentence_model.steps_of(recorded)
    listed = [_Module("Transformer", "")]

    def add(kind: str) -> str:
        listed.append(_Module(kind, f"{len(listed)}_{kind}"))
        os.mkdir(path := os.path.join(folder, listed[-1].folder))
        return path

    config = _pooling_config(recorded, modes, size)
    text_files.write_json(os.path.join(add("Pooling"), _CONFIG_FILE), config)
    for index, step in enumerate([*steps, *[NORMALIZE] * bool(recorded.normalize)], len(modes)):
        kind, _, activation = step.partition(":")
        path = add(kind)
        if kind == DENSE:
            kernel, bias = map(tensors.get, dense_names(index))
            assert kernel is not None
            config = dict(zip(("in_features", "out_features"), kernel.shape, strict=True))
            config |= {"bias": bias is not None, "activation_function": _ACTIVATIONS[activation]}
            text_files.write_json(os.path.join(path, _CONFIG_FILE), config)
            stored = {"linear.weight": np.ascontiguousarray(kernel.T)}
            stored |= {} if bias is None else {"linear.bias": bias}
            with open(os.path.join(path, "model.safetensors"), "wb") as file:
                file.write(safetensors.numpy.save(stored, {"format": "pt"}))
    whole = {
        "prompts": recorded.prompts or {},
        "default_prompt_name": recorded.default_prompt_name,
        "similarity_fn_name": recorded.similarity or "cosine",
        **({"truncate_dim": recorded.truncate_dim} if recorded.truncate_dim else {}),
    }
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(listed)
    ]
    encoder = {"max_seq_length": recorded.max_seq_length, "do_lower_case": False}
    for name, content in {
        _MODEL_CONFIG: whole,
        MODULES_FILE: modules,
        _ENCODER_CONFIG: encoder,
    }.items():
        text_files.write_json(os.path.join(folder, name), content)
