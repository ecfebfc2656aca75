"""A large index against exact search: its recall, a query's time, and the time to build and open.

  python -m benchmarks large_index DATA_DIR WORK_DIR [--model=MODEL]

The documents are distinct sentences from DATA_DIR's GLUE sets, CNN/DailyMail and Wikipedia. The
queries are others from the same files. An index that is already in WORK_DIR is not built again.
"""

import argparse
import csv
import random
import re
import resource
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import official_bert
from official_bert.search.settings import DEFAULT_MODEL
from official_bert.search.store import Record, Snapshot

_QUERIES = 300


def sentences(data: Path) -> Iterator[str]:
    for path in sorted(data.glob("glue/*/*.tsv")):
        if "SST" not in path.parent.name:  # its rows are fragments of one another
            with open(path, newline="") as stream:
                yield from (c for row in csv.reader(stream, delimiter="\t", quoting=3) for c in row)
    for folder in ("wikipedia", "wikitext-2-raw", "cnn_dailymail", "scifact"):
        for path in sorted(p for p in (data / folder).rglob("*") if p.is_file()):
            yield from re.split(r"(?<=[.!?])\s+|\n", path.read_text(errors="ignore"))


def median_ms(function: Any, arguments: Any) -> float:
    times = []
    for argument in arguments:
        started = time.perf_counter()
        function(argument)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def resident_mb() -> float:
    """On Linux."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--count", type=int, default=200_000)
    options = parser.parse_args()
    is_prose = re.compile(r"[A-Z][^(){}<>]{20,200}[.!?]").fullmatch
    texts = sorted(set(filter(is_prose, map(str.strip, sentences(options.data)))))
    random.Random(0).shuffle(texts)
    queries, texts = texts[:_QUERIES], texts[_QUERIES:]
    assert len(texts) >= options.count, f"There are only {len(texts):,} sentences."
    model = official_bert.load(options.model)
    vectors = model.embed(queries)
    for count in (options.count // 10, options.count):
        if not (folder := options.work / str(count)).joinpath("index.json").exists():
            rows = [{"id": number, "text": text} for number, text in enumerate(texts[:count])]
            started, used = time.perf_counter(), time.process_time()
            official_bert.build_index(rows, folder, model)
            seconds = time.perf_counter() - started, time.process_time() - used
            print("Built {:,} in {:.0f} s ({:.0f} s of processor)".format(count, *seconds))

    before, started = resident_mb(), time.perf_counter()
    index = official_bert.open_index(folder, model)
    index.search(queries[0])
    stored = sum(path.stat().st_size for path in folder.rglob("*")) / 1e6
    print(f"Opened and searched in {time.perf_counter() - started:.2f} s,", end=" ")
    print(f"with {resident_mb() - before:.0f} MB more memory. The files have {stored:.0f} MB.")

    found, exact = (index.search(queries, exact=is_exact) for is_exact in (False, True))
    shared = [{h.id for h in a} & {h.id for h in b} for a, b in zip(found, exact, strict=True)]
    print(f"Recall@10 against exact search: {sum(map(len, shared)) / (10 * len(queries)):.3f}")
    record = Record.read(str(folder))
    assert record
    snapshot = Snapshot(str(folder), record)
    for name, is_exact in (("Graph", False), ("Exact", True)):
        alone = median_ms(
            lambda v, e=is_exact: snapshot.passages(snapshot.nearest(v, 20, e), v), vectors
        )
        whole = median_ms(lambda q, e=is_exact: index.search(q, exact=e), queries)
        print(f"{name}: {alone:.2f} ms from a vector, {whole:.2f} ms from the query's text")
    print(
        f"With BM25: {median_ms(lambda q: index.search(q, bm25_weight=0.5), queries[:50]):.0f} ms"
    )


if __name__ == "__main__":
    main()
