"""What users are told: the exceptions that they are meant to see, the log, and shared wording."""

import logging
import sys
from collections.abc import Sequence

log = logging.getLogger("official_bert")

_OUT_OF_MEMORY = (
    "Out of memory. To train, raise --gradient_accumulation_steps, add --recompute_activations "
    "or use --dtype=bf16; otherwise lower the batch size or --max_seq_length."
)
_WORKER_LOST = "A worker or device was lost. Run the same command on every worker to go on."
_KEEP_THE_RUN = " Drop --overwrite_output_dir first, or it discards the run."


class BertError(ValueError):
    """A fault the user can mend. The message names the file, the place, the cause and a remedy."""


class NotSaved(BertError):
    """A checkpoint could not be written. A run can go on from the one before."""


class Interrupted(Exception):
    """A signal stopped a run, which saved its state first."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def require(condition: object, message: str) -> None:
    if not condition:
        raise BertError(message)


def first_few(names: Sequence[str], most: int = 12) -> str:
    """Such as "a, b and 3 more"."""
    hidden = len(names) - most
    return ", ".join(names[:most]) + (f" and {hidden:,} more" if hidden > 0 else "")


def explain(error: Exception, overwrites: bool = False) -> str | None:
    """A message for a fault of the input or the machine; None for a fault of ours.

    `overwrites` says that the same command again would discard what the run has saved.
    """
    before_resuming = _KEEP_THE_RUN if overwrites else ""
    if isinstance(error, NotSaved | Interrupted):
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
    if isinstance(error, tf.errors.UnavailableError | tf.errors.AbortedError):
        return _WORKER_LOST + before_resuming
    if isinstance(error, tf.errors.PermissionDeniedError) or "File system scheme" in error.message:
        return cause
    return None
