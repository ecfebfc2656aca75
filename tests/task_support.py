"""What the tests of the tagging, multiple-choice and summarizing scripts share."""

import json

import numpy as np

from official_bert.checkpoints.source import open_model
from tests.support import FIXTURES, run

PEERS = FIXTURES / "peer_heads"
RECORDED = json.loads((PEERS / "outputs.json").read_text())
HARDWARE = {
    "compiled": {"xla": True},
    "spread": {"distribution_strategy": "mirrored", "gradient_accumulation_steps": 2},
}


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_predictions(folder):
    return list(map(json.loads, (folder / "predictions.jsonl").read_text().splitlines()))


def assert_hardware_changes_nothing(script, folder, weight, **flags):
    """One device under XLA ends with the weights of two replicas that accumulate."""
    weights, results = [], []
    for name, hardware in HARDWARE.items():
        run(script, do_train=True, do_predict=True, output_dir=folder / name, **flags, **hardware)
        weights.append(open_model(folder / name).weights.read(weight))
        results.append(read_predictions(folder / name))
    np.testing.assert_allclose(*weights, atol=2e-5)
    assert (
        np.abs(weights[0] - open_model(flags["init_checkpoint"]).weights.read(weight)).max() > 5e-4
    )
    return results


def text_of(served):
    """A served tensor of strings as nested lists of `str`."""
    return np.vectorize(lambda s: s.decode() if isinstance(s, bytes) else s, "O")(served).tolist()
