"""Detects each corpus file's format, and streams its documents in blocks of bounded size."""

import collections
import dataclasses
import html
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import sentencex

from official_bert.corpus import options
from official_bert.errors import BertError, log
from official_bert.io import text_files

BLOCK_CHARACTERS = 1 << 18

_END_OF_DOCUMENT = ""
_WIKI_OPENING = re.compile(r"<doc(\s[^<]*)?>")
_WIKI_TITLE = re.compile(r'title="(.*)"')
_SURROGATE = re.compile("[\ud800-\udfff]")
_TABLE_NAME = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)

_SAMPLE_CHARACTERS = 1 << 16
_JSON_LINE = re.compile(r'\{\s*"(\\.|[^"\\])*"\s*:')
_JSON_DOCUMENT = re.compile(r'\[\s*\{\s*"|\{\n"|\[\s*"(\\.|[^"\\])*"\s*,\s*"')
_SENTENCE_END = re.compile(r"[.!?。！？।؟]\W*$")
_WRAP_WIDTHS = range(50, 133)
_WRAP_RAGGEDNESS = 15
_FEWEST_WRAPPED_LINES = 10


@dataclasses.dataclass
class Block:
    """Each text is (number of its document, whether it may hold several sentences, the text)."""

    texts: list[tuple[int, bool, str]]
    file_number: int


def read_blocks(corpus: options.Corpus) -> Iterator[Block]:
    """A block may end inside a document, so that no document need fit in memory."""
    texts: list[tuple[int, bool, str]] = []
    document, is_open, characters, file_number = -1, False, 0, 0
    formats: collections.Counter[str] = collections.Counter()
    previous_format = None
    for file_number, path in enumerate(corpus.paths, start=1):
        input_format, lines = _open(path, corpus)
        formats[input_format] += 1
        is_paragraph = input_format != options.SENTENCES
        # As in the 2018 release, a document of sentences continues into the next such file.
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


def _open(path: str, corpus: options.Corpus) -> tuple[str, Iterator[str]]:
    """The file's format and all its lines. The sample is put back, so a pipe is read once."""
    lines = text_files.read_lines(path, encoding=corpus.encoding)
    if corpus.input_format != options.AUTO:
        return corpus.input_format, lines
    if _TABLE_NAME.search(path):
        raise BertError(
            f"{path} is named like a table, and all its columns would be read as text. Save the "
            "text alone, or give --input_format=documents to take each row as it stands."
        )
    leading_blanks, characters, sample = 0, 0, list[str]()
    for line in lines:
        if not sample and not line.strip():
            leading_blanks += 1
            continue
        sample.append(line)
        characters += len(line) + 1
        if characters >= _SAMPLE_CHARACTERS:
            break
    found = _detect_format(path, [s[:_SAMPLE_CHARACTERS].strip() for s in sample], corpus.language)
    return found, itertools.chain(itertools.repeat("", leading_blanks), sample, lines)


def _detect_format(path: str, sample: Sequence[str], language: str) -> str:
    text = [line for line in sample if line]
    if not text:
        return options.SENTENCES
    # Past the first line too, so that a stray heading does not turn markup into training text.
    if any(map(_WIKI_OPENING.fullmatch, text[:5])):
        return options.WIKIEXTRACTOR
    if _JSON_DOCUMENT.match("\n".join(text[:3])):
        raise BertError(
            f"{path} looks like one JSON value. Write one object a line (JSON Lines), "
            "or give --input_format if it is plain text."
        )
    if _JSON_LINE.match(text[0]) or 2 * sum(bool(_JSON_LINE.match(t)) for t in text) > len(text):
        return options.JSON_LINES
    if _is_wrapped(sample):
        return options.WRAPPED
    several = [line for line in text if len(sentencex.segment(language, line)) > 1]
    mostly_several = 2 * sum(map(len, several)) > sum(map(len, text))
    return options.PARAGRAPHS if mostly_several else options.SENTENCES


def _is_wrapped(sample: Sequence[str]) -> bool:
    """Whether the lines inside paragraphs break at one width, even in mid-sentence."""
    inner = [line for line, following in itertools.pairwise(sample) if line and following]
    if len(inner) < _FEWEST_WRAPPED_LINES:
        return False
    width = sorted(map(len, inner))[len(inner) * 19 // 20]
    broken = sum(
        len(line) >= width - _WRAP_RAGGEDNESS and not _SENTENCE_END.search(line[-8:])
        for line in inner
    )
    has_sentences = any(". " in line for line in inner)
    return width in _WRAP_WIDTHS and has_sentences and broken > 0.7 * len(inner)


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
        if line == "</doc>" or _WIKI_OPENING.fullmatch(line):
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
                if not text.isascii():  # a JSON escape can hold a lone surrogate, but UTF-8 cannot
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
                "Fix it, or name the text's field with --text_column."
            )
        yield from strings
