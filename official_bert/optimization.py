"""The 2018 optimizer and learning-rate schedule, LAMB for large batches, and Muon."""

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from official_bert.settings import OptimizerSettings

__all__ = ["AdamWeightDecayOptimizer", "LambOptimizer", "WarmupLinearDecay", "create_optimizer"]

_UNDECAYED_NAMES = ("bias", "gamma", "beta", "LayerNorm", "layer_norm")
# From this many numbers on, a weight's update is worth compiling into fewer passes over memory.
_LEAST_COMPILED_SIZE = 1 << 20
_MUON_MOMENTUM = 0.95
_MUON_STEP_SIZE = 0.2  # the root mean square of an update at a rate of 1, about that of AdamW

_Slot = tuple[Any, ...]  # a weight and then its moments, as TensorFlow variables
_Update = tuple[_Slot, tf.Tensor, bool]  # with its gradient, and whether the weight decays


@keras.saving.register_keras_serializable("official_bert")
class WarmupLinearDecay(keras.optimizers.schedules.LearningRateSchedule):
    """Rises from 0, then joins the line that falls from `peak` at step 0 to 0 at the last step."""

    def __init__(self, peak: float, num_train_steps: int, num_warmup_steps: int) -> None:
        self.peak = peak
        self.num_train_steps = num_train_steps
        self.num_warmup_steps = num_warmup_steps

    def __call__(self, step: Any) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        rising = step / max(self.num_warmup_steps, 1)
        falling = tf.maximum(1 - step / max(self.num_train_steps, 1), 0.0)
        return self.peak * tf.where(step < self.num_warmup_steps, rising, falling)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))


class WarmupStableDecay(WarmupLinearDecay):
    """Rises from 0 to `peak`, stays there, and falls to 0 over the last `num_decay_steps`."""

    def __init__(
        self, peak: float, num_train_steps: int, num_warmup_steps: int, num_decay_steps: int
    ) -> None:
        super().__init__(peak, num_train_steps, num_warmup_steps)
        self.num_decay_steps = num_decay_steps

    def __call__(self, step: Any) -> tf.Tensor:
        step = tf.cast(step, tf.float32)
        rising = tf.where(step < self.num_warmup_steps, step / max(self.num_warmup_steps, 1), 1.0)
        falling = (self.num_train_steps - step) / max(self.num_decay_steps, 1)
        return self.peak * tf.clip_by_value(falling, 0.0, rising)


class _Step(NamedTuple):
    number: tf.Tensor  # from 1
    finite: tf.Tensor
    gradient_factor: tf.Tensor
    rate: tf.Tensor
    beta_1: tf.Tensor
    beta_2: tf.Tensor
    # Made once, since each op that a weight adds to the graph lengthens the start of a run.
    zero: tf.Tensor
    epsilon: tf.Tensor
    kept: tf.Tensor  # of a weight that decays

    def clipped(self, gradient: tf.Tensor) -> tf.Tensor:
        return tf.math.multiply_no_nan(gradient, self.gradient_factor)

    def advance_moments(self, m: Any, v: Any, gradient: tf.Tensor) -> tuple[Any, Any]:
        gradient = self.clipped(gradient)
        return (
            m.assign(self.beta_1 * m + (1 - self.beta_1) * gradient),
            v.assign(self.beta_2 * v + (1 - self.beta_2) * tf.square(gradient)),
        )


class _Variables:
    """What an optimizer was built on. As its own attributes, Keras would track and save these."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self.all = list(variables)
        self.indices = {_tensorflow_variable(v).ref(): i for i, v in enumerate(variables)}
        # Not shared between optimizers: a trace fails once the variables it first saw are freed.
        self.compiled_adam = tf.function(_adam, jit_compile=True, autograph=False)
        self.compiled_step: Callable[..., tf.Tensor] | None = None
        self.rate_factors: dict[Any, float] = {}  # by a variable's reference, where it is not 1


def _adam(
    weight: Any, m: Any, v: Any, gradient: tf.Tensor, step: _Step, decay: float, epsilon: float
) -> None:
    mean, square = step.advance_moments(m, v, gradient)
    weight.assign_sub(step.rate * (mean / (tf.sqrt(square) + epsilon) + decay * weight))


@keras.saving.register_keras_serializable("official_bert")
class AdamWeightDecayOptimizer(keras.optimizers.Optimizer):
    """Adam as the 2018 release had it, which Keras's AdamW is not.

    There is no bias correction. Gradients are summed over replicas and then clipped to a global
    norm. Biases and LayerNorm do not decay. An update whose gradient is not finite changes nothing.
    """

    def __init__(
        self,
        learning_rate: Any,
        weight_decay_rate: float = 0.01,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-6,
        max_gradient_norm: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate=learning_rate, name=name)
        self.weight_decay_rate = weight_decay_rate
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self.max_gradient_norm = max_gradient_norm
        self._built_on = _Variables([])

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._built_on = _Variables(variables)
            self._m = [self.add_variable_from_reference(v, "adam_m") for v in variables]
            self._v = [self.add_variable_from_reference(v, "adam_v") for v in variables]

    def moments(self, variable: keras.Variable) -> tuple[keras.Variable, keras.Variable]:
        """The running means of a weight's gradient and of its square."""
        index = self._built_on.indices[_tensorflow_variable(variable).ref()]
        return self._m[index], self._v[index]

    def state_of(self, variable: keras.Variable) -> dict[str, keras.Variable]:
        """A weight's moments, by the endings of their checkpoint names."""
        return dict(zip(("adam_m", "adam_v"), self.moments(variable), strict=True))

    def scale_rate(self, variables: Sequence[keras.Variable], factor: float) -> None:
        """After `build`, gives these weights a multiple of the learning rate."""
        self._built_on.rate_factors |= {variable.value.ref(): factor for variable in variables}

    def compile_with(self, compiler: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
        """After `build`, makes all that follows the sum over replicas one compiled function."""
        self._built_on.compiled_step = compiler(self._step)

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        self.update(grads, trainable_variables or self._built_on.all)

    def update(
        self, gradients: Sequence[Any], variables: Sequence[Any], loss_scale: Any = 1.0
    ) -> tf.Tensor:
        """One step, from one replica's gradients of the scaled loss. Returns the gradient norm."""
        with tf.init_scope():
            self.build(variables)
        pairs = [(g, v) for g, v in zip(gradients, variables, strict=True) if g is not None]
        dense = [tf.convert_to_tensor(gradient) for gradient, _ in pairs]
        context = tf.distribute.get_replica_context()
        if context.num_replicas_in_sync > 1:
            dense = context.all_reduce("SUM", dense)
        slots = [self._slot(variable) for _, variable in pairs]
        decays = [not any(name in v.name for name in _UNDECAYED_NAMES) for _, v in pairs]
        factors = [self._built_on.rate_factors.get(slot[0].ref(), 1.0) for slot in slots]

        def on_each_device(strategy: tf.distribute.Strategy, gradients: Any, scale: Any) -> Any:
            def update_copies(_: Any, *arguments: Any) -> tf.Tensor:
                step: Callable[..., tf.Tensor] = self._built_on.compiled_step or self._step
                return step(*arguments, decays, factors)

            number = tf.cast(self.iterations, tf.float32) + 1
            rate = tf.cast(self.learning_rate, tf.float32)
            arguments = slots, gradients, scale, number, rate
            norms = strategy.extended.update(slots[0][0], update_copies, arguments, group=False)
            self.iterations.value.assign_add(1)
            return norms[0]

        return context.merge_call(on_each_device, args=(dense, loss_scale))

    def _slot(self, variable: Any) -> _Slot:
        return _tensorflow_variable(variable), *(m.value for m in self.state_of(variable).values())

    def _step(
        self,
        slots: Sequence[_Slot],
        gradients: Sequence[tf.Tensor],
        loss_scale: Any,
        number: tf.Tensor,
        rate: tf.Tensor,
        decays: Sequence[bool],
        rate_factors: Sequence[float],
    ) -> tf.Tensor:
        """Clips the summed gradients, and updates one device's copy of every weight."""
        norm = tf.linalg.global_norm(gradients) / loss_scale
        finite = tf.math.is_finite(norm)
        factor = 1 / (tf.maximum(1.0, norm / self.max_gradient_norm) * loss_scale)
        # Skip the update when the gradient is not finite: zero rate, and moments kept as is.
        rate = tf.where(finite, rate, 0.0)
        step = _Step(
            number=number,
            finite=finite,
            gradient_factor=tf.where(finite, factor, 0.0),
            rate=rate,
            beta_1=tf.where(finite, self.beta_1, 1.0),
            beta_2=tf.where(finite, self.beta_2, 1.0),
            zero=tf.constant(0.0),
            epsilon=tf.constant(self.epsilon, tf.float32),
            kept=1 - rate * self.weight_decay_rate,
        )
        updates = list(zip(slots, gradients, decays, strict=True))
        for times in sorted(set(rate_factors)):
            own = [each for each, f in zip(updates, rate_factors, strict=True) if f == times]
            kept = 1 - rate * times * self.weight_decay_rate
            self._update_weights(own, step._replace(rate=rate * times, kept=kept))
        return norm

    def _update_weights(self, updates: Sequence[_Update], step: _Step) -> None:
        for (weight, m, v), gradient, decays in updates:
            self._update_weight(weight, m, v, gradient, step, decays)

    def _update_weight(
        self, weight: Any, m: Any, v: Any, gradient: tf.Tensor, step: _Step, decays: bool
    ) -> None:
        decay = self.weight_decay_rate if decays else 0.0
        alone_on_cpu = "CPU" in weight.device and not tf.distribute.has_strategy()
        if alone_on_cpu and weight.shape.num_elements() >= _LEAST_COMPILED_SIZE:
            self._built_on.compiled_adam(weight, m, v, gradient, step, decay, self.epsilon)
            return
        if decay:
            weight.assign(weight * step.kept, read_value=False)
        # With both powers at zero, the fused kernel leaves out bias correction.
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
            m=m.handle,
            v=v.handle,
            beta1_power=step.zero,
            beta2_power=step.zero,
            lr=step.rate,
            beta1=step.beta_1,
            beta2=step.beta_2,
            epsilon=step.epsilon,
            grad=step.clipped(gradient),
        )

    def get_config(self) -> dict[str, Any]:
        own = ("weight_decay_rate", "beta_1", "beta_2", "epsilon", "max_gradient_norm", "name")
        rate = super().get_config()["learning_rate"]
        return {"learning_rate": rate, **{name: getattr(self, name) for name in own}}


@keras.saving.register_keras_serializable("official_bert")
class LambOptimizer(AdamWeightDecayOptimizer):
    """LAMB (You et al., 2020): bias-corrected Adam, with each matrix's step scaled to its norm."""

    def _update_weight(
        self, weight: Any, m: Any, v: Any, gradient: tf.Tensor, step: _Step, decays: bool
    ) -> None:
        mean, square = step.advance_moments(m, v, gradient)
        mean = mean / (1 - self.beta_1**step.number)
        square = square / (1 - self.beta_2**step.number)
        direction = mean / (tf.sqrt(square) + self.epsilon)
        if decays:
            direction += self.weight_decay_rate * weight
            weight_norm, direction_norm = tf.norm(weight), tf.norm(direction)
            nonzero = (weight_norm > 0) & (direction_norm > 0)
            direction *= tf.where(nonzero, weight_norm / direction_norm, 1.0)
        weight.assign_sub(step.rate * direction, read_value=False)


class MuonOptimizer(AdamWeightDecayOptimizer):
    """Muon (Jordan et al., 2024) for `matrices`, and AdamW for all other weights.

    A matrix moves along its Nesterov momentum, with every singular value set near 1. That step is
    scaled to the size of AdamW's (Liu et al., 2025), so that one learning rate serves both.
    """

    def __init__(self, learning_rate: Any, matrices: Sequence[Any], **adam: Any) -> None:
        super().__init__(learning_rate, **adam)
        self._matrices = _Variables(matrices)

    def _is_matrix(self, variable: Any) -> bool:
        return _tensorflow_variable(variable).ref() in self._matrices.indices

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if not self.built:
            super().build([v for v in variables if not self._is_matrix(v)])
            self._momenta = [
                self.add_variable_from_reference(matrix, "muon_m") for matrix in self._matrices.all
            ]

    def state_of(self, variable: keras.Variable) -> dict[str, keras.Variable]:
        if not self._is_matrix(variable):
            return super().state_of(variable)
        return {"muon_m": self._momenta[self._matrices.indices[variable.value.ref()]]}

    def _update_weights(self, updates: Sequence[_Update], step: _Step) -> None:
        super()._update_weights([update for update in updates if len(update[0]) == 3], step)
        beta = tf.where(step.finite, _MUON_MOMENTUM, 1.0)
        by_shape = collections.defaultdict(list)
        for (weight, momentum), gradient, _ in (u for u in updates if len(u[0]) == 2):
            gradient = step.clipped(gradient)
            direction = gradient + beta * momentum.assign(beta * momentum + gradient)
            by_shape[tuple(weight.shape)].append((weight, direction))
        for shape, pairs in by_shape.items():
            weights, directions = zip(*pairs, strict=True)
            size = step.rate * (_MUON_STEP_SIZE * math.sqrt(max(shape)))
            moves = tf.unstack(size * _orthogonalize(tf.stack(directions)))
            for weight, move in zip(weights, moves, strict=True):
                weight.assign(step.kept * weight - move, read_value=False)


def _orthogonalize(matrices: tf.Tensor) -> tf.Tensor:
    """[N, rows, columns]. Five Newton-Schulz steps take singular values to between 0.7 and 1.2."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    linear = 3.4445 * tf.eye(min(matrices.shape[1:]))
    x = tf.math.l2_normalize(matrices, (1, 2), epsilon=1e-20)
    for _ in range(5):
        gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)  # the smaller one
        factor = linear + gram @ (2.0315 * gram) - 4.7750 * gram
        x = x @ factor if is_tall else factor @ x
    return x


def _tensorflow_variable(variable: Any) -> tf.Variable:
    return variable.value if isinstance(variable, keras.Variable) else variable


def create_optimizer(
    init_lr: float, num_train_steps: int, num_warmup_steps: int, optimizer: str = "adamw"
) -> AdamWeightDecayOptimizer:
    """The 2018 optimizer, or "lamb", on the 2018 schedule. It works in Keras's `fit`."""
    kind = {"adamw": AdamWeightDecayOptimizer, "lamb": LambOptimizer}[optimizer]
    return kind(WarmupLinearDecay(init_lr, num_train_steps, num_warmup_steps or 0))


def from_settings(
    settings: OptimizerSettings,
    peak: float,
    num_steps: int,
    num_warmup_steps: int,
    matrices: Sequence[keras.Variable],
) -> AdamWeightDecayOptimizer:
    """`matrices` are the weights that Muon would train."""
    schedule = WarmupLinearDecay(peak, num_steps, num_warmup_steps)
    if settings.lr_schedule == "wsd":
        num_decay_steps = round(num_steps * settings.decay_proportion)
        schedule = WarmupStableDecay(peak, num_steps, num_warmup_steps, num_decay_steps)
    adam: dict[str, Any] = {
        "weight_decay_rate": settings.weight_decay,
        "beta_1": settings.adam_beta1,
        "beta_2": settings.adam_beta2,
        "epsilon": settings.adam_epsilon,
        "max_gradient_norm": settings.max_grad_norm or math.inf,
    }
    if settings.optimizer == "muon":
        return MuonOptimizer(schedule, matrices, **adam)
    kind = LambOptimizer if settings.optimizer == "lamb" else AdamWeightDecayOptimizer
    return kind(schedule, **adam)
