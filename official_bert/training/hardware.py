"""Where and how a model runs: the distribution strategy, the precision, and XLA."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from official_bert.batching.layouts import Batch, CompactLayout, GridLayout, TokenBatch
from official_bert.errors import BertError
from official_bert.settings import HardwareSettings

_POLICIES = {"fp32": "float32", "fp16": "mixed_float16", "bf16": "mixed_bfloat16"}
_ONE_DEVICE = HardwareSettings.of({"distribution_strategy": "one_device"})
# One for each process: a second would use the first's collective keys again.
_mirrored_strategy = functools.cache(tf.distribute.MirroredStrategy)


def _tpu_strategy(settings: HardwareSettings) -> tf.distribute.Strategy:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(
            settings.given("tpu_name") or settings.master or os.environ.get("TPU_NAME") or "local",
            zone=settings.given("tpu_zone"),
            project=settings.given("gcp_project"),
        )
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (ValueError, RuntimeError, ImportError, tf.errors.OpError) as error:
        cause = str(error).strip().splitlines()[0][:200]
        raise BertError(
            f"No TPU could be reached ({cause}). Check --tpu_name, or drop --use_tpu."
        ) from error
    return tf.distribute.TPUStrategy(resolver)


def _multi_worker_strategy() -> tf.distribute.Strategy:
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        config["cluster"][config["task"]["type"]][config["task"]["index"]]
    except (LookupError, TypeError, ValueError):
        raise BertError(
            "multi_worker_mirrored needs the variable TF_CONFIG to name this worker, as in\n"
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        ) from None
    return tf.distribute.MultiWorkerMirroredStrategy()


def _strategy(settings: HardwareSettings) -> tf.distribute.Strategy:
    if settings.strategy == "tpu":
        return _tpu_strategy(settings)
    if settings.strategy == "multi_worker_mirrored":
        return _multi_worker_strategy()
    gpus = tf.config.list_logical_devices("GPU")
    if settings.strategy == "mirrored" or (settings.strategy == "auto" and len(gpus) > 1):
        devices = gpus or tf.config.list_logical_devices("CPU")
        return _mirrored_strategy(tuple(device.name for device in devices))
    return tf.distribute.get_strategy()


class Hardware:
    """Make it before any other TensorFlow work: workers can only connect at the start."""

    def __init__(self, settings: HardwareSettings | None = None) -> None:
        self.settings = settings = settings or _ONE_DEVICE
        self.strategy = _strategy(settings)
        self.replicas = self.strategy.num_replicas_in_sync
        self._per_replica = self.strategy.experimental_distribute_values_from_function
        ids = self._per_replica(lambda context: context.replica_id_in_sync_group)
        self.local_replicas = [int(i) for i in self.strategy.experimental_local_results(ids)]
        self.is_chief = self.local_replicas[0] == 0
        self.static_shapes = settings.xla or settings.strategy == "tpu"
        self.layout_type = GridLayout if self.static_shapes else CompactLayout

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Layers made inside get this precision, and their weights are placed on the devices."""
        previous = keras.config.dtype_policy()
        keras.config.set_dtype_policy(_POLICIES[self.settings.dtype])
        try:
            with self.strategy.scope():
                yield
        finally:
            keras.config.set_dtype_policy(previous)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A replica's function, under XLA if that is on. A TPU compiles everything anyway."""
        if self.settings.xla and self.settings.strategy != "tpu":
            compiled = tf.function(function, jit_compile=True, autograph=False)
            # Given a tf.function itself, a strategy would compile all replicas as one program.
            return lambda *arguments: compiled(*arguments)
        return function

    def host_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Traces `function(stacked batches, *int scalars)`: once, or once a shape if static."""
        traced = tf.function(function, autograph=False)
        by_signature: dict[tuple[tf.TensorSpec, ...], Any] = {}

        def call(batches: Batch, *scalars: int) -> Any:
            specs = self._specs(batches)
            key = tuple(tf.nest.flatten(specs))
            if key not in by_signature:
                scalar_specs = [tf.TensorSpec([], tf.int32)] * len(scalars)
                by_signature[key] = traced.get_concrete_function(specs, *scalar_specs)
            arguments = tf.nest.map_structure(tf.constant, (batches, *scalars))
            return by_signature[key](*arguments)

        return call

    def _specs(self, batches: Batch) -> Batch:
        def spec(array: Any, free: int) -> tf.TensorSpec:
            free = 1 if self.static_shapes else free
            return tf.TensorSpec([None] * free + list(array.shape[free:]), array.dtype)

        specs = tf.nest.map_structure(lambda array: spec(array, 2), batches)
        grids = [spec(grid, 3) for grid in batches.tokens[:4]]
        return specs._replace(tokens=TokenBatch(*grids, *specs.tokens[4:]))

    def distribute(self, batches: Batch, micro_step: Any) -> Batch:
        """Gives each local replica its micro-batch, from a stack of [micro-steps * replicas]."""

        def batch_of(context: tf.distribute.experimental.ValueContext) -> Batch:
            replica = self.local_replicas.index(context.replica_id_in_sync_group)
            index = micro_step * len(self.local_replicas) + replica
            return tf.nest.map_structure(lambda stacked: stacked[index], batches)

        return self._per_replica(batch_of)

    def total(self, value: Any) -> tf.Tensor:
        """The sum over all replicas of all workers."""
        return self.strategy.reduce("SUM", value, axis=None)

    def wait_for_workers(self) -> None:
        self.largest(0)

    def workers_agree(self, value: int) -> bool:
        return self.largest(value) == -self.largest(-value)

    def largest(self, value: int) -> int:
        """The largest of every worker's value."""
        if len(self.local_replicas) == self.replicas:
            return value
        values = self._per_replica(lambda _: tf.constant([value], tf.int64))
        return int(tf.reduce_max(self.strategy.gather(values, axis=0)))
