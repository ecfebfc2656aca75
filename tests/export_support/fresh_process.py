"""Runs SavedModels where this project cannot be imported, in any TensorFlow from 2.12.

  python fresh_process.py JOB.json RESULTS.json

The job maps folders to {signature: inputs}. `portability.py` writes it and checks the results.
"""

import json
import sys

sys.modules["official_bert"] = None  # makes any import of it fail

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
import tensorflow_hub as hub  # noqa: E402
from session_loader import Session  # noqa: E402


def plain(outputs):
    return {name: np.asarray(value).tolist() for name, value in outputs.items()}


def run(folder, requests):
    session, loaded = Session(folder), hub.load(folder)
    results = {}
    for signature, inputs in requests.items():
        tensors = {name: tf.constant(values) for name, values in inputs.items()}
        results[signature] = {
            "session loader": plain(session(signature, **inputs)),
            "hub.load": plain(loaded.signatures[signature](**tensors)),
        }
    return results


if __name__ == "__main__":
    with open(sys.argv[1]) as job, open(sys.argv[2], "w") as out:
        results = {folder: run(folder, asked) for folder, asked in json.load(job).items()}
        json.dump(results, out, default=bytes.decode)
