"""The `onnx` format: a graph that takes ids, with its tokenizer. `official_bert.load` opens it."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tokenizers

from official_bert.batching.layouts import Batch, CompactLayout, TokenBatch
from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.formats import onnx_folder
from official_bert.checkpoints.formats.onnx_folder import (
    GRAPH_FILE,
    INPUT_NAMES,
    WEIGHTS_FILE,
    OnnxWeights,
)
from official_bert.checkpoints.vocabulary_digest import DIGEST_FILE, VocabularyDigest
from official_bert.errors import require
from official_bert.export import litert, onnx_graph, publishing
from official_bert.export.publishing import StoredTask
from official_bert.tokenization import FullTokenizer, Tokenizer
from official_bert.tokenization.tokenizer_files import TOKENIZER_FILE, write_tokenizer
from official_bert.tokenization.words import MAX_WORD_CHARACTERS

_ALIGNMENT = 64  # bytes, for the widest vector loads from a mapped file
# Of the largest output. Rounding stays far below it, and a mistranslated op does not.
_TOLERANCE = 1e-3


def _write_graph(folder: str, model: onnx.ModelProto, arrays: Mapping[str, np.ndarray]) -> None:
    """Weights have a file of their own, which has no limit of size and which the runtime maps."""
    with open(os.path.join(folder, WEIGHTS_FILE), "wb") as file:
        for name, array in arrays.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=kind)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": WEIGHTS_FILE, "offset": file.tell(), "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(array).data)
    with open(os.path.join(folder, GRAPH_FILE), "wb") as file:
        file.write(model.SerializeToString())


def _write_tokenizer(folder: str, tokenizer: Tokenizer, max_length: int) -> None:
    """Every export has a `tokenizer.json`, also where `vocab.txt` says all that we need."""
    write_tokenizer(folder, tokenizer, max_length)
    VocabularyDigest.of(tokenizer.vocabulary.tokens).save(os.path.join(folder, DIGEST_FILE))
    # With `[CLS]` last, `write_tokenizer` has written it already.
    if isinstance(tokenizer, FullTokenizer) and not tokenizer.template.cls_last:
        same = tokenizers.BertWordPieceTokenizer(tokenizer.vocab, lowercase=tokenizer.do_lower_case)
        same.model.max_input_chars_per_word = MAX_WORD_CHARACTERS
        same.save(os.path.join(folder, TOKENIZER_FILE), pretty=False)


def _check(stored: StoredTask, session: Any, int8: bool) -> None:
    """Runs a small padded batch in both runtimes. int8 need only run, since it is not exact."""
    network, width = stored.network, min(12, stored.task.length)
    mask = (np.arange(width) < np.array([[width - 1], [width], [2]])).astype(np.int64)
    ids = np.random.default_rng(0).integers(network.bert.config.vocab_size, size=mask.shape) * mask
    inputs = dict(zip(INPUT_NAMES, (ids, mask, 0 * mask), strict=True))
    targets = {one.name: np.ones(len(ids), np.int64) for one in session.get_inputs()[len(inputs) :]}
    found = session.run(None, inputs | targets)
    if int8:
        return
    tensors = {name: tf.cast(values, tf.int32) for name, values in targets.items()}
    expected = network(
        Batch(TokenBatch.from_padded(*inputs.values()), tensors, {}), layout_type=CompactLayout
    )
    for output, values in zip(session.get_outputs(), found, strict=True):
        kept = mask > 0 if output.name in network.token_outputs else ...
        wanted = expected[output.name].numpy()[kept]
        difference = np.abs(values[kept] - wanted).max()
        require(
            difference <= _TOLERANCE * max(1, np.abs(wanted).max()),
            f"ONNX Runtime's {output.name} differ from the model's by {difference:.2g}, so nothing "
            "was written. Use another --format.",
        )


def export_onnx(
    stored: StoredTask, export_dir: str, int8: bool, compare: Callable[[OnnxWeights], Any]
) -> list[str]:
    """Returns the paths that were written. The folder keeps any scores that `compare` gives."""
    publishing.require_no_model(export_dir, litert.MODEL_FILE)
    require(not stored.network.graph_fault, stored.network.graph_fault)
    publishing.check_finite(stored.network)
    task, network, model = stored
    config, tokenizer = model.require_config(), model.tokenizer()

    def write(folder: str) -> None:
        reads_segments = bool(tokenizer.template.second_segment)
        _write_graph(folder, *onnx_graph.convert(network, reads_segments, int8))
        ModelFolder(folder).describe_input(config, tokenizer.vocabulary, model.metadata)
        _write_tokenizer(folder, tokenizer, task.length)
        onnx_folder.write_manifest(folder, model, [*network.token_outputs], int8)
        _check(stored, (weights := OnnxWeights(folder)).session, int8)
        onnx_folder.record_scores(folder, compare(weights))

    return publishing.publish(export_dir, write)
