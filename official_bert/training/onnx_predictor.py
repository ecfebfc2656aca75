"""Runs an ONNX export over examples. Needs no TensorFlow."""

import functools
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.checkpoints.formats.onnx_folder import INPUT_NAMES, OnnxWeights
from official_bert.checkpoints.weights import require_finite
from official_bert.errors import require
from official_bert.training.runtime import BatchRuntime, OnBatch, Outputs

# Enough for full-speed matrix products, and little enough for a batch to stay in the cache.
_TOKENS_PER_BATCH = 512
# With this many batches for each core, each takes batches of its own and never waits for another.
_BATCHES_PER_CORE = 4


class OnnxPredictor(BatchRuntime):
    """Batches examples by length, and gives their outputs back in the original order."""

    def __init__(self, weights: OnnxWeights, batch_size: int | None = None) -> None:
        self._weights, self._token_outputs = weights, weights.token_outputs
        self._batch_size, self._process = batch_size, os.getpid()
        self._callers: set[int] = set()  # the threads that are in `predict`
        self._targets = [one.name for one in weights.session.get_inputs()][len(INPUT_NAMES) :]
        self._names = [one.name for one in weights.session.get_outputs()]

    def predict(self, examples: Examples, on_batch: OnBatch = None) -> Outputs:
        require(
            os.getpid() == self._process,
            "This process was forked after a model was loaded, and has none of ONNX Runtime's "
            "threads. Load a model only after the fork.",
        )
        self._callers.add(caller := threading.get_ident())
        try:
            return self._predict(examples, on_batch)
        finally:
            self._callers.remove(caller)

    def _session(self) -> Any:
        """Once there is a caller for each core, as in a busy server, each keeps to one core."""
        weights = self._weights
        is_busy = len(self._callers) >= weights.threads > 1
        return weights.one_core_session if is_busy else weights.session

    def _predict(self, examples: Examples, on_batch: OnBatch) -> Outputs:
        if len(examples) == 1:
            results = self._run(self._session(), examples)
            if on_batch:
                on_batch(1)
            return results
        results = {}
        for indices, batch, outputs in self._run_batches(examples):
            for name, values in outputs.items():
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

    def _run_batches(self, examples: Examples) -> Iterator[tuple[np.ndarray, Examples, Outputs]]:
        def run(session: Any, indices: np.ndarray) -> tuple[np.ndarray, Examples, Outputs]:
            return indices, (batch := examples.take(indices)), self._run(session, batch)

        weights, lengths = self._weights, examples.lengths
        batches = list(self._batches(lengths))
        # A long row, or a batch of a given size, may be all that memory allows.
        alone = sum(bool(self._batch_size) or lengths[b[0]] > _TOKENS_PER_BATCH for b in batches)
        if weights.threads == 1 or len(batches) - alone < _BATCHES_PER_CORE * weights.threads:
            alone = len(batches)
        yield from (run(self._session(), indices) for indices in batches[:alone])
        if others := batches[alone:]:
            with ThreadPoolExecutor(weights.threads) as pool:
                yield from pool.map(functools.partial(run, weights.one_core_session), others)

    def _batches(self, lengths: np.ndarray) -> Iterator[np.ndarray]:
        """Longest first, so that a lack of memory shows at once."""
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            size = self._batch_size or max(1, _TOKENS_PER_BATCH // lengths[order[0]])
            yield order[:size]
            order = order[size:]

    def _run(self, session: Any, batch: Examples) -> Outputs:
        values = np.ones((3, len(batch.token_ids)), np.int64)
        values[0], values[2] = batch.token_ids, batch.segment_ids
        real: Any = 0  # the cells that hold tokens. A lone row has no padding
        if len(batch) == 1:
            grids = values[:, None]
        else:
            real = np.arange(batch.lengths.max()) < batch.lengths[:, None]
            grids = np.zeros((3, *real.shape), np.int64)
            grids[:, real] = values
        inputs = dict(zip(INPUT_NAMES, grids, strict=True))
        inputs |= {name: batch.targets[name].astype(np.int64) for name in self._targets}
        try:
            found = zip(self._names, session.run(self._names, inputs), strict=True)
        except Exception as error:  # ONNX Runtime has no class for a lack of memory
            if any(words in str(error) for words in ("Failed to allocate", "bad_alloc")):
                raise MemoryError(str(error)) from error
            raise
        outputs = {n: one[real] if n in self._token_outputs else one for n, one in found}
        require_finite(outputs.values())
        return outputs
