"""A shallower model made of evenly spaced layers of a deeper one, as DistilBERT starts."""

import dataclasses
import hashlib
import math
import re

import numpy as np

from official_bert.checkpoints.weights import Weights
from official_bert.modeling import BertConfig

_LAYER = re.compile(r"(bert/encoder/layer_)(\d+)(/.*)")
_WIDTHS = ("hidden_size", "num_attention_heads", "intermediate_size")
_FREE_KEYS = ("hidden_dropout_prob", "attention_probs_dropout_prob", "initializer_range")


def with_depth(config: BertConfig, depth: int) -> BertConfig:
    groups = config.num_hidden_groups and math.gcd(config.num_hidden_groups, depth)
    return dataclasses.replace(config, num_hidden_layers=depth, num_hidden_groups=groups)


def cut_down(deep: BertConfig, wanted: BertConfig) -> BertConfig | None:
    """`deep` with the depth and dropout of `wanted`; None if its layers do not fit `wanted`."""
    same_widths = all(getattr(deep, key) == getattr(wanted, key) for key in _WIDTHS)
    same_family = wanted.family == deep.family and wanted.word_size == deep.word_size
    is_deeper = wanted.num_hidden_layers > deep.num_hidden_layers
    if is_deeper or not same_widths or not (wanted.is_plain or same_family):
        return None
    free = {key: getattr(wanted, key) for key in _FREE_KEYS}
    return dataclasses.replace(with_depth(deep, wanted.num_hidden_layers), **free)


class SpacedLayers:
    """`Weights` for `shallow`. At half the depth, it has layers 0, 2, 4 and so on of `deep`."""

    def __init__(self, weights: Weights, deep: BertConfig, shallow: BertConfig) -> None:
        self.path, self._weights, self._config = weights.path, weights, shallow
        count = shallow.distinct_layers
        self.layers = [index * deep.distinct_layers // count for index in range(count)]
        self._stored_names: dict[str, str] = {}
        for stored in weights.shapes:
            if not (match := _LAYER.fullmatch(stored)):
                self._stored_names[stored] = stored
            elif (layer := int(match[2])) in self.layers:
                self._stored_names[f"{match[1]}{self.layers.index(layer)}{match[3]}"] = stored
        self.shapes = {name: weights.shapes[stored] for name, stored in self._stored_names.items()}

    def read(self, name: str) -> np.ndarray:
        return self._weights.read(self._stored_names[name])

    def fingerprint(self) -> str:
        described = self._weights.fingerprint() + self._config.to_json_string()
        return hashlib.sha256(described.encode()).hexdigest()[:16]
