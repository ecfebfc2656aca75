"""What `serve_model.py` does: listen, load the model, serve until a signal, finish the requests."""

import contextlib
import gc
import ipaddress
import os
import socket
import threading
from collections.abc import Iterator
from typing import Any

import uvicorn

import official_bert
from official_bert.errors import BertError, log, require
from official_bert.process import on_stop_signals
from official_bert.server.app import create_app
from official_bert.server.service import Service
from official_bert.server.settings import API_KEY_VARIABLE, ServerSettings

# Longer than the 60 seconds for which load balancers tend to reuse a connection.
_KEEP_ALIVE_SECONDS = 75


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise BertError(
            f"Cannot listen on {host}:{port}: {cause}. Change --host or --port."
        ) from None


class HttpServer:
    """uvicorn on a thread of its own, which leaves the main one to load the model."""

    def __init__(self, service: Service, api_key: str | None = None) -> None:
        self._socket = _listen(service.settings.host, service.settings.port)
        # Connections inherit it. Without it, an answer's body waits 40 ms behind its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host, port = self._socket.getsockname()[:2]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        self.is_local = ipaddress.ip_address(host).is_loopback
        config = uvicorn.Config(
            create_app(service, api_key),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._uvicorn.run, args=([self._socket],))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._thread.start()
        try:
            yield
        finally:
            self._uvicorn.should_exit = True
            self.wait()

    def stop(self) -> None:
        """Takes no more requests. A second call gives up on those that were accepted."""
        self._uvicorn.force_exit = self._uvicorn.should_exit
        self._uvicorn.should_exit = True

    def wait(self) -> None:
        while self._thread.is_alive():  # a signal that another thread catches wakes no endless join
            self._thread.join(0.1)


def open_models(settings: ServerSettings) -> tuple[Any, Any]:
    """The model, and the index if there is one."""
    model = settings.init_checkpoint and official_bert.load(
        settings.init_checkpoint,
        max_seq_length=settings.max_seq_length,
        vocab_file=settings.vocab_file,
        bert_config_file=settings.bert_config_file,
    )
    if not settings.index_dir:
        return model, None
    stages = settings.reranker_checkpoint, settings.reader_checkpoint
    index = official_bert.open_index(
        settings.index_dir, model or None, *stages, bm25_weight=settings.bm25_weight
    )
    return index.model, index


def serve_model(settings: ServerSettings) -> None:
    api_key = os.environ.get(API_KEY_VARIABLE)
    require(
        api_key is None or api_key.strip(),
        f"{API_KEY_VARIABLE} is set but empty. Give it a key, or unset it to serve without one.",
    )
    service = Service(settings)
    server = HttpServer(service, api_key and api_key.strip())
    if not (server.is_local or api_key):
        log.warning(f"Anyone who can reach {server.url} can use it. Set {API_KEY_VARIABLE}.")
    with server.running():
        log.info(f"Listening on {server.url}. Loading the model.")
        model, index = open_models(settings)
        with on_stop_signals(lambda _: server.stop()), service.serving(model, index):
            gc.freeze()  # or each full collection would stop every request, to walk all modules
            log.info(f"Ready at {server.url}: the task of {settings.model_name} is {model.task}.")
            server.wait()
    log.info("Stopped.")
