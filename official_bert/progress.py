"""What a job shows while it runs: news, warnings and progress."""

import contextlib
import contextvars
import logging
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

from official_bert.errors import log

_SECONDS_BETWEEN_LINES = 15
_SECONDS_BEFORE_QUIET_PROGRESS = 2
# Of the calling thread's job: how its messages are worded, and whether its news is shown.
_console: contextvars.ContextVar[tuple[Callable[[str], str], bool]] = contextvars.ContextVar(
    "console", default=(str, True)
)
_lock = threading.RLock()
_open_consoles = 0
_restore_logger = contextlib.ExitStack()
# What a terminal would obey, what reverses a line, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, stream: Any = None) -> str:
    """With backslash escapes for control characters, and for those that `stream` cannot encode."""
    text = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _escape(record: logging.LogRecord) -> bool:
    """A filter of the logger, so that a program's own handlers get safe text too."""
    record.msg, record.args = printable(record.getMessage()), None
    return True


log.addFilter(_escape)


class Progress(tqdm):
    """A bar on a terminal or in a notebook, plain lines elsewhere, and nothing below INFO."""

    monitor_interval = 0  # no thread outlives a job
    _lock = _lock  # tqdm's own would fix the program's multiprocessing start method

    def __init__(self, title: str, total: int | None, unit: str, done: int = 0) -> None:
        self._is_bar = sys.stdout.isatty() or "ipykernel" in sys.modules
        count, left = ("{n:,}/{total:,}", ", {remaining} left") if total else ("{n:,}", "")
        line = "{desc}: " + count + "{unit}{postfix}, {rate_noinv_fmt}" + left
        style = {"bar_format": line, "mininterval": _SECONDS_BETWEEN_LINES, "leave": True}
        self._shown = done
        super().__init__(
            desc=title,
            total=total,
            initial=done,
            unit=f" {unit}",
            miniters=1,
            file=sys.stdout if self._is_bar else _NO_OUTPUT,
            disable=not log.isEnabledFor(logging.INFO),
            delay=0 if _console.get()[1] else _SECONDS_BEFORE_QUIET_PROGRESS,
            **({"dynamic_ncols": True} if self._is_bar else style),
        )

    def display(self, *arguments: Any, **keywords: Any) -> None:
        if self._is_bar:
            super().display(*arguments, **keywords)
        elif self.n != self._shown:
            self._shown = self.n
            log.info("%s", self, extra={"is_progress": True})


class _NoOutput:
    write = flush = staticmethod(lambda *_: None)


_NO_OUTPUT = _NoOutput()


class _Handler(logging.Handler):
    """News goes to standard output and warnings to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        reword, shows_news = _console.get()
        message = reword(record.getMessage())
        if record.levelno >= logging.WARNING:
            Progress.write(printable(f"Warning: {message}", sys.stderr), file=sys.stderr)
        elif shows_news or hasattr(record, "is_progress"):
            with contextlib.suppress(BrokenPipeError):  # a closed `| head` must not end a run
                Progress.write(printable(message, sys.stdout), file=sys.stdout)
                sys.stdout.flush()


@contextlib.contextmanager
def console(reword: Callable[[str], str] = str, shows_news: bool = True) -> Iterator[None]:
    """Shows the package's log, unless the program has given its logger a handler or a level."""
    global _open_consoles
    with _lock:
        _open_consoles += 1
        if not log.handlers:
            log.addHandler(handler := _Handler())
            _restore_logger.callback(log.removeHandler, handler)
            _restore_logger.callback(log.setLevel, log.level)
            _restore_logger.callback(setattr, log, "propagate", log.propagate)
            log.setLevel(log.level or logging.INFO)
            log.propagate = False
    token = _console.set((reword, shows_news))
    try:
        yield
    finally:
        _console.reset(token)
        with _lock:
            _open_consoles -= 1
            if not _open_consoles:
                _restore_logger.close()
