"""Real servers on loopback, in the test's process."""

import contextlib
import functools
import threading
import time

import httpx

import official_bert
from official_bert.server.command import HttpServer
from official_bert.server.service import Service
from official_bert.server.settings import ServerSettings
from official_bert.tasks.model import Texts
from tests.support import FIXTURES

EVERY_TASK = FIXTURES / "formats" / "every_task"
MODELS = {"embedding": FIXTURES / "peer_heads" / "embedder"}
PREDICT = "/v1/models/bert:predict"


@functools.cache
def loaded(name):
    return official_bert.load(MODELS.get(name, EVERY_TASK / name))


@contextlib.contextmanager
def serving(model, api_key=None, index=None, **settings):
    """Gives a client, with the `Service` as its `service`. Without a model, none is loaded yet."""
    service = Service(ServerSettings.of({"init_checkpoint": "its/name", "port": 0, **settings}))
    server = HttpServer(service, api_key)
    with (
        service.serving(model, index) if model else contextlib.nullcontext(),
        server.running(),
        httpx.Client(base_url=server.url, timeout=60, trust_env=False, verify=False) as client,
    ):
        client.service, client.url = service, server.url
        yield client


def predict(client, **body):
    response = client.post(PREDICT, json=body)
    assert response.status_code == 200, response.text
    return response.json()["predictions" if "instances" in body else "outputs"]


def refusal(response, status=400):
    """The message, in TF Serving's error body."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    assert list(response.json()) == ["error"]
    return response.json()["error"]


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Shouter:
    """The model of a task that the server has never heard of. It answers while `gate` is set."""

    task, labels, max_seq_length, encoder = "shouting", None, 8, object()

    def __init__(self):
        self.gate, self.calls, self.tokenizer = threading.Event(), [], self
        self.gate.set()

    encode = staticmethod(str.split)

    def __call__(self, text: Texts, loudness=1):
        self.calls.append(text)
        assert self.gate.wait(30)
        if "refuse" in text:
            raise official_bert.BertError("It is refused.")
        if "crash" in text:
            raise KeyError("a secret")
        return [{"shout": one.upper(), "length": len(one)} for one in text]
