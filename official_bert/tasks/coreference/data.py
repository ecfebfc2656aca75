"""Reads documents: CoNLL-2012, tables of texts with clusters, doccano's exports, GAP, raw text."""

import collections
import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any

import scipy.cluster.hierarchy

from official_bert.errors import BertError, log, require
from official_bert.io import files, formats, sources, text_files
from official_bert.io.sources import Dataset
from official_bert.io.tables import Row, Table, as_value
from official_bert.settings import Source
from official_bert.tasks import annotated, spans
from official_bert.tasks.coreference import conll
from official_bert.tasks.coreference.conll import Clusters, Document, Span
from official_bert.tasks.coreference.settings import CoreferenceSettings

FORMATS = "CoNLL-2012", f"{formats.TABLES} of texts with clusters, or with entities and relations"
MAX_TEXT_FILE_BYTES = 4 << 20

_TEXT_COLUMNS = (*sources.TEXT_COLUMNS, "document", "sentences", "tokens")
_CLUSTER_COLUMNS = ("clusters", "chains", "coref_chains")
_GAP_COLUMNS = ("Pronoun", "Pronoun-offset", "A", "A-offset", "A-coref", "B", "B-offset", "B-coref")


def paths_of(source: str) -> list[str]:
    """Of a folder, its CoNLL files, such as `a.conll` and `a.v4_gold_conll`."""
    if not files.is_dir(source):
        return [source] if files.exists(source) else files.expand(source)
    found = [
        os.path.join(source, name) for name in files.list_dir(source) if name.endswith("conll")
    ]
    require(found, f"{source} has no file whose name ends in conll. Name the files, as a glob.")
    return found


def _is_conll(path: str, encoding: str | None) -> bool:
    text_files.refuse_pipe(path)
    if formats.binary_format(path):
        return False
    first = "".join(text_files.first_lines(path, encoding, 1))
    return conll.is_conll(first) or path.lower().removesuffix(".gz").endswith("conll")


def _words_in(cell: str) -> list[str] | None:
    """A list of words, or of sentences that are lists of words."""
    if not isinstance(items := as_value(cell), list):
        return None
    lists = (item if isinstance(item, list) else [item] for item in items)
    return list(map(str, itertools.chain.from_iterable(lists)))


def text_in(cell: str) -> str:
    return cell if (words := _words_in(cell)) is None else " ".join(words)


def _with_clusters(table: Table, row: Row, text: int, column: int) -> Document:
    """Offsets count characters. Beside a list of words, they name a mention's first and last."""
    where, cell, content = table.where(row), row.cells[column], text_in(row.cells[text])
    listed = as_value(cell) if cell.strip() else []
    if not isinstance(listed, list) or not all(isinstance(own, list) for own in listed):
        raise BertError(
            f"{where}: {table.columns[column]!r} has {cell[:60]!r}. Give a list of clusters, each "
            "a list of spans, as in [[[0, 5], [22, 25]]]."
        )
    words = _words_in(row.cells[text])
    starts = list(itertools.accumulate((len(word) + 1 for word in words or ()), initial=0))

    def span_of(item: Any) -> Span:
        if words is not None:
            first, last = spans.offsets_of(item, f"{where}: a mention")
            fault = f"{where}: a mention goes from word {first} to {last}, of {len(words):,} words."
            require(0 <= first <= last < len(words), f"{fault} Count from 0, and name its last.")
            item = starts[first], starts[last + 1] - 1
        return spans.checked_span(content, item, f"{where}: a mention")

    clusters = conll.without_repeats([list(map(span_of, own)) for own in listed])
    return Document(content, clusters, where)


def _linked(table: Table, columns: tuple[int, int, int | None]) -> Iterator[Document]:
    """Entities that relations join, directly or through others, are one cluster."""
    for row, text, entities, links in annotated.read(table, columns):
        groups = scipy.cluster.hierarchy.DisjointSet(entity[:2] for entity in entities)
        for head, tail, _ in links:
            groups.merge(entities[head][:2], entities[tail][:2])
        yield Document(text, sorted(map(sorted, groups.subsets())), table.where(row))


def _trimmed(document: Document) -> Document:
    """A selection may take in a space. No predicted mention does, so none would equal it."""

    def trimmed(cluster: list[Span]) -> Iterator[Span]:
        for start, end in cluster:
            if rest := document.text[start:end].lstrip():
                yield end - len(rest), end - len(rest) + len(rest.rstrip())

    clusters = [list(trimmed(own)) for own in document.clusters]
    return document._replace(clusters=conll.without_repeats(clusters))


def _gap(table: Table, row: Row, text: int) -> Document:
    cells = {name: row.cells[table.column(name)].strip() for name in _GAP_COLUMNS}
    content, where = row.cells[text], table.where(row)

    def span_of(name: str) -> Span:
        offset, start = cells[f"{name}-offset"], None
        with contextlib.suppress(ValueError):
            start = spans.nearest(content, cells[name], spans.whole_number(offset))
        if start is None or not cells[name]:
            raise BertError(f"{where}: {name}, {cells[name][:40]!r}, is not at {offset[:20]!r}.")
        return start, start + len(cells[name])

    def refers_to(name: str) -> bool:
        truth = cells[f"{name}-coref"].lower()
        require(truth in ("true", "false"), f"{where}: {name}-coref must be TRUE or FALSE.")
        return truth == "true"

    names = [(span_of(name), refers_to(name)) for name in "AB"]
    return Document(content, [], where, pronoun=span_of("Pronoun"), names=names)


def _from_table(source: Source, settings: CoreferenceSettings, labelled: bool) -> Dataset[Document]:
    given = filter(None, (settings.text_column, settings.label_column))
    names = [*given, *_TEXT_COLUMNS, *_CLUSTER_COLUMNS]
    table = sources.open_source(source, names, settings.encoding, settings.delimiter)
    text = table.choose_column(settings.text_column, _TEXT_COLUMNS, "text_column")
    used: dict[str, Any] = {"text": text}
    entities = None if settings.label_column else table.find(*annotated.ENTITY_COLUMNS)
    if not labelled:
        documents = [Document(text_in(row.cells[text]), [], table.where(row)) for row in table]
    elif table.find(_GAP_COLUMNS[1]) is not None:
        used["pronouns and names"] = list(map(table.column, _GAP_COLUMNS))
        documents = [_gap(table, row, text) for row in table]
    elif entities is not None and table.find(*_CLUSTER_COLUMNS) is None:
        used |= {"mentions": entities, "links": table.column(annotated.RELATION_COLUMNS[0])}
        documents = list(_linked(table, (text, entities, used["links"])))
    else:
        column = table.choose_column(settings.label_column, _CLUSTER_COLUMNS, "label_column")
        documents, used["clusters"] = (
            [_with_clusters(table, r, text, column) for r in table],
            column,
        )
        faults = spans.Faults()
        for row, one in zip(table, documents, strict=True):
            for span in itertools.chain.from_iterable(one.clusters):
                faults.check_span(one.text, *span, f"{table.unit} {row.line}")
        faults.warn(table.path)
    documents = list(map(_trimmed, documents))
    sources.log_read(table, _counts(documents), used)
    return Dataset(documents, table.path, table)


def _counts(documents: list[Document]) -> dict[str, int]:
    clusters: Clusters = [own for one in documents for own in one.clusters]
    counts = collections.Counter(mentions=sum(map(len, clusters)), clusters=len(clusters))
    return {"documents": len(documents), **+counts}


def read(source: Source, settings: CoreferenceSettings, labelled: bool) -> Dataset[Document]:
    if isinstance(source, str) and os.path.basename(source) == sources.HELD_OUT_FILE:
        settings = CoreferenceSettings.of({"encoding": "utf-8"})  # flags are for the user's files
    encoding, paths = settings.encoding, paths_of(source) if isinstance(source, str) else []
    layout = encoding, settings.delimiter, settings.text_column
    if paths and _is_conll(paths[0], encoding):
        documents = [one for path in paths for one in conll.read(path, encoding)]
        file = Dataset(documents, str(source))
        sources.log_read(file.path, _counts(documents), format="CoNLL-2012")
    elif paths and not labelled and not sources.has_columns(paths[0], *layout):
        texts = (text_files.read_text(path, encoding, MAX_TEXT_FILE_BYTES) for path in paths)
        file = Dataset([Document(t, [], p) for t, p in zip(texts, paths, strict=True)], str(source))
        log.info(f"{source}: {len(paths):,} document(s), one in each file.")
    else:
        require(len(paths) < 2, f"{source} names {len(paths)} tables. Join them into one file.")
        file = _from_table(paths[0] if paths else source, settings, labelled)
    require(any(one.text.strip() for one in file.records), f"{file.path} has no text.")
    return file
