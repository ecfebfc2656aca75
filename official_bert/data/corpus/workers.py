"""Runs tasks in order on several processes, with only a few in memory at a time."""

import collections
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self, TypeVar

from official_bert import files
from official_bert.errors import BertError

Result = TypeVar("Result")

_TASKS_AHEAD_PER_WORKER = 3
_SMALL_JOB_BYTES = 1 << 20  # done before other processes could start

_shared: Any = None  # in a worker: what every task gets as its first argument


def default_count(paths: Sequence[str], passes: int = 1) -> int:
    """Every core that this process may use, or one for a small job."""
    sizes = [files.size(path) for path in paths]
    if 0 < sum(sizes) * passes < _SMALL_JOB_BYTES:  # a pipe's size is 0
        return 1
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1


def _start_worker(shared: Any) -> None:
    global _shared
    _shared = shared
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A pool's workers would otherwise wait for ever on a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(function: Callable[[Any, Any], Result], task: Any) -> Result:
    return function(_shared, task)


class Workers:
    """With a count of 1, the calling process does the work itself."""

    def __init__(self, count: int, shared: Any) -> None:
        self._shared, self._ahead = shared, count * _TASKS_AHEAD_PER_WORKER
        self._pool = None
        if count > 1:  # spawned, because a child forked after TensorFlow has run can hang
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(count, context, _start_worker, (shared,))

    def map(self, function: Callable[[Any, Any], Result], tasks: Iterable[Any]) -> Iterator[Result]:
        """`function(shared, task)` for each task."""
        if self._pool is None:
            yield from (function(self._shared, task) for task in tasks)
            return
        running: collections.deque[Future[Result]] = collections.deque()
        try:
            for task in tasks:
                running.append(self._pool.submit(_call, function, task))
                if len(running) >= self._ahead:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        except BrokenProcessPool as error:
            raise WorkerLost(
                "A worker process was killed, perhaps for want of memory. "
                "Run the command again, with a lower --num_workers if it recurs."
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


class WorkerLost(BertError):
    """A fault of the machine, not of the input."""
