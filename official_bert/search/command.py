"""`run_search.py`: changes an index, searches it, and shows or writes the results."""

import json
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from official_bert.errors import log, require
from official_bert.io import files, sources, text_files
from official_bert.io.frames import unused_name
from official_bert.io.tables.cells import as_text
from official_bert.io.tables.writing import writing_csv
from official_bert.progress import printable
from official_bert.search.searcher import Searcher, read_queries
from official_bert.search.settings import SearchSettings
from official_bert.search.store import RECORD_FILE

# Each query's id, and its hits or answers.
Results = Iterable[tuple[str, list[Any]]]


def _rows(queries: Mapping[str, str], results: Results) -> Iterator[dict[str, Any]]:
    """A row for each hit. A column whose name is taken, say `score`, is `score_2`."""
    for id, hits in results:
        for rank, hit in enumerate(hits, 1):
            row = {"query_id": id, "query": queries[id], "rank": rank, **hit._asdict()}
            for name, value in row.pop("columns").items():
                row[unused_name(name, list(row))] = value
            yield row


def _trec_lines(path: str, rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    for row in rows:
        for id in (row["query_id"], row["id"]):
            require(not re.search(r"\s", id), f"{path}: TREC's format cannot hold the id {id!r}.")
        yield f"{row['query_id']} Q0 {row['id']} {row['rank']} {row['score']!r} official_bert"


def _write(path: str, rows: Iterable[dict[str, Any]]) -> None:
    if path.lower().endswith(".trec"):
        text_files.write_lines(path, _trec_lines(path, rows))
    elif path.lower().endswith(".csv"):
        rows = list(rows)
        names = list(dict.fromkeys(name for row in rows for name in row))
        with writing_csv(path) as write:
            write(names)
            for row in rows:
                write(as_text(row.get(name)) for name in names)
    else:
        sources.write_json_lines(path, rows)
    log.info(f"Wrote {path}")


def _shown(queries: Mapping[str, str], results: Results) -> Iterator[str]:
    for id, hits in results:
        yield from ("", queries[id], *["  Nothing was found."] * (not hits))
        for rank, hit in enumerate(hits, 1):
            answer = f"  {hit.answer!r}" if hasattr(hit, "answer") else ""
            place = f"{hit.id} [{hit.start}:{hit.end}]  {hit.title}".rstrip()
            yield f"{rank:3}. {hit.score:.3f}{answer}  {place}"
            columns = json.dumps(hit.columns, ensure_ascii=False) if hit.columns else ""
            for text, most in ((hit.text, 280), (columns, 95)):
                text = " ".join(text.split())
                text = text if len(text) <= most else text[: most - 3] + "..."
                yield from textwrap.wrap(
                    text, 100, initial_indent=" " * 5, subsequent_indent=" " * 5
                )


def run_search(settings: SearchSettings) -> None:
    if output := settings.output_file:
        inputs = ("input_file", "query_file", "qrels_file")
        taken = {f"the --{name}": sources.name_of(settings.given(name)) for name in inputs}
        taken["a file of the index"] = os.path.join(settings.index_dir, RECORD_FILE)
        for role, path in taken.items():
            require(not files.same_path(path, output), f"--output_file is {role}. Choose another.")
    queries = {} if settings.query is None else {"1": settings.query}
    if settings.query_file is not None and settings.qrels_file is None:
        queries = read_queries(settings)
    models = settings.init_checkpoint, settings.reranker_checkpoint, settings.reader_checkpoint
    searcher = Searcher(settings, *models)
    scores: dict[str, float] = {}
    results: Results = searcher.for_queries(queries, settings.top_k, settings) if queries else ()
    if settings.qrels_file is not None:
        scores, queries, hits = searcher.judged(settings)
        results = [(id, own[: settings.top_k]) for id, own in hits.items()]
    if settings.output_file:
        _write(settings.output_file, _rows(queries, results))
    lines = [] if settings.output_file or scores else _shown(queries, list(results))
    for line in (*lines, *(f"{name} = {value:.4f}" for name, value in scores.items())):
        print(printable(line, sys.stdout))
