"""Keeps memory level over a long stream of batches of many shapes."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf


@contextlib.contextmanager
def without_cpu_fusion() -> Iterator[None]:
    """A fused op on a CPU keeps a oneDNN kernel for each shape it sees: up to a gigabyte in all."""
    fusing = tf.config.optimizer.get_experimental_options().get("remapping", True)
    on_gpu = bool(tf.config.get_visible_devices("GPU"))
    tf.config.optimizer.set_experimental_options({"remapping": fusing and on_gpu})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"remapping": fusing})
