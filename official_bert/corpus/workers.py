"""Runs tasks in order on several processes, with only a few in memory at a time.

Each process has a pipe of its own, served by a thread, so either end notices when the other dies.
The standard process pools share one pipe, and hang if a worker is killed while writing to it.
"""

import collections
import contextlib
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Self, TypeVar

from official_bert.errors import BertError
from official_bert.io import files

Result = TypeVar("Result")

_TASKS_AHEAD_PER_WORKER = 3
_SMALL_JOB_BYTES = 1 << 20  # done before other processes could start


class WorkerLost(BertError):
    """A fault of the machine, not of the input."""


def default_count(paths: Sequence[str], passes: int = 1) -> int:
    """Every core that this process may use, or one for a small job."""
    sizes = [files.size(path) for path in paths]
    if 0 < sum(sizes) * passes < _SMALL_JOB_BYTES:  # a pipe's size is 0
        return 1
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1


def _serve(pipe: Connection) -> None:
    """A worker's life. It answers each task with (result, error), until the pipe closes."""
    with contextlib.suppress(EOFError, OSError):
        shared = pipe.recv()
        while True:
            function, task = pipe.recv()
            try:
                answer: tuple[Any, Exception | None] = function(shared, task), None
            except Exception as error:
                error.add_note(f"In a worker:\n{traceback.format_exc()}")
                answer = None, error
            pipe.send(answer)


class Workers:
    """With a count of 1, the calling process does the work itself."""

    def __init__(self, count: int, shared: Any) -> None:
        self._shared, self._ahead = shared, count * _TASKS_AHEAD_PER_WORKER
        self._threads = ThreadPoolExecutor(count) if count > 1 else None
        self._own = threading.local()
        self._started: list[tuple[BaseProcess, Connection]] = []

    def map(self, function: Callable[[Any, Any], Result], tasks: Iterable[Any]) -> Iterator[Result]:
        """`function(shared, task)` for each task."""
        if self._threads is None:
            yield from (function(self._shared, task) for task in tasks)
            return
        running: collections.deque[Future[Result]] = collections.deque()
        for task in tasks:
            running.append(self._threads.submit(self._ask, function, task))
            if len(running) >= self._ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def _start_process(self) -> Connection:
        resource_tracker.ensure_running()  # now, because starting it would lift the block below
        # The process inherits this thread's block, which leaves Ctrl-C to the main thread.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        # Spawned, because a child that is forked after TensorFlow has run can hang.
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        with theirs:
            process = context.Process(target=_serve, args=(theirs,), daemon=True)
            process.start()
        self._started.append((process, ours))
        return ours

    def _ask(self, function: Callable[[Any, Any], Result], task: Any) -> Result:
        if is_new := not hasattr(self._own, "pipe"):
            self._own.pipe = self._start_process()
        try:
            if is_new:
                self._own.pipe.send(self._shared)
            self._own.pipe.send((function, task))
            result, error = self._own.pipe.recv()
        except (EOFError, OSError):
            raise WorkerLost(
                "A worker process was killed, perhaps for want of memory. "
                "Run the command again, with a lower --num_workers if it recurs."
            ) from None
        if error:
            raise error
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._threads is not None:
            self._threads.shutdown(cancel_futures=True)
        for process, pipe in self._started:
            pipe.close()
            process.kill()  # it is idle, and would only spend time freeing its memory
        for process, _ in self._started:
            process.join()
