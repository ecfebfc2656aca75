"""Loads serve_model.py with real text, and compares it with `official_bert.load` in this process.

  python -m benchmarks server CHECKS MODEL DATA_DIR [flags of serve_model.py]

Requests go to /v1/embeddings, for floats. CHECKS are separated by commas:
  throughput  32 clients, one text a request, against one call on all the texts
  latency     one client, against one call for each text
  soak        20,000 requests and bad ones among them: answers and memory
  sigterm     a stop under load, which must come last

The client is a few lines on raw sockets, since it shares the cores with the server.
"""

import asyncio
import contextlib
import json
import random
import re
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import official_bert

CLIENTS = 32
Answer = tuple[int, bytes]  # the status and the body


def mixed_texts(data_dir: Path, count: int) -> list[str]:
    """Distinct texts: 45% questions, 45% sentences and 10% whole paragraphs."""
    articles = json.loads((data_dir / "squad" / "dev-v1.1.json").read_text())["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    contexts = [paragraph["context"] for paragraph in paragraphs]
    questions = [one["question"] for paragraph in paragraphs for one in paragraph["qas"]]
    sentences = [one for context in contexts for one in re.split(r"(?<=[.?!]) (?=[A-Z])", context)]
    generator, texts = random.Random(0), []
    for kind, share in ((questions, 0.45), (sentences, 0.45), (contexts, 0.1)):
        texts += generator.sample(sorted(set(kind)), round(share * count))
    generator.shuffle(texts)
    return texts


def request(*texts: Any) -> bytes:
    body = json.dumps({"input": texts}).encode()
    head = f"POST /v1/embeddings HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def status_and_length(head: bytes) -> tuple[int, int]:
    return int(head[9:12]), int(head.partition(b"content-length: ")[2].partition(b"\r")[0])


def load(port: int, texts: list[Any]) -> list[Answer | None]:
    """Each client sends its next request when it has an answer. It stops if it is cut off."""
    answers: list[Answer | None] = [None] * len(texts)
    waiting = iter(enumerate([request(text) for text in texts]))

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            for index, message in waiting:
                writer.write(message)
                status, length = status_and_length(await reader.readuntil(b"\r\n\r\n"))
                answers[index] = status, await reader.readexactly(length)

    async def clients() -> None:
        await asyncio.gather(*(client() for _ in range(CLIENTS)))

    asyncio.run(clients())
    return answers


def largest_error(answers: list[Any], expected: np.ndarray) -> float:
    assert all(answer and answer[0] == 200 for answer in answers), "a request failed"
    found = [one["embedding"] for _, body in answers for one in json.loads(body)["data"]]
    return float(np.abs(np.array(found) - expected).max())


def metric(port: int, name: str) -> float:
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"GET /metrics HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        return float(re.findall(rf"^{name} (.+)$", connection.makefile().read(), re.M)[0])


def throughput(model: Any, port: int, data_dir: Path, _: Any) -> None:
    """Each round has new texts, since a runtime is faster on shapes that it has seen."""
    every, ratios = mixed_texts(data_dir, 3200), []
    lengths = [min(len(model.tokenizer.encode(text)) + 2, model.max_seq_length) for text in every]
    print(f"{min(lengths)} to {max(lengths)} tokens a text, mean {np.mean(lengths):.0f}")
    model.embed(every[:200]), load(port, every[:200])
    names = "official_bert_batch_rows_sum", "official_bert_batch_rows_count"
    before = np.array([metric(port, name) for name in names])
    for first in range(200, len(every), 1000):
        texts = every[first : first + 1000]
        start, expected, middle = time.perf_counter(), model.embed(texts), time.perf_counter()
        answers, end = load(port, texts), time.perf_counter()
        offline, served = len(texts) / (middle - start), len(texts) / (end - middle)
        ratios.append(served / offline)
        error = largest_error(answers, expected)
        print(f"Texts a second: offline {offline:.0f}, served {served:.0f}. Error {error:.1e}")
    rows, batches = [metric(port, name) for name in names] - before
    print(f"Rows in a batch: {rows / batches:.1f}")
    print(f"Share of offline throughput: median {statistics.median(ratios):.1%}")


def latency(model: Any, port: int, data_dir: Path, _: Any) -> None:
    """In alternate blocks, so that a drift of the machine meets both alike."""
    connection = socket.create_connection(("127.0.0.1", port))
    stream = connection.makefile("rb")

    def ask(text: str) -> None:
        connection.sendall(request(text))
        status, length = status_and_length(b"".join(iter(stream.readline, b"\r\n")))
        assert status == 200 and json.loads(stream.read(length))

    texts = mixed_texts(data_dir, 200)
    times: dict[Any, list[float]] = {model.embed: [], ask: []}
    for first in range(0, len(texts), 20):
        for call, own in times.items():
            time.sleep(0.1)  # the other's threads stop spinning
            call(texts[-1])
            for text in texts[first : first + 20]:
                start = time.perf_counter()
                call(text)
                own.append(1000 * (time.perf_counter() - start))
    direct, served = map(np.array, times.values())
    print(f"Median ms: load {np.median(direct):.2f}, served {np.median(served):.2f}")
    more = served - direct
    print(f"More for the same text: median {np.median(more):.2f} ms, mean {more.mean():.2f} ms")


def soak(model: Any, port: int, data_dir: Path, _: Any) -> None:
    """Every text differs, so a swapped answer would show as a large error."""
    texts = mixed_texts(data_dir, 20_000)
    for first in range(0, len(texts), 2000):
        own = texts[first : first + 2000]
        mixed = [one for index, text in enumerate(own) for one in [text, 7][: 1 + (not index % 50)]]
        answers = list(zip(mixed, load(port, mixed), strict=True))
        assert all(answer and answer[0] == 400 for text, answer in answers if text == 7)
        error = largest_error([answer for text, answer in answers if text != 7], model.embed(own))
        memory = metric(port, "process_resident_memory_bytes") / 2**20
        print(f"{first + len(own):,} answered: largest error {error:.1e}, {memory:.0f} MiB")


def sigterm(model: Any, port: int, data_dir: Path, server: subprocess.Popen[str]) -> None:
    """Each client has a request of many texts in the queue when the signal comes."""
    texts, size = mixed_texts(data_dir, 40 * CLIENTS), 40
    connections = [socket.create_connection(("127.0.0.1", port)) for _ in range(CLIENTS)]
    for first, connection in zip(range(0, len(texts), size), connections, strict=True):
        connection.sendall(request(*texts[first : first + size]))
    time.sleep(0.3)
    print(f"{metric(port, 'official_bert_queued_rows'):.0f} rows are queued at the signal")
    server.send_signal(signal.SIGTERM)
    start, bodies = time.perf_counter(), [each.makefile().read() for each in connections]
    print(f"Exit status {server.wait()}, after {time.perf_counter() - start:.1f} s")
    answers = [(int(body[9:12]), body.split("\n")[-1]) for body in bodies]
    error = largest_error(answers, model.embed(texts))
    print(f"All {len(texts):,} rows were answered: largest error {error:.1e}")


@contextlib.contextmanager
def serving(name: str, flags: list[str]) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-m", "serve_model", f"--init_checkpoint={name}", "--port=0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server
        finally:
            server.terminate()


def main(checks: str, name: str, data_dir: str, *flags: str) -> None:
    known = {one.__name__: one for one in (throughput, latency, soak, sigterm)}
    chosen = [known[check] for check in checks.split(",")]
    with serving(name, list(flags)) as server:
        model = official_bert.load(name)
        ready = next(line for line in server.stdout or () if line.startswith("Ready"))
        for check in chosen:
            check(model, int(re.findall(r":(\d+)", ready)[0]), Path(data_dir), server)


if __name__ == "__main__":
    main(*sys.argv[1:])
