"""Runs a script: help, flags, logging, and faults as short messages."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence

from tqdm import tqdm

from official_bert.cli.flags import Flags, FlagSet, given
from official_bert.errors import BertError, Interrupted, NotSaved
from official_bert.process import import_tensorflow_quietly

_HELP_FLAGS = {"-h", "-help", "--help", "--helpshort", "--helpfull"}
_OUT_OF_MEMORY = (
    "Out of memory. To train, raise --gradient_accumulation_steps, add --recompute_activations "
    "or use --dtype=bf16; otherwise lower the batch size or --max_seq_length."
)
_WORKER_LOST = "A worker or device was lost. Run the same command on every worker to go on."
_KEEP_THE_RUN = " Drop --overwrite_output_dir first, or it discards the run."


class _Console(logging.Handler):
    """News goes to standard output and warnings to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            tqdm.write(f"Warning: {record.getMessage()}", file=sys.stderr)
        else:
            with contextlib.suppress(BrokenPipeError):  # a closed `| head` must not end a run
                tqdm.write(record.getMessage(), file=sys.stdout)
                sys.stdout.flush()


@contextlib.contextmanager
def _console_logging() -> Iterator[None]:
    logger, handler = logging.getLogger("official_bert"), _Console()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def _lost_a_worker(error: Exception) -> bool:
    errors = getattr(sys.modules.get("tensorflow"), "errors", None)
    return errors is not None and isinstance(error, errors.UnavailableError | errors.AbortedError)


def _explain(error: Exception) -> str | None:
    """A message for a fault of the input or the machine; None for a fault of ours."""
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
    if _lost_a_worker(error):
        return _WORKER_LOST
    if isinstance(error, tf.errors.PermissionDeniedError) or "File system scheme" in error.message:
        return cause
    return None


def run_script(
    description: str | None,
    define_flags: Callable[[FlagSet], None],
    run: Callable[[Flags], None],
    arguments: Sequence[str] | None = None,
    uses_tensorflow: bool = True,
) -> int:
    """Parses `arguments` (by default the command line), calls `run`, returns the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    flag_set = FlagSet()
    define_flags(flag_set)
    if _HELP_FLAGS.intersection(arguments):
        with contextlib.suppress(BrokenPipeError):
            print(f"{(description or '').strip()}\n{flag_set.help()}", flush=True)
        return 0
    before_going_on = ""
    try:
        flags = flag_set.parse(arguments)
        if given(flags, "overwrite_output_dir"):
            before_going_on = _KEEP_THE_RUN
        with _console_logging():
            if uses_tensorflow:
                import_tensorflow_quietly()
            run(flags)
    except Interrupted as stop:
        print(f"{stop}{before_going_on}", file=sys.stderr)
        return stop.exit_status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        message = _explain(error)
        if message is None or os.environ.get("OFFICIAL_BERT_TRACEBACK"):
            raise
        if isinstance(error, NotSaved) or _lost_a_worker(error):
            message += before_going_on
        print(f"Error: {message}", file=sys.stderr)
        return 1
    return 0
