"""What users are told: the exceptions that they are meant to see, the log, and shared wording."""

import contextlib
import errno
import importlib.util
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator, Sequence

log = logging.getLogger("official_bert")

# The modules that each extra of pyproject.toml installs.
_EXTRAS = {
    "beam": ("apache_beam",),
    "onnx": ("onnx", "onnxruntime", "tf2onnx"),
    "search": ("usearch",),
    "server": ("fastapi", "fastapi_offline", "httptools", "prometheus_client", "uvicorn"),
}
_OUT_OF_MEMORY = (
    "Out of memory. To train, raise --gradient_accumulation_steps, add --recompute_activations "
    "or use --dtype=bf16; otherwise lower the batch size or --max_seq_length."
)
_WORKER_LOST = "A worker or device was lost. Run the same command on every worker to go on."
_KEEP_THE_RUN = " Drop --overwrite_output_dir first, or it discards the run."
# TensorFlow gives one error type to faults of storage, of workers and of a file's content, and its
# checkpoint reader drops even that. These are the words of its cloud client and of a failing disk.
_FAILING_DISK = map(os.strerror, (errno.EIO, errno.ESTALE))
_STORAGE_WORDS = re.compile("|".join(["retry attempts failed", "HTTP request", *_FAILING_DISK]))
# A socket has these faults too, so they count only while a file is being read or written.
_NO_ACCESS = errno.EACCES, errno.EMFILE, errno.ENOTCONN, errno.ETIMEDOUT, errno.EHOSTDOWN
_NO_ANSWER = "Aborted", "DeadlineExceeded", "PermissionDenied", "Unauthenticated", "Unavailable"


class BertError(ValueError):
    """A fault the user can mend. The message names the file, the place, the cause and a remedy."""


class NotSaved(BertError):
    """A checkpoint could not be written. A run can go on from the one before."""


class StorageFault(OSError):
    """A disk or a bucket failed. It is no `BertError`, so nothing takes it for a damaged file."""

    def __str__(self) -> str:
        return (
            f"The storage{f' of {self.filename}' if self.filename else ''} failed: "
            f"{self.strerror}. Check it and your access to it, then run the same command to go on."
        )


class Interrupted(Exception):
    """A signal stopped a run, which saved its state first."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def require(condition: object, message: str) -> None:
    if not condition:
        raise BertError(message)


def require_extra(extra: str, purpose: str) -> None:
    """Before any long work. It imports nothing."""
    require(
        all(map(importlib.util.find_spec, _EXTRAS[extra])),
        f'{purpose} needs the extra {extra}. Install it with: pip install "official_bert[{extra}]"',
    )


def first_few(names: Sequence[str], most: int = 12) -> str:
    """Such as "a, b and 3 more"."""
    hidden = len(names) - most
    return ", ".join(names[:most]) + (f" and {hidden:,} more" if hidden > 0 else "")


def _storage_fault(error: Exception, path: str | None, in_file: bool) -> StorageFault | None:
    """`in_file` says that the error arose while a file was being read or written."""
    text = str(getattr(error, "message", error))
    no_access = any(os.strerror(number) in text for number in _NO_ACCESS)
    no_answer = type(error).__name__.removesuffix("Error") in _NO_ANSWER
    if not (_STORAGE_WORDS.search(text) or (in_file and (no_access or no_answer))):
        return None
    cause = " ".join(re.sub(r"\{\{.*?\}\}|\[Op:.*", "", text).split())
    return StorageFault(errno.EIO, cause[:500].rstrip("."), path)


@contextlib.contextmanager
def storage_faults(path: str) -> Iterator[None]:
    """Around reading or writing `path`: raises a `StorageFault` if the storage is what failed."""
    try:
        yield
    except (BertError, StorageFault):
        raise
    except Exception as error:
        if fault := _storage_fault(error, path, in_file=True):
            raise fault from error
        raise


def _arose_in_file(error: Exception) -> bool:
    """In `io/files.py` or in `tf.io.gfile`."""
    modules = (at.f_globals.get("__name__", "") for at, _ in traceback.walk_tb(error.__traceback__))
    return any(name.endswith((".io.files", ".io.file_io")) for name in modules)


def explain(error: Exception, overwrites: bool = False) -> str | None:
    """A message for a fault of the input or the machine; None for a fault of ours.

    `overwrites` says that the same command again would discard what the run has saved.
    """
    before_resuming = _KEEP_THE_RUN if overwrites else ""
    if isinstance(error, NotSaved | Interrupted | StorageFault):
        return f"{error}{before_resuming}"
    if isinstance(error, BertError):
        return str(error)
    if isinstance(error, MemoryError):
        return _OUT_OF_MEMORY
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else str(error)
    tf = sys.modules.get("tensorflow")
    if tf is None or not isinstance(error, tf.errors.OpError):
        return None
    cause = error.message.strip().splitlines()[-1]
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return f"The disk is full: {cause}" if "No space" in error.message else _OUT_OF_MEMORY
    if fault := _storage_fault(error, None, _arose_in_file(error)):
        return f"{fault}{before_resuming}"
    if isinstance(error, tf.errors.UnavailableError | tf.errors.AbortedError):
        return _WORKER_LOST + before_resuming
    if isinstance(error, tf.errors.PermissionDeniedError) or "File system scheme" in error.message:
        return cause
    return None
