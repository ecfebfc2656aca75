"""What the tests of the tagging, multiple-choice and summarizing scripts share."""

import json

import numpy as np

from tests.support import FIXTURES

PEERS = FIXTURES / "peer_heads"
RECORDED = json.loads((PEERS / "outputs.json").read_text())


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_predictions(folder):
    return list(map(json.loads, (folder / "predictions.jsonl").read_text().splitlines()))


def text_of(served):
    """A served tensor of strings as nested lists of `str`."""
    return np.vectorize(lambda s: s.decode() if isinstance(s, bytes) else s, "O")(served).tolist()
