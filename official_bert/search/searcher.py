"""Ranks documents for a query: by vectors, then perhaps BM25, a reranker and a reader."""

import dataclasses
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from official_bert import api, ranking
from official_bert.checkpoints import metadata
from official_bert.checkpoints.sentence_model import QUERY
from official_bert.errors import BertError, log, require
from official_bert.io.retrieval import Document, Judgements, Queries, with_title
from official_bert.io.tables.cells import as_text, tidy
from official_bert.progress import Progress
from official_bert.search import store, updating
from official_bert.search.embedder import Embedder
from official_bert.search.settings import FIXED, SearchSettings

_LEAST_FUSED = 200  # passages from each of the two rankings
_QUERIES_PER_CHUNK = 64


class Hit(NamedTuple):
    """A document and its best passage, `text`, which runs from `start` to `end` of it."""

    id: str
    score: float
    text: str
    start: int
    end: int
    title: str
    columns: dict[str, Any]


class Answer(NamedTuple):
    """`answer` stands from `start` to `end` of the document's text, within the passage `text`."""

    answer: str
    id: str
    score: float
    text: str
    start: int
    end: int
    title: str
    columns: dict[str, Any]


def _from_0_to_1(scores: Mapping[int, float], low: float) -> dict[int, float]:
    span = max(scores.values(), default=0) - low
    return {key: max(score - low, 0) / span if span > 0 else 1.0 for key, score in scores.items()}


def _best_first(hits: Iterable[Hit]) -> list[Hit]:
    """trec_eval puts the later id first among equal scores, and so do we."""
    return sorted(hits, key=lambda hit: (hit.score, hit.id), reverse=True)


def _candidates(
    snapshot: store.Snapshot, query: str, vector: np.ndarray, count: int, settings: SearchSettings
) -> list[tuple[float, store.Passage]]:
    """The `count` nearest passages, and with BM25 as many that match best, each with its score.

    Fusion scales each ranking's scores from 0 to 1, and takes their weighted mean.
    """
    weight = settings.bm25_weight
    nearest = snapshot.nearest(vector, count, settings.exact) if weight < 1 else []
    matching = snapshot.matching(query, count) if weight else {}
    passages = snapshot.passages({*nearest, *matching}, vector)
    scores = {number: passage.similarity for number, passage in passages.items()}
    if weight:
        near = _from_0_to_1(scores, min((scores[n] for n in nearest), default=0))
        words = _from_0_to_1(matching, min(matching.values()) if len(matching) == count else 0)
        scores = {n: (1 - weight) * near[n] + weight * words.get(n, 0) for n in passages}
    return sorted(((float(np.float32(scores[n])), passages[n]) for n in passages), reverse=True)


def _scores_pairs(model: Any) -> bool:
    return model.task == metadata.REGRESSION and model._source.metadata.text_pair is not False


class Searcher:
    """Sees each change to the folder once that is whole. Threads may share it."""

    def __init__(self, settings: SearchSettings, model: Any, reranker: Any, reader: Any) -> None:
        """First makes the change that the settings ask for, if any."""
        afresh = settings.overwrite_index_dir
        if afresh and not model and (earlier := store.Record.read(settings.index_dir)):
            model = earlier.embedder["model"]
            kept = {n: earlier.embedder[n] for n in FIXED if n not in settings.given_names}
            settings = dataclasses.replace(settings, **kept)
            log.info(f"No --init_checkpoint is given, so the index keeps {model}.")
        self.folder, self._settings = os.path.abspath(settings.index_dir), settings
        self._lock, self._embedder_of = threading.RLock(), dict[str, Embedder]()
        self._model = model
        self._state: tuple[Any, store.Snapshot, Embedder] | None = None
        self._reranker, self._reader = (each and api.as_model(each) for each in (reranker, reader))
        require(
            not self._reranker or _scores_pairs(self._reranker),
            "The reranker gives no single score for a pair of texts. Use a cross-encoder.",
        )
        require(
            not self._reader or self._reader.task == metadata.QUESTION_ANSWERING,
            "The reader cannot answer questions. Use a model such as run_squad.py trains.",
        )
        if settings.changes_index:
            self.update(settings, [id for id in (settings.remove_ids or "").split(",") if tidy(id)])
        self.current()

    def update(self, settings: SearchSettings, removed: Iterable[Any]) -> None:
        updating.update(settings, [tidy(as_text(str(id))) for id in removed], self._embedder_for)

    def document(self, id: str) -> Document:
        with self._lock, store.database_faults(self._settings.index_dir):
            found = list(self.current()[0].documents("id", [tidy(id)]).values())
        require(found, f"{self._settings.index_dir} has no document {id[:60]!r}.")
        return found[0]

    def _embedder_for(self, record: store.Record | None) -> Embedder:
        """The model is loaded and checked once, unless the index is built afresh meanwhile."""
        if embedder := self._embedder_of.get(repr(record and record.embedder)):
            return embedder
        embedder = Embedder(self._model, self._settings, record and record.embedder)
        keys = [embedder.record, *([record.embedder] if record else [])]
        self._embedder_of = dict.fromkeys(map(repr, keys), embedder)
        return embedder

    def current(self) -> tuple[store.Snapshot, Embedder]:
        path = os.path.join(self.folder, store.RECORD_FILE)
        with self._lock, store.database_faults(self._settings.index_dir):
            while self._state is None or self._state[0] != _stamp(path):
                stamp, record = _stamp(path), store.Record.read(self.folder)
                if record is None:
                    raise BertError(
                        f"{self._settings.index_dir} holds no index. Build one with --input_file."
                    )
                try:
                    snapshot = store.Snapshot(self.folder, record)
                except Exception:
                    if stamp == _stamp(path):  # else a newer generation has just replaced it
                        raise
                    continue
                self._state = stamp, snapshot, self._embedder_for(record)
            return self._state[1:]

    def _first_stage(
        self, queries: Sequence[str], depth: int, settings: SearchSettings, by_document: bool
    ) -> Iterator[list[Hit]]:
        for query in queries:
            require(query.strip(), "A query is empty. Give some words to search for.")
        queries = [query.encode(errors="replace").decode() for query in queries]
        snapshot, embedder = self.current()
        for query, vector in zip(queries, embedder.embed(queries, QUERY), strict=True):
            count = max(2 * depth, _LEAST_FUSED if settings.bm25_weight else 0)
            best: dict[Any, tuple[float, store.Passage]] = {}
            with self._lock, store.database_faults(self._settings.index_dir):
                while snapshot.record.passages:
                    best = {}
                    for one in _candidates(snapshot, query, vector, count, settings):
                        best.setdefault(one[1].document if by_document else one[1], one)
                    if len(best) >= depth or count >= snapshot.record.passages:
                        break
                    count *= 4  # the passages came from too few documents
                ranked = list(best.values())
                lowest = min((score for score, _ in ranked[:depth]), default=0)
                ranked = [one for one in ranked if one[0] >= lowest]
                documents = snapshot.documents("number", {p.document for _, p in ranked})
            hits = [
                Hit(one.id, score, one.text[start:end], start, end, one.title, one.columns)
                for score, (number, start, end, _) in ranked
                for one in [documents[number]]
            ]
            yield _best_first(hits)[:depth]

    def _reranked(self, query: str, hits: list[Hit], count: int) -> list[Hit]:
        """The hits after the first `count` keep their order, with scores below the others'."""
        if not (self._reranker and hits):
            return hits
        scores = self._reranker(query, [with_title(hit.title, hit.text) for hit in hits[:count]])
        scores = [*scores, *(min(scores) - np.arange(1, len(hits)))]
        return _best_first(
            h._replace(score=float(np.float32(s))) for h, s in zip(hits, scores, strict=False)
        )

    def ranked(
        self, queries: Sequence[str], depth: int, settings: SearchSettings
    ) -> Iterator[list[Hit]]:
        count = max(settings.rerank_depth, settings.top_k) if self._reranker else 0
        found = self._first_stage(queries, max(depth, count), settings, by_document=True)
        for query, hits in zip(queries, found, strict=True):
            yield self._reranked(query, hits, count)[:depth]

    def read(self, questions: Sequence[str], settings: SearchSettings) -> Iterator[list[Answer]]:
        require(self._reader, "To answer questions, give open_index a reader.")
        depth = max(settings.reader_depth, settings.rerank_depth if self._reranker else 0)
        found = self._first_stage(questions, depth, settings, by_document=False)
        for question, hits in zip(questions, found, strict=True):
            hits = self._reranked(question, hits, depth)[: settings.reader_depth]
            spans = zip(hits, self._reader(question, [hit.text for hit in hits]), strict=True)
            answers: dict[tuple[str, int, int], Answer] = {}  # passages overlap
            for hit, span in sorted(spans, key=lambda pair: -pair[1]["score"]):
                place = hit.id, hit.start + span["start"], hit.start + span["end"]
                if span["answer"]:
                    moved = hit._replace(score=span["score"], start=place[1], end=place[2])
                    answers.setdefault(place, Answer(span["answer"], *moved))
            yield list(answers.values())[: settings.top_k]

    def for_queries(
        self, queries: Mapping[str, str], depth: int, settings: SearchSettings
    ) -> Iterator[tuple[str, Any]]:
        """Each query's id and its hits, or its answers if the script has a reader."""
        ids = list(queries)
        with Progress("Searching", len(ids), "queries") as progress:
            for first in range(0, len(ids), _QUERIES_PER_CHUNK):
                texts = [queries[id] for id in ids[first : first + _QUERIES_PER_CHUNK]]
                reads = settings.reader_checkpoint
                found = self.read(texts, settings) if reads else self.ranked(texts, depth, settings)
                for pair in zip(ids[first:], found, strict=False):
                    yield pair
                    progress.update()

    def judged(self, settings: SearchSettings) -> tuple[dict[str, float], dict[str, str], Any]:
        """The measures, the queries that have judgements, and their hits."""
        queries = read_queries(settings)
        judgements = Judgements(settings.qrels_file, settings.encoding, settings.delimiter)
        judgements.report_unknown("query", queries, "the queries", "and are left out")
        with self._lock:
            effect = "and count as documents that were not found"
            judgements.report_unknown("document", self.current()[0], settings.index_dir, effect)
        grades: dict[str, dict[str, int]] = {}
        for one in judgements.all:
            grades.setdefault(one.query, {})[one.document] = one.relevance
        if len(judged := {id: text for id, text in queries.items() if id in grades}) < len(queries):
            log.info(f"{len(judged):,} of {len(queries):,} queries have judgements, and are run.")
        hits = dict(self.for_queries(judged, max(settings.top_k, ranking.DEPTH), settings))

        def ranks_of(query: str) -> list[tuple[float, float]]:
            ranks = {hit.id: rank for rank, hit in enumerate(hits[query], 1)}
            return [(ranks.get(id, np.inf), grade) for id, grade in grades[query].items()]

        return ranking.measures(map(ranks_of, judged)), judged, hits


def read_queries(settings: SearchSettings) -> dict[str, str]:
    options = settings.encoding, settings.delimiter
    queries = Queries(settings.query_file, *options, text_column=settings.query_column)
    return {query.id: query.text.strip() for query in queries}


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        return (status := os.stat(path)).st_ino, status.st_mtime_ns
    except OSError:
        return None
