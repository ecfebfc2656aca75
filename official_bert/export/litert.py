"""The `litert` format: one file of built-in ops for phones and small devices. It takes ids."""

import contextlib
import io
import os

import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE, Batch, GridLayout
from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.metadata import EMBEDDING, PRETRAINING
from official_bert.errors import require
from official_bert.export import publishing, saved_model, sequences
from official_bert.export.publishing import StoredTask, require_no_model
from official_bert.export.sequences import Tensors

MODEL_FILE = "model.tflite"
# The converter passes the weights in one protocol buffer.
_MAX_WEIGHT_BYTES = 2 << 30


class _RowLayout(GridLayout):
    """One sequence a row, in the few ops that LiteRT can resize and hand to its fast kernels."""

    allows_loops = False

    def _set_grid(self, sequence_ids: tf.Tensor) -> None:
        super()._set_grid(sequence_ids)
        self._real = tf.cast(sequence_ids, tf.float32)
        bias = (1 - self._real) * MASKED_SCORE
        self.attention_bias = tf.reshape(bias, [self._rows, 1, 1, self._width])

    def first_tokens(self) -> tf.Tensor:
        return tf.range(self._rows) * self._width

    def per_sequence(self, values: tf.Tensor, fill: float = 0.0) -> tf.Tensor:
        real = tf.reshape(self._real, [-1, 1])
        filled = values * real + (1 - real) * fill
        return tf.reshape(filled, [self._rows, self._width, values.shape[-1]])


def _convert(stored: StoredTask, int8: bool) -> bytes:
    network, has_pooler = stored.network, "bert/pooler/dense/kernel" in stored.model.shapes

    def outputs(**inputs: tf.Tensor) -> Tensors:
        tokens, bert = sequences.tokens_of(inputs), network.bert
        if stored.model.metadata.task not in (EMBEDDING, PRETRAINING):
            return network(Batch(tokens, {}, {}), layout_type=_RowLayout)
        hidden = bert.encode(layout := bert.lay_out(tokens, _RowLayout))[-1]
        pooled = {"pooled_output": bert.pooled_output(layout, hidden)} if has_pooler else {}
        return {"sequence_output": layout.per_sequence(hidden), **pooled}

    function = saved_model.signature(outputs, sequences.input_specs())
    root = tf.train.Checkpoint(variables=[weight.value for weight in network.weights])
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], root)
    if int8:  # int8 weights; activations are scaled as they come, so no sample data is needed
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


def export_litert(stored: StoredTask, export_dir: str, int8: bool = False) -> list[str]:
    """Returns the paths that were written: the model, and what an app needs to feed it."""
    require_no_model(export_dir)
    require(not stored.network.graph_fault, stored.network.graph_fault)
    require(
        not stored.task.decodes_in_python,
        f"A model for {stored.model.metadata.task} needs Python to answer. Use --format=onnx.",
    )
    publishing.check_finite(stored.network)
    publishing.warn_of_abstaining(stored.model)
    fits = 4 * stored.network.count_params() < _MAX_WEIGHT_BYTES
    require(fits, "The model's weights are over LiteRT's limit of 2 GiB. Use a smaller model.")

    def write(folder: str) -> None:
        model = stored.model
        vocabulary = model.tokenizer().vocabulary
        ModelFolder(folder).describe_input(model.require_config(), vocabulary, model.metadata)
        with open(os.path.join(folder, MODEL_FILE), "wb") as file:
            file.write(_convert(stored, int8))

    return publishing.publish(export_dir, write)
