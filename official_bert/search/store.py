"""An index on disk.

    index.json                       the version, the model, and which generation is current
    generation-N/passages.sqlite     documents, passages, their vectors, and their words for BM25
    generation-N/graph.usearch       for a large index, an HNSW graph of the vectors

A generation never changes once it is current. A change works on a copy, and then replaces
`index.json`, so readers and a killed writer always leave a whole index.
"""

import contextlib
import functools
import json
import os
import re
import shutil
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from official_bert import ranking
from official_bert.checkpoints.metadata import check_version
from official_bert.errors import BertError, log, require, require_extra
from official_bert.io import files, text_files
from official_bert.io.retrieval import Document, with_title
from official_bert.progress import Progress
from official_bert.search.settings import FIXED

FORMAT_VERSION = 1
RECORD_FILE = "index.json"
MOST_EXACT = 20_000  # passages. A larger index gets a graph

_DATABASE, _GRAPH = "passages.sqlite", "graph.usearch"
_GENERATION = re.compile(r"generation-\d+")
_SCHEMA = """
    PRAGMA page_size = 16384;
    CREATE TABLE documents (number INTEGER PRIMARY KEY, id TEXT UNIQUE, title, text, columns);
    CREATE TABLE passages (number INTEGER PRIMARY KEY AUTOINCREMENT, document, start, end, vector);
    CREATE INDEX passages_by_document ON passages (document);
    CREATE VIRTUAL TABLE words USING fts5 (
        text, content = '', tokenize = "porter unicode61 categories 'L* N* M*' remove_diacritics 2"
    );
    CREATE TABLE request (digest);
"""
_IN_LIST = "IN (SELECT value FROM json_each(?))"
# Scripts with no spaces between words. BM25 takes each of their characters for a word.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0002ffff]")
_MOST_TERMS = 256
_LEAST_CANDIDATES = 56  # that a search of the graph keeps in view
_MOST_REMOVED = 0.2  # a removed passage stays in the graph until this share of it is such
_ROWS_PER_CHUNK = 8192


class Record(NamedTuple):
    """What `index.json` holds."""

    generation: int
    embedder: dict[str, Any]
    request: str  # a digest of the change that made this generation
    documents: int
    passages: int
    last_passage: int  # the highest number. Numbers are never used again
    graph_bytes: int  # 0 if there is none

    @classmethod
    def read(cls, folder: str) -> "Record | None":
        require(not files.is_url(folder), f"{folder}: an index must be on a local disk.")
        if not files.exists(path := os.path.join(folder, RECORD_FILE)):
            return None
        content = text_files.read_json_object(path)
        check_version(path, content.pop("format_version", None), FORMAT_VERSION)
        is_whole = all(type(content.get(name)) is type(v) for name, v in _BLANK._asdict().items())
        is_whole = is_whole and content["embedder"].keys() >= {*FIXED, "model", "probes"}
        require(is_whole, f"{path} is damaged. Restore it, or remove the folder and build afresh.")
        return cls(*(content[name] for name in cls._fields))

    def file(self, folder: str, name: str = "") -> str:
        return os.path.join(folder, f"generation-{self.generation}", name)


_BLANK = Record(0, {}, "", 0, 0, 0, 0)


class Passage(NamedTuple):
    document: int
    start: int
    end: int
    similarity: float


@contextlib.contextmanager
def database_faults(folder: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        remedy = "Check the disk. If the index is damaged, add --overwrite_index_dir."
        if "no such module: fts5" in str(error):
            remedy = "Use an SQLite with FTS5. With TensorFlow 2.20, import sqlite3 before it."
        raise BertError(f"{folder} cannot be used: {error}. {remedy}") from error


def _connect(path: str, mode: str) -> sqlite3.Connection:
    uri = f"{Path(path).absolute().as_uri()}?{mode}"
    database = sqlite3.connect(uri, uri=True, check_same_thread=False)
    database.execute("PRAGMA trusted_schema = OFF")
    return database


def _new_graph(size: int) -> Any:
    require_extra("search", f"An index of over {MOST_EXACT:,} passages")
    from usearch.index import Index

    return Index(ndim=size, metric="ip", dtype="f16", connectivity=16, enable_key_lookups=False)


def _spaced(text: str) -> str:
    return _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))


def _matrix(blobs: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), -1)


def _vector_chunks(database: sqlite3.Connection, after: int = 0) -> Iterator[tuple[Any, Any]]:
    """Passage numbers [N] and their vectors [N, size]."""
    rows = database.execute("SELECT number, vector FROM passages WHERE number > ?", (after,))
    while chunk := rows.fetchmany(_ROWS_PER_CHUNK):
        numbers, blobs = zip(*chunk, strict=True)
        yield np.array(numbers), _matrix(blobs)


class Snapshot:
    """Reads one generation. Its files stay open, so it outlives their removal."""

    def __init__(self, folder: str, record: Record) -> None:
        self.record = record
        self._database = _connect(record.file(folder, _DATABASE), "mode=ro&immutable=1")
        self._database.execute("SELECT number FROM passages LIMIT 1")
        self._graph = None
        if record.graph_bytes:
            path = record.file(folder, _GRAPH)
            is_whole = files.exists(path) and files.size(path) == record.graph_bytes
            require(is_whole, f"{path} is damaged. Restore it, or add --overwrite_index_dir.")
            self._graph = _new_graph(len(record.embedder["probes"][0]))
            self._graph.view(path)  # mapped, not read
            self._graph.expansion_search = _LEAST_CANDIDATES

    def __contains__(self, id: object) -> bool:
        return bool(
            self._database.execute("SELECT 1 FROM documents WHERE id = ?", (id,)).fetchone()
        )

    def ids(self) -> list[str]:
        return [id for (id,) in self._database.execute("SELECT id FROM documents")]

    def documents(self, key: str, values: Iterable[Any]) -> dict[int, Document]:
        """By number. `key` is "number" or "id"."""
        query = f"SELECT number, id, text, title, columns FROM documents WHERE {key} {_IN_LIST}"
        rows = self._database.execute(query, (json.dumps(list(values)),))
        parsed = functools.partial(json.loads, parse_constant=lambda _: None)  # JSON has no NaN
        return {n: Document(id, text, title, parsed(c), "") for n, id, text, title, c in rows}

    @functools.cached_property
    def _all_vectors(self) -> list[np.ndarray]:
        return [np.concatenate(each) for each in zip(*_vector_chunks(self._database), strict=True)]

    def nearest(self, vector: np.ndarray, count: int, exact: bool) -> list[int]:
        """Passage numbers. A graph is asked for more until enough are not of removed passages."""
        asked, passages = count, self.record.passages
        while self._graph is not None and not exact and asked < passages // 10:
            found = self._graph.search(vector, asked, threads=1).keys.tolist()
            if len(self._graph) > passages:
                query = f"SELECT number FROM passages WHERE number {_IN_LIST}"
                kept = {number for (number,) in self._database.execute(query, (json.dumps(found),))}
                found = [number for number in found if number in kept]
            if len(found) >= count or len(self._graph) == passages:
                return found[:count]
            asked *= 2
        numbers, vectors = self._all_vectors
        return numbers[ranking.highest(vectors @ vector, count)].tolist()

    def matching(self, query: str, count: int) -> dict[int, float]:
        """BM25 scores by passage number. Each word is quoted, so none is taken for an operator."""
        kept = (c if unicodedata.category(c)[0] in "LNM" else " " for c in _spaced(query.lower()))
        if not (terms := list(dict.fromkeys("".join(kept).split()))[:_MOST_TERMS]):
            return {}
        rows = self._database.execute(
            "SELECT rowid, -rank FROM words WHERE words MATCH ? ORDER BY rank LIMIT ?",
            (" OR ".join(f'"{term}"' for term in terms), count),
        )
        return dict(rows)

    def passages(self, numbers: Iterable[int], vector: np.ndarray) -> dict[int, Passage]:
        """Each with its exact similarity to `vector`."""
        query = f"SELECT number, document, start, end, vector FROM passages WHERE number {_IN_LIST}"
        rows = self._database.execute(query, (json.dumps(list(numbers)),)).fetchall()
        scores = (_matrix([row[4] for row in rows]) * vector).sum(axis=1).tolist() if rows else []
        return {r[0]: Passage(r[1], r[2], r[3], s) for r, s in zip(rows, scores, strict=True)}


class Draft:
    """The next generation. It keeps what an earlier try at the same `request` had done."""

    def __init__(self, folder: str, current: Record | None, request: str, afresh: bool) -> None:
        self._folder, self._base = folder, None if afresh else current
        self._record = _BLANK._replace(
            generation=(current or _BLANK).generation + 1, request=request
        )
        path = self._record.file(folder, _DATABASE)
        if self._stored_request(path) == request:
            log.info("Continuing the change that was interrupted.")
        else:
            files.remove(self._record.file(folder))
            with files.replacing(path) as scratch:
                if self._base:
                    shutil.copyfile(self._base.file(folder, _DATABASE), scratch)
                with contextlib.closing(_connect(scratch, "mode=rwc")) as database, database:
                    database.executescript("DELETE FROM request" if self._base else _SCHEMA)
                    database.execute("INSERT INTO request VALUES (?)", (request,))
        self._database = _connect(path, "mode=rw")
        self._database.execute("PRAGMA secure_delete = ON")

    @staticmethod
    def _stored_request(path: str) -> str | None:
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(_connect(path, "mode=rw")) as db,
        ):
            return db.execute("SELECT max(digest) FROM request").fetchone()[0]
        return None

    def has(self, document: Document) -> bool:
        """Whether it is stored with this title and text. If so, it takes these columns."""
        update = "UPDATE documents SET columns = ? WHERE id = ? AND title = ? AND text = ?"
        values = json.dumps(document.columns), document.id, document.title, document.text
        return bool(self._database.execute(update, values).rowcount)

    def remove(self, id: str) -> None:
        run = self._database.execute
        found = run("SELECT number, title, text FROM documents WHERE id = ?", (id,)).fetchall()
        for number, title, text in found:
            rows = run("SELECT number, start, end FROM passages WHERE document = ?", (number,))
            for passage, start, end in rows.fetchall():
                words = _spaced(with_title(title, text[start:end]))
                run(
                    "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)",
                    (passage, words),
                )
            run("DELETE FROM passages WHERE document = ?", (number,))
            run("DELETE FROM documents WHERE number = ?", (number,))

    def put(self, document: Document, passages: Iterable[tuple[int, int, np.ndarray]]) -> None:
        """Each passage is its start, its end and its vector."""
        self.remove(document.id)
        run, (id, text, title, columns, _) = self._database.execute, document
        values = id, title, text, json.dumps(columns)
        number = run("INSERT INTO documents VALUES (NULL, ?, ?, ?, ?)", values).lastrowid
        for start, end, vector in passages:
            row = number, start, end, vector.astype("<f4").tobytes()
            passage = run("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
            words = _spaced(with_title(title, text[start:end]))
            run("INSERT INTO words (rowid, text) VALUES (?, ?)", (passage, words))

    def save(self) -> None:
        self._database.commit()

    def close(self) -> None:
        self._database.close()

    def _count(self, table: str, after: int = 0) -> int:
        query = f"SELECT count(*) FROM {table} WHERE number > ?"
        return self._database.execute(query, (after,)).fetchone()[0]

    def _write_graph(self, size: int, passages: int) -> int:
        """Adds the new passages to the last generation's graph if it can. Returns its bytes."""
        graph, last = _new_graph(size), 0
        if self._base and self._base.graph_bytes:
            graph.load(self._base.file(self._folder, _GRAPH))
            last = self._base.last_passage
            if passages - self._count("passages", last) < (1 - _MOST_REMOVED) * len(graph):
                graph, last = _new_graph(size), 0
        with Progress("Linking", self._count("passages", last), "passages") as progress:
            for numbers, vectors in _vector_chunks(self._database, last):
                graph.add(numbers, vectors)
                progress.update(len(numbers))
        graph.save(path := self._record.file(self._folder, _GRAPH))
        with open(path, "rb") as written:
            os.fsync(written.fileno())
        return files.size(path)

    def publish(self, embedder: dict[str, Any]) -> Record:
        self.save()
        (last,) = self._database.execute("SELECT ifnull(max(number), 0) FROM passages").fetchone()
        record = self._record._replace(
            embedder=embedder,
            documents=self._count("documents"),
            passages=self._count("passages"),
            last_passage=last,
        )
        if record.passages > MOST_EXACT:
            size = len(embedder["probes"][0])
            record = record._replace(graph_bytes=self._write_graph(size, record.passages))
        content = {"format_version": FORMAT_VERSION, **record._asdict()}
        with files.writing(os.path.join(self._folder, RECORD_FILE)) as stream:
            stream.write(json.dumps(content) + "\n")
            stream.flush()
            os.fsync(stream.fileno())
        for name in filter(_GENERATION.fullmatch, files.list_dir(self._folder)):
            if name != f"generation-{record.generation}":
                files.remove(os.path.join(self._folder, name))
        return record


def require_no_other_files(folder: str) -> None:
    """Before a new index is made in it."""
    ours = (
        n == files.LOCK_FILE or n[0] == "." or _GENERATION.fullmatch(n)
        for n in files.list_dir(folder)
    )
    require(all(ours), f"{folder} has other files, and no index. Name a new folder.")
