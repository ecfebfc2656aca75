"""The files of a search collection: documents, queries and relevance judgements."""

import contextlib
import os
import re
import zlib
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from official_bert.errors import BertError, first_few, log, require
from official_bert.io import files, formats, limits, sources, text_files
from official_bert.io.tables import Row, Table
from official_bert.io.tables.cells import as_text, tidy, typed
from official_bert.io.tables.folders import visible_names
from official_bert.io.tables.table import listed
from official_bert.settings import Source

CORPUS_FILE, QUERIES_FILE = "corpus.jsonl", "queries.jsonl"
_DOCUMENT_IDS = ("id", "doc_id", "document_id", "corpus_id", "pid")  # `_id` is `id` too
_QUERY_IDS = ("query_id", "qid", "id", "topic")
_DOCUMENT_TEXTS = (*sources.TEXT_COLUMNS, "contents", "document", "passage")
_QUERY_TEXTS = ("query", "question", *sources.TEXT_COLUMNS)
_RELEVANCES = ("score", "relevance", "rel", "label")
_TREC_LINE = re.compile(r"\S+\s+(Q?\d+|[\d.]+)\s+\S+\s+-?\d+")
_WHOLE_NUMBER = re.compile(r"-?\d{1,6}(\.0*)?")
_A_FOLDER = "a folder of text files"


class Document(NamedTuple):
    id: str
    text: str
    title: str
    columns: dict[str, Any]  # the user's others
    where: str

    @property
    def whole(self) -> str:
        return with_title(self.title, self.text)


class Judgement(NamedTuple):
    query: str
    document: str
    relevance: int
    line: int


def with_title(title: str, text: str) -> str:
    return f"{title} {text}".strip()


def beir_file(folder: str, name: str) -> str | None:
    paths = os.path.join(folder, name), os.path.join(folder, f"{name}.gz")
    return next(filter(files.exists, paths), None)


def _files_below(folder: str, left_out: str, inside: str = "") -> Iterator[str]:
    for name in visible_names(os.path.join(folder, inside)):
        if not files.is_dir(path := os.path.join(folder, inside + name)) or os.path.islink(path):
            yield inside + name
        elif not files.same_path(path, left_out):
            yield from _files_below(folder, left_out, f"{inside}{name}/")


def _is_text(path: str, encoding: str | None) -> bool:
    is_file = files.exists(path) and not (files.is_dir(path) or files.is_pipe(path))
    if not is_file or formats.binary_format(path):
        return False
    with files.open_binary(path) as stream:
        start = stream.read(4096)
    if start.startswith(b"\x1f\x8b"):
        with contextlib.suppress(zlib.error):
            start = zlib.decompressobj(wbits=31).decompress(start, 4096)
    is_wide = 0 in "a".encode(encoding or "ascii") or start.startswith((b"\xff\xfe", b"\xfe\xff"))
    return is_wide or b"\0" not in start


def _folder_table(folder: str, encoding: str | None, left_out: str) -> Table:
    """A row for each text file at any depth. Its id is its path within the folder."""
    every = list(_files_below(folder, left_out))
    names = [name for name in every if _is_text(os.path.join(folder, name), encoding)]
    if others := sorted(set(every).difference(names)):
        log.warning(f"{folder}: these files are not text, and are left out: {listed(others)}.")

    def rows() -> Iterator[Row]:
        for number, name in enumerate(names, 1):
            path = os.path.join(folder, name)
            text = text_files.read_text(path, encoding, limits.MAX_CELL_CHARACTERS)
            yield Row(number, [as_text(name), re.sub(r"\r\n?", "\n", text)])

    return Table(folder, ["id", "text"], rows, unit="file", format=_A_FOLDER)


class Documents:
    """Streams a table, a file of lines, a folder of text files or a BEIR folder's corpus.

    It is read through once here, which finds any fault. `ids` has them all, and `empty` has those
    of the documents with no text, which iterating skips.
    """

    noun, nouns = "document", "documents"
    usual_ids: tuple[str, ...] = _DOCUMENT_IDS
    usual_texts: tuple[str, ...] = _DOCUMENT_TEXTS
    usual_titles: tuple[str, ...] = ("title",)
    beir_name = CORPUS_FILE

    def __init__(
        self,
        source: Source,
        encoding: str | None = None,
        delimiter: str | None = None,
        id_column: str | None = None,
        text_column: str | None = None,
        title_column: str | None = None,
        left_out: str = "",
    ) -> None:
        """`left_out` is a folder that holds no documents."""
        given = [id_column or "", text_column or "", title_column or ""]
        names = [*given, *self.usual_ids, *self.usual_texts, *self.usual_titles]
        if isinstance(source, str) and files.is_dir(source):
            source = beir_file(source, self.beir_name) or _folder_table(source, encoding, left_out)
        with formats.taking(formats.TABLES, formats.LINES, _A_FOLDER):
            if sources.has_columns(source, encoding, delimiter, text_column):
                self.table = table = sources.open_source(source, names, encoding, delimiter)
            else:
                formats.require_text(sources.name_of(source))
                self.table = table = sources.lines_as_table(sources.name_of(source), encoding)
            self._text = table.choose_column(text_column, self.usual_texts, "text_column")
        self._id, self._title = (
            table.column(name, flag) if name else table.find(*usual)
            for name, flag, usual in (
                (id_column, "id_column", self.usual_ids),
                (title_column, "title_column", self.usual_titles),
            )
        )
        if self._title == self._text:
            self._title = None
        self._file_name = tidy(as_text(os.path.basename(table.path)))  # as ids are looked up
        self.has_ids = self._id is not None
        self.ids: dict[str, int] = {}  # to the line of each
        self.empty: list[str] = []
        self._check()

    def _check(self) -> None:
        table, places = self.table, []
        for row in table:
            one = self._document(row)
            if not one.whole and (not one.id or table.format == formats.LINES):
                continue
            require(one.id, f"{one.where}: the id is empty. Give each {self.noun} one.")
            if one.id in self.ids:
                raise BertError(
                    f"{one.where}: the id {one.id[:60]!r} is also that of {table.unit} "
                    f"{self.ids[one.id]}. Give each {self.noun} an id of its own."
                )
            self.ids[one.id] = row.line
            if not one.whole:
                self.empty.append(one.id)
                is_file = table.format == _A_FOLDER
                places.append(one.id if is_file else f"{table.unit} {row.line} (id {one.id[:40]})")
        require(len(self), f"{table.path} has no {self.noun} with any text. Check the path.")
        used = {"id": self._id, "title": self._title, "text": self._text}
        kept = [index for index in range(len(table.columns)) if index not in used.values()]
        sources.log_read(table, {self.nouns: len(self)}, used | {"other columns": kept})
        if places:
            count = f"{len(places):,} {self.nouns if places[1:] else self.noun}"
            log.warning(f"{table.path}: left out {count} with no text: {first_few(places, 5)}.")

    def _document(self, row: Row) -> Document:
        table, used = self.table, (self._id, self._title, self._text)
        return Document(
            id=f"{self._file_name}:{row.line}" if self._id is None else tidy(row.cells[self._id]),
            text=str(row.cells[self._text]),
            title="" if self._title is None else row.cells[self._title].strip(),
            columns={n: typed(row.cells[i]) for i, n in enumerate(table.columns) if i not in used},
            where=table.where(row),
        )

    def __len__(self) -> int:
        return len(self.ids) - len(self.empty)

    def __iter__(self) -> Iterator[Document]:
        return (one for one in map(self._document, self.table) if one.whole)


class Queries(Documents):
    noun, nouns = "query", "queries"
    usual_ids, usual_texts, usual_titles = _QUERY_IDS, _QUERY_TEXTS, ()
    beir_name = QUERIES_FILE


def _judgement_table(source: Source, encoding: str | None, delimiter: str | None) -> Table:
    """TREC's own format is `query iteration document relevance`, separated by any white space."""
    is_text = isinstance(source, str) and not formats.binary_format(source)
    first = "".join(text_files.first_lines(source, encoding, 1)) if is_text else ""  # type: ignore[arg-type]
    if not _TREC_LINE.fullmatch(first):
        names = (*_QUERY_IDS, *_DOCUMENT_IDS, *_RELEVANCES)
        return sources.open_source(source, names, encoding, delimiter)
    lines = sources.lines_as_table(sources.name_of(source), encoding)

    def rows() -> Iterator[Row]:
        for row in lines:
            if cells := row.cells[0].split():
                fault = "expected a query, an iteration, a document and a relevance"
                require(len(cells) == 4, f"{lines.where(row)}: {fault}. Correct the line.")
                yield Row(row.line, [cells[0], *cells[2:]])

    return Table(lines.path, ["query_id", "doc_id", "relevance"], rows, format="TREC qrels")


class Judgements:
    """Which documents answer which query. A table with no relevance column lists relevant ones."""

    def __init__(
        self, source: Source, encoding: str | None = None, delimiter: str | None = None
    ) -> None:
        self.table = table = _judgement_table(source, encoding, delimiter)
        names = (*_QUERY_IDS[:2], "topic"), _DOCUMENT_IDS[1:], _RELEVANCES
        query, document, relevance = (table.find(*usual) for usual in names)
        if not table.has_header and len(table.columns) == 3:
            query, document, relevance = range(3)
        if query is None or document is None or (relevance is None and len(table.columns) > 2):
            raise BertError(
                f"{table.path} needs the columns query-id, corpus-id and score, or TREC's four. "
                f"{table.describe_columns()}"
            )
        found: dict[tuple[str, str], Judgement] = {}
        for row in table:
            grade = "1" if relevance is None else tidy(row.cells[relevance])
            require(
                _WHOLE_NUMBER.fullmatch(grade),
                f"{table.where(row)}: the relevance is {grade[:40]!r}. Give a whole number.",
            )
            ids = tidy(row.cells[query]), tidy(row.cells[document])
            require(all(ids), f"{table.where(row)}: an id is empty. Correct the row.")
            earlier = found.setdefault(ids, Judgement(*ids, int(float(grade)), row.line))
            require(
                earlier.relevance == float(grade),
                f"{table.where(row)}: {table.unit} {earlier.line} gives this query and document "
                "another relevance. Keep one of them.",
            )
        require(found, f"{table.path} has no judgements. Check the path.")
        self.all = list(found.values())
        sources.log_read(table.path, {"judgements": len(found)}, format=table.format)

    def report_unknown(self, kind: str, known: Container[str], place: str, effect: str) -> None:
        """`kind` is "query" or "document". Refuses judgements of which none names a known one."""
        if not (unknown := [one for one in self.all if getattr(one, kind) not in known]):
            return
        table, first = self.table, unknown[0]
        fault = f"{table.path}, {table.unit} {first.line}: there is no {kind} "
        fault += f"{getattr(first, kind)[:60]!r} in {place}"
        require(
            len(unknown) < len(self.all),
            f"{fault}, nor any other that the judgements name. Check the files, and their ids.",
        )
        log.warning(
            f"{fault}. {len(unknown):,} of {len(self.all):,} judgements are such, {effect}."
        )
