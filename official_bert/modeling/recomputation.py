"""Gradient checkpointing: a block keeps only its input, and runs again for its gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from official_bert.batching.layouts import custom_gradient

Step = Callable[[tf.Tensor], tf.Tensor]


def recomputed(step: Step, weights: Sequence[keras.Variable]) -> Step:
    """`tf.recompute_grad` for a step that reads these weights, but a dropped model is freed.

    The weights go in as tensors. TensorFlow would otherwise register the variables for good.
    """

    def run(hidden: tf.Tensor, *values: tf.Tensor) -> tf.Tensor:
        with keras.StatelessScope(list(zip(weights, values, strict=True))):
            return step(hidden)

    @custom_gradient
    def forward(hidden: tf.Tensor, *values: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def gradient(upstream: tf.Tensor) -> list[tf.Tensor | None]:
            upstream = tf.convert_to_tensor(upstream)
            # A zero that waits for `upstream`. Without it, a compiler reuses the first pass.
            zero = tf.minimum(tf.reduce_sum(tf.abs(upstream[:1, :1])), 0)
            inputs = [hidden + tf.cast(zero, hidden.dtype), *values]
            wanted = [True, *(weight.trainable for weight in weights)]
            with tf.GradientTape() as tape:
                tape.watch([each for each, trains in zip(inputs, wanted, strict=True) if trains])
                output = run(*inputs)
            return tape.gradient(output, inputs, upstream)

        return run(*map(tf.stop_gradient, (hidden, *values))), gradient

    return lambda hidden: forward(hidden, *map(tf.convert_to_tensor, weights))
