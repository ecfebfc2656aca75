"""The training loop that every task uses: batch, forward, backward, clip, step, evaluate, save."""

import contextlib
import dataclasses
import functools
import math
import re
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_bert import optimization
from official_bert.batching.examples import Examples, Stream
from official_bert.batching.layouts import Batch, pack, stack
from official_bert.errors import BertError, Interrupted, log
from official_bert.modeling.heads import Network, Tensors
from official_bert.modeling.layers import fold_seed, named_weights
from official_bert.process import on_stop_signals
from official_bert.progress import Progress
from official_bert.report.content import History
from official_bert.settings import OptimizerSettings
from official_bert.tf_private import without_cpu_fusion
from official_bert.training.hardware import Hardware

_BLOCK_MATRIX = re.compile(r"/layer_\d+/.*/kernel$")
_LOSS_SMOOTHING = 0.95
_INITIAL_LOSS_SCALE = 2.0**15
_STEPS_BEFORE_DOUBLING = 1000
# No healthy weight is near this, float16's largest number. Far past it, float32 outputs overflow.
_LARGEST_WEIGHT = 65504


@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    num_steps: int
    num_warmup_steps: int = 0
    batch_size: int = 32  # of one update, over all replicas and accumulation steps
    learning_rate: float = 5e-5
    optimizer: OptimizerSettings = OptimizerSettings()
    seed: int = 12345
    accumulation_steps: int = 1
    steps_per_call: int = 1
    save_every: int = 1000
    evaluate_every: int = 0
    best_metric: str = "loss"
    keep_best: bool = False  # save at each new best score
    patience: int = 0  # stop after this many evaluations with no new best; 0 for never

    def best_step(self, history: History) -> int | None:
        """None without `keep_best`, or before the first evaluation."""
        return history.best_step(self.best_metric) if self.keep_best else None

    def is_finished(self, step: int, history: History) -> bool:
        stale = self.patience and history.evaluations_since_best(self.best_metric)
        return step >= self.num_steps or 0 < self.patience <= stale


class Outcome(NamedTuple):
    """Of the steps in one call to the devices."""

    loss: float  # their mean
    gradient_norm: float  # of the last, before clipping
    diverged: bool
    stop_requested: bool  # by any worker


class Trainer:
    """The training step. It takes one micro-batch for each replica and accumulation step."""

    def __init__(self, network: Network, options: TrainingOptions, hardware: Hardware) -> None:
        self.network, self.options, self.hardware = network, options, hardware
        self._weights = {
            name: weight
            for name, weight in named_weights(network).items()
            if weight.trainable and not name.startswith(network.idle_weights)
        }
        self._variables = list(self._weights.values())
        schedule = options.learning_rate, options.num_steps, options.num_warmup_steps
        matrices = [weight for name, weight in self._weights.items() if _BLOCK_MATRIX.search(name)]
        with hardware.scope():
            self.optimizer = optimization.from_settings(options.optimizer, *schedule, matrices)
            self.optimizer.build(self._variables)
            for prefix, factor in network.rate_factors:
                own = [weight for name, weight in self._weights.items() if name.startswith(prefix)]
                self.optimizer.scale_rate(own, factor)
            self.optimizer.compile_with(hardware.compiled)
            self._loss_scale = LossScale() if hardware.settings.dtype == "fp16" else None
            accumulating = options.accumulation_steps > 1
            self._sums = [_replica_zeros(v.shape) for v in self._variables if accumulating]
        self._gradients = hardware.compiled(self._compute_gradients)
        self._add = hardware.compiled(self._add_to_sums)
        self._clear = hardware.compiled(self._clear_sums)
        self._run_steps = hardware.host_function(self._steps)

    @property
    def step(self) -> int:
        return int(self.optimizer.iterations.numpy())

    def state(self) -> dict[str, Any]:
        """Everything that a resumed run needs, by checkpoint name."""
        state = {"global_step": self.optimizer.iterations, **named_weights(self.network)}
        for name, weight in self._weights.items():
            state |= {f"{name}/{kind}": m for kind, m in self.optimizer.state_of(weight).items()}
        if self._loss_scale:
            state["loss_scale/scale"] = self._loss_scale.scale
            state["loss_scale/good_steps"] = self._loss_scale.good_steps
        return state

    def weights_overflow(self) -> bool:
        """A step's own loss cannot tell, since it comes before the update."""
        return not all(np.abs(w.numpy()).max() < _LARGEST_WEIGHT for w in self._variables)

    def split(self, examples: Examples) -> Batch:
        """Batch: one step's examples to a stack of this worker's micro-batches."""
        loss_weights = {
            name: (values / max(values.sum(), 1e-5)).astype(np.float32)
            for name, values in self.network.weights_of(examples).items()
        }
        hardware = self.hardware
        count = hardware.replicas * self.options.accumulation_steps
        size = math.ceil(len(examples) / count)
        width = self.network.max_seq_length if hardware.static_shapes else None
        # Sharded by length, so that every replica gets about as many tokens.
        order = np.argsort(-examples.lengths, kind="stable")
        own = [i for i in range(count) if i % hardware.replicas in hardware.local_replicas]
        batches = []
        # Static shapes must be the same on all workers, so each packs every shard to learn them.
        for index in range(count) if width else own:
            shard = order[index::count]
            weights = {name: values[shard] for name, values in loss_weights.items()}
            batches.append(pack(examples.take(shard), size, weights, width))
        stacked = stack(batches)
        return tf.nest.map_structure(lambda array: array[own], stacked) if width else stacked

    def _compute_gradients(
        self, batch: Batch, seed: tf.Tensor, scale: tf.Tensor, *cached: Any
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Forward and backward, for one micro-batch. The gradients are of the scaled loss."""
        with tf.GradientTape() as tape:
            outputs = self.network(batch, layout_type=self.hardware.layout_type, seed=seed)
            loss = self._loss(outputs, batch, *cached)
            scaled = loss * scale
        # The tape cannot make zeros for a Keras variable that the step has not read.
        values = [variable.value for variable in self._variables]
        gradients = tape.gradient(scaled, values, unconnected_gradients="zero")
        return loss, [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _loss(self, outputs: Tensors, batch: Batch, *cached: Any) -> tf.Tensor:
        """This micro-batch's share of the step's loss."""
        losses = self.network.losses_of(outputs, batch)
        return tf.add_n([tf.reduce_sum(losses[n] * w) for n, w in batch.loss_weights.items()])

    def _cache(self, batches: Batch, index: tf.Tensor) -> tuple[Any, ...]:
        """What `_loss` needs to know of the step's other micro-batches."""
        return ()

    def _seed(self, micro_step: Any) -> tf.Tensor:
        """For dropout. It differs with the run's seed, the step, the micro-step and the replica."""
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)
        seed = tf.stack([self.options.seed, tf.cast(self.optimizer.iterations, tf.int32)])
        return fold_seed(seed, micro_step * self.hardware.replicas + replica)

    def _scale(self) -> tf.Tensor:
        return tf.convert_to_tensor(self._loss_scale.scale if self._loss_scale else 1.0)

    def _replica_step(self, batch: Batch, *cached: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Clip and step: `update` all-reduces the gradients, clips them, and gives their norm."""
        loss, gradients = self._gradients(batch, self._seed(0), self._scale(), *cached)
        return loss, self.optimizer.update(gradients, self._variables, self._scale())

    def _accumulate(self, batch: Batch, micro_step: tf.Tensor, *cached: Any) -> tf.Tensor:
        loss, gradients = self._gradients(batch, self._seed(micro_step), self._scale(), *cached)
        self._add(gradients)
        return loss

    def _add_to_sums(self, gradients: Sequence[tf.Tensor]) -> None:
        for total, gradient in zip(self._sums, gradients, strict=True):
            total.assign_add(gradient, read_value=False)

    def _clear_sums(self) -> None:
        for total in self._sums:
            total.assign(tf.zeros(total.shape), read_value=False)

    def _apply_accumulated(self) -> tf.Tensor:
        sums = [tf.identity(total) for total in self._sums]  # a bare read has no device
        norm = self.optimizer.update(sums, self._variables, self._scale())
        with tf.control_dependencies([norm]):
            self._clear()
        return norm

    def _step(self, batches: Batch, index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """One step on all replicas. Gives the loss, the gradient norm, and whether it diverged."""
        hardware, count = self.hardware, self.options.accumulation_steps
        run, cached = hardware.strategy.run, self._cache(batches, index)

        def body(micro_step: tf.Tensor, loss: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            batch = hardware.distribute(batches, index * count + micro_step)
            losses = run(self._accumulate, (batch, micro_step, *cached))
            return micro_step + 1, loss + hardware.total(losses)

        if count == 1:
            losses, norms = run(self._replica_step, (hardware.distribute(batches, index), *cached))
            loss = hardware.total(losses)
        else:
            _, loss = tf.while_loop(lambda i, _: i < count, body, (0, 0.0), parallel_iterations=1)
            norms = run(self._apply_accumulated)
        norm = hardware.strategy.experimental_local_results(norms)[0]
        finite = tf.math.is_finite(norm)
        return loss, norm, self._loss_scale.adapt(finite) if self._loss_scale else ~finite

    def _steps(self, batches: Batch, count: tf.Tensor, stop: tf.Tensor) -> tuple[tf.Tensor, ...]:
        def body(index: Any, total: Any, _: Any, diverged: Any) -> tuple[tf.Tensor, ...]:
            loss, norm, failed = self._step(batches, index)
            return index + 1, total + loss, norm, diverged | failed

        start = tf.constant(0), tf.constant(0.0), tf.constant(0.0), tf.constant(False)
        if self.options.steps_per_call == 1:
            _, *results = body(*start)
        else:
            _, *results = tf.while_loop(lambda i, *_: i < count, body, start, parallel_iterations=1)
        votes = self.hardware.strategy.run(lambda: tf.cast(stop, tf.float32))
        return *results, self.hardware.total(votes) > 0

    def run(self, updates: Sequence[Batch], stop_requested: bool = False) -> Outcome:
        """Takes one step for each result of `split`, in one call to the devices."""
        stacked = updates[0]
        if len(updates) > 1:
            stacked = tf.nest.map_structure(lambda a: a.reshape(-1, *a.shape[2:]), stack(updates))
        loss, norm, diverged, stop = self._run_steps(stacked, len(updates), int(stop_requested))
        return Outcome(float(loss) / len(updates), float(norm), bool(diverged), bool(stop))


def train(
    trainer: Trainer,
    stream: Stream,
    save: Callable[[], None],
    history: History,
    log_dir: str | None = None,
    evaluate: Callable[[], Mapping[str, float]] | None = None,
) -> None:
    """Trains from the trainer's step to the last. SIGTERM and Ctrl-C save, then raise."""
    options, step, smoothed, signals = trainer.options, trainer.step, math.nan, list[int]()
    last_saved, speed = step, _Speed()
    log_every = max(1, min(100, options.num_steps // 100))
    with (
        without_cpu_fusion(rewrites=False),
        on_stop_signals(functools.partial(_defer_signal, signals)),
        _tensorboard(log_dir) as log_scalars,
        ThreadPoolExecutor(1) as prefetcher,
        Progress("Training", options.num_steps, "steps", done=step) as progress,
    ):
        prefetched = prefetcher.submit(_next_batches, trainer, stream, step)
        while not options.is_finished(step, history):
            # Batch. The host packs the next ones while the devices work.
            batches, tokens = prefetched.result()
            step += len(batches)
            prefetched = prefetcher.submit(_next_batches, trainer, stream, step)

            # Forward, backward, clip, step.
            loss, norm, diverged, stop = trainer.run(batches, stop_requested=bool(signals))
            if diverged:
                raise _divergence(
                    f"The loss or its gradient is not finite at step {step}", last_saved
                )
            if not math.isfinite(smoothed):  # at first, and after a float16 overflow
                smoothed = loss
            smoothed += (loss - smoothed) * (1 - _LOSS_SMOOTHING ** len(batches))
            progress.set_postfix_str(f"loss {smoothed:.4f}{speed.after(tokens)}", refresh=False)
            progress.update(len(batches))
            if step % log_every < len(batches):
                history.losses[step] = smoothed
                rate = float(trainer.optimizer.learning_rate)
                log_scalars(step, {"loss": loss, "gradient_norm": norm, "learning_rate": rate})

            # Evaluate. With keep_best, the last step is a candidate too.
            is_due = options.evaluate_every and step % options.evaluate_every == 0
            if evaluate and (is_due or (options.keep_best and step == options.num_steps)):
                _check_weights(trainer, last_saved)
                history.evaluations[step] = scores = dict(evaluate())
                log_scalars(step, {f"eval/{name}": value for name, value in scores.items()})
                listed = ", ".join(f"{name} {value:.4g}" for name, value in sorted(scores.items()))
                log.info(f"Evaluation at step {step}: {listed}")

            # Save.
            is_due = step % options.save_every == 0 or options.best_step(history) == step
            if is_due or stop or options.is_finished(step, history):
                _check_weights(trainer, last_saved)
                save()
                last_saved = step
            if stop:
                message = f"Stopped and saved at step {step}. Run the same command to go on."
                raise Interrupted(message, signals[0] if signals else signal.SIGTERM)
    if step < options.num_steps:
        log.info(
            f"Stopped early: no better {options.best_metric} in {options.patience} evaluations."
        )


def _divergence(fault: str, last_saved: int) -> BertError:
    if not last_saved:
        return BertError(f"{fault}. No checkpoint was saved.\nLower --learning_rate.")
    return BertError(
        f"{fault}. Checkpoints up to step {last_saved} are kept.\nStart a run in a new "
        "--output_dir with a lower --learning_rate. Its --init_checkpoint can be one of those."
    )


def _check_weights(trainer: Trainer, last_saved: int) -> None:
    if trainer.weights_overflow():
        fault = f"After step {trainer.step}, some weights are not finite or have overflowed"
        raise _divergence(fault, last_saved)


class _Speed:
    """Real tokens a second on all workers, from the end of the first call, which traces."""

    def __init__(self) -> None:
        self._start, self._tokens = 0.0, 0

    def after(self, tokens: int) -> str:
        if not self._start:
            self._start = time.perf_counter()
            return ""
        self._tokens += tokens
        return f", {self._tokens / (time.perf_counter() - self._start):,.0f} tokens/s"


def _next_batches(trainer: Trainer, stream: Stream, first_step: int) -> tuple[list[Batch], int]:
    """Those of one call, and their count of tokens.

    A call ends where the host has work to do, or a static shape changes.
    """
    options = trainer.options
    end = min(first_step + options.steps_per_call, options.num_steps)
    for period in filter(None, (options.save_every, options.evaluate_every)):
        end = min(end, (first_step // period + 1) * period)
    batches, shapes, tokens = [], set(), 0
    for step in range(first_step, end):
        examples = stream.read(step * options.batch_size, options.batch_size)
        batch = trainer.split(examples)
        shapes.add(batch.tokens.token_ids.shape)
        if trainer.hardware.static_shapes and len(shapes) > 1:
            break
        batches.append(batch)
        tokens += len(examples.token_ids)
    return batches, tokens


def _defer_signal(received: list[int], number: int) -> None:
    """The first SIGTERM or Ctrl-C waits for the step to end. A second Ctrl-C interrupts at once."""
    if received and number == signal.SIGINT:
        raise KeyboardInterrupt
    received.append(number)


@contextlib.contextmanager
def _tensorboard(log_dir: str | None) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """A function that writes scalars, if there is a folder."""
    writer = tf.summary.create_noop_writer()
    if log_dir:
        writer = tf.summary.create_file_writer(log_dir, flush_millis=10_000)

    def log_scalars(step: int, scalars: Mapping[str, float]) -> None:
        with writer.as_default(step):
            for name, value in scalars.items():
                tf.summary.scalar(name, value)

    try:
        yield log_scalars
    finally:
        with contextlib.suppress(tf.errors.OpError):  # must not hide the fault that ended the run
            writer.close()


def _replica_zeros(shape: Sequence[int]) -> tf.Variable:
    """A variable of which each replica has its own."""
    own, summed = tf.VariableSynchronization.ON_READ, tf.VariableAggregation.SUM
    return tf.Variable(tf.zeros(shape), trainable=False, synchronization=own, aggregation=summed)


class LossScale:
    """Dynamic loss scaling, which keeps small float16 gradients from underflowing."""

    def __init__(self) -> None:
        self.scale = tf.Variable(_INITIAL_LOSS_SCALE, trainable=False)
        self.good_steps = tf.Variable(0, trainable=False)

    def adapt(self, finite: tf.Tensor) -> tf.Tensor:
        """Halves after an overflow, doubles after many good steps. True if halving cannot help."""
        diverged = ~finite & (self.scale <= 1)
        good_steps = tf.where(finite, self.good_steps + 1, 0)
        factor = tf.where(finite, tf.where(good_steps == _STEPS_BEFORE_DOUBLING, 2.0, 1.0), 0.5)
        self.scale.assign(tf.maximum(self.scale * factor, 1.0))
        self.good_steps.assign(good_steps % _STEPS_BEFORE_DOUBLING)
        return diverged
