"""Tagged sentences from tables: a sentence in each row, a word in each row, or texts with spans."""

import dataclasses
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from official_bert.batching import passages
from official_bert.errors import BertError, log, require
from official_bert.io import files, formats, sources, text_files
from official_bert.io.sources import Dataset
from official_bert.io.tables import Row, Table, as_list, as_value, delimited, name_key
from official_bert.io.tables.cells import as_object
from official_bert.io.tables.table import listed
from official_bert.settings import Source
from official_bert.tasks.tagging import conll, entities, span_exports
from official_bert.tasks.tagging.conll import Sentence
from official_bert.tasks.tagging.settings import TaggingSettings
from official_bert.tokenization import Tokenizer

FORMATS = "CoNLL or CoNLL-U", f"{formats.TABLES} of words and tags, or of texts and spans"
WORD_COLUMNS = ("tokens", "words", "token", "word", "form")
TEXT_COLUMNS = (*sources.TEXT_COLUMNS, "data.text", "data")
ROW_COLUMNS = ("document", "tokens", "tags"), ("document", "text", "spans")  # of `as_row`
_TAG_COLUMNS = (
    *("tags", "ner_tags", "ner_tag", "ner", "entities", "ents", "spans", "labels", "label", "tag"),
    *("word_labels", "entity", "annotations", "completions", "upos", "pos_tags", "pos"),
)
_SENTENCE_COLUMNS = (
    *("sentence_id", "sentence #", "sentence_idx", "sentence_index", "sentence_number"),
    *("sentence_num", "sentence_no", "sent_id", "sent_idx", "sent", "sentence"),
)
_DOCUMENT_COLUMNS = ("document", "document_id", "doc_id", "doc")
_NAMES = (*WORD_COLUMNS, *TEXT_COLUMNS, *_TAG_COLUMNS, *_SENTENCE_COLUMNS)

_TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls")
_JSON_START = re.compile(r'\s*(\{\s*"[^\t]*":|\[\s*[\[{]\s*"|\["[^\t]*",)')
_LIST_OF_TEXTS = re.compile(r"""\[(['"])[^'"]*\1,\s?['"]""")
_LINES_SNIFFED = 500


class Columns(NamedTuple):
    """By their roles, as the log calls them."""

    words: int
    tags: int | None
    sentences: int | None = None
    documents: int | None = None


def counts(sentences: Sequence[Sentence], marks_entities: bool = False) -> dict[str, int]:
    found = {"sentences" if sentences[0].text is None else "texts": len(sentences)}
    if 1 < (documents := len({each.document for each in sentences})) < len(sentences):
        found["documents"] = documents
    found["words"] = sum(len(each.words) for each in sentences)
    if marks_entities:
        found["entities"] = sum(len(entities.spans(each.tags)) for each in sentences)
    return found


def as_row(sentence: Sentence, tokenizer: Tokenizer) -> dict[str, Any]:
    if sentence.text is None:
        return {"document": sentence.document, "tokens": sentence.words, "tags": sentence.tags}
    words = passages.passage_of_text(tokenizer, sentence.text)[1]
    spans = [[words[a][0], words[b - 1][1], kind] for kind, a, b in entities.spans(sentence.tags)]
    return {"document": sentence.document, "text": sentence.text, "spans": spans}


def head_of(path: str, encoding: str | None) -> list[str]:
    text_files.refuse_pipe(path)
    return list(itertools.islice(text_files.read_lines(path, encoding=encoding), _LINES_SNIFFED))


def _items(cell: str, count: int = 0) -> list[str]:
    """A list, or text with spaces between its items. `count` tags may have commas instead."""
    if (items := as_list(cell)) is not None:
        return items
    items = cell.split()
    if count > 1 and (len(items) != count or all(item[-1] == "," for item in items[:-1])):
        with_commas = [item.strip() for item in cell.split(",")]
        return with_commas if len(with_commas) == count else items
    return items


def _words_beside(cells: Sequence[str]) -> int | None:
    """The first cell with several words and a tag for each in the last cell."""
    sizes = [len(_items(cell)) for cell in cells[:-1]]
    return next((i for i, n in enumerate(sizes) if 1 < n == len(_items(cells[-1], n))), None)


def _is_a_sentence(cells: Sequence[str]) -> bool:
    is_long = len(cells) > 1 and any(len(_items(cell)) > 2 for cell in cells)
    return is_long or _words_beside(cells) is not None


def has_table_header(lines: Sequence[str]) -> bool:
    """One that CoNLL would not have: with commas, or with a column that marks the sentences."""
    for line in [line for line in lines if line.strip()][:5]:
        keys = {name_key(cell.strip('"')) for cell in re.split("[\t,;|]", line[:10_000])}
        has_words = any(map(conll.WORD_NAME.fullmatch, keys))
        has_tags = any(map(conll.TAG_NAME.fullmatch, keys)) and "\t" not in line
        if has_words and (has_tags or keys & set(map(name_key, _SENTENCE_COLUMNS))):
            return True
    return False


def _inline_mark(lines: Sequence[str]) -> str | None:
    """What joins every word to its tag, as in `Paris/B-LOC` or spaCy's `Paris|NNP|B-LOC`."""
    words = [word for line in lines for word in line.split(" ") if word]
    is_inline = len(words) > len(lines) and not any("\t" in word for word in words)
    return next((m for m in "|/" if is_inline and all(m in word[1:-1] for word in words)), None)


def _inline_table(source: Source, encoding: str | None) -> Table | None:
    if sources.is_table(source) or formats.binary_format(path := str(source)):
        return None
    if not (mark := _inline_mark([line for line in head_of(path, encoding) if line.strip()])):
        return None

    def rows() -> Iterator[Row]:
        for number, line in enumerate(text_files.read_lines(path, encoding=encoding), start=1):
            parts = [word.rpartition(mark) for word in line.split()]
            words = [
                word.partition("|")[0] or word if mark == "|" else word for word, _, _ in parts
            ]
            tags = [tag for word, _, tag in parts if word]
            yield Row(number, [json.dumps(words), json.dumps(tags)])

    return Table(path, ["words", "tags"], rows, format=f"lines of word{mark}tag")


def is_table(source: Source, settings: TaggingSettings) -> bool:
    """Any other file of tagged words is CoNLL, whatever it is called."""
    if not isinstance(source, str) or sources.is_table(source, _TABLE_SUFFIXES):
        return True
    if source.lower().endswith(".spacy"):
        raise formats.WrongFormat(
            f"{source} is a DocBin of spaCy. Write each Doc.to_json() on a line of a .jsonl file."
        )
    if files.is_pipe(source):
        return False
    if formats.binary_format(source):
        return True
    lines = [line for line in head_of(source, settings.encoding) if line.strip()]
    if _JSON_START.match("".join(lines[:5])) or has_table_header(lines) or _inline_mark(lines):
        return True
    mark = delimited.named(settings.delimiter) or "\t"
    rows = [line.rstrip().split(mark) for line in lines]
    if mark not in "\t " and any(len(cells) > 1 for cells in rows):
        return True
    if sources.is_table(source, (".csv",)) and not any("\t" in line for line in lines):
        return 2 * sum("," in line or ";" in line for line in lines) > len(lines)
    rows = [cells for cells in rows if not cells[0].startswith("#")]
    rows = rows if rows and _is_a_sentence(rows[0]) else rows[1:]  # the first may be a header
    return 2 * sum(map(_is_a_sentence, rows)) >= len(rows) > 0


def open_table(source: Source, settings: TaggingSettings) -> Table:
    flags = settings.text_column, settings.label_column
    names = [*(name for name in flags if name and not name.isdigit()), *_NAMES]
    table = sources.open_source(source, names, settings.encoding, settings.delimiter)
    if not table.has_header or table.find(*names) is not None:
        return table
    if _words_beside(table.columns) is None:
        return table
    # A first sentence whose tags no other has can pass for a header.
    rows, numbers = table.rows, [str(n) for n in range(1, len(table.columns) + 1)]
    first = [Row(1, table.columns)]
    return dataclasses.replace(
        table, columns=numbers, has_header=False, rows=lambda: itertools.chain(first, rows())
    )


def _head(table: Table) -> list[Row]:
    return list(itertools.islice(table, _LINES_SNIFFED))


def _is_one_word(cell: str) -> bool:
    return len(cell.split()) < 2 and not as_list(cell)


def _in_documents(pairs: Iterator[tuple[Row, Sentence]], column: int | None) -> list[Sentence]:
    """Without a column that says otherwise, each sentence is a document of its own."""
    numbers: dict[str | int, int] = {}
    sentences = []
    for row, sentence in pairs:
        key = (column is not None and row.cells[column].strip()) or row.line
        if sentence.words:
            document = numbers.setdefault(key, len(numbers))
            sentences.append(dataclasses.replace(sentence, document=document))
    return sentences


def _sentence_rows(table: Table, columns: Columns) -> Iterator[tuple[Row, Sentence]]:
    for row in table:
        if _LIST_OF_TEXTS.search(cell := row.cells[columns.words]) and as_list(cell) is None:
            raise BertError(
                f'{table.where(row)}: {cell[:40]!r} is a broken list. Write it as ["In", "Paris"].'
            )
        words = _items(row.cells[columns.words])
        tags = [tag.strip() for tag in _items(row.cells[columns.tags or 0], len(words))]
        if len(words) != len(tags) or not all(tags):
            raise BertError(
                f"{table.where(row)}: {len(words)} words, but {sum(map(bool, tags))} tags. "
                "Give each word one tag."
            )
        yield row, Sentence(words, tags, [row.line] * len(words), row.line)


def _word_rows(table: Table, columns: Columns) -> Iterator[tuple[Row, Sentence]]:
    """A sentence starts at a new value in its column. Without one, it starts at an empty row."""
    groups: list[list[Row]] = []
    marks = [column for column in (columns.sentences, columns.documents) if column is not None]
    for row in table:
        own = groups[-1] if groups else None
        if (
            not own
            or any(row.cells[i].strip() not in ("", own[0].cells[i].strip()) for i in marks)
            or (columns.sentences is None and row.line > own[-1].line + 1)
        ):
            groups.append(own := [])
        own.append(row)
        if columns.tags is not None and not row.cells[columns.tags].strip():
            raise BertError(
                f"{table.where(row)}: {row.cells[columns.words][:40]!r} has no tag. Add it, or "
                "name another --label_column."
            )
    if len(groups) == 1 and columns.sentences is None:
        log.warning(
            f"{table.path} has a word in each row, and is read as one sentence. To separate "
            "sentences, add a column called sentence_id."
        )
    for own in groups:
        words = [row.cells[columns.words].strip() for row in own]
        tags = [] if columns.tags is None else [row.cells[columns.tags].strip() for row in own]
        yield own[0], Sentence(words, tags, [row.line for row in own], own[0].line)


def _sentence_column(table: Table, words: int) -> int | None:
    """An `id` marks sentences only if it stays the same from one word to the next."""
    if (found := table.find(*_SENTENCE_COLUMNS)) is not None and found != words:
        return found
    found = table.find("id") if table.has_header else 0
    ids = [] if found in (None, words) else [row.cells[found or 0] for row in _head(table)]
    return found if 2 * len(list(itertools.groupby(ids))) < len(ids) else None


def _has_a_word_a_row(table: Table, words: int) -> bool:
    cells = [row.cells[words] for row in _head(table)]
    return sum(map(_is_one_word, cells)) > 0.8 * len(cells)


def _spacy_sentences(table: Table, column: int, key: str) -> Iterator[tuple[Row, Sentence]]:
    """The training JSON of spaCy 2 has a document in each row."""
    for row in table:
        try:
            for sentence in (s for each in as_value(row.cells[column]) for s in each["sentences"]):
                words, tags = ([str(one[k]) for one in sentence["tokens"]] for k in ("orth", key))
                yield row, Sentence(words, tags, [row.line] * len(words), row.line)
        except (KeyError, TypeError):
            raise formats.WrongFormat(
                f"{table.where(row)}: its paragraphs have no sentences whose tokens have 'orth' "
                f"and {key!r}, as spaCy's do."
            ) from None


def _tags_column(table: Table, given: str | None, recorded: str | None) -> int:
    if not given and not table.has_header and len(table.columns) > 1:
        return len(table.columns) - 1
    return table.choose_column(given, [*filter(None, [recorded]), *_TAG_COLUMNS], "label_column")


def _words_column(table: Table, given: str | None, tags: int, usual: Sequence[str]) -> int:
    if not given and not table.has_header:
        rows = [[*row.cells[:tags], row.cells[tags]] for row in _head(table)]
        if (
            found := next((i for i in map(_words_beside, rows) if i is not None), None)
        ) is not None:
            return found
        if tags == 1:
            return 0
    return table.choose_column(given, usual, "text_column")


def _layout(
    table: Table, text: str | None, tags: int, tokenizer: Tokenizer
) -> tuple[Iterator[tuple[Row, Sentence]], Columns]:
    """The first cell of tags that is not empty shows what a row is. Only spans may all be empty."""
    first = next((row.cells[tags] for row in table if row.cells[tags].strip(" []")), "[[]]")
    documents = table.find(*_DOCUMENT_COLUMNS)
    if span_exports.are_spans(as_value(first)):
        texts = _words_column(table, text, tags, TEXT_COLUMNS)
        _refuse_objects(table, texts)
        columns = Columns(texts, tags, documents=documents)
        return span_exports.read(table, (texts, tags), tokenizer), columns
    words = _words_column(table, text, tags, (*WORD_COLUMNS, *TEXT_COLUMNS))
    if _has_a_word_a_row(table, words) and _has_a_word_a_row(table, tags):
        columns = Columns(words, tags, _sentence_column(table, words), documents)
        return _word_rows(table, columns), columns
    _refuse_one_label_a_text(table, tags)
    columns = Columns(words, tags, documents=documents)
    return _sentence_rows(table, columns), columns


def read_tagged(
    source: Source, settings: TaggingSettings, tokenizer: Tokenizer
) -> tuple[Dataset[Sentence], Columns]:
    table = _inline_table(source, settings.encoding) or open_table(source, settings)
    given = settings.given("label_column")
    require(next(iter(table), None), f"{table.path} has no rows below its header. Add some.")
    # A number that the model recorded was for a CoNLL file.
    recorded = None if (settings.label_column or "").isdigit() else settings.label_column
    if (nested := table.find("paragraphs")) is not None:
        columns = Columns(nested, nested)
        pairs = _spacy_sentences(table, nested, given or recorded or "ner")
    else:
        tags = _tags_column(table, given, recorded)
        pairs, columns = _layout(table, settings.text_column, tags, tokenizer)
    sentences = _in_documents(pairs, columns.documents)
    has_words = any(word for sentence in sentences for word in sentence.words)
    require(has_words, f"{table.path} has no words. Check --text_column.")
    return Dataset(sentences, table.path, table), columns


def _refuse_objects(table: Table, texts: int) -> None:
    """Label Studio keeps a text in `data`, under a key of the user's choice."""
    if table.columns[texts] == "data" and (keys := as_object(next(iter(table)).cells[texts])):
        raise BertError(
            f"{table.path}: 'data' has the keys {listed(list(keys))}. Name that of the text, as in "
            f"--text_column=data.{next(iter(keys))[:40]}."
        )


def _refuse_one_label_a_text(table: Table, tags: int) -> None:
    if all(_is_one_word(row.cells[tags].replace(",", " ")) for row in _head(table)):
        raise formats.WrongFormat(
            f"{table.path} has no column called tags with a tag for each word: "
            f"{table.columns[tags]!r} has one label for a whole text, as a classifier needs."
        )


def read_words(table: Table, given: str | None) -> tuple[Dataset[Sentence], Columns] | None:
    """The sentences to tag, if the table has a word in each row and a column that marks them."""
    words = table.find(given) if given else table.find(*WORD_COLUMNS, "text")
    if words is None or not _has_a_word_a_row(table, words):
        return None
    marks = _sentence_column(table, words)
    # A column called sentence may have the text to tag.
    if marks is None or any(len(row.cells[marks].split()) > 3 for row in _head(table)):
        return None
    columns = Columns(words, None, marks, table.find(*_DOCUMENT_COLUMNS))
    sentences = _in_documents(_word_rows(table, columns), columns.documents)
    if all(len(sentence.words) == 1 for sentence in sentences):
        return None
    return Dataset(sentences, table.path, table), columns
