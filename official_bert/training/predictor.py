"""Runs a network over examples without training it."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch, pack, stack
from official_bert.checkpoints.weights import require_finite
from official_bert.modeling.heads import Network, Tensors
from official_bert.process import refuse_after_fork
from official_bert.tf_private import without_cpu_fusion
from official_bert.training.hardware import Hardware
from official_bert.training.runtime import BatchRuntime, OnBatch, Outputs
from official_bert.training.runtime import Runtime as Runtime

# Enough for full-speed matrix products, and little enough for any device's memory.
_TOKENS_PER_REPLICA = 2048


class Predictor(BatchRuntime):
    """Batches examples by length, and gives their outputs back in the original order.

    Without a `batch_size`, a batch holds as many examples as suits their length.
    """

    def __init__(
        self, network: Network, hardware: Hardware | None = None, batch_size: int | None = None
    ) -> None:
        self.network, self._hardware = network, (hardware := hardware or Hardware())
        self._width = network.max_seq_length if hardware.static_shapes else None
        if self._width and batch_size is None:
            batch_size = hardware.replicas * max(8, _TOKENS_PER_REPLICA // self._width)
        self._batch_size = batch_size
        self._outputs = hardware.compiled(lambda b: network(b, layout_type=hardware.layout_type))
        self._run = hardware.host_function(self._gathered_outputs)

    def predict(self, examples: Examples, on_batch: OnBatch = None) -> Outputs:
        refuse_after_fork()
        results: Outputs = {}
        for indices, batch, outputs in self._run_batches(examples):
            rows = np.repeat(np.arange(len(batch)), batch.lengths)
            positions = batch.positions()
            for name, tensor in outputs.items():
                values, places, count = tensor.numpy()[: len(batch)], indices, len(examples)
                if name in self.network.token_outputs:
                    values = values[rows, positions]
                    places = examples.offsets[indices][rows] + positions
                    count = examples.offsets[-1]
                require_finite([values])
                if name not in results:
                    results[name] = np.empty((count, *values.shape[1:]), values.dtype)
                results[name][places] = values
            if on_batch:
                on_batch(len(batch))
        return results

    def _run_batches(self, examples: Examples) -> Iterator[tuple[np.ndarray, Examples, Tensors]]:
        def run(indices: np.ndarray) -> tuple[np.ndarray, Examples, Tensors]:
            batch = examples.take(indices)
            with without_cpu_fusion():
                return indices, batch, self._run(self._split(batch))

        batches = self._batches(examples.lengths)
        # Replicas must keep in step, and a given batch size may be all that memory allows.
        overlap = self._hardware.replicas == 1 and not self._batch_size
        yield from map(run, itertools.islice(batches, 1 if overlap else None))  # it also traces
        with ThreadPoolExecutor(2) as pool:  # each batch fills the other's idle moments
            yield from pool.map(run, batches)

    def _batches(self, lengths: np.ndarray) -> Iterator[np.ndarray]:
        """Longest first, so that a lack of memory shows at once."""
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            fitting = self._hardware.replicas * max(1, _TOKENS_PER_REPLICA // lengths[order[0]])
            size = self._batch_size or fitting
            yield order[:size]
            order = order[size:]

    def _split(self, examples: Examples) -> Batch:
        """Consecutive shards, so that fillers come last when the outputs are joined."""
        hardware, width = self._hardware, self._width
        size = -(-((width and self._batch_size) or len(examples)) // hardware.replicas)
        indices = np.arange(len(examples))
        shards = [
            pack(examples.take(indices[r * size : (r + 1) * size]), size, None, width)
            for r in range(hardware.replicas)
        ]
        # Stacked before the local ones are chosen, so that all workers have one width.
        return tf.nest.map_structure(lambda a: a[hardware.local_replicas], stack(shards))

    def _gathered_outputs(self, batches: Batch) -> Tensors:
        strategy = self._hardware.strategy
        outputs = strategy.run(self._outputs, (self._hardware.distribute(batches, 0),))
        return {name: strategy.gather(values, axis=0) for name, values in outputs.items()}
