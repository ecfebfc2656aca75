"""Stored weights in any format, and loading them into a model with every tensor accounted for."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from official_bert.errors import first_few, log, require

WORD_EMBEDDINGS = "bert/embeddings/word_embeddings"
VOCABULARY_SIZED = (
    WORD_EMBEDDINGS,
    "cls/predictions/output_bias",
    "cls/predictions/extra_embeddings",
    "cls/span_boundary/output_bias",
    "cls/span_boundary/extra_embeddings",
    "cls/mask_decoder/output_bias",
    "decoder/bert/embeddings/word_embeddings",
    "decoder/cls/predictions/output_bias",
    "generator/embeddings/word_embeddings",
    "generator/mask_decoder/output_bias",
    "generator/predictions/output_bias",
)

_ENCODER = ("bert/embeddings/", "bert/encoder/")
_TRAINING_STATE = re.compile(r"global_step|.*/adam_[mv]|loss_scale/.*")


class Weights(Protocol):
    """Tensors under their 2018 names and in their 2018 shapes, read on demand."""

    path: str

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]: ...

    def read(self, name: str) -> np.ndarray: ...

    def fingerprint(self) -> str:
        """Tells these weights from others, wherever they are stored."""
        ...


class LiveWeights:
    """The stored weights, with a loaded network's present values in place of its own."""

    def __init__(self, network: Any, stored: Any) -> None:
        from official_bert.modeling.layers import named_weights

        self._live, self._stored = named_weights(network), stored
        self.path, self.shapes, self.fingerprint = stored.path, stored.shapes, stored.fingerprint

    def read(self, name: str) -> np.ndarray:
        return self._live[name].numpy() if name in self._live else self._stored.read(name)


def require_finite(outputs: Iterable[np.ndarray]) -> None:
    require(
        all(np.isfinite(values).all() for values in outputs),
        "The model's outputs are not finite (NaN or infinity). If training diverged, train again "
        "with a lower --learning_rate. If they only overflow in fp16, use --dtype=fp32.",
    )


class LoadReport(NamedTuple):
    loaded: list[str]
    new: list[str]
    unused: list[str]


def _listed(names: Iterable[str]) -> str:
    """Names, with those that start alike as one."""
    return first_few(sorted({"/".join(name.split("/")[:2]) for name in names}), most=6)


def _stored_value(weights: Weights, name: str, shape: tuple[int, ...]) -> np.ndarray:
    value = weights.read(name).astype(np.float32, copy=False)
    if value.shape == shape:
        return value
    # A new token starts as the average token, which disturbs the model least.
    extra = np.broadcast_to(value.mean(axis=0), (shape[0] - len(value), *shape[1:]))
    return np.concatenate([value, extra])


def load_weights(
    model: Any, weights: Weights, may_be_new: tuple[str, ...] = (), grow_vocabulary: bool = False
) -> LoadReport:
    """Assigns stored tensors to a model's weights of the same name and shape.

    The encoder must be stored whole. Any other weight that is missing or misshapen keeps its random
    value if its name starts with one of `may_be_new`, and is an error otherwise.
    """
    from official_bert.modeling.layers import named_weights

    variables, stored = named_weights(model), weights.shapes
    loaded, new = [], []
    for name, variable in variables.items():
        shape, found = tuple(variable.shape), stored.get(name)
        growing = grow_vocabulary and name in VOCABULARY_SIZED
        if found == shape or (growing and found and found[1:] == shape[1:] and found < shape):
            loaded.append(name)
            continue
        fault = f"{weights.path} has no {name}"
        if found is not None:
            fault = f"{weights.path} has {name} of shape {list(found)}, but {list(shape)} is needed"
        require(not name.startswith(_ENCODER), f"{fault}. Check that the config is this model's.")
        require(
            name.startswith(may_be_new),
            f"{fault}, so it has no trained head for this task. "
            "Add --do_train, or give a model that was trained for it.",
        )
        new.append(name)
    for name in loaded:
        variables[name].assign(_stored_value(weights, name, tuple(variables[name].shape)))
    unused = sorted(n for n in stored if n not in loaded and not _TRAINING_STATE.fullmatch(n))
    log.info(
        f"Loaded {len(loaded)} tensors from {weights.path}. "
        f"New: {_listed(new) or 'none'}. Unused: {_listed(unused) or 'none'}."
    )
    if left_out := [name for name in unused if name.startswith(_ENCODER)]:
        log.warning(
            f"{weights.path} has {len(left_out)} encoder tensors that the config leaves out, "
            f"such as {left_out[0]}. Check num_hidden_layers."
        )
    return LoadReport(loaded, new, unused)
