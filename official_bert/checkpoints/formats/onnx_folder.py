"""The folder of an ONNX export: its files, and opening its graph in ONNX Runtime.

Needs no TensorFlow. The graph is checked first, so that it names no code and no other file.
"""

import dataclasses
import functools
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import google_crc32c
import numpy as np

from official_bert.checkpoints.metadata import METADATA_FILE, Metadata, check_version
from official_bert.errors import BertError, require, require_extra
from official_bert.io import files, text_files

GRAPH_FILE = "model.onnx"
WEIGHTS_FILE = "model.onnx.data"
MANIFEST_FILE = "onnx_export.json"
FORMAT_VERSION = 1

# In the order of `TokenBatch.from_padded`.
INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids")
# The one operator of ours that is ONNX Runtime's own, and not in the standard.
CONTRIB_DOMAIN, INT8_PRODUCT = "com.microsoft", "MatMulIntegerToFloat"
MAX_GRAPH_BYTES = 256 << 20

_PROVIDERS = ["CPUExecutionProvider"]
_MANIFEST_KEYS = {"config": dict, "shapes": dict, "token_outputs": list, "weights_crc32c": int}
# What every task reads of a config.
_CONFIG_KEYS = {
    **dict.fromkeys(("hidden_size", "vocab_size", "max_position_embeddings", "segment_limit"), int),
    **dict.fromkeys(("is_plain", "left_to_right", "cls_last"), bool),
}


def find_export(path: str) -> str | None:
    """The export that a folder or its graph stands for. Only a local one can be run."""
    folder = (os.path.dirname(path) or ".") if os.path.basename(path) == GRAPH_FILE else path
    return folder if os.path.isfile(os.path.join(folder, MANIFEST_FILE)) else None


def _checksum(path: str) -> int:
    total = 0
    with files.open_binary(path) as file:
        while block := file.read(1 << 20):
            total = google_crc32c.extend(total, block)
    return total


def _snapshot(config: Any) -> dict[str, Any]:
    """A config's fields and the numbers that it derives. Its class needs Keras."""
    values = {name: getattr(config, name) for name in dir(config) if not name.startswith("_")}
    return dataclasses.asdict(config) | {n: v for n, v in values.items() if isinstance(v, int)}


def _head(metadata: Metadata) -> dict[str, Any]:
    """What the graph fixes of `official_bert.json`."""
    return {"task": metadata.task, "label_count": len(metadata.labels or ())}


def write_manifest(folder: str, model: Any, token_outputs: list[str], int8: bool) -> None:
    """Once the graph and the weights of this `ModelSource` are written."""
    shapes = model.shapes
    content = {
        "format_version": FORMAT_VERSION,
        "int8": int8,
        **_head(model.metadata),
        "token_outputs": token_outputs,
        "graph_crc32c": _checksum(os.path.join(folder, GRAPH_FILE)),
        "weights_crc32c": _checksum(os.path.join(folder, WEIGHTS_FILE)),
        "config": _snapshot(model.require_config()),
        "shapes": {n: list(s) for n, s in shapes.items() if not n.startswith("bert/encoder/")},
    }
    text_files.write_json(os.path.join(folder, MANIFEST_FILE), content)


def record_scores(folder: str, scores: Mapping[str, Any]) -> None:
    content = text_files.read_json_object(path := os.path.join(folder, MANIFEST_FILE))
    text_files.write_json(path, {"scores": scores, **content} if scores else content)


def _parts(message: Any) -> Iterator[Any]:
    """A graph's message and all those within it, at any depth, but for types and shapes."""
    yield message
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _parts(inner)


def _schema() -> Any:
    """onnx's protocol buffers alone. Importing the rest of that package takes most of a second."""
    if (name := "onnx.onnx_ml_pb2") not in sys.modules:
        package: Any = importlib.util.find_spec("onnx")
        spec: Any = importlib.machinery.PathFinder.find_spec(
            name, package.submodule_search_locations
        )
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        sys.modules[name] = module
    return sys.modules[name]


def _check_graph(path: str) -> None:
    from google.protobuf.message import DecodeError

    onnx = _schema()
    with files.open_binary(path) as file:
        require(files.size(path) <= MAX_GRAPH_BYTES, f"{path} is over the limit of 256 MiB.")
        try:
            model = onnx.ModelProto.FromString(file.read())
        except DecodeError:
            raise BertError(f"{path} is damaged. Copy it again.") from None
    refusal = "so it is not as official_bert wrote it. Export the model again."
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto):
            named = {entry.value for entry in part.external_data if entry.key == "location"}
            for name in named - {WEIGHTS_FILE}:
                raise BertError(f"{path} takes weights from {name[:80]!r}, {refusal}")
        elif isinstance(part, onnx.NodeProto) and part.domain:  # some load files or compiled code
            is_ours = (part.domain, part.op_type) == (CONTRIB_DOMAIN, INT8_PRODUCT)
            require(is_ours, f"{path} has the operator {part.op_type[:80]!r}, {refusal}")


def _threads() -> int:
    """ONNX Runtime would count the machine's cores, and not those that this process may use."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    import joblib

    return min(joblib.cpu_count(), joblib.cpu_count(only_physical_cores=True))


class OnnxWeights:
    """An export's weights, which only its own graph can read.

    Attributes:
      config: has the values of the model's `BertConfig`, but none of its methods.
      token_outputs: the outputs that are [B, S, ...]. All others are [B, ...].
    """

    def __init__(self, folder: str) -> None:
        require_extra("onnx", f"The ONNX export {folder}")
        content = text_files.read_json_object(path := os.path.join(folder, MANIFEST_FILE))
        check_version(path, content.get("format_version"), FORMAT_VERSION)
        self.path, self._manifest = folder, content

        def check(values: Mapping[str, Any], kinds: Mapping[str, type]) -> None:
            for key, kind in kinds.items():
                fits = type(values.get(key)) is kind
                require(fits, f"{path}: {key} cannot be {values.get(key)!r}. Restore the file.")

        check(content, _MANIFEST_KEYS)
        check(content["config"], _CONFIG_KEYS)
        check(content["shapes"], dict.fromkeys(content["shapes"], list))
        self.config: Any = types.SimpleNamespace(**content["config"])
        self.shapes = {name: tuple(shape) for name, shape in content["shapes"].items()}
        self.token_outputs = content["token_outputs"]
        self.threads = _threads()

    def read(self, name: str) -> np.ndarray:
        raise self.refusal("give its weights")

    def fingerprint(self) -> str:
        return f"{self._manifest['weights_crc32c']:08x}"

    def require_fit(self, metadata: Metadata) -> None:
        for key, value in _head(metadata).items():
            own = self._manifest.get(key, value)  # the first exports lack these keys
            require(
                own == value,
                f"{os.path.join(self.path, METADATA_FILE)} does not fit the graph: its "
                f"{key.replace('_', ' ')} is {value}, not {own}. Copy the export again.",
            )

    def refusal(self, action: str) -> BertError:
        return BertError(
            f"{self.path} is an ONNX export, which answers for its task but cannot {action}. "
            "Use the model that it was exported from."
        )

    @functools.cached_property
    def _graph(self) -> str:
        """Its path, once the files are checked."""
        _check_graph(graph := os.path.join(self.path, GRAPH_FILE))
        weights = os.path.join(self.path, WEIGHTS_FILE)
        require(not files.is_pipe(weights), f"{weights} is not a file. Copy it again.")
        for path, key in ((weights, "weights_crc32c"), (graph, "graph_crc32c")):
            is_whole = key not in self._manifest or _checksum(path) == self._manifest[key]
            require(is_whole, f"{path} is damaged. Copy it again.")
        return graph

    @functools.cached_property
    def session(self) -> Any:
        """Uses every core for each call."""
        return self._open(self.threads)

    @functools.cached_property
    def one_core_session(self) -> Any:
        """For calls side by side. It holds the dense layers' weights a second time."""
        return self._open(1)

    def _open(self, threads: int) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft
        import onnxruntime

        graph, options = self._graph, onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        # Shapes differ from call to call, so a plan of memory for each would only pile up.
        options.enable_mem_pattern = False
        # On a CPU, these two fusions are slower than the operators that they replace.
        slow = ["BiasGeluFusion", "SkipLayerNormFusion"]
        try:
            return onnxruntime.InferenceSession(
                graph, options, _PROVIDERS, disabled_optimizers=slow, enable_fallback=False
            )
        except Exception as error:  # its errors share no narrower class
            raise BertError(f"ONNX Runtime cannot open {graph}: {str(error)[:300]}") from error
