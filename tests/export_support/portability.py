"""Checks that SavedModels stand alone and give the same results in another process."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from official_bert.export.saved_model import nodes, read_graph
from tests.export_support.session_loader import Session

HERE = Path(__file__).parent
ALLOWED_OPS = {
    op
    for line in (HERE / "allowed_ops.txt").read_text().splitlines()
    for op in line.partition("#")[0].split()
}

_TEXTS = ["Who wrote it?", "", "ΟΔΟΣ größer 中文 العربية", "The people of the city said so. " * 30]
_IDS = {
    "input_word_ids": [[5, 9, 7], [8, 7, 0]],
    "input_mask": [[1, 1, 1], [1, 1, 0]],
    "input_type_ids": [[0, 0, 1], [0, 0, 0]],
}


def ops_in(folder):
    return {node.op for node in nodes(read_graph(str(folder)))}


def _requests(session):
    return {
        name: {key: _IDS.get(key, _TEXTS) for key in signature.inputs}
        for name, signature in session.signatures.items()
        if not name.startswith("__")
    }


def compare_in_fresh_process(python, folders):
    """Raises unless both loaders there give what this process gives. Returns the calls compared."""
    sessions = {str(folder): Session(folder) for folder in folders}
    job = {folder: _requests(session) for folder, session in sessions.items()}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "job.json").write_text(json.dumps(job))
        command = [python, HERE / "fresh_process.py", "job.json", "results.json"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        results = json.loads(Path(scratch, "results.json").read_text())
    calls = 0
    for folder, requests in job.items():
        for signature, inputs in requests.items():
            expected = sessions[folder](signature, **inputs)
            for loader, outputs in results[folder][signature].items():
                calls += 1
                for name, value in expected.items():
                    place = f"{folder}, {signature}, {name}, through {loader}"
                    if value.dtype == np.float32:
                        np.testing.assert_allclose(outputs[name], value, atol=1e-5, err_msg=place)
                    else:
                        assert outputs[name] == value.tolist(), place
    return calls
