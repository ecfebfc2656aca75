"""Any network as an ONNX graph.

The network is traced as it runs in TensorFlow, and tf2onnx translates the ops, so no family or
head has code here. Weights are inputs during the trace, which keeps the translation small and fast.
"""

import collections
import contextlib
import contextvars
import functools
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
from official_bert.modeling.bert import SelfAttention
from official_bert.modeling.heads import Network

# 20 brings Gelu. tf2onnx stops at 18, and the operators that it writes mean the same in both.
_OPSET, _TRANSLATED_OPSET, _IR_VERSION = 20, 18, 9
# Without VNNI, x86 adds two products of bytes in 16 bits, which larger weights could overflow.
_LARGEST_KERNEL_BYTE = 63
_TINY = 1e-12  # the scale of a row of zeros

Arrays = dict[str, np.ndarray]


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


def _rows(ids: tf.Tensor, mask: tf.Tensor, segments: tf.Tensor | None) -> TokenBatch:
    """`TokenBatch.from_padded`, in fewer ops."""
    tokens = TokenBatch.from_padded(ids, mask, segments)
    ranks = tf.cumsum(tf.maximum(tokens.sequence_ids, 1), 1)
    lengths = tf.reduce_max(ranks * tokens.sequence_ids, 1)
    return tokens._replace(position_ids=ranks - 1, lengths=lengths)


class _RowLayout(CompactLayout):
    """One sequence a row, in few ops, since each costs a short text as much as real work does.

    What `CompactLayout` computes is left out of the graph unless a family reads it.
    """

    allows_loops = False

    def __init__(self, tokens: TokenBatch, heads: int) -> None:
        super().__init__(tokens, heads)
        mask, positions = tokens.sequence_ids, tokens.position_ids
        kept = positions <= positions * mask  # real tokens, and column 0
        self._places = tf.where(kept)  # [T, 2]: row and column
        counts = tf.cumsum(tf.reshape(tf.cast(kept, tf.int32), [-1]))
        self._tokens = tf.reshape(counts - 1, tf.shape(mask, tf.int64))  # [R, S]
        width = tf.maximum(tf.reduce_max(tokens.lengths, keepdims=True), 1)

        def cropped(grid: tf.Tensor) -> tf.Tensor:  # to [R, 1, width]
            grid = tf.expand_dims(grid, 1)
            return _operator("Slice", [grid, [0], width, [2]], [None, 1, None], tf.int32)

        self._cropped_tokens = cropped(self._tokens)
        bias = tf.cast((1 - cropped(mask)) * int(MASKED_SCORE), tf.float32)
        self.attention_bias = tf.expand_dims(bias, 1)
        places = tf.gather(self._places, [[0, 0, 1]], axis=1) * [1, 0, 1]
        self._head_places = places + np.arange(heads)[:, None] * [0, 1, 0]  # [T, heads, 3]

    def flatten(self, grid: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(grid, self._places)

    def first_tokens(self) -> tf.Tensor:
        return tf.gather(self._tokens, 0, axis=1)

    def per_sequence(self, values: tf.Tensor, fill: float = 0.0) -> tf.Tensor:
        real = self.tokens.position_ids < tf.expand_dims(self.tokens.lengths, 1)
        inputs = tf.expand_dims(real, 2), tf.gather(values, self._tokens), fill
        return _operator("Where", inputs, inputs[1].shape)

    def split_joined_heads(self, joined: tf.Tensor, parts: int) -> list[tf.Tensor]:
        """`split_heads` for each part of [T, parts * heads * size]."""
        vectors = tf.reshape(joined, [-1, joined.shape[-1] // parts // self._heads])
        offsets = np.arange(parts * self._heads).reshape(parts, -1, 1)
        firsts = self._cropped_tokens * offsets.size
        return [tf.gather(vectors, firsts + each) for each in offsets]

    def split_heads(self, hidden: tf.Tensor) -> tf.Tensor:
        return self.split_joined_heads(hidden, 1)[0]

    def merge_heads(self, per_head: tf.Tensor) -> tf.Tensor:
        shape = [-1, self._heads * per_head.shape[-1]]
        return tf.reshape(tf.gather_nd(per_head, self._head_places), shape)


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
        """But for those of a recurrent cell, which tf2onnx rearranges and so must see."""
        pairs = [
            (each, tf.constant(self.arrays[name]) if "_cell/" in each.path else self._input(name))
            for name, each in self._variables.items()
        ]
        return keras.StatelessScope(pairs)

    def input_names(self) -> dict[str, str]:
        return {tensor.name: name for name, tensor in self._inputs.items()}

    def gelu(self, values: tf.Tensor, form: str) -> tf.Tensor:
        return _operator("Gelu", [values], values.shape, approximate=form.replace("erf", "none"))

    def layer_norm(self, values: tf.Tensor, gamma: Any, beta: Any, epsilon: float) -> tf.Tensor:
        inputs = values, gamma, beta
        return _operator("LayerNormalization", inputs, values.shape, epsilon=float(epsilon))

    def dense(self, values: tf.Tensor, kernel: Any, bias: Any) -> tf.Tensor:
        return self._dense(values, self._names[id(kernel)], bias)

    def _dense(self, values: tf.Tensor, kernel: str, bias: Any) -> tf.Tensor:
        biases, shape = [] if bias is None else [bias], [None, self.arrays[kernel].shape[1]]
        if values.shape.rank != 2:
            return sum(biases, tf.matmul(values, self._input(kernel)))
        if not self._int8:
            return _operator("Gemm", [values, self._input(kernel), *biases], shape)
        return sum(biases, self._int8_product(values, kernel, shape))

    @contextlib.contextmanager
    def in_place_of_attention(self, network: Network) -> Iterator[None]:
        """BERT's own attention gets a faster form. A family's subclass is traced as it is."""
        every = (getattr(block, "attention", None) for block in network.bert.blocks)
        plain = {each for each in every if type(each) is SelfAttention and not each.left_to_right}
        for each in plain:
            each.__dict__["call"] = functools.partial(self._attend, each)
        try:
            yield
        finally:
            for each in plain:
                del each.__dict__["call"]

    def _attend(self, layer: Any, hidden: tf.Tensor, *, layout: _RowLayout, seed: Any) -> tf.Tensor:
        """One product gives the scaled query, the key and the value."""

        def joined(part: str) -> str:
            weights = (getattr(each, part) for each in (layer.query, layer.key, layer.value))
            names = [self._names[id(weight)] for weight in weights]
            query, *others = map(self.arrays.__getitem__, names)
            name = names[0].replace("/query/", "/query_key_value/")
            self.arrays[name] = np.concatenate([query * layer.scale, *others], -1)
            return name

        bias = None if layer.query.bias is None else self._input(joined("bias"))
        parts = self._dense(hidden, joined("kernel"), bias)
        query, key, value = layout.split_joined_heads(parts, 3)
        scores = layer.products(query, key, None) + layout.attention_bias
        return layout.merge_heads(tf.matmul(tf.nn.softmax(scores), value))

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
        model = tf2onnx.optimizer.optimize_graph(translated, catch_errors=False).make_model("")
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
        tokens = _rows(ids, mask, segments if reads_segments else None)
        layers.foreign_ops.set(operators)
        scope = tf.name_scope("network")  # a layer's name need not be valid at the root
        with scope, operators.weights_as_inputs(), operators.in_place_of_attention(network):
            found = network.call(Batch(tokens, _Targets(inputs), {}), layout_type=_RowLayout)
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
