"""What the routes share: the model, its batcher, and reading and answering within the limits."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import pydantic
import pydantic_core
from fastapi import HTTPException, Request, Response
from starlette.requests import ClientDisconnect

from official_bert.errors import BertError
from official_bert.server import signatures
from official_bert.server.batching import Answered, Batcher, Method, QueueFull, Row
from official_bert.server.metrics import Metrics
from official_bert.server.settings import ServerSettings

if TYPE_CHECKING:
    from official_bert.tasks.model import Model

Body = TypeVar("Body", bound=pydantic.BaseModel)

BODY_SECONDS = 30  # for a body to arrive
BODIES_HELD = 32  # of the largest size, or as many bytes in smaller ones


def unavailable(message: str) -> HTTPException:
    return HTTPException(503, message, {"Retry-After": "1"})


def json_response(content: Any, status: int = 200, headers: Any = None) -> Response:
    """pydantic writes floats about ten times as fast as `json` does."""
    encoded = pydantic_core.to_json(content, fallback=lambda value: value.tolist())
    return Response(encoded, status, headers, "application/json")


def documented(body: type[pydantic.BaseModel]) -> dict[str, Any]:
    """A route's `openapi_extra`, for a body that `Service.read` parses."""
    content = {"application/json": {"schema": body.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


class Service:
    """It exists before its model does, so that /health answers while the model loads."""

    model: "Model"
    signatures: dict[str, signatures.Signature]

    def __init__(self, settings: ServerSettings) -> None:
        self.settings, self.metrics, self.is_ready = settings, Metrics(), False
        self.index: Any = None
        self.started = int(time.time())
        self.held_bytes = 0  # of the bodies of requests that have no answer yet

    @contextlib.contextmanager
    def serving(self, model: "Model", index: Any = None) -> Iterator[None]:
        self.model, self.index, self.signatures = model, index, signatures.signatures_of(model)
        signatures.warm_up(model.task, self.signatures[signatures.TEXT])
        if index is not None:
            self.search(["Is every stage ready?"], 1)
        self.batcher = Batcher(
            functools.partial(signatures.count_tokens, model),
            self.settings.max_batch_tokens,
            self.settings.max_queued_rows,
            self.metrics.count_batch,
        )
        self.metrics.queued_rows.set_function(lambda: self.batcher.queued_rows)
        with self.batcher.running():
            self.is_ready = True
            yield

    def search(self, queries: list[str], top_k: int) -> list[Any]:
        find = self.index.answer if self.settings.reader_checkpoint else self.index.search
        return find(queries, top_k)

    def require_ready(self) -> None:
        if not self.is_ready:
            raise unavailable("The model is loading. Try again soon.")

    async def read(self, request: Request, body_type: type[Body]) -> Body:
        """The body is JSON whatever its Content-Type says, as for TF Serving and `curl -d`."""
        self.require_ready()
        most, body = self.settings.max_body_bytes, bytearray()
        too_large = f"The body has over {most:,} bytes. Split the request."
        if int(request.headers.get("content-length", 0)) > most:
            raise HTTPException(413, too_large)
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self.held_bytes += len(chunk)
                    request.scope["held_bytes"] = len(body)  # for `release`
                    if len(body) > most:
                        raise HTTPException(413, too_large)
                    if self.held_bytes > BODIES_HELD * most:
                        raise unavailable("Too many large requests are waiting. Try again soon.")
        except TimeoutError:
            message = f"The body did not arrive within {BODY_SECONDS} seconds."
            raise HTTPException(408, message, {"Connection": "close"}) from None
        try:
            return body_type.model_validate_json(body.decode("utf-8-sig", "replace"))
        except pydantic.ValidationError as error:
            fault = error.errors(include_input=False, include_url=False)[0]
            raise BertError(f"{_place(fault['loc'])}: {fault['msg']}.") from None

    def release(self, scope: Any) -> None:
        """At the end of every request."""
        self.held_bytes -= scope.get("held_bytes", 0)

    def check_count(self, rows: int) -> None:
        if rows > (most := self.settings.max_rows):
            message = f"The request has {rows:,} rows, and the limit is {most:,}. Split it."
            raise HTTPException(413, message)

    def _check_texts(self, rows: list[Row]) -> None:
        values = (value for row in rows for value in row.values())
        lists = (value if type(value) is list else [value] for value in values)
        sizes = [len(text) for texts in lists for text in texts if type(text) is str]
        if (longest := max(sizes, default=0)) > (most := self.settings.max_text_characters):
            raise HTTPException(413, f"A text has {longest:,} characters. The limit is {most:,}.")
        # A query is repeated for each of its documents.
        if sum(sizes) > (most := self.settings.max_body_bytes):
            raise HTTPException(413, f"The rows have over {most:,} characters in all. Send fewer.")

    async def answer(self, request: Request, method: Method, rows: list[Row]) -> Answered:
        """Waits for the batcher. If the client hangs up first, its rows leave the queue."""
        self.check_count(len(rows))
        self._check_texts(rows)
        try:
            submitted = self.batcher.submit(method, rows)
        except QueueFull:
            most = self.settings.max_queued_rows
            raise unavailable(f"The queue of {most:,} rows is full. Try again soon.") from None
        hang_up = asyncio.ensure_future(request.receive())
        hang_up.add_done_callback(lambda _: submitted.cancel())
        try:
            return await asyncio.wrap_future(submitted)
        except asyncio.CancelledError:
            if hang_up.done():
                raise ClientDisconnect from None
            raise
        finally:
            hang_up.cancel()


def _place(path: tuple[int | str, ...]) -> str:
    """Such as documents[2]."""
    name, *rest = path or ["The body"]
    return str(name)[:60] + "".join(f"[{step}]" for step in rest if isinstance(step, int))
