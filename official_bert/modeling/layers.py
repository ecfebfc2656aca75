"""Dropout, activations, and the small layers, which give their weights' checkpoint names."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from official_bert.batching.layouts import custom_gradient
from official_bert.modeling.config import BertConfig
from official_bert.tf_private import is_tracing_for_xla

# Two int32 values that decide every dropout mask of one forward pass; None turns dropout off.
# Being stateless, the masks are the same after a resume and when activations are recomputed.
Seed: TypeAlias = tf.Tensor | None

# While a network is traced for another runtime: that one's own `gelu`, `dense` and `layer_norm`.
foreign_ops: contextvars.ContextVar[Any] = contextvars.ContextVar("foreign_ops", default=None)


def _on_host() -> contextlib.AbstractContextManager[Any]:
    """Where seeds are made. A GPU reads them from host memory, and would wait to copy each back."""
    return contextlib.nullcontext() if is_tracing_for_xla() else tf.device("CPU:0")


def split_seed(seed: Seed, count: int) -> list[Seed]:
    with _on_host():
        return [None] * count if seed is None else tf.unstack(tf.random.split(seed, count))


def fold_seed(seed: tf.Tensor, number: Any) -> tf.Tensor:
    """Another seed for each int32 `number`."""
    with _on_host():
        return tf.random.fold_in(seed, number)


def _kept(values: tf.Tensor, rate: float, seed: tf.Tensor) -> tf.Tensor:
    # Random numbers are most of the cost, so each one is cut into two of 16 bits.
    count = tf.size(values)
    bits = tf.random.stateless_uniform([(count + 1) // 2], seed, None, None, tf.int32)
    draws = tf.reshape(tf.reshape(tf.bitcast(bits, tf.int16), [-1])[:count], tf.shape(values))
    return draws >= int(rate * 2**16) - 2**15


def dropout(values: tf.Tensor, rate: float, seed: Seed) -> tf.Tensor:
    if seed is None or not rate:
        return values
    return values * (tf.cast(_kept(values, rate, seed), values.dtype) * (1 / (1 - rate)))


def _lean_dropout(values: tf.Tensor, rate: float, seed: Seed) -> tf.Tensor:
    """`dropout`, a little slower, whose gradient keeps a byte for each value and not a float."""
    if seed is None or not rate:
        return values
    return tf.where(_kept(values, rate, seed), values * (1 / (1 - rate)), tf.cast(0, values.dtype))


def gelu_erf(values: tf.Tensor) -> tf.Tensor:
    if ops := foreign_ops.get():
        return ops.gelu(values, "erf")
    return 0.5 * values * (1 + tf.math.erf(values * 0.5**0.5))


def gelu_tanh(values: tf.Tensor) -> tf.Tensor:
    if ops := foreign_ops.get():
        return ops.gelu(values, "tanh")
    return tf.nn.gelu(values, approximate=True)


def activation(
    config: BertConfig, training: bool = False, name: str | None = None
) -> Callable[[tf.Tensor], tf.Tensor]:
    """The activation of this `name`, or else the config's `hidden_act`."""
    gelu = gelu_erf if config.gelu_form == "erf" else gelu_tanh
    if training:
        gelu = _training_gelu_erf if config.gelu_form == "erf" else _training_gelu_tanh
    by_name = {"gelu": gelu, "relu": tf.nn.relu, "tanh": tf.tanh, "linear": tf.identity}
    return by_name[name or config.hidden_act]


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """[N] class ids and [N, classes] logits to [N] losses."""
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


# Training uses the next four. Their hand-written gradients make fewer passes over memory and keep
# fewer tensors. Prediction uses the plain forms, which converters recognise.
_TANH_SCALE, _TANH_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def _gated(values: Any, gate: Any, slope: Any) -> tuple[tf.Tensor, Callable[..., Any]]:
    """The slope is computed first, so that it is the only tensor kept for the gradient."""
    with tf.control_dependencies([slope]):
        return values * gate, lambda upstream: slope * upstream


@custom_gradient
def _training_gelu_erf(values: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    gate = tf.math.erf(values * math.sqrt(0.5)) * 0.5 + 0.5
    density = tf.exp(tf.square(values) * -0.5 - 0.5 * math.log(2 * math.pi))
    return _gated(values, gate, density * values + gate)


@custom_gradient
def _training_gelu_tanh(values: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    gate = tf.sigmoid((tf.square(values) * (_TANH_SCALE * _TANH_CUBIC) + _TANH_SCALE) * values)
    inner = (values * values * (3 * _TANH_SCALE * _TANH_CUBIC) + _TANH_SCALE) * values
    return _gated(values, gate, tf.raw_ops.SigmoidGrad(y=gate, dy=inner) + gate)


def _column_sums(matrix: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.BiasAddGrad(out_backprop=matrix)  # five times as fast as reduce_sum


def _training_layer_norm(
    values: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, epsilon: float
) -> tf.Tensor:
    """`values` is float32 [N, size]."""

    @custom_gradient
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


class Part(keras.layers.Layer):
    """A layer that makes its weights at once, and names them as the 2018 checkpoints do."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.built = True

    def parts(self) -> Mapping[str, Any]:
        """Weights and layers by their name within this layer. An empty name adds no level.

        None stands for a part that the config leaves out.
        """
        raise NotImplementedError

    def add_matrix(self, name: str, shape: tuple[int, ...], stddev: float) -> keras.Variable:
        initializer = keras.initializers.TruncatedNormal(stddev=stddev) if stddev else "zeros"
        return self.add_weight(name=name, shape=shape, initializer=initializer, autocast=False)

    def add_vector(self, name: str, size: int, initializer: str = "zeros") -> keras.Variable:
        return self.add_weight(name=name, shape=(size,), initializer=initializer, autocast=False)


def named_weights(layer: Any, prefix: str = "") -> dict[str, keras.Variable]:
    """Every weight of a layer, by its checkpoint name."""
    weights: dict[str, keras.Variable] = {}
    for name, part in layer.parts().items():
        if part is None:
            continue
        path = "/".join(filter(None, (prefix, name)))
        weights |= {path: part} if isinstance(part, keras.Variable) else named_weights(part, path)
    return weights


class Dense(Part):
    def __init__(
        self, inputs: int, outputs: int, config: BertConfig, use_bias: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.kernel = self.add_matrix("kernel", (inputs, outputs), config.initializer_range)
        self.bias = self.add_vector("bias", outputs) if use_bias and config.has_biases else None
        self.adapter: Any = None  # see `lora.py`

    def parts(self) -> Mapping[str, Any]:
        return {"kernel": self.kernel, "bias": self.bias, "lora": self.adapter}

    def call(self, values: tf.Tensor) -> tf.Tensor:
        if ops := foreign_ops.get():
            return ops.dense(values, self.kernel, self.bias)
        product = tf.matmul(values, tf.cast(self.kernel, values.dtype))
        if self.adapter is not None:
            product += self.adapter(values)
        if self.bias is None:
            return product
        return tf.nn.bias_add(product, tf.cast(self.bias, values.dtype))


class LayerNorm(Part):
    def __init__(self, config: BertConfig, size: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon, size = config.layer_norm_eps, size or config.hidden_size
        self.gamma = self.add_vector("gamma", size, "ones")
        self.beta = self.add_vector("beta", size) if config.has_biases else None

    def parts(self) -> Mapping[str, Any]:
        return {"gamma": self.gamma, "beta": self.beta}

    def call(self, values: tf.Tensor, *, seed: Seed = None) -> tf.Tensor:
        """Over the last dimension, in float32 whatever the type of `values`."""
        beta = tf.zeros(self.gamma.shape) if self.beta is None else self.beta
        if ops := foreign_ops.get():
            return ops.layer_norm(values, self.gamma, beta, self.epsilon)
        wide = tf.cast(values, tf.float32)
        if seed is not None:
            return tf.cast(_training_layer_norm(wide, self.gamma, beta, self.epsilon), values.dtype)
        centred = wide - tf.reduce_mean(wide, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        unit = centred * tf.math.rsqrt(variance + self.epsilon)
        return tf.cast(unit * self.gamma + beta, values.dtype)


class ResidualOutput(Part):
    """How attention and the feed-forward layer both end: dense, dropout, add, LayerNorm."""

    def __init__(self, inputs: int, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dropout_rate = config.hidden_dropout_prob
        self.dense = Dense(inputs, config.hidden_size, config, name="dense")
        self.norm = LayerNorm(config, name="layer_norm")

    def parts(self) -> Mapping[str, Any]:
        return {"dense": self.dense, "LayerNorm": self.norm}

    def call(self, values: tf.Tensor, residual: tf.Tensor, *, seed: Seed) -> tf.Tensor:
        # Under LoRA, activations are most of the memory.
        drop = dropout if self.dense.kernel.trainable else _lean_dropout
        dropped = drop(self.dense(values), self.dropout_rate, seed)
        return self.norm(dropped + residual, seed=seed)


class Projection(Part):
    """The classifier, span and next-sentence head. Its matrix is [outputs, hidden], as in 2018."""

    def __init__(self, inputs: int, outputs: int, stddev: float = 0.02, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.matrix = self.add_matrix("output_weights", (outputs, inputs), stddev)
        self.bias = self.add_vector("output_bias", outputs)

    def parts(self) -> Mapping[str, Any]:
        return {"output_weights": self.matrix, "output_bias": self.bias}

    def call(self, hidden: tf.Tensor) -> tf.Tensor:
        product = tf.matmul(tf.cast(hidden, tf.float32), self.matrix, transpose_b=True)
        return tf.nn.bias_add(product, self.bias)
