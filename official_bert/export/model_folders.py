"""What the `huggingface` and `tf1` formats share: each makes a model folder of plain tensors."""

import os

import numpy as np

from official_bert.checkpoints.formats import bundle, huggingface
from official_bert.errors import BertError
from official_bert.inference.stored import StoredTask
from official_bert.io import files
from official_bert.modeling.families import find_family
from official_bert.modeling.families.family import tensor_names
from official_bert.modeling.layers import named_weights


def require_no_model(export_dir: str) -> None:
    """The model there may be the only copy, and its leftover files would mix with the new ones."""
    has_config = files.exists(os.path.join(export_dir, huggingface.CONFIG_FILE))
    if has_config or (files.is_dir(export_dir) and bundle.find_prefix(export_dir)):
        raise BertError(f"{export_dir} already holds a model. Remove it, or choose another folder.")


def model_tensors(stored: StoredTask) -> dict[str, np.ndarray]:
    """Every stored weight, of whichever head, by its 2018 name. None is random or Adam's."""
    weights, heads = stored.model.weights, find_family(stored.task.bert.config.family).heads
    if weights is None:
        return {}
    known = set(named_weights(stored.task)).union(*(tensor_names(head.layers) for head in heads))
    return {
        name: np.ascontiguousarray(weights.read(name), np.float32)
        for name in weights.shapes
        if name in known
    }
