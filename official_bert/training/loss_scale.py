"""Dynamic loss scaling, which keeps small float16 gradients from rounding to zero."""

import tensorflow as tf

_INITIAL_SCALE = 2.0**15
_STEPS_BEFORE_DOUBLING = 1000


class LossScale:
    def __init__(self) -> None:
        self.scale = tf.Variable(_INITIAL_SCALE, trainable=False)
        self.good_steps = tf.Variable(0, trainable=False)

    def adapt(self, finite: tf.Tensor) -> tf.Tensor:
        """Halves after an overflow and doubles after a calm spell. True if halving cannot help."""
        hopeless = ~finite & (self.scale <= 1)
        good_steps = tf.where(finite, self.good_steps + 1, 0)
        factor = tf.where(finite, tf.where(good_steps == _STEPS_BEFORE_DOUBLING, 2.0, 1.0), 0.5)
        self.scale.assign(tf.maximum(self.scale * factor, 1.0))
        self.good_steps.assign(good_steps % _STEPS_BEFORE_DOUBLING)
        return hopeless
