"""Hugging Face folders of the small models that `fixtures/families/record.py` recorded."""

import functools
import json
import shutil

import numpy as np
import safetensors.numpy

from tests.fixtures.families.random_weights import random_tensor
from tests.support import FIXTURES

MODELS = json.loads((FIXTURES / "families" / "models.json").read_text())


@functools.cache
def recorded(name):
    arrays = dict(np.load(FIXTURES / "families" / f"{name}.npz"))
    return {**arrays, "described": json.loads(arrays["described"].item())}


def inputs_of(name):
    arrays = recorded(name)
    segments = arrays.get("token_type_ids", 0 * arrays["input_ids"])
    values = arrays["input_ids"], arrays["attention_mask"], segments
    names = "input_word_ids", "input_mask", "input_type_ids"
    return {name: value.astype(np.int32) for name, value in zip(names, values, strict=True)}


def their_tensors(name, head):
    shapes = recorded(name)["described"][head]["shapes"]
    return {key: random_tensor(key, shape) for key, shape in shapes.items()}


def write_folder(path, name, head="ForSequenceClassification", tensors=None, **changes):
    """`changes` go into config.json. A family with no tokenizer fixture has BERT's tokenizer."""
    tokenizers = FIXTURES / "tokenizers"
    own = tokenizers / MODELS[name]["model_type"].replace("longformer", "roberta")
    shutil.copytree(own if own.exists() else tokenizers / "bert", path)
    config = {**recorded(name)["described"][head]["config"], **changes}
    (path / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(tensors or their_tensors(name, head), path / "model.safetensors")
    return path
