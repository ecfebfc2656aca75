"""Keeps memory level over a long stream of batches of many shapes."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context


@functools.lru_cache(maxsize=16)
def _unfused(options: Any) -> Any:
    config = tf.compat.v1.ConfigProto.FromString(options.config_proto_serialized)
    config.graph_options.rewrite_options.remapping = config.graph_options.rewrite_options.OFF
    return context.FunctionCallOptions(options.executor_type, config)


@contextlib.contextmanager
def without_cpu_fusion() -> Iterator[None]:
    """A fused op on a CPU is no faster, and keeps a kernel for each shape: up to a gigabyte in all.

    TensorFlow's public switch is global. This one is the calling thread's own, so a program's other
    models keep their settings.
    """
    current = context.context()
    usual = current.function_call_options
    if not current.num_gpus():
        current.function_call_options = _unfused(usual)
    try:
        yield
    finally:
        current.function_call_options = usual
