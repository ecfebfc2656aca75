"""Adds, replaces and removes documents, as one change that happens whole or not at all."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence

from official_bert.checkpoints.sentence_model import DOCUMENT
from official_bert.errors import BertError, log, require
from official_bert.io import files
from official_bert.io.retrieval import Document, Documents
from official_bert.io.tables.table import listed
from official_bert.progress import Progress
from official_bert.search import store
from official_bert.search.embedder import Embedder
from official_bert.search.settings import SearchSettings

# A kill loses at most the work on one chunk.
_DOCUMENTS_PER_CHUNK = 2048
_CHARACTERS_PER_CHUNK = 1 << 19


def _read(settings: SearchSettings) -> Documents | None:
    if (source := settings.input_file) is None:
        return None
    columns = settings.id_column, settings.text_column, settings.title_column
    documents = Documents(
        source, settings.encoding, settings.delimiter, *columns, settings.index_dir
    )
    require(
        documents.has_ids or isinstance(source, str),
        f"{documents.table.path} has no ids. Add a column called id, or name one with --id_column.",
    )
    return documents


def _chunks(documents: Documents | None) -> Iterator[list[Document]]:
    chunk, size = list[Document](), 0
    for document in documents or ():
        chunk.append(document)
        size += len(document.text)
        if len(chunk) == _DOCUMENTS_PER_CHUNK or size >= _CHARACTERS_PER_CHUNK:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _add(draft: store.Draft, embedder: Embedder, documents: Documents | None) -> list[str]:
    """Returns the ids of the documents that were new or had a new text."""
    embedded: list[str] = []
    with Progress("Indexing", len(documents or ()), "documents") as progress:
        for chunk in _chunks(documents):
            new = [(one, list(embedder.passages(one))) for one in chunk if not draft.has(one)]
            texts = [text for _, passages in new for *_, text in passages]
            vectors = iter(embedder.embed(texts, DOCUMENT) if texts else ())
            for document, passages in new:
                draft.put(document, [(start, end, next(vectors)) for start, end, _ in passages])
            draft.save()
            embedded += [document.id for document, _ in new]
            progress.update(len(chunk))
    return embedded


def _digest(documents: Documents | None, more: object, embedder: Embedder) -> str:
    # The last digits of a probe's vector may differ from one machine to the next.
    probes = [[round(value, 3) for value in each[:8]] for each in embedder.record["probes"]]
    digest = hashlib.sha256(json.dumps([more, {**embedder.record, "probes": probes}]).encode())
    for one in documents or ():
        digest.update(json.dumps([one.id, one.title, one.text, one.columns]).encode())
    return digest.hexdigest()


def update(
    settings: SearchSettings,
    removed: Sequence[str],
    embedder_for: Callable[[store.Record | None], Embedder],
) -> None:
    """`embedder_for` gives the model that fits an index, or the one for a new index."""
    folder, afresh = settings.index_dir, settings.overwrite_index_dir
    if store.Record.read(folder) is None:
        require(settings.input_file is not None, f"{folder} holds no index. Check the path.")
        store.require_no_other_files(folder)
    documents = _read(settings)
    busy = f"Another process is changing {folder}. Wait for it."
    with files.lock(folder, busy), store.database_faults(folder):
        current = store.Record.read(folder)
        base = store.Snapshot(folder, current) if current and not afresh else None
        if unknown := [id for id in removed if base is None or id not in base]:
            raise BertError(f"{folder} has no document {listed(unknown)}, so nothing was changed.")
        removed = list(removed)
        if documents and base:
            missing = [id for id in base.ids() if id not in documents.ids] * settings.remove_missing
            removed += [*missing, *filter(base.__contains__, documents.empty)]
        embedder = embedder_for(base.record if base else None)
        request = _digest(documents, [removed, afresh], embedder)
        if base and base.record.request == request:
            log.info(f"{folder} is up to date.")
            return
        with contextlib.closing(store.Draft(folder, current, request, afresh)) as draft:
            embedded = _add(draft, embedder, documents)
            for id in removed:
                draft.remove(id)
            replaced = sum(id in base for id in embedded) if base else 0
            record = draft.publish(embedder.record)
    log.info(
        f"{folder} has {record.documents:,} documents in {record.passages:,} passages. "
        f"Added now: {len(embedded) - replaced:,}. Replaced: {replaced:,}. "
        f"Removed: {len(set(removed)):,}."
    )
