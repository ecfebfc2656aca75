"""`serve_model.py` itself."""

import importlib.util
import os
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from official_bert.server.settings import API_KEY_VARIABLE, ServerSettings
from tests.server.support import EVERY_TASK, PREDICT, loaded, until
from tests.support import ROOT, refusal

MODEL = EVERY_TASK / "regression"


def test_it_listens_on_loopback_unless_told():
    assert (ServerSettings().host, ServerSettings().port) == ("127.0.0.1", 8501)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model_name": "a/b"}, "part of a URL"),
        ({"bm25_weight": 0.5}, "--bm25_weight needs --index_dir."),
        ({"index_dir": EVERY_TASK}, "holds no index"),
        ({"host": ""}, "--host is empty"),
        ({"max_rows": 10_000}, "would not fit in --max_queued_rows"),
        ({"init_checkpoint": EVERY_TASK / "nothing"}, "nothing"),
    ],
)
def test_bad_flags_are_refused(flags, message):
    assert message in refusal("serve_model", **{"init_checkpoint": MODEL, "port": 0} | flags)


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = refusal("serve_model", init_checkpoint=MODEL, port=port)
    assert f"Cannot listen on 127.0.0.1:{port}: Address already in use." in message


def test_an_empty_key_is_not_taken_for_none(monkeypatch):
    monkeypatch.setenv(API_KEY_VARIABLE, "")
    assert "set but empty" in refusal("serve_model", init_checkpoint=MODEL, port=0)


def test_missing_packages_are_named(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: n != "uvicorn" and find_spec(n))
    assert 'pip install "official_bert[server]"' in refusal(
        "serve_model", init_checkpoint=MODEL, port=0
    )


@pytest.mark.slow
def test_an_onnx_export_is_served_without_tensorflow_and_sigterm_finishes_its_requests(tmp_path):
    loaded("regression").export(tmp_path, "onnx")
    program = "import serve_model, sys; sys.exit(serve_model.main() or 'tensorflow' in sys.modules)"
    command = [sys.executable, "-c", program, f"--init_checkpoint={tmp_path}", "--port=0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = {**os.environ, API_KEY_VARIABLE: "key"}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as process:
        try:
            url = re.search(r"http://127.0.0.1:\d+", process.stdout.readline())[0]
            assert any(line.startswith("Ready") for line in process.stdout)
            client = httpx.Client(base_url=url, timeout=60, trust_env=False)
            assert client.get("/info").status_code == 401
            client.headers["Authorization"] = "Bearer key"

            def is_closed():
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", client.base_url.port))

            body = b'{"instances": ["the dog"]}'
            head = f"POST {PREDICT} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer key\r\n"
            head += f"Content-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n"
            connections = [
                socket.create_connection(("127.0.0.1", client.base_url.port), 60) for _ in range(8)
            ]
            for connection in connections:
                connection.sendall(head.encode())
                assert connection.recv(100).startswith(b"HTTP/1.1 100")  # it is accepted
            process.send_signal(signal.SIGTERM)
            until(is_closed)
            for connection in connections:
                connection.sendall(body)
            for connection in connections:
                with connection, connection.makefile() as answer:
                    score = re.search(r'{"predictions":\[(.*)\]}', answer.read())[1]
                assert float(score) == pytest.approx(loaded("regression")("the dog"), abs=1e-4)
            assert process.communicate(timeout=60) == ("Stopped.\n", "")
            assert process.returncode == 0
        finally:
            process.kill()
