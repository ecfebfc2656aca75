"""A model whose pooler reads the mean of its tokens, rewritten as one that reads `[CLS]`.

transformers and the 2018 code know only `[CLS]`. One more block puts the mean there: its attention
is uniform, its values are its inputs, and its output is so large that the residual is lost in
rounding. Its LayerNorm then normalises the mean, as `BertModel.summaries` does.
"""

import dataclasses
from typing import Any

import numpy as np

from official_bert.checkpoints.metadata import TEXT_TASKS
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import log, require
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.families import find_family

_POOLING_TASKS = (*TEXT_TASKS, "multiple_choice")
# Half precision overflows at more than 65,504, so the factor is for float32.
_GAIN = 2.0**24


def is_exportable(config: BertConfig) -> bool:
    """Whether the model's blocks are BERT's own, so that one can be added."""
    is_bert = find_family(config.family).model_class._make_blocks is BertModel._make_blocks
    return is_bert and not (config.num_hidden_groups or config.left_to_right)


class _WithMeanBlock:
    def __init__(self, stored: Any, layers: int) -> None:
        self._stored, self.path, self.fingerprint = stored, stored.path, stored.fingerprint
        first, self._block = "bert/encoder/layer_0/", f"bert/encoder/layer_{layers}/"
        own = {n: shape for n, shape in stored.shapes.items() if n.startswith(first)}
        self.shapes = {**stored.shapes, **{n.replace(first, self._block): own[n] for n in own}}

    def read(self, name: str) -> np.ndarray:
        if not name.startswith(self._block):
            return self._stored.read(name)
        part, shape = name.removeprefix(self._block), self.shapes[name]
        if gain := {"attention/self/value/kernel": 1, "attention/output/dense/kernel": _GAIN}.get(
            part
        ):
            return gain * np.eye(shape[0], dtype=np.float32)
        return np.full(shape, part.endswith("gamma"), np.float32)


def reading_cls(model: ModelSource) -> ModelSource:
    """The same answers, from a model with `classifier_pooling` of cls."""
    config = model.require_config()
    if config.classifier_pooling == "cls":
        return model
    config = dataclasses.replace(config, classifier_pooling="cls")
    if model.metadata.task not in _POOLING_TASKS:
        return dataclasses.replace(model, config=config)
    require(is_exportable(config), "This format cannot pool the mean of this model. Use another.")
    log.info("The export has one more layer, which takes the mean of the tokens.")
    weights = _WithMeanBlock(model.weights, layers := config.num_hidden_layers)
    config = dataclasses.replace(config, num_hidden_layers=layers + 1)
    return dataclasses.replace(model, weights=weights, config=config)
