"""Progress: a bar on a terminal, plain lines elsewhere, nothing unless INFO logging is on."""

import logging
import sys
import time
from types import TracebackType
from typing import Self

from tqdm import tqdm

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15.0


class Progress:
    """A context manager that shows how far a job is, its speed and the time left."""

    def __init__(self, title: str, total: int | None, unit: str, done: int = 0) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._done = self._done_at_start = self._done_at_last_line = done
        self._started = self._last_line = time.monotonic()
        self._note = ""
        self._bar = None
        if log.isEnabledFor(logging.INFO) and sys.stdout.isatty():
            self._bar = tqdm(
                desc=title,
                total=total,
                initial=done,
                unit=f" {unit}",
                file=sys.stdout,
                dynamic_ncols=True,
            )

    def advance(self, count: int = 1, note: str = "") -> None:
        self._done += count
        self._note = note
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(count)
        elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._write_line()

    def _write_line(self) -> None:
        self._last_line, self._done_at_last_line = time.monotonic(), self._done
        rate = (self._done - self._done_at_start) / max(self._last_line - self._started, 1e-9)
        count = f"{self._done:,}" + (f"/{self._total:,}" if self._total else "")
        speed = f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
        parts = [f"{count} {self._unit}", self._note, f"{speed} {self._unit}/s"]
        if self._total and rate:
            parts.append(f"{tqdm.format_interval((self._total - self._done) / rate)} left")
        log.info("%s: %s", self._title, ", ".join(filter(None, parts)))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._bar is not None:
            self._bar.close()
        elif error is None and self._done != self._done_at_last_line:
            self._write_line()
