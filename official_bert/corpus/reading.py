"""Detects each corpus file's format, and streams its documents in blocks of bounded size."""

import collections
import dataclasses
import html
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import sentencex

from official_bert.corpus import options
from official_bert.errors import BertError, log
from official_bert.io import formats, sources, text_files
from official_bert.io.tables import Table, as_list, delimited, open_table
from official_bert.io.tables.cells import name_key

BLOCK_CHARACTERS = 1 << 18

END_OF_DOCUMENT = ""

_WIKI_OPENING = re.compile(r"<doc(\s[^<]*)?>")
_WIKI_TITLE = re.compile(r'title="(.*)"')
_SURROGATE = re.compile("[\ud800-\udfff]")
_TABLE_NAME = re.compile(r"\.([ct]sv|xlsx?|parquet)(\.gz)?$", re.IGNORECASE)

_SAMPLE_CHARACTERS = 1 << 16
_JSON_LINE = re.compile(r'\{\s*"(\\.|[^"\\])*"\s*:')
_JSON_ROWS = re.compile(r'\[\s*\{\s*"')
_JSON_DOCUMENT = re.compile(r'\{\n"|\[\s*"(\\.|[^"\\])*"\s*,\s*"')
_SENTENCE_END = re.compile(r"[.!?。！？।؟]\W*$")
_WRAP_WIDTHS = range(50, 133)
_WRAP_RAGGEDNESS = 15
_FEWEST_WRAPPED_LINES = 10
_LINES_TO_A_HEADER = 5


@dataclasses.dataclass
class Block:
    """Each text is (number of its document, whether it may hold several sentences, the text)."""

    texts: list[tuple[int, bool, str]]
    file_number: int


def read_blocks(corpus: options.Corpus) -> Iterator[Block]:
    found: collections.Counter[str] = collections.Counter()

    def each_file() -> Iterator[tuple[str, Iterator[str]]]:
        for path in corpus.paths:
            input_format, texts = read_file(path, corpus)
            found[input_format] += 1
            yield input_format, texts

    yield from in_blocks(each_file())
    log_formats(found)


def log_formats(found: Mapping[str, int]) -> None:
    for name, count in found.items():
        log.info(f"Read {count:,} file{'s' * (count > 1)} as --input_format={name}.")


def in_blocks(opened: Iterable[tuple[str, Iterable[str]]]) -> Iterator[Block]:
    """Takes what `read_file` gives. A block may end inside a document, which bounds its size."""
    texts: list[tuple[int, bool, str]] = []
    document, is_open, characters, file_number = -1, False, 0, 0
    for file_number, (input_format, file_texts) in enumerate(opened, start=1):
        is_paragraph = input_format != options.SENTENCES
        for text in file_texts:
            if text == END_OF_DOCUMENT:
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


def read_file(path: str, corpus: options.Corpus) -> tuple[str, Iterator[str]]:
    """Its format, and its sentences or paragraphs with `END_OF_DOCUMENT` between documents."""
    with formats.taking("plain text", "WikiExtractor's output", formats.TABLES):
        input_format, lines = _open(path, corpus)
        if input_format == options.TABLE:
            texts = _table_texts(*_open_table(path, corpus))
        else:
            formats.require_text(path)
            texts = _texts(path, lines, input_format, corpus.text_fields)
    # As in the 2018 release, a document of sentences continues into the next such file.
    edge = [] if input_format == options.SENTENCES else [END_OF_DOCUMENT]
    return input_format, itertools.chain(edge, texts, edge)


def _open(path: str, corpus: options.Corpus) -> tuple[str, Iterator[str]]:
    """The file's format and all its lines. The sample is put back, so a pipe is read once."""
    lines = text_files.read_lines(path, encoding=corpus.encoding)
    if corpus.input_format != options.AUTO:
        return corpus.input_format, lines
    if _TABLE_NAME.search(path) or formats.binary_format(path):
        return options.TABLE, lines
    leading_blanks, characters, sample = 0, 0, list[str]()
    for line in lines:
        if not sample and not line.strip():
            leading_blanks += 1
            continue
        sample.append(line)
        characters += len(line) + 1
        if characters >= _SAMPLE_CHARACTERS:
            break
    found = _detect_format(path, [s[:_SAMPLE_CHARACTERS].strip() for s in sample], corpus)
    return found, itertools.chain(itertools.repeat("", leading_blanks), sample, lines)


def _detect_format(path: str, sample: Sequence[str], corpus: options.Corpus) -> str:
    text = [line for line in sample if line]
    if not text:
        return options.SENTENCES
    # Past the first line too, so that a stray heading does not turn markup into training text.
    if any(map(_WIKI_OPENING.fullmatch, text[:5])):
        return options.WIKIEXTRACTOR
    if _JSON_ROWS.match(start := "\n".join(text[:3])):
        return options.TABLE
    if _JSON_DOCUMENT.match(start):
        raise BertError(
            f"{path} looks like one JSON value. Write one object a line (JSON Lines), "
            "or give --input_format if it is plain text."
        )
    if _JSON_LINE.match(text[0]) or 2 * sum(bool(_JSON_LINE.match(t)) for t in text) > len(text):
        return options.JSON_LINES
    if _has_header(text[:_LINES_TO_A_HEADER], corpus):
        return options.TABLE
    if _is_wrapped(sample):
        return options.WRAPPED
    several = [line for line in text if len(sentencex.segment(corpus.language, line)) > 1]
    mostly_several = 2 * sum(map(len, several)) > sum(map(len, text))
    return options.PARAGRAPHS if mostly_several else options.SENTENCES


def _has_header(lines: Sequence[str], corpus: options.Corpus) -> bool:
    """Whether `--delimiter` or `--text_column` shows that a file of any name is a table."""
    if (mark := delimited.named(corpus.delimiter)) and mark != " " and mark in lines[0]:
        return True
    names = set(map(name_key, corpus.text_fields))
    rows = (re.split(r"[\t,;|]", line.replace('"', "")) for line in lines)
    return corpus.fields_given and any(names <= set(map(name_key, cells)) for cells in rows)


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
    # Files that were joined with `cat` have byte-order marks inside.
    lines = (line.removeprefix("\ufeff").strip() for line in lines)
    if input_format == options.JSON_LINES:
        return _json_texts(path, lines, fields)
    if input_format == options.WIKIEXTRACTOR:
        return _wiki_texts(lines)
    if input_format == options.WRAPPED:
        return _unwrapped_texts(lines)
    if input_format == options.DOCUMENTS:
        return (text for line in lines for text in (line, END_OF_DOCUMENT))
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
            yield END_OF_DOCUMENT
            continue
        if title is None or html.unescape(line) != title:
            yield line
        title = None


def _paragraphs(text: str) -> Iterator[str]:
    return filter(None, map(str.strip, text.split("\n")))


def _open_table(path: str, corpus: options.Corpus) -> tuple[Table, list[int]]:
    """The table, and its columns of text."""
    names = corpus.text_fields if corpus.fields_given else ()
    table = open_table(path, [*names, *sources.TEXT_COLUMNS], corpus.encoding, corpus.delimiter)
    chosen = names or [None]
    return table, [table.choose_column(n, sources.TEXT_COLUMNS, "text_column") for n in chosen]


def _table_texts(table: Table, columns: Sequence[int]) -> Iterator[str]:
    count = 0
    for row in table:
        for cell in (row.cells[column] for column in columns):
            for text in [cell] if (listed := as_list(cell)) is None else listed:
                yield from _paragraphs(text)
        yield END_OF_DOCUMENT
        count += 1
    sources.log_read(table, {"rows": count}, {"text": columns})


def _json_texts(path: str, lines: Iterable[str], fields: Sequence[str]) -> Iterator[str]:
    for number, line in enumerate(lines, start=1):
        if line:
            for text in _json_strings(f"{path}, line {number}", line, fields):
                if not text.isascii():  # a JSON escape can hold a lone surrogate, but UTF-8 cannot
                    text = _SURROGATE.sub("", text)
                yield from _paragraphs(text)
            yield END_OF_DOCUMENT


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
