"""The application: what every request passes through, the routes for operators, and the page."""

import hmac
import pathlib
import time
import traceback
from typing import Any

import prometheus_client
from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import official_bert
from official_bert.errors import BertError, explain, log
from official_bert.server import retrieval, signatures, tf_serving
from official_bert.server.service import Service, json_response

_PAGE = pathlib.Path(__file__).with_name("page")
_PAGE_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
# These say nothing of the model or of anyone's texts, and so need no key.
_OPEN_PATHS = ("/", "/health", "/ready", "/docs", "/openapi.json")
_STATIC = "/static/"
_HUNG_UP = 499  # nginx's status for a client that left. Only the metrics see it


def _error(scope: Scope, status: int, message: str, headers: object = None) -> Response:
    if scope["path"] not in retrieval.OPENAI_PATHS:
        return json_response({"error": message}, status, headers)
    kind = "invalid_request_error" if status < 500 else "server_error"
    fault = {"message": message, "type": kind, "param": None, "code": None}
    return json_response({"error": fault}, status, headers)


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _error(request.scope, error.status_code, error.detail, error.headers)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=_HUNG_UP)
    if isinstance(error, BertError):
        return _error(request.scope, 400, str(error))
    log.error("".join(traceback.format_exception(error)).rstrip())
    return _error(request.scope, 500, explain(error) or "The server failed. Its log has the cause.")


class _Gate:
    """Checks the key before any body is read, and counts each request.

    It calls the routes in `direct` itself. They read their own bodies, and the way to them through
    FastAPI's layers would double the server's work for a request.
    """

    def __init__(
        self, app: ASGIApp, direct: dict[str, Any], service: Service, api_key: str | None
    ) -> None:
        self._app, self._direct, self._service = app, direct, service
        self._key = api_key.encode() if api_key else None

    def _admits(self, scope: Scope) -> bool:
        if self._key is None or scope["path"] in _OPEN_PATHS or scope["path"].startswith(_STATIC):
            return True
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(key.strip().encode("latin-1"), self._key)
        return is_right and scheme.lower() == "bearer"

    async def _app_for(self, scope: Scope, receive: Receive) -> ASGIApp:
        if not self._admits(scope):
            message = 'The API key is missing or wrong. Send "Authorization: Bearer KEY".'
            return _error(scope, 401, message, {"WWW-Authenticate": "Bearer"})
        if scope["method"] != "POST" or scope["path"] not in self._direct:
            return self._app
        scope["route"] = route = self._direct[scope["path"]]
        request = Request(scope, receive)
        try:
            return await route.endpoint(request)
        except Exception as error:
            return await _on_error(request, error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            app = await self._app_for(scope, receive)
            await app(scope, receive, noting_status)
        finally:
            self._service.release(scope)
            route = getattr(scope.get("route"), "path", "other")  # never a client's own text
            self._service.metrics.count_request(route, status, time.perf_counter() - started)


def _own_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Server"])

    @router.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})

    @router.get("/health")
    async def health() -> Response:
        """200 while the process lives, even as the model loads."""
        return json_response({"status": "ok"})

    @router.get("/ready")
    async def ready() -> Response:
        """200 once the model has loaded and answered, and 503 before."""
        service.require_ready()
        return json_response({"status": "ready"})

    @router.get("/metrics")
    async def metrics() -> Response:
        """In Prometheus's text format."""
        text = prometheus_client.generate_latest(service.metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    @router.get("/info")
    async def info() -> Response:
        """The model's task, labels and text inputs, and the server's limits."""
        service.require_ready()
        model, settings = service.model, service.settings
        inputs = service.signatures[signatures.TEXT].inputs
        return json_response(
            {
                "model_name": settings.model_name,
                "task": model.task,
                "labels": model.labels,
                "max_seq_length": model.max_seq_length,
                "inputs": {name: tensor._asdict() for name, tensor in inputs.items()},
                "reranks": retrieval.can_rerank(service),
                "searches": service.index is not None,
                "limits": {name: getattr(settings, name) for name in settings.sections()["Limits"]},
            }
        )

    return router


def create_app(service: Service, api_key: str | None = None) -> ASGIApp:
    app = FastAPIOffline(
        title="official_bert",
        version=official_bert.__version__,
        redoc_url=None,
        static_url=f"{_STATIC}docs",
        swagger_ui_parameters={"validatorUrl": None},
        exception_handlers=dict.fromkeys((HTTPException, BertError), _on_error),
    )
    routers = [routes(service) for routes in (tf_serving.routes, retrieval.routes, _own_routes)]
    for router in routers:
        app.include_router(router)
    app.mount(f"{_STATIC}page", StaticFiles(directory=_PAGE))
    if api_key:  # the docs page then has a field for it
        schema = app.openapi()
        scheme = {"key": {"type": "http", "scheme": "bearer"}}
        schema.setdefault("components", {})["securitySchemes"] = scheme
        schema["security"] = [{"key": []}]
    every: list[Any] = [route for router in routers for route in router.routes]
    posts = {route.path: route for route in every if route.methods == {"POST"}}
    return _Gate(app, posts, service, api_key)
