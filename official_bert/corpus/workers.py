"""Runs tasks in order on joblib's process pool, with a bounded number in flight.

The pool, loky, starts fresh interpreters: a child forked after TensorFlow has run can hang. It is
used directly because `joblib.Parallel` keeps dispatching however many results are waiting.
Tasks and results travel in files, because the pool hangs if a worker is killed partway through
writing a large message to the pipe that all workers use.
"""

import collections
import contextlib
import gc
import os
import pickle
import signal
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any, TypeVar

from joblib.externals import loky
from joblib.externals.loky.backend import resource_tracker as loky_tracker

from official_bert.errors import BertError
from official_bert.io import files

Result = TypeVar("Result")

_TASKS_AHEAD_PER_WORKER = 3
_SMALL_JOB_BYTES = 1 << 20  # done before other processes could start

_shared: Any = None  # in a worker, the first argument of every task


class WorkerLost(BertError):
    """A fault of the machine, not of the input."""


def default_count(paths: Sequence[str], passes: int = 1) -> int:
    """Every core that this process may use, or one for a small job. A pipe's size is 0."""
    return 1 if 0 < sum(map(files.size, paths)) * passes < _SMALL_JOB_BYTES else loky.cpu_count()


def _save(folder: str | Path, content: Any) -> Path:
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as stream:
        pickle.dump(content, stream, pickle.HIGHEST_PROTOCOL)
    return Path(stream.name)


def _load_and_remove(path: Path) -> Any:
    content = pickle.loads(path.read_bytes())
    path.unlink()
    return content


def _start_worker(shared_file: Path, parent: int) -> None:
    def exit_with_parent() -> None:  # loky's workers would outlive a killed parent
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    global _shared
    threading.Thread(target=exit_with_parent, daemon=True).start()
    _shared = pickle.loads(shared_file.read_bytes())
    gc.freeze()  # loky collects garbage every second, and need not scan the imports each time


def _run_task(task_file: Path) -> Path:
    function, task = _load_and_remove(task_file)
    try:
        return _save(task_file.parent, function(_shared, task))
    except Exception as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        raise


class Workers(contextlib.ExitStack):
    """Each worker loads `shared` once. With a count of 1, the calling process does the work."""

    def __init__(self, count: int, shared: Any) -> None:
        super().__init__()
        self._count, self._shared = count, shared
        if count == 1:
            return
        self._folder = self.enter_context(tempfile.TemporaryDirectory(prefix="official_bert-"))
        loky_tracker.register(self._folder, "folder")  # it removes the folder if we are killed
        self.callback(loky_tracker.unregister, self._folder, "folder")
        setup = _save(self._folder, shared), os.getpid()
        pool = loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=setup)
        self._pool = self.enter_context(pool)
        # Tasks are submitted from a thread that blocks Ctrl-C. The workers inherit the block, and
        # no interrupt can leave the pool half updated.
        resource_tracker.ensure_running()  # now, because starting it would lift the block
        block = signal.SIG_BLOCK, {signal.SIGINT}
        thread = ThreadPoolExecutor(1, initializer=signal.pthread_sigmask, initargs=block)
        self._submitter = self.enter_context(thread)

    def map(self, function: Callable[[Any, Any], Result], tasks: Iterable[Any]) -> Iterator[Result]:
        """`function(shared, task)` for each task, in order."""
        if self._count == 1:
            yield from (function(self._shared, task) for task in tasks)
            return
        running: collections.deque[Future[Path]] = collections.deque()
        try:
            for task in tasks:
                path = _save(self._folder, (function, task))
                running.append(self._submitter.submit(self._pool.submit, _run_task, path).result())
                if len(running) >= self._count * _TASKS_AHEAD_PER_WORKER:
                    yield _load_and_remove(running.popleft().result())
            yield from (_load_and_remove(future.result()) for future in running)
        except BrokenExecutor as error:
            raise WorkerLost(
                "A worker process was killed, perhaps because memory ran out. "
                "Run the command again, with a lower --num_workers if it recurs."
            ) from error
