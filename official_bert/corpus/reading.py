"""Streams corpus files of every format as numbered documents, in blocks of bounded size."""

import collections
import dataclasses
import html
import logging
import re
from collections.abc import Iterable, Iterator, Sequence

from official_bert.corpus import options
from official_bert.corpus.detection import WIKI_OPENING, detect_format
from official_bert.corpus.options import Corpus
from official_bert.errors import BertError
from official_bert.io import text_files

log = logging.getLogger(__name__)

BLOCK_CHARACTERS = 1 << 18

_END_OF_DOCUMENT = ""
_WIKI_TITLE = re.compile(r'title="(.*)"')
_SURROGATE = re.compile("[\ud800-\udfff]")
_TABLE_NAME = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)


@dataclasses.dataclass
class Block:
    """Each text is (number of its document, whether it may hold several sentences, the text)."""

    texts: list[tuple[int, bool, str]]
    file_number: int


def read_blocks(corpus: Corpus) -> Iterator[Block]:
    """A block may end inside a document, so that no document need fit in memory."""
    texts: list[tuple[int, bool, str]] = []
    document, is_open, characters, file_number = -1, False, 0, 0
    formats: collections.Counter[str] = collections.Counter()
    previous_format = None
    for file_number, path in enumerate(corpus.paths, start=1):
        input_format, lines = _open(path, corpus)
        formats[input_format] += 1
        is_paragraph = input_format != options.SENTENCES
        # As in the 2018 release, a document of sentences runs on into the next such file.
        is_open = is_open and previous_format == input_format == options.SENTENCES
        previous_format = input_format
        for text in _texts(path, lines, input_format, corpus.text_fields):
            if text == _END_OF_DOCUMENT:
                is_open = False
                continue
            document += not is_open
            is_open = True
            texts.append((document, is_paragraph, text))
            characters += len(text)
            if characters >= BLOCK_CHARACTERS:
                yield Block(texts, file_number)
                texts, characters = [], 0
    if texts:
        yield Block(texts, file_number)
    for name, count in formats.items():
        log.info(f"Read {count:,} file{'s' * (count > 1)} as --input_format={name}.")


def _open(path: str, corpus: Corpus) -> tuple[str, Iterator[str]]:
    lines = text_files.read_lines(path)
    if corpus.input_format != options.AUTO:
        return corpus.input_format, lines
    if _TABLE_NAME.search(path):
        raise BertError(
            f"{path} is named like a table, and all its columns would be read as text. Save the "
            "text alone, or give --input_format=documents to take each row as it stands."
        )
    return detect_format(path, lines, corpus.language)


def _texts(
    path: str, lines: Iterable[str], input_format: str, fields: Sequence[str]
) -> Iterator[str]:
    """Sentences or paragraphs, with `_END_OF_DOCUMENT` between documents."""
    # Files that were joined with `cat` have byte-order marks inside.
    lines = (line.removeprefix("\ufeff").strip() for line in lines)
    if input_format == options.JSON_LINES:
        return _json_texts(path, lines, fields)
    if input_format == options.WIKIEXTRACTOR:
        return _wiki_texts(lines)
    if input_format == options.WRAPPED:
        return _unwrapped_texts(lines)
    if input_format == options.DOCUMENTS:
        return (text for line in lines for text in (line, _END_OF_DOCUMENT))
    return lines


def _unwrapped_texts(lines: Iterable[str]) -> Iterator[str]:
    paragraph: list[str] = []
    characters = 0
    for line in lines:
        if line:
            paragraph.append(line)
            characters += len(line)
        if paragraph and (not line or characters >= BLOCK_CHARACTERS):
            yield " ".join(paragraph)
            paragraph, characters = [], 0
    yield " ".join(paragraph)


def _wiki_texts(lines: Iterable[str]) -> Iterator[str]:
    title = None
    for line in filter(None, lines):
        if line == "</doc>" or WIKI_OPENING.fullmatch(line):
            named = _WIKI_TITLE.search(line)
            title = html.unescape(named[1]).strip() if named else None
            yield _END_OF_DOCUMENT
            continue
        if title is None or html.unescape(line) != title:
            yield line
        title = None


def _json_texts(path: str, lines: Iterable[str], fields: Sequence[str]) -> Iterator[str]:
    for number, line in enumerate(lines, start=1):
        if line:
            for text in _json_strings(f"{path}, line {number}", line, fields):
                if not text.isascii():  # half an emoji, which an escape can spell but UTF-8 cannot
                    text = _SURROGATE.sub("", text)
                yield from filter(None, map(str.strip, text.split("\n")))
            yield _END_OF_DOCUMENT


def _json_strings(place: str, line: str, fields: Sequence[str]) -> Iterator[str]:
    content = text_files.parse_json_line(place, line)
    if not isinstance(content, dict):
        raise BertError(f"{place}: expected a JSON object, {{...}}. Write one object a line.")
    for field in fields:
        if field not in content:
            raise BertError(
                f"{place}: there is no field {field!r}, only {list(content)[:10]}. "
                "Name the text's field with --text_column."
            )
        value = content[field]
        strings = [] if value is None else value if isinstance(value, list) else [value]
        if not all(isinstance(string, str) for string in strings):
            raise BertError(
                f"{place}: the field {field!r} is neither a string nor a list of strings. "
                "Mend it, or name the text's field with --text_column."
            )
        yield from strings
