"""Lets a killed prediction continue, by saving the network's outputs a chunk at a time.

A chunk is filed under a digest of the model and of its tokens, so no other run can mistake it for
its own. The folder goes when the predictions are written.
"""

import contextlib
import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.errors import log
from official_bert.io import files
from official_bert.progress import Progress
from official_bert.training.predictor import Predictor

FOLDER = "unfinished_predictions"
_FORMAT_VERSION = 1
_CHUNK_SIZE = 2048  # sequences


@contextlib.contextmanager
def work_folder(predict_dir: str, result_files: Iterable[str]) -> Iterator[str]:
    """Keeps other predictions out of `predict_dir`, and removes what a killed one half wrote."""
    folder = os.path.join(predict_dir, FOLDER)
    busy = f"Another run is predicting into {predict_dir}. Wait for it, or give --predict_dir."
    with files.lock(folder, busy):
        files.remove_scratch(predict_dir, result_files)
        if any(name.endswith(".npz") for name in files.list_dir(folder)):
            log.info(f"An earlier prediction did not end. Its outputs in {folder} will be used.")
        yield folder
        files.remove(folder)


class SavingPredictor:
    """Stands in for a `Predictor`. `model_key` tells its network from any other."""

    def __init__(self, predictor: Predictor, folder: str, model_key: str) -> None:
        self._predictor, self._folder, self._model_key = predictor, folder, model_key

    def __call__(self, examples: Examples, title: str | None = None) -> dict[str, np.ndarray]:
        count = len(examples)
        progress = Progress(title, count, "examples") if title else contextlib.nullcontext()
        with progress as shown:
            on_batch = shown.update if shown is not None else lambda size: None
            chunks = np.split(np.arange(count), range(_CHUNK_SIZE, count, _CHUNK_SIZE))
            parts = [self._outputs(examples.take(chunk), on_batch) for chunk in chunks]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _outputs(self, examples: Examples, on_batch: Any) -> dict[str, Any]:
        key = hashlib.sha256(f"{self._model_key} {examples.digest()}".encode()).hexdigest()[:32]
        path = os.path.join(self._folder, f"v{_FORMAT_VERSION}-{key}.npz")
        if files.exists(path):
            on_batch(len(examples))
            with files.open_binary(path) as stream:
                return dict(np.load(stream, allow_pickle=False))
        outputs: dict[str, Any] = self._predictor.predict(examples, on_batch)
        np.savez(packed := io.BytesIO(), **outputs)
        with files.writing(path, binary=True) as file:
            file.write(packed.getvalue())
        return outputs
