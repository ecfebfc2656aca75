"""Small models with random heads, and their exports. Each is made once in a test process."""

import atexit
import dataclasses
import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np

from official_bert.checkpoints import metadata
from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.source import open_model
from tests.support import MINI_BERT, run

_WINDOWS = {"max_seq_length": 40, "doc_stride": 9, "max_query_length": 8, "max_answer_length": 5}
# The head's prefix and number of outputs, and what the model records.
MODELS = {
    "classifier": (
        "",
        3,
        Metadata(metadata.CLASSIFICATION, None, ["no", "yes", "größer"], True, max_seq_length=24),
    ),
    "regressor": ("", 1, Metadata(metadata.REGRESSION, text_pair=False, gelu_form="erf")),
    "answerer": ("cls/squad/", 2, Metadata(metadata.QUESTION_ANSWERING).updated(**_WINDOWS)),
    "doubter": (
        "cls/squad/",
        2,
        Metadata(metadata.QUESTION_ANSWERING).updated(
            version_2_with_negative=True, null_score_diff_threshold=-2.0, **_WINDOWS
        ),
    ),
    "bare_classifier": ("", 2, Metadata()),
}


@functools.cache
def _scratch():
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    return Path(folder)


def write_model(name, path):
    if name == "pretrained":
        return shutil.copytree(MINI_BERT, path)
    (prefix, outputs, known), mini = MODELS[name], open_model(MINI_BERT)
    weights = {n: mini.weights.read(n) for n in mini.weights.shapes if n.startswith("bert/")}
    draw = np.random.default_rng(0)
    for part, shape in (("weights", (outputs, mini.config.hidden_size)), ("bias", (outputs,))):
        weights[f"{prefix}output_{part}"] = draw.normal(0, 0.3, shape).astype(np.float32)
    # The mini model has no dropout, and the Hub encoder's must be seen to work.
    changes = {"gelu_form": known.gelu_form or "tanh", "hidden_dropout_prob": 0.1}
    config = dataclasses.replace(mini.config, **changes)
    folder = ModelFolder(str(path))
    folder.describe(config, mini.vocabulary, known)
    folder.save_weights(weights, 1)
    return path


@functools.cache
def model(name):
    return write_model(name, _scratch() / name)


@functools.cache
def exported(name, format, *switches):
    """The `export_dir`. The export is made from a copy of the model, which is then deleted."""
    folder = _scratch() / "".join((name, "-", format, *switches))
    source = write_model(name, _scratch() / "source")
    try:
        run("export_model", *switches, init_checkpoint=source, format=format, export_dir=folder)
    finally:
        shutil.rmtree(source)
    return folder


def hub_models():
    return exported("pretrained", "hub", "--archive")


def saved_models():
    """One of each kind of SavedModel."""
    served = [exported(n, "serving") / "1" for n in ("classifier", "regressor", "doubter")]
    with_dropout = exported("classifier", "hub") / "encoder"
    return [hub_models() / "encoder", hub_models() / "preprocess", with_dropout, *served]
