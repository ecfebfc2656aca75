"""Runs an ONNX export over examples. Needs no TensorFlow."""

import os
from collections.abc import Iterator

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.checkpoints.formats.onnx_folder import INPUT_NAMES, OnnxWeights
from official_bert.checkpoints.weights import require_finite
from official_bert.errors import require
from official_bert.training.runtime import BatchRuntime, OnBatch, Outputs

# Enough for full-speed matrix products, and little enough for a batch to stay in the cache.
_TOKENS_PER_BATCH = 512


class OnnxPredictor(BatchRuntime):
    """Batches examples by length, and gives their outputs back in the original order."""

    def __init__(self, weights: OnnxWeights, batch_size: int | None = None) -> None:
        self._session, self._token_outputs = weights.session, weights.token_outputs
        self._batch_size, self._process = batch_size, os.getpid()
        self._targets = [one.name for one in self._session.get_inputs()][len(INPUT_NAMES) :]
        self._names = [one.name for one in self._session.get_outputs()]

    def predict(self, examples: Examples, on_batch: OnBatch = None) -> Outputs:
        require(
            os.getpid() == self._process,
            "This process was forked after a model was loaded, and has none of ONNX Runtime's "
            "threads. Load a model only after the fork.",
        )
        if len(examples) == 1:
            results = self._run(examples)
            if on_batch:
                on_batch(1)
            return results
        results = {}
        for indices in self._batches(examples.lengths):
            batch = examples.take(indices)
            for name, values in self._run(batch).items():
                places, count = indices, len(examples)
                if name in self._token_outputs:
                    places = np.repeat(examples.offsets[indices], batch.lengths) + batch.positions()
                    count = examples.offsets[-1]
                if name not in results:
                    results[name] = np.empty((count, *values.shape[1:]), values.dtype)
                results[name][places] = values
            if on_batch:
                on_batch(len(batch))
        return results

    def _batches(self, lengths: np.ndarray) -> Iterator[np.ndarray]:
        """Longest first, so that a lack of memory shows at once."""
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            size = self._batch_size or max(1, _TOKENS_PER_BATCH // lengths[order[0]])
            yield order[:size]
            order = order[size:]

    def _run(self, batch: Examples) -> Outputs:
        lengths = batch.lengths
        real = np.arange(lengths.max()) < lengths[:, None]
        ids, segments = np.zeros((2, *real.shape), np.int64)
        ids[real], segments[real] = batch.token_ids, batch.segment_ids
        inputs = dict(zip(INPUT_NAMES, (ids, real.astype(np.int64), segments), strict=True))
        inputs |= {name: batch.targets[name].astype(np.int64) for name in self._targets}
        found = zip(self._names, self._session.run(self._names, inputs), strict=True)
        outputs = {n: values[real] if n in self._token_outputs else values for n, values in found}
        require_finite(outputs.values())
        return outputs
