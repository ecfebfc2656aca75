"""Paths and helpers that tests share."""

import contextlib
import dataclasses
import importlib
import io
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
MINI_BERT = FIXTURES / "mini_bert"
SHARED = ROOT.parent / "shared"
REFERENCE = SHARED / "reference"
DATA = SHARED / "data"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="needs the datasets and recorded 2018 outputs in ../shared"
)


@dataclasses.dataclass
class Result:
    status: int
    out: str
    err: str


def call(script, *arguments, **flags):
    """Runs a script in this process. Keyword arguments become --name=value."""
    arguments = [*arguments, *(f"--{name}={value}" for name, value in flags.items())]
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = importlib.import_module(script).main(arguments)
    return Result(status, out.getvalue(), err.getvalue())


def run(script, *arguments, **flags):
    """Runs a script that must succeed."""
    result = call(script, *arguments, **flags)
    assert result.status == 0, result.err
    return result


def refusal(script, *arguments, **flags):
    """Runs a script that must refuse in one or two lines, and returns the message."""
    result = call(script, *arguments, **flags)
    assert result.status == 1, result.out
    message = result.err[result.err.index("Error: ") :]
    assert len(message.splitlines()) <= 2, message
    return message


@contextlib.contextmanager
def untraced():
    """Runs steps eagerly, for a run so short that tracing would take far longer."""
    import tensorflow as tf

    from official_bert.training.hardware import Hardware

    def eagerly(hardware, function):
        return lambda *arguments: function(*tf.nest.map_structure(tf.constant, arguments))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Hardware, "host_function", eagerly)
        yield


def read_records(path):
    """A record file as a list of {feature: values}."""
    import tensorflow as tf

    records = []
    for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
        features = tf.train.Example.FromString(record).features.feature
        records.append(
            {name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in features.items()}
        )
    return records


def read_results(folder):
    lines = (Path(folder) / "eval_results.txt").read_text().splitlines()
    return {key: float(value) for key, value in (line.split(" = ") for line in lines)}


def hub_file(model, name):
    """A file of a model on the Hugging Face hub. Skips the test if it cannot be had."""
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(model, name)
    except OSError as error:
        pytest.skip(f"{model} could not be downloaded: {error}")
