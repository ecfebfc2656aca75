"""The `serving` format: numbered SavedModels for TF Serving that take raw text or ids.

Warm-up requests are `PredictionLog` messages, which are encoded here. Their generated classes come
only in tensorflow-serving-api, which pins a TensorFlow and a protobuf of its own.
"""

import os
from collections.abc import Mapping

import tensorflow as tf

from official_bert.checkpoints.folder import ModelFolder
from official_bert.errors import log
from official_bert.export import publishing, saved_model
from official_bert.export.publishing import StoredTask
from official_bert.export.sequences import Segment
from official_bert.export.signatures import IDS_SIGNATURE, TEXT_SIGNATURE, Served, Signatures
from official_bert.modeling.layers import named_weights
from official_bert.tokenization.pipeline import Pipeline

WARMUP_FILE = "tf_serving_warmup_requests"

_EXTRA_ASSETS = "assets.extra"
_SAMPLE = "The server reads this sentence once, before any user has to wait."
# Field numbers in tensorflow_serving/apis.
_PREDICT_LOG, _REQUEST, _MODEL_SPEC, _SIGNATURE_NAME, _INPUTS, _KEY, _VALUE = 6, 1, 1, 3, 2, 1, 2


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited field."""
    head, length = [number << 3 | 2], len(content)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + content


def _prediction_log(signature_name: str, inputs: Mapping[str, tf.Tensor]) -> bytes:
    request = _field(_MODEL_SPEC, _field(_SIGNATURE_NAME, signature_name.encode()))
    for name, tensor in inputs.items():
        value = tf.make_tensor_proto(tensor.numpy(), tensor.dtype).SerializeToString()
        request += _field(_INPUTS, _field(_KEY, name.encode()) + _field(_VALUE, value))
    return _field(_PREDICT_LOG, _field(_REQUEST, request))


def _write_warmup_requests(path: str, signatures: Signatures, served: Served) -> None:
    """One request for each signature, which the server replays as it loads a version.

    An input of strings gets a sentence, whatever its name.
    """
    ids = served.tokenizer.encode(_SAMPLE)[: served.max_seq_length - 2]
    padded = served.pack([Segment.from_splits(tf.constant(ids, tf.int32), [0, len(ids)])])

    def sample(name: str, spec: tf.TensorSpec) -> tf.Tensor:
        shape = [size or 1 for size in spec.shape]
        if spec.dtype == tf.string:
            return tf.fill(shape, _SAMPLE)
        return tf.reshape(padded[name], [*shape[:-1], -1])

    with tf.io.TFRecordWriter(path) as writer:
        for signature_name, function in signatures.items():
            specs = function.structured_input_signature[1]
            inputs = {name: sample(name, spec) for name, spec in specs.items()}
            writer.write(_prediction_log(signature_name, inputs))


def export_serving(stored: StoredTask, export_dir: str) -> list[str]:
    """Writes the next version in `export_dir`, and returns its folder."""
    publishing.check_finite(stored.network)
    served = Served(stored.network, stored.model)
    stored.task.require_serving_export()
    signatures = stored.task.signatures(served)
    if not served.takes_text:
        log.warning(
            f"The model's tokenizer has no exact form in TensorFlow ops: {served.inexact}. So the "
            "export takes ids only. Make them with official_bert.load(model).tokenizer."
        )
    elif signatures[saved_model.DEFAULT_SIGNATURE] is signatures[IDS_SIGNATURE]:
        log.info(f'For raw text, ask for the signature "{TEXT_SIGNATURE}". The default takes ids.')

    def write(folder: str) -> None:
        variables = [weight.value for weight in named_weights(stored.network).values()]
        saved_model.save(tf.train.Checkpoint(variables=variables), folder, signatures)
        os.mkdir(extra := os.path.join(folder, _EXTRA_ASSETS))
        _write_warmup_requests(os.path.join(extra, WARMUP_FILE), signatures, served)
        vocabulary = served.tokenizer.vocabulary
        for_clients = vocabulary if isinstance(vocabulary, Pipeline) else None
        ModelFolder(extra).describe_input(stored.network.bert.config, for_clients, served.metadata)

    return [publishing.publish_version(export_dir, write)]
