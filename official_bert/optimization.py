"""The 2018 optimizer and learning-rate schedule, and LAMB for large batches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

__all__ = ["AdamWeightDecayOptimizer", "LambOptimizer", "WarmupLinearDecay", "create_optimizer"]

_UNDECAYED_NAMES = ("bias", "gamma", "beta", "LayerNorm", "layer_norm")
# From this many numbers on, a weight's update is worth compiling into fewer passes over memory.
_LEAST_COMPILED_SIZE = 1 << 20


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


class _Step(NamedTuple):
    number: tf.Tensor  # from 1
    gradient_factor: tf.Tensor
    rate: tf.Tensor
    beta_1: tf.Tensor
    beta_2: tf.Tensor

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
        norm = tf.linalg.global_norm(dense) / loss_scale
        finite = tf.math.is_finite(norm)
        factor = 1 / (tf.maximum(1.0, norm / self.max_gradient_norm) * loss_scale)

        def update_all(strategy: tf.distribute.Strategy, gradients: Any, *scalars: Any) -> None:
            finite, factor = (strategy.experimental_local_results(s)[0] for s in scalars)
            # Skip the update when the gradient is not finite: zero rate, and moments kept as is.
            step = _Step(
                number=tf.cast(self.iterations, tf.float32) + 1,
                gradient_factor=tf.where(finite, factor, 0.0),
                rate=tf.where(finite, tf.cast(self.learning_rate, tf.float32), 0.0),
                beta_1=tf.where(finite, self.beta_1, 1.0),
                beta_2=tf.where(finite, self.beta_2, 1.0),
            )
            for gradient, (_, variable) in zip(gradients, pairs, strict=True):
                m, v = self.moments(variable)
                decays = not any(name in variable.name for name in _UNDECAYED_NAMES)
                strategy.extended.update(
                    _tensorflow_variable(variable),
                    self._update_weight,
                    args=(m.value, v.value, gradient, step),
                    kwargs={"decay": self.weight_decay_rate if decays else 0.0},
                    group=False,
                )
            self.iterations.value.assign_add(1)

        context.merge_call(update_all, args=(dense, finite, factor))
        return norm

    def _update_weight(
        self, weight: Any, m: Any, v: Any, gradient: tf.Tensor, step: _Step, decay: float
    ) -> None:
        alone_on_cpu = "CPU" in weight.device and not tf.distribute.has_strategy()
        if alone_on_cpu and weight.shape.num_elements() >= _LEAST_COMPILED_SIZE:
            self._built_on.compiled_adam(weight, m, v, gradient, step, decay, self.epsilon)
            return
        if decay:
            weight.assign(weight * (1 - step.rate * decay), read_value=False)
        # With both powers at zero, the fused kernel leaves out bias correction.
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
            m=m.handle,
            v=v.handle,
            beta1_power=0.0,
            beta2_power=0.0,
            lr=step.rate,
            beta1=step.beta_1,
            beta2=step.beta_2,
            epsilon=self.epsilon,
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
        self, weight: Any, m: Any, v: Any, gradient: tf.Tensor, step: _Step, decay: float
    ) -> None:
        mean, square = step.advance_moments(m, v, gradient)
        mean = mean / (1 - self.beta_1**step.number)
        square = square / (1 - self.beta_2**step.number)
        direction = mean / (tf.sqrt(square) + self.epsilon)
        if decay:
            direction += decay * weight
            weight_norm, direction_norm = tf.norm(weight), tf.norm(direction)
            nonzero = (weight_norm > 0) & (direction_norm > 0)
            direction *= tf.where(nonzero, weight_norm / direction_norm, 1.0)
        weight.assign_sub(step.rate * direction, read_value=False)


def _tensorflow_variable(variable: Any) -> tf.Variable:
    return variable.value if isinstance(variable, keras.Variable) else variable


def create_optimizer(
    init_lr: float, num_train_steps: int, num_warmup_steps: int, optimizer: str = "adamw"
) -> AdamWeightDecayOptimizer:
    """The 2018 optimizer, or "lamb", on the 2018 schedule. It works in Keras's `fit`."""
    kind = {"adamw": AdamWeightDecayOptimizer, "lamb": LambOptimizer}[optimizer]
    return kind(WarmupLinearDecay(init_lr, num_train_steps, num_warmup_steps or 0))
