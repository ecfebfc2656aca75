"""Every private name of TensorFlow that the package needs. No other module may use one.

`tests/test_tf_private.py` fails if a release changes one of them.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph
from tensorflow.python.eager import context
from tensorflow.python.framework import config as framework_config
from tensorflow.python.ops import control_flow_ops

# The tensor of a checkpoint that says which attribute of which object holds each variable.
OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
# Attributes of graph nodes: an IdentityN's custom gradient, and whether a While is lowered.
CUSTOM_GRADIENT_ATTRIBUTE = "_gradient_op_type"
LOWERING_ATTRIBUTE = "_lower_using_switch_merge"


def parse_object_graph(serialized: bytes) -> Any:
    return TrackableObjectGraph.FromString(serialized)


def parse_saved_model(serialized: bytes) -> Any:
    return SavedModel.FromString(serialized)


def is_tracing_for_xla() -> bool:
    """Whether the caller is being traced, at any depth, by a function with `jit_compile=True`."""
    return control_flow_ops.get_enclosing_xla_context() is not None


_determinism_lock = threading.Lock()
_determinism_before: list[bool] = []  # one for each block that is open


@contextlib.contextmanager
def op_determinism() -> Iterator[None]:
    """The public switch cannot be turned off, and makes a program's unseeded random ops fail.

    This puts it back when the last block ends, whichever thread that is in.
    """
    with _determinism_lock:
        _determinism_before.append(framework_config.is_op_determinism_enabled())
        tf.config.experimental.enable_op_determinism()
    try:
        yield
    finally:
        with _determinism_lock:
            if not _determinism_before.pop():
                framework_config.disable_op_determinism()


@functools.lru_cache(maxsize=16)
def _unfused(options: Any, rewrites: bool) -> Any:
    config = tf.compat.v1.ConfigProto.FromString(options.config_proto_serialized)
    config.graph_options.rewrite_options.remapping = config.graph_options.rewrite_options.OFF
    config.graph_options.rewrite_options.disable_meta_optimizer |= not rewrites
    return context.FunctionCallOptions(options.executor_type, config)


@contextlib.contextmanager
def without_cpu_fusion(rewrites: bool = True) -> Iterator[None]:
    """Keeps memory level over a long stream of batches of many shapes.

    A fused op on a CPU is no faster, and keeps a kernel for each shape: up to a gigabyte in all.
    TensorFlow's public switch is global. This one is the calling thread's own, so a program's other
    models keep their settings.

    Without `rewrites`, Grappler's other passes are off too. They take seconds over a training
    step's graph, and leave the step no faster.
    """
    current = context.context()
    usual = current.function_call_options
    if not current.num_gpus():
        current.function_call_options = _unfused(usual, rewrites)
    try:
        yield
    finally:
        current.function_call_options = usual
