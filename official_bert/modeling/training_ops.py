"""GELU and LayerNorm with hand-written gradients, for training.

They give the values of their twins in `ops.py`, in fewer passes over memory and with fewer tensors
kept for the way back. Prediction uses the plain forms, which converters know.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

_TANH_SCALE, _TANH_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


@tf.custom_gradient
def gelu_erf(values: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    gate = tf.math.erf(values * math.sqrt(0.5)) * 0.5 + 0.5

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([upstream]):  # or it is computed early, and kept
            density = tf.exp(tf.square(values) * -0.5 - 0.5 * math.log(2 * math.pi))
        return (density * values + gate) * upstream

    return values * gate, gradient


@tf.custom_gradient
def gelu_tanh(values: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    gate = tf.sigmoid((tf.square(values) * (_TANH_SCALE * _TANH_CUBIC) + _TANH_SCALE) * values)

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([upstream]):
            slope = (values * values * (3 * _TANH_SCALE * _TANH_CUBIC) + _TANH_SCALE) * values
        return (tf.raw_ops.SigmoidGrad(y=gate, dy=slope) + gate) * upstream

    return values * gate, gradient


def _column_sums(matrix: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.BiasAddGrad(out_backprop=matrix)  # five times as fast as reduce_sum


def layer_norm(values: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Of float32 [N, size]."""

    @tf.custom_gradient
    def normalise(values: Any, gamma: Any, beta: Any) -> tuple[tf.Tensor, Callable[..., Any]]:
        centred = values - tf.reduce_mean(values, -1, keepdims=True)
        scale = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + epsilon)
        unit = centred * scale

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            upstream = tf.convert_to_tensor(upstream)
            along, mean_weights = upstream * unit, gamma[:, None] / values.shape[-1]
            inner = upstream * gamma - upstream @ mean_weights - unit * (along @ mean_weights)
            return inner * scale, _column_sums(along), _column_sums(upstream)

        return unit * gamma + beta, gradient

    return normalise(values, tf.convert_to_tensor(gamma), tf.convert_to_tensor(beta))
