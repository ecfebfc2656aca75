"""Every task answers from an ONNX export as it does from its model, without TensorFlow."""

import pickle
import subprocess
import sys

import pytest

import official_bert
from official_bert import tasks
from tests.support import ROOT
from tests.tasks.test_contract import SAMPLES, close_to

# A student is a model of another task.
ONE_OF_EACH = {tasks.FOLDERS[s.task]: s for s in SAMPLES[::-1] if s.task != "distillation"}
ANSWER = """
import pickle, sys, official_bert
folder, test, dev = pickle.load(sys.stdin.buffer)
model = official_bert.load(folder)
found = official_bert.predict(model, test), dev and official_bert.evaluate(model, dev)
assert not {"tensorflow", "keras"} & set(sys.modules), "TensorFlow was imported"
with open(f"{folder}/found", "wb") as file:
    pickle.dump(found, file)
"""


@pytest.fixture(params=ONE_OF_EACH.values(), ids=ONE_OF_EACH)
def sample(request, trained):
    return trained(request.param)


def test_an_export_answers_as_its_model_does(sample, tmp_path):
    sample.model.export(tmp_path, "onnx")
    expected, tolerance = sample.loaded(sample.model), {"abs": 1e-4}
    assert sample.loaded(official_bert.load(tmp_path)) == close_to(expected, tolerance)

    dev = None if sample.task == "pretraining" else sample.dev or sample.train
    given = pickle.dumps((str(tmp_path), sample.test, dev))
    subprocess.run([sys.executable, "-c", ANSWER], input=given, cwd=ROOT, check=True)
    rows, scores = pickle.loads((tmp_path / "found").read_bytes())
    own_rows = official_bert.predict(sample.model, sample.test)
    assert sample.predicted(rows) == close_to(sample.predicted(own_rows), tolerance)
    if dev:
        own = official_bert.evaluate(sample.model, dev)
        del own["global_step"]
        assert scores == close_to(own, tolerance)
