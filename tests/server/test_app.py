"""Limits, the key, readiness and metrics."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from official_bert.server import service
from tests.server.support import PREDICT, Shouter, predict, refusal, serving, until

LIMITS = {"max_body_bytes": 200, "max_rows": 3, "max_text_characters": 20, "max_queued_rows": 4}


@pytest.fixture(scope="module")
def limited():
    with serving(Shouter(), **LIMITS) as client:
        yield client


@pytest.fixture
def client(limited):
    yield limited
    limited.service.model.gate.set()
    until(lambda: limited.service.held_bytes == limited.service.batcher.queued_rows == 0)


def ask(client, *texts):
    return client.post(PREDICT, json={"instances": texts})


def send(client, body, length=None):
    """A request on a socket of its own, which the test may leave unfinished."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)
    head = f"POST {PREDICT} HTTP/1.1\r\nHost: test\r\nContent-Length: {length or len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def test_requests_past_a_limit_are_refused(client):
    assert len(predict(client, instances=["a" * 20] * 3)) == 3
    assert "4 rows, and the limit is 3" in refusal(ask(client, *"abcd"), 413)
    assert "4 rows" in refusal(client.post(PREDICT, json={"inputs": [*"abcd"]}), 413)
    assert "21 characters" in refusal(ask(client, "a" * 21), 413)
    assert "over 200 bytes" in refusal(client.post(PREDICT, content=iter([b" " * 150] * 2)), 413)


def test_a_body_that_is_announced_too_large_is_not_awaited(client):
    with send(client, b"", length=10**12) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_body_that_never_ends_is_given_up(client, monkeypatch):
    monkeypatch.setattr(service, "BODY_SECONDS", 0.05)
    with send(client, b"{", length=100) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_the_bytes_of_waiting_bodies_are_limited(client, monkeypatch):
    monkeypatch.setattr(service, "BODIES_HELD", 1)
    with send(client, b" " * 190, length=200):
        until(lambda: client.service.held_bytes == 190)
        assert "Too many large requests" in refusal(ask(client, "a"), 503)


def test_a_full_queue_refuses_at_once_and_recovers(client):
    client.service.model.gate.clear()
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(ask, client, text, text) for text in "ab"]
        until(lambda: client.service.batcher.queued_rows == 4)
        response = ask(client, "c")
        assert "queue of 4 rows is full" in refusal(response, 503)
        assert response.headers["retry-after"] == "1"
        assert client.get("/health").status_code == 200
        client.service.model.gate.set()
        assert [one.result().json()["predictions"][1]["shout"] for one in waiting] == ["A", "B"]
    assert ask(client, "c").status_code == 200


def test_a_client_that_hangs_up_frees_its_place(client, caplog):
    client.service.model.gate.clear()
    with send(client, b'{"instances": ["a", "b"]}'):
        until(lambda: client.service.batcher.queued_rows == 2)
    until(lambda: client.service.held_bytes == client.service.batcher.queued_rows == 0)
    assert not caplog.records


def test_requests_in_one_batch_fail_apart():
    texts = ["refuse", "fine", "crash"]
    with ThreadPoolExecutor(5) as pool, serving(model := Shouter()) as client:
        model.gate.clear()
        for count in (2, 3):  # each worker is held by one, after the warm-up
            pool.submit(ask, client, "held")
            until(lambda count=count: len(model.calls) == count)
        asked = [pool.submit(ask, client, text) for text in texts]
        until(lambda: client.service.batcher.queued_rows == 5)
        model.gate.set()
        refused, fine, crashed = (one.result() for one in asked)
    assert sorted(model.calls[3]) == sorted(texts)
    assert refusal(refused) == "It is refused."
    assert fine.json() == {"predictions": [{"shout": "FINE", "length": 4}]}
    assert "secret" not in refusal(crashed, 500)


def test_the_key_guards_all_that_tells_of_the_model():
    with serving(Shouter(), api_key="s3cret") as client:
        for value in (b"", b"Bearer wrong", b"Basic s3cret", b"s3cret", "Bearer é".encode()):
            client.headers = {b"Authorization": value}
            assert "API key" in refusal(ask(client, "a"), 401)
        for path in ("/info", "/metrics", "/v1/models", "/v1/models/bert/metadata"):
            assert client.get(path).status_code == 401
        assert client.get("/static/%2e%2e/info").status_code == 404
        for path in ("/", "/health", "/ready", "/docs", "/static/page/script.js"):
            assert client.get(path).status_code == 200
        assert client.get("/openapi.json").json()["security"] == [{"key": []}]
        assert len(client.service.model.calls) == 1  # the warm-up
        client.headers["Authorization"] = "bearer s3cret"
        assert ask(client, "a").status_code == 200


def test_a_loading_server_is_healthy_but_not_ready():
    with serving(None) as client:
        assert client.get("/health").status_code == client.get("/metrics").status_code == 200
        for response in (client.get("/ready"), ask(client, "a")):
            assert "loading" in refusal(response, 503)
        assert client.get("/v1/models/bert").json()["model_version_status"][0]["state"] == "LOADING"
        with client.service.serving(Shouter()):
            assert client.get("/ready").status_code == ask(client, "a").status_code == 200


def test_metrics_count_requests_by_route_and_status():
    with serving(Shouter()) as client:
        ask(client, "a b c", "d"), ask(client, "e"), ask(client)
        refusal(client.get("/some/page"), 404), refusal(client.get("/v1/models/some"), 404)
        text = client.get("/metrics").text
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]
    values = {(s.name.removeprefix("official_bert_"), *s.labels.values()): s.value for s in samples}
    assert values["requests_total", PREDICT, "200"] == 2
    assert values["requests_total", PREDICT, "400"] == values["requests_total", "other", "404"] == 1
    assert values["request_seconds_count", PREDICT] == 3
    assert (values["batch_rows_sum",], values["batch_tokens_sum",]) == (3, 5 + 3 * 2)
    assert values["queued_rows",] == 0
    assert "some" not in text


def test_the_openapi_document_has_each_route_with_its_body(client):
    paths = client.get("/openapi.json").json()["paths"]
    for path, field in (
        (PREDICT, "instances"),
        ("/v1/embeddings", "input"),
        ("/v1/rerank", "query"),
    ):
        schema = paths[path]["post"]["requestBody"]["content"]["application/json"]["schema"]
        assert field in schema["properties"]
    assert {"/health", "/ready", "/metrics", "/v1/models/bert/metadata"} <= paths.keys()
