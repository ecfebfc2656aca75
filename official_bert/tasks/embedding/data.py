"""What an embedder trains on and is scored on. The columns decide which of four kinds it is."""

import enum
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from official_bert.errors import BertError, log, require
from official_bert.io import files, formats, retrieval, sources
from official_bert.io.tables import Row, Table, as_list, numbers
from official_bert.io.tables.cells import Json, name_key, tidy
from official_bert.settings import Source
from official_bert.tasks.embedding.settings import EmbeddingSettings

_FIRST = ("anchor", "query", "question", "sentence1", "text1", "text_a", "question1")
_POSITIVES = ("positive", "pos", "answer", "document", "passage", "context")
_SECOND = ("sentence2", "text2", "text_b", "question2")
_SCORES = ("score", "similarity", "label", "is_duplicate")
_RELEVANCES = ("relevance", "relevant", "is_relevant", "rel", "scores", "labels")  # of pairs only
_LABELS = (*_SCORES, "class", "category", "intent")
_NEGATIVE = re.compile(r"(hard)?neg(ative)?s?\d*")
_BEIR = "a BEIR folder"


class Kind(enum.Enum):
    PAIRS = "pairs that belong together, with in-batch negatives"
    SCORED = "pairs with scores, with the CoSENT loss"
    LABELLED = "labelled texts, with the supervised contrastive loss"
    BARE = "texts alone, with the SimCSE loss"


class Item(NamedTuple):
    texts: tuple[str, ...]  # one text, a scored pair, or an anchor, its positive and any negatives
    target: Any  # a score, a label, or a positive's relevance
    line: int


class TextSet(NamedTuple):
    records: list[Item]
    path: str
    kind: Kind
    table: Table | None = None
    corpus: Sequence[str] = ()  # more documents to search among

    def where(self, item: Item) -> str:
        return f"{self.table.unit if self.table else 'line'} {item.line}"


_HELD_OUT_COLUMNS = {
    Kind.PAIRS: ("anchor", "positive", "negatives"),
    Kind.SCORED: ("sentence1", "sentence2", "score"),
    Kind.LABELLED: ("text", "label"),
}


def as_rows(texts: TextSet) -> list[dict[str, Any]]:
    def cells(item: Item) -> tuple[Any, ...]:
        last = list(item.texts[2:]) if texts.kind is Kind.PAIRS else item.target
        return *item.texts[:2], last

    names = _HELD_OUT_COLUMNS[texts.kind]
    return [dict(zip(names, cells(item), strict=True)) for item in texts.records]


def _qrels_of(path: str, is_training: bool) -> tuple[str, str] | None:
    """A BEIR folder and its file of judgements, if `path` is either."""
    if not files.is_dir(path):
        folder, name = os.path.split(os.path.dirname(path))
        is_qrels = name == "qrels" and retrieval.beir_file(folder, retrieval.CORPUS_FILE)
        return (folder, path) if is_qrels else None
    splits = ("train",) if is_training else ("dev", "test")
    found = (retrieval.beir_file(path, f"qrels/{split}.tsv") for split in splits)
    qrels = next(filter(None, found), None)
    needed = retrieval.CORPUS_FILE, retrieval.QUERIES_FILE
    if not qrels or not all(retrieval.beir_file(path, name) for name in needed):
        raise BertError(
            f"{path} is a folder, but lacks one of a BEIR folder's {', '.join(needed)} and "
            f"qrels/{splits[-1]}.tsv. Name a table, or a file in qrels."
        )
    return path, qrels


def digest(source: Source) -> str:
    qrels = _qrels_of(source, is_training=False) if isinstance(source, str) else None
    return sources.digest(qrels[1] if qrels else source)


def _read_beir(folder: str, qrels: str, encoding: str | None) -> TextSet:
    judgements = retrieval.Judgements(qrels, encoding)
    documents = {one.id: one.whole for one in retrieval.Documents(folder or ".", encoding)}
    queries = {one.id: one.whole for one in retrieval.Queries(folder or ".", encoding)}
    judgements.report_unknown("query", queries, retrieval.QUERIES_FILE, "and are left out")
    judgements.report_unknown("document", documents, retrieval.CORPUS_FILE, "and are left out")
    items = [
        Item((queries[one.query], documents[one.document]), one.relevance, one.line)
        for one in judgements.all
        if one.relevance > 0 and one.query in queries and one.document in documents
    ]
    require(items, f"{qrels} judges no document to be relevant. Check the scores.")
    return TextSet(items, qrels, Kind.PAIRS, corpus=list(documents.values()))


class _Columns(NamedTuple):
    first: int
    second: int | None
    label: int | None
    negatives: list[int]

    @classmethod
    def of(cls, table: Table, settings: EmbeddingSettings) -> "_Columns":
        def find(flag: str, usual: Sequence[str]) -> int | None:
            given = getattr(settings, flag)
            return table.column(given, flag) if given else table.find(*usual)

        usual = (*_FIRST, *sources.TEXT_COLUMNS)
        first = table.choose_column(settings.text_column, usual, "text_column")
        # In `query,text` the text is the document. In `text,answer` it is the query.
        texts = sources.TEXT_COLUMNS[: 1 if settings.text_column else None]
        second = find("text_b_column", (*_POSITIVES, *_SECOND, *texts))
        if second in (first, find("label_column", ())) and not settings.text_b_column:
            second = None
        negatives = [
            i for i, name in enumerate(table.columns) if _NEGATIVE.fullmatch(name_key(name))
        ]
        if settings.negative_columns:
            names = settings.negative_columns.split(",")
            negatives = [table.column(name.strip(), "negative_columns") for name in names]
        usual_labels = () if negatives else _LABELS if second is None else _SCORES + _RELEVANCES
        found = cls(first, second, find("label_column", usual_labels), negatives)
        require(
            not negatives or (second is not None and found.label is None),
            f"{table.path}: negatives go with an anchor and a positive, and no label. "
            f"{table.describe_columns()} Check --text_column and --text_b_column.",
        )
        return found

    @property
    def kind(self) -> Kind:
        if self.second is None:
            return Kind.BARE if self.label is None else Kind.LABELLED
        return Kind.PAIRS if self.label is None else Kind.SCORED


def _cell(table: Table, row: Row, column: int) -> str:
    text = row.cells[column].strip()
    require(
        text, f"{table.where(row)}: {table.columns[column]!r} is empty. Fill it, or drop the row."
    )
    return str(text)


def _listed(table: Table, row: Row, column: int) -> list[str]:
    items = as_list(cell := row.cells[column])
    texts = [cell] if items is None else items
    require(
        not any(isinstance(text, Json) and text.startswith(("{", "[")) for text in texts),
        f"{table.where(row)}: {table.columns[column]!r} holds an object or a list of lists. Give "
        "a text, or a list of texts.",
    )
    return [str(text.strip()) for text in texts if text.strip()]


def _pairs(table: Table, columns: _Columns) -> Iterator[Item]:
    """A list of positives gives a pair for each."""
    assert columns.second is not None
    for row in table:
        anchor = _cell(table, row, columns.first)
        _cell(table, row, columns.second)  # refuses an empty one
        positives = _listed(table, row, columns.second)
        require(positives, f"{table.where(row)}: there is no positive. Add one, or drop the row.")
        negatives = [text for column in columns.negatives for text in _listed(table, row, column)]
        for positive in positives:
            yield Item((anchor, positive, *negatives), 1, row.line)


def _scored(table: Table, columns: _Columns, is_named: bool) -> Iterator[Item]:
    assert columns.second is not None and columns.label is not None
    cells = [_cell(table, row, columns.label).lower() for row in table]
    cells = [{"true": "1", "false": "0"}.get(cell, cell) for cell in cells]
    name, mark = table.columns[columns.label], numbers.decimal_mark(cells, table.delimiter)
    classes = {cell.removesuffix(".0") for cell in cells} - {"-1"}  # SNLI's mark for no label
    require(
        is_named or name_key(name) not in ("label", "labels") or classes != {"0", "1", "2"},
        f"{table.path}: {name!r} has 0, 1 and 2, which may be classes, such as entailment. If a "
        "higher number means a closer pair, give --label_column=label.",
    )
    for row, cell in zip(table, cells, strict=True):
        readings = numbers.readings(cell)
        place = f"{table.where(row)}: {name!r} is {cell[:40]!r}"
        require(
            readings,
            f"{place}, but a pair's score must be a number. For pairs that belong together, leave "
            "the column out.",
        )
        require(
            mark in readings or len(set(readings.values())) == 1,
            f"{place}, whose mark may be a decimal one or separate thousands. Write it as 1234.5.",
        )
        score = readings.get(mark or "", max(readings.values()))
        yield Item(
            tuple(_cell(table, row, c) for c in (columns.first, columns.second)), score, row.line
        )


def _labelled(table: Table, columns: _Columns) -> Iterator[Item]:
    """Spellings of a label that differ only in case or spaces are one label."""
    assert columns.label is not None
    spellings: dict[str, str] = {}
    for row in table:
        label = tidy(_cell(table, row, columns.label))
        label = spellings.setdefault(label.casefold(), label)
        yield Item((_cell(table, row, columns.first),), label, row.line)


def _bare(table: Table, column: int) -> list[Item]:
    found = ((str(row.cells[column].strip()), row.line) for row in table)
    return [Item((text,), None, line) for text, line in found if text]


def _warn_of_unread_column(table: Table, columns: _Columns) -> None:
    """Such a column may hold the second text, or say which pairs do not belong together."""
    used = {columns.first, columns.second, columns.label, *columns.negatives}
    others = [name for index, name in enumerate(table.columns) if index not in used]
    if others and columns.kind is Kind.PAIRS and columns.second != table.find(*_POSITIVES):
        log.warning(
            f"{table.path}: every pair is taken to belong together. If {others[-1]!r} or another "
            "column scores the pairs, name it with --label_column."
        )
    elif others and columns.second is None and columns.first == table.find(*_FIRST):
        log.warning(
            f"{table.path}: no text is paired with {table.columns[columns.first]!r}. If "
            f"{others[-1]!r} or another column has the second text, name it with --text_b_column."
        )


@formats.taking(formats.TABLES, formats.LINES, _BEIR)
def read(source: Source, settings: EmbeddingSettings, is_training: bool) -> TextSet:
    options = settings.encoding, settings.delimiter
    if isinstance(source, str) and (beir := _qrels_of(source, is_training)):
        return _read_beir(*beir, settings.encoding)
    held_out = (sources.open_held_out(source, names) for names in _HELD_OUT_COLUMNS.values())
    if table := next(filter(None, held_out), None):
        settings = EmbeddingSettings()
    elif sources.has_columns(source, *options, settings.text_column):
        given = [settings.text_column, settings.text_b_column, settings.label_column]
        given += (settings.negative_columns or "").split(",")
        names = [*filter(None, given), *_FIRST, *_POSITIVES, *_SECOND, *_LABELS, "negative"]
        table = sources.open_source(source, [*names, *sources.TEXT_COLUMNS], *options)
    else:
        formats.require_text(sources.name_of(source))
        table = sources.lines_as_table(sources.name_of(source), settings.encoding)
    columns = _Columns.of(table, settings)
    match columns.kind:
        case Kind.PAIRS:
            items = list(_pairs(table, columns))
        case Kind.SCORED:
            items = list(_scored(table, columns, bool(settings.label_column)))
        case Kind.LABELLED:
            items = list(_labelled(table, columns))
        case _:
            items = _bare(table, columns.first)
    require(len(items) > 1, f"{table.path} has fewer than two examples. Add some.")
    if columns.label is not None:
        require(
            len({item.target for item in items}) > 1,
            f"{table.path}: every row has the same {table.columns[columns.label]!r}, so there is "
            "nothing to tell apart. For pairs that belong together, leave the column out.",
        )
    roles = "text", "second text", "label", "negatives"
    sources.log_read(table, {"examples": len(items)}, dict(zip(roles, columns, strict=True)))
    _warn_of_unread_column(table, columns)
    return TextSet(items, table.path, columns.kind, table)
