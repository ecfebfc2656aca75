"""Any network as an ONNX graph.

The network is traced as it runs in TensorFlow, and tf2onnx translates the ops, so no family or
head has code here. Weights are inputs during the trace, which keeps the translation small and fast.
"""

import collections
import contextvars
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from official_bert.batching.layouts import MASKED_SCORE, Batch, CompactLayout, TokenBatch
from official_bert.checkpoints.formats.onnx_folder import CONTRIB_DOMAIN, INPUT_NAMES, INT8_PRODUCT
from official_bert.errors import BertError, log
from official_bert.modeling import layers
from official_bert.modeling.heads import Network

# 20 brings Gelu. tf2onnx stops at 18, and the operators that it writes mean the same in both.
_OPSET, _TRANSLATED_OPSET, _IR_VERSION = 20, 18, 9
# Without VNNI, x86 adds two products of bytes in 16 bits, which larger weights could overflow.
_LARGEST_KERNEL_BYTE = 63
_TINY = 1e-12  # the scale of a row of zeros

Arrays = dict[str, np.ndarray]


class RowLayout(CompactLayout):
    """One sequence a row, so a row's queries all see the same keys."""

    allows_loops = False

    def _set_grid(self, sequence_ids: tf.Tensor) -> None:
        super()._set_grid(sequence_ids)
        bias = tf.where(sequence_ids > 0, 0.0, MASKED_SCORE)
        self.attention_bias = tf.expand_dims(tf.expand_dims(bias, 1), 1)


def _quantized(values: np.ndarray, axis: int, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """A matrix as int8, and the scales that restore it. They are equal along `axis`."""
    scales = np.maximum(np.abs(values).max(axis, keepdims=True) / largest, _TINY)
    return np.rint(values / scales).astype(np.int8), scales


def _operator(
    op_type: str, inputs: Sequence[Any], shape: Any, dtype: Any = tf.float32, **attributes: Any
) -> tf.Tensor:
    """Holds the place of an ONNX operator in a TensorFlow graph, until `_fill_in` reads it."""
    token = json.dumps([op_type, attributes])
    inputs = list(map(tf.convert_to_tensor, inputs))
    (output,) = tf.raw_ops.PyFuncStateless(input=inputs, token=token, Tout=[dtype])
    output.set_shape(shape)
    return output


def _fill_in(graph: Any, node: Any, *_: Any) -> None:
    node.type, attributes = json.loads(node.get_attr_str("token"))
    node.domain = CONTRIB_DOMAIN if node.type == INT8_PRODUCT else ""
    node.attr.clear()
    for name, value in attributes.items():
        node.set_attr(name, value)


class _Operators:
    """The `layers.foreign_ops` of one trace. It also keeps the weights, as inputs by name."""

    def __init__(self, network: Network, int8: bool) -> None:
        variables, self._int8 = layers.named_weights(network), int8
        self.arrays: Arrays = {name: variable.numpy() for name, variable in variables.items()}
        self._variables, self._inputs = variables, dict[str, tf.Tensor]()
        self._names = {id(variable): name for name, variable in variables.items()}

    def _input(self, name: str) -> tf.Tensor:
        if name not in self._inputs:
            array = self.arrays[name]
            self._inputs[name] = tf.compat.v1.placeholder(array.dtype, array.shape)
        return self._inputs[name]

    def weights_as_inputs(self) -> keras.StatelessScope:
        pairs = [(variable, self._input(name)) for name, variable in self._variables.items()]
        return keras.StatelessScope(pairs)

    def input_names(self) -> dict[str, str]:
        return {tensor.name: name for name, tensor in self._inputs.items()}

    def gelu(self, values: tf.Tensor, form: str) -> tf.Tensor:
        return _operator("Gelu", [values], values.shape, approximate=form.replace("erf", "none"))

    def layer_norm(self, values: tf.Tensor, gamma: Any, beta: Any, epsilon: float) -> tf.Tensor:
        inputs = values, gamma, beta
        return _operator("LayerNormalization", inputs, values.shape, epsilon=float(epsilon))

    def dense(self, values: tf.Tensor, kernel: Any, bias: Any) -> tf.Tensor:
        biases, shape = [] if bias is None else [bias], [*values.shape[:-1], kernel.shape[1]]
        if values.shape.rank != 2:
            return sum(biases, tf.matmul(values, kernel))
        if not self._int8:
            return _operator("Gemm", [values, kernel, *biases], shape)
        return sum(biases, self._int8_product(values, self._names[id(kernel)], shape))

    def _int8_product(self, values: tf.Tensor, kernel: str, shape: Any) -> tf.Tensor:
        """Each token has a scale of its own, so an answer does not depend on its batch."""
        names = f"{kernel}/int8", f"{kernel}/scales"
        if names[0] not in self.arrays:
            whole, column_scales = _quantized(self.arrays[kernel], 0, _LARGEST_KERNEL_BYTE)
            self.arrays |= zip(names, (whole, column_scales[0] / 127), strict=True)
        largest, zero = tf.reduce_max(tf.abs(values), 1, keepdims=True), tf.constant(128, tf.uint8)
        # A row of zeros gives any bytes, and its scale makes their product zero again.
        inputs = [values / largest, 1 / 127, zero]
        unsigned = _operator("QuantizeLinear", inputs, values.shape, tf.uint8)
        weights, weight_scales = map(self._input, names)
        return _operator(INT8_PRODUCT, [unsigned, weights, largest, weight_scales, zero], shape)


class _Targets(dict[str, tf.Tensor]):
    """A target that the network reads, such as a mask's position, becomes an input, [B]."""

    def __init__(self, inputs: dict[str, tf.Tensor]) -> None:
        self._inputs = inputs

    def __missing__(self, name: str) -> tf.Tensor:
        self._inputs[name] = tf.compat.v1.placeholder(tf.int64, [None])
        return self.setdefault(name, tf.cast(self._inputs[name], tf.int32))


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Those in the bodies of loops too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _quantize_tables(graph: onnx.GraphProto, arrays: Arrays) -> None:
    """Embeddings become int8 too, unless something else reads them, as a masked-LM head does."""
    uses = collections.Counter(name for node in _nodes(graph) for name in node.input)
    nodes, make = [], onnx.helper.make_node
    for node in graph.node:
        name = node.input[0] if node.op_type == "Gather" else ""
        takes_rows = all(attribute.i == 0 for attribute in node.attribute)
        if not (name.endswith("_embeddings") and name in arrays and uses[name] == 1 and takes_rows):
            nodes.append(node)
            continue
        arrays[f"{name}/int8"], arrays[f"{name}/scales"] = _quantized(arrays[name], -1, 127)
        rows, floats, scales = (f"{name}/{step}" for step in ("rows", "floats", "row_scales"))
        nodes += [
            make("Gather", [f"{name}/int8", node.input[1]], [rows]),
            make("Gather", [f"{name}/scales", node.input[1]], [scales]),
            make("Cast", [rows], [floats], to=onnx.TensorProto.FLOAT),
            make("Mul", [floats, scales], node.output),
        ]
    copies = onnx.GraphProto(node=nodes)
    graph.ClearField("node")
    graph.node.extend(copies.node)


def _translate(
    graph: tf.Graph, inputs: Mapping[str, str], outputs: Mapping[str, str]
) -> onnx.ModelProto:
    """Both mappings give ONNX names for TensorFlow's."""
    try:
        translated = tf2onnx.tfonnx.process_tf_graph(
            graph,
            opset=_TRANSLATED_OPSET,
            input_names=list(inputs),
            output_names=list(outputs),
            tensors_to_rename={**inputs, **outputs},
            custom_op_handlers={"PyFuncStateless": (_fill_in, [])},
        )
        model = tf2onnx.optimizer.optimize_graph(translated).make_model("")
    except ValueError as error:
        log.debug("tf2onnx failed.", exc_info=True)
        raise BertError(f"ONNX cannot express this model: {error}. Use another format.") from error
    return model


def convert(network: Network, reads_segments: bool, int8: bool) -> tuple[onnx.ModelProto, Arrays]:
    """The graph without its weights, and those by name."""
    operators = _Operators(network, int8)
    inputs: dict[str, tf.Tensor] = {}
    outputs: dict[str, tf.Tensor] = {}

    def trace() -> None:
        inputs.update({n: tf.compat.v1.placeholder(tf.int64, [None, None]) for n in INPUT_NAMES})
        ids, mask, segments = inputs.values()
        tokens = TokenBatch.from_padded(ids, mask, segments if reads_segments else None)
        layers.foreign_ops.set(operators)
        with operators.weights_as_inputs():
            found = network.call(Batch(tokens, _Targets(inputs), {}), layout_type=RowLayout)
        outputs.update({name: tf.identity(tensor) for name, tensor in found.items()})

    traced = tf.function(trace, autograph=False)
    graph = contextvars.copy_context().run(traced.get_concrete_function).graph
    output_names = {tensor.name: name for name, tensor in outputs.items()}
    input_names = {tensor.name: name for name, tensor in inputs.items()}
    translated = _translate(graph, input_names | operators.input_names(), output_names).graph
    if int8:
        _quantize_tables(translated, operators.arrays)

    def described(name: str, tensor: tf.Tensor, by_token: bool) -> onnx.ValueInfoProto:
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype.as_numpy_dtype))
        sizes = ["batch", "length"][: 1 + by_token] + tensor.shape.as_list()[1 + by_token :]
        return onnx.helper.make_tensor_value_info(name, kind, sizes)

    described_graph = onnx.helper.make_graph(
        translated.node,
        "official_bert",
        [described(name, tensor, name in INPUT_NAMES) for name, tensor in inputs.items()],
        [described(name, one, name in network.token_outputs) for name, one in outputs.items()],
        translated.initializer,
    )
    versions = {"": _OPSET, **({CONTRIB_DOMAIN: 1} if int8 else {})}
    model = onnx.helper.make_model(
        described_graph,
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid(*each) for each in versions.items()],
        producer_name="official_bert",
    )
    used = {name for node in _nodes(model.graph) for name in node.input}
    return model, {name: array for name, array in operators.arrays.items() if name in used}
