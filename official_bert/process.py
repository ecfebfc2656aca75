"""State that belongs to the whole process. Whatever is changed here is put back afterwards."""

import contextlib
import gc
import os
import platform
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterator

from official_bert.errors import require

_model_makers: set[int] = set()  # ids of processes. A forked child inherits its parent's


def refuse_after_fork() -> None:
    """A forked child has none of TensorFlow's threads, and would wait for them for ever."""
    require(
        _model_makers <= {os.getpid()},
        "This process was forked after a model was loaded, and TensorFlow would hang in it. Start "
        'workers with multiprocessing.get_context("spawn"), or load a model only after the fork.',
    )


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Importing and tracing leave little garbage, and looking for it is a fifth of their time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def import_tensorflow_quietly() -> None:
    """Set `TF_CPP_MIN_LOG_LEVEL=0` to see TensorFlow's own messages."""
    refuse_after_fork()
    if "tensorflow" in sys.modules:
        return
    with contextlib.suppress(ImportError):  # only search needs it
        import sqlite3  # noqa: F401  (TensorFlow 2.20 would give it an SQLite without FTS5)
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if platform.machine() == "x86_64":  # TensorFlow's own default is off for most AVX2 processors
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return
    # Some lines are written by C++ before the log level is read, so close the descriptor to them.
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "w") as sink, collector_paused():
            os.dup2(sink.fileno(), 2)
            import tensorflow as tf
    finally:
        os.dup2(original, 2)
        os.close(original)
    tf.get_logger().setLevel("ERROR")


@contextlib.contextmanager
def on_stop_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """`handle` gets the signal's number. Only the main thread can set it; others run without."""
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(number, lambda caught, _: handle(caught))
                restore.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield


_seeding = threading.RLock()


@contextlib.contextmanager
def seeded(seed: int = 0) -> Iterator[None]:
    """For making layers: Keras seeds each initializer from Python's global generator."""
    refuse_after_fork()
    _model_makers.add(os.getpid())
    with _seeding:
        state = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)
