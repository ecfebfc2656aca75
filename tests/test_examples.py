"""Runs the examples of the export formats."""

import http.server
import json
import os
import runpy
import subprocess
import sys

import pytest

import official_bert
from tests.export_support.models import exported, hub_models, model
from tests.export_support.session_loader import Session
from tests.export_support.web import listening
from tests.samples import write_sst2
from tests.support import ROOT

EXAMPLES = ROOT / "examples"
TEXT = "The people of the city."


@pytest.fixture
def example(monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        monkeypatch.syspath_prepend(EXAMPLES)
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def expected_class():
    return official_bert.load(model("classifier"))(TEXT, "")


def test_hub_load(example):
    assert f"{TEXT}: 32 values" in example("hub_load.py", hub_models(), TEXT)


@pytest.mark.parametrize("name", ["hub_keras2.py", "hub_keras3.py"])
def test_fine_tuning(example, tmp_path, name):
    write_sst2(tmp_path)
    printed = example(name, hub_models(), tmp_path / "train.tsv", tmp_path / "dev.tsv")
    assert "39 of 39 encoder weights moved" in printed


def test_serving_request(example):
    session = Session(exported("classifier", "serving") / "1")

    class RowFormat(http.server.BaseHTTPRequestHandler):
        """Stands in for the server's REST layer."""

        def do_POST(self):
            assert self.path == "/v1/models/bert:predict"
            (row,) = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["instances"]
            outputs = session(**{name: [value] for name, value in row.items()})
            answer = {"predictions": [{name: v.tolist()[0] for name, v in outputs.items()}]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with listening(RowFormat) as address:
        out = example("serving_request.py", f"{address}/v1/models/bert", f"text={TEXT}", "text_b=")
    assert json.loads(out)["label"] == expected_class()["label"]


def test_litert_classify(example):
    printed = example("litert_classify.py", exported("classifier", "litert", "--int8"), TEXT)
    assert printed.strip() == expected_class()["label"]


@pytest.mark.skipif(
    "PEER_PYTHON" not in os.environ, reason="PEER_PYTHON names no Python that has transformers"
)
def test_transformers_classify():
    arguments = EXAMPLES / "transformers_classify.py", exported("classifier", "huggingface"), TEXT
    found = json.loads(subprocess.check_output([os.environ["PEER_PYTHON"], *arguments]))
    expected = expected_class()
    assert found["label"] == expected["label"]
    assert found["score"] == pytest.approx(max(expected["probabilities"].values()), abs=1e-5)
