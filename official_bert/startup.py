"""Imports TensorFlow without its start-up messages."""

import os
import sys


def import_tensorflow_quietly() -> None:
    """Set `TF_CPP_MIN_LOG_LEVEL=0` to see TensorFlow's own messages."""
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return
    # Some lines are written by C++ before the log level is read, so close the descriptor to them.
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "w") as sink:
            os.dup2(sink.fileno(), 2)
            import tensorflow as tf
    finally:
        os.dup2(original, 2)
        os.close(original)
    tf.get_logger().setLevel("ERROR")
