"""Joins the rows of waiting requests into batches of a bounded number of tokens.

A batch takes half of the open requests, so that the model works for one half of the clients while
the other half reads its answers and asks again. It waits a moment for its half if it must. A lone
client's half is itself, so it never waits.
"""

import contextlib
import dataclasses
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import Any, NamedTuple

Row = dict[str, Any]
# From rows to an answer for each. Rows share a call only if their requests name an equal function.
Method = Callable[[list[Row]], Sequence[Any]]

# Attention is as wide as a call's longest row, so rows of more tokens get a call of their own.
_SHORT_ROW = 64
# A batch waits for this share of the last call's time, and for this many seconds at most.
_WAIT_SHARE, _LONGEST_WAIT = 0.15, 0.02


class QueueFull(Exception):
    pass


class Answered(NamedTuple):
    """Each has an entry for each row, in the request's order."""

    answers: list[Any]
    tokens: list[int]


@dataclasses.dataclass(eq=False)
class _Request:
    method: Method
    rows: list[Row]
    waiting: list[int]  # the rows that no batch has taken. The last is next
    result: Answered
    unanswered: int
    future: Future[Answered] = dataclasses.field(default_factory=Future)


class _Part(NamedTuple):
    """The rows of one request that are in one batch."""

    request: _Request
    indices: list[int]

    def is_long(self) -> bool:
        return self.request.result.tokens[self.indices[0]] > _SHORT_ROW


def _size(row: Row) -> int:
    return sum(len(value) for value in row.values() if isinstance(value, str | list))


class Batcher:
    """`count_tokens` measures a row. `on_batch` is told each batch's rows and tokens."""

    def __init__(
        self,
        count_tokens: Callable[[Row], int],
        max_batch_tokens: int,
        max_queued_rows: int,
        on_batch: Callable[[int, int], None] = lambda rows, tokens: None,
    ) -> None:
        self._count_tokens, self._on_batch = count_tokens, on_batch
        self._max_batch_tokens, self._max_queued_rows = max_batch_tokens, max_queued_rows
        self._open_requests = self.queued_rows = 0  # those that have no answer yet
        self._clients, self._wait = 0, 0.0  # as of the end of the last call
        self._queue: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()  # None stops a worker
        self._counting, self._taking = threading.Lock(), threading.Lock()

    @contextlib.contextmanager
    def running(self, batches_at_once: int = 2) -> Iterator[None]:
        """Two batches fill each other's idle moments, and a slow one holds up no other."""
        workers = [threading.Thread(target=self._work, daemon=True) for _ in range(batches_at_once)]
        for worker in workers:
            worker.start()
        try:
            yield
        finally:
            self._queue.put(None)
            for worker in workers:
                worker.join()

    def submit(self, method: Method, rows: list[Row]) -> Future[Answered]:
        """Cancelling the future drops the rows that still wait."""
        count = len(rows)
        # Rows of like length go together, in case they need several batches.
        order = sorted(range(count), key=lambda index: _size(rows[index]))
        request = _Request(method, rows, order, Answered([None] * count, [0] * count), count)
        with self._counting:
            if self.queued_rows + count > self._max_queued_rows:
                raise QueueFull
            self.queued_rows += count
            self._open_requests += 1
        request.future.add_done_callback(lambda _: self._release(count))
        if rows:
            self._queue.put(request)
        else:
            request.future.set_result(request.result)
        return request.future

    def _release(self, count: int) -> None:
        with self._counting:
            self.queued_rows -= count
            self._open_requests -= 1

    def _work(self) -> None:
        while True:
            with self._taking:  # or idle workers would split one batch between them
                if (batch := self._take_batch()) is None:
                    return
            calls: dict[tuple[Method, bool], list[_Part]] = {}
            for part in sorted(batch, key=_Part.is_long):
                calls.setdefault((part.request.method, part.is_long()), []).append(part)
            for parts in calls.values():
                self._answer(parts)

    def _share(self) -> float:
        """In requests. Clients that were just answered are likely to be back."""
        return max(self._clients, self._open_requests) / 2

    def _take_batch(self) -> list[_Part] | None:
        """A request that does not fit goes to the back, so a large one holds up no small one."""
        batch: list[_Part] = []
        tokens, deadline = 0, 0.0
        while not batch or (tokens < self._max_batch_tokens and len(batch) < self._share()):
            try:
                wait = max(0, deadline - time.monotonic()) if batch else None
                request = self._queue.get(timeout=wait)
            except queue.Empty:
                break
            deadline = deadline or time.monotonic() + self._wait
            if request is None:
                self._queue.put(None)
                return batch or None
            if request.future.done():  # cancelled, or another of its parts has failed
                continue
            part = _Part(request, [])
            try:
                while request.waiting and tokens < self._max_batch_tokens:
                    part.indices.append(index := request.waiting.pop())
                    request.result.tokens[index] = self._count_tokens(request.rows[index])
                    tokens += request.result.tokens[index]
            except Exception as error:
                _settle(request.future.set_exception, error)
                continue
            batch.append(part)
            if request.waiting:
                self._queue.put(request)
        self._on_batch(sum(len(part.indices) for part in batch), tokens)
        return batch

    def _answer(self, parts: list[_Part]) -> None:
        """A call that fails is halved, until the request at fault stands alone."""
        places = [(request, index) for request, indices in parts for index in indices]
        started = time.monotonic()
        try:
            answers = parts[0].request.method([request.rows[index] for request, index in places])
            for (request, index), answer in zip(places, answers, strict=True):
                request.result.answers[index] = answer
        except Exception as error:
            if len(parts) == 1:
                _settle(parts[0].request.future.set_exception, error)
            else:
                self._answer(parts[: len(parts) // 2])
                self._answer(parts[len(parts) // 2 :])
            return
        self._clients = self._open_requests
        self._wait = min(_WAIT_SHARE * (time.monotonic() - started), _LONGEST_WAIT)
        for request, indices in parts:
            with self._counting:
                request.unanswered -= len(indices)
                is_whole = not request.unanswered
            if is_whole:
                _settle(request.future.set_result, request.result)


def _settle(setter: Callable[[Any], None], value: Any) -> None:
    with contextlib.suppress(InvalidStateError):  # the request was cancelled or failed meanwhile
        setter(value)
