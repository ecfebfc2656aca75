"""Where and how a model runs: the distribution strategy, the precision, and XLA."""

import contextlib
import functools
import json
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from official_bert.batching.layouts import Batch, CompactLayout, GridLayout, TokenBatch
from official_bert.errors import BertError, log
from official_bert.process import collector_paused
from official_bert.settings import HardwareSettings
from official_bert.tf_private import op_determinism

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
            f"No TPU could be reached ({cause}). Check --tpu_name, or drop --use_tpu.\n"
            "A TPU needs its own build of TensorFlow, which `make install-tpu` installs."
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


@functools.cache  # once in a process
def _warn_of_unused_driver() -> None:
    """Without CUDA's libraries TensorFlow falls back to the CPU, and we silence its own notice."""
    has_driver = os.path.exists("/proc/driver/nvidia/version") or shutil.which("nvidia-smi")
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if has_driver and not hidden and not tf.config.list_physical_devices("GPU"):
        log.warning(
            "This machine has an NVIDIA driver, but TensorFlow finds no GPU and uses the CPU. "
            "Install the gpu extra (`make install-gpu`), or set CUDA_VISIBLE_DEVICES=-1 to choose "
            "the CPU. TF_CPP_MIN_LOG_LEVEL=0 shows the cause."
        )


class Hardware:
    """Make it before any other TensorFlow work: workers can only connect at the start.

    A run gives its settings, and its devices are then logged. A loaded model gives none.
    """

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
        if settings is not _ONE_DEVICE:
            log.info(f"Devices: {self}.")
        if settings.strategy != "tpu":
            _warn_of_unused_driver()

    def __str__(self) -> str:
        """Such as "2 x GPU (NVIDIA L4), of 4 on all workers"."""
        kind = "GPU" if tf.config.list_logical_devices("GPU") else "CPU"
        kind = "TPU" if self.settings.strategy == "tpu" else kind
        listed = f"{len(self.local_replicas)} x {kind}"
        if kind == "GPU":
            cards = tf.config.get_visible_devices("GPU")[: len(self.local_replicas)]
            details = map(tf.config.experimental.get_device_details, cards)
            listed += f" ({', '.join(sorted({each.get('device_name', '?') for each in details}))})"
        is_alone = len(self.local_replicas) == self.replicas
        return listed if is_alone else f"{listed}, of {self.replicas} on all workers"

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
        by_shapes: dict[tuple[Any, ...], Any] = {}
        determinism = op_determinism if self.settings.deterministic else contextlib.nullcontext

        def call(batches: Batch, *scalars: int) -> Any:
            # Building the specs for each call would take a tenth of a short text's time.
            rest = batches.targets | {f"{n} weights": w for n, w in batches.loss_weights.items()}
            key = tuple(
                (n, a.dtype, a.shape[1 if self.static_shapes else 2 :]) for n, a in rest.items()
            )
            key += tuple(a.shape[1:] for a in batches.tokens) if self.static_shapes else ()
            with determinism():  # some ops are chosen while tracing, and some kernels as they run
                if key not in by_shapes:
                    scalar_specs = [tf.TensorSpec([], tf.int32)] * len(scalars)
                    with collector_paused():
                        by_shapes[key] = traced.get_concrete_function(
                            self._specs(batches), *scalar_specs
                        )
                return by_shapes[key](*tf.nest.map_structure(tf.constant, (batches, *scalars)))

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
