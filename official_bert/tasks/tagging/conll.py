"""CoNLL and CoNLL-U files: a word a line, with an empty line after each sentence."""

import collections
import dataclasses
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from official_bert.errors import BertError, require
from official_bert.io import text_files
from official_bert.tokenization.words import word_texts

MAX_LINES = 10_000_000  # a file is held in memory
CONLLU_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_DOCUMENT_START = "-DOCSTART-"
_NO_VALUE = "_"
_ALL_QUOTED = re.compile(r'"[^\t]*"(\t"[^\t]*")+')
_SPACES = re.compile(" +")
# The id of a word that several lines share, or of one that is not in the text.
_OTHER_ID = re.compile(r"\d+[-.]\d+")
# Elsewhere than in CoNLL-U, "#" may be a word.
_COMMENT = re.compile(r"# (id |newdoc|newpar|[\w.]+ = )")
_HEADER = re.compile(r"(words?|tokens?|text|form)\t(.*\t)?(\w+_)?(tags?|labels?|ner|pos)", re.I)


@dataclasses.dataclass(frozen=True)
class Sentence:
    words: list[str]
    tags: list[str]  # empty if they were not asked for
    line_numbers: list[int]  # of each word, from 1
    document: int


@dataclasses.dataclass(frozen=True)
class ConllFile:
    path: str
    lines: list[str]
    sentences: list[Sentence]
    is_conllu: bool
    tag_index: int

    def with_tags(self, tags: Sequence[Sequence[str]]) -> Iterator[str]:
        """The file's lines with a new last column. In CoNLL-U, the tags replace their field."""
        numbers = (number for sentence in self.sentences for number in sentence.line_numbers)
        by_line = dict(zip(numbers, itertools.chain.from_iterable(tags), strict=True))
        for number, line in enumerate(self.lines, start=1):
            line, separator = line.rstrip(" \t"), "\t" if "\t" in line else " "
            if number not in by_line:
                yield f"{line}{separator}O" if line.startswith(_DOCUMENT_START) else line
            elif self.is_conllu:
                cells = _cells(line)
                cells[self.tag_index] = by_line[number]
                yield "\t".join(cells)
            else:
                yield f"{line}{separator}{by_line[number]}"


class _Row(NamedTuple):
    line_number: int
    cells: list[str]
    sentence: int
    document: int


def _cells(line: str) -> list[str]:
    line = line.rstrip(" \t")
    if _ALL_QUOTED.fullmatch(line):
        return [cell[1:-1].replace('""', '"') for cell in line.split("\t")]
    if "\t" in line:
        return [_unquoted(cell.strip(" ")) for cell in line.split("\t")]
    return _SPACES.split(line.lstrip(" "))


def _unquoted(cell: str) -> str:
    """A spreadsheet puts a cell that holds a quotation mark in quotes, and doubles the mark."""
    inner = cell[1:-1]
    has_only_doubled = '""' in inner and '"' not in inner.replace('""', "")
    is_quoted = cell[:1] == cell[-1:] == '"' and has_only_doubled
    return inner.replace('""', '"') if is_quoted else cell


def is_conllu(lines: Sequence[str]) -> bool:
    first = _cells(next((line for line in lines if line.strip() and line[0] != "#"), ""))
    return len(first) == len(CONLLU_FIELDS) and bool(re.fullmatch(r"1|1-\d+|0\.1", first[0]))


def _rows(lines: Sequence[str], conllu: bool) -> list[_Row]:
    rows: list[_Row] = []
    sentence = document = 0
    for number, line in enumerate(lines, start=1):
        cells = _cells(line)
        if not any(map(str.strip, cells)):
            sentence += 1
        elif cells[0] == _DOCUMENT_START:
            sentence, document = sentence + 1, document + 1
        elif line[0] == "#" and (conllu or _COMMENT.match(line)):
            document += line.startswith("# newdoc")
        elif not rows and _HEADER.fullmatch("\t".join(cells)):
            continue
        elif not (conllu and _OTHER_ID.fullmatch(cells[0])):
            rows.append(_Row(number, cells, sentence, document))
    return rows


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """The commonest number of columns, and how many rows have it."""
    return collections.Counter(len(row.cells) for row in rows).most_common(1)[0]


def looks_like_conll(lines: Sequence[str], tags: Sequence[str]) -> bool:
    """Whether the start of a file has a word a line, and not running text."""
    if is_conllu(lines) or any(line.startswith(_DOCUMENT_START) for line in lines):
        return True
    if not (rows := _rows(lines, conllu=False)):
        return False
    width, count = _usual_width(rows)
    last_cells = [row.cells[-1] for row in rows]
    is_tagged = sum(cell in tags for cell in last_cells) > len(rows) / 2
    has_tag_column = len(set(last_cells)) < len(rows) / 3 and width <= 4 and rows[-1].sentence > 0
    # A line of Chinese has no spaces either, but more than the few ideographs of a word.
    sizes = [len(word_texts(cell, lower_case=False)) for cell in last_cells]
    is_word_list = width == 1 < len(rows) and statistics.median(sizes) <= 3
    return count > 0.9 * len(rows) and (is_tagged or has_tag_column or is_word_list)


def _column(path: str, flag: str, name: str, width: int, conllu: bool) -> int:
    fields = CONLLU_FIELDS if conllu else ()
    if name.lower() in fields:
        return fields.index(name.lower())
    if name in [str(number) for number in range(1, width + 1)]:
        return int(name) - 1
    by_name = f", or one of {', '.join(fields)}" if fields else ""
    raise BertError(f"{path} has no column {name!r}. Give --{flag} from 1 to {width}{by_name}.")


def read_conll(
    path: str,
    text_column: str | None = None,
    label_column: str | None = None,
    tagged: bool = True,
    encoding: str | None = None,
) -> ConllFile:
    """By default the word comes first and the tag last; in CoNLL-U they are FORM and UPOS."""
    lines = list(itertools.islice(text_files.read_lines(path, encoding=encoding), MAX_LINES + 1))
    require(len(lines) <= MAX_LINES, f"{path} is over the limit of {MAX_LINES:,} lines. Split it.")
    conllu = is_conllu(lines)
    rows = _rows(lines, conllu)
    require(rows, f"{path} has no words. A CoNLL file has a word and its tag on each line.")
    width = len(CONLLU_FIELDS) if conllu else _usual_width(rows)[0]
    if odd := next((row for row in rows if len(row.cells) != width), None):
        raise BertError(
            f"{path}, line {odd.line_number}: {len(odd.cells)} columns, where most lines have "
            f"{width}. Put one word on each line, and separate its columns with spaces or tabs."
        )
    grouped = [list(group) for _, group in itertools.groupby(rows, lambda row: row.sentence)]
    is_numbered = all(row.cells[0] == str(n) for own in grouped for n, row in enumerate(own, 1))
    usual_word = "2" if conllu or (width > 2 and is_numbered) else "1"
    word = _column(path, "text_column", text_column or usual_word, width, conllu)
    if not any(row.cells[word] for row in rows):
        raise BertError(f"{path}: column {word + 1} has no words. Name theirs with --text_column.")
    tag = width - 1
    if tagged or conllu:
        usual_tag = "upos" if conllu else str(width)
        tag = _column(path, "label_column", label_column or usual_tag, width, conllu)
    if tagged:
        _check_tags(path, rows, word, tag, conllu)
    sentences = [
        Sentence(
            words=[row.cells[word] for row in group],
            tags=[row.cells[tag] for row in group if tagged],
            line_numbers=[row.line_number for row in group],
            document=group[0].document,
        )
        for group in grouped
    ]
    return ConllFile(path, lines, sentences, conllu, tag)


def _check_tags(path: str, rows: Sequence[_Row], word: int, tag: int, conllu: bool) -> None:
    if word == tag:
        raise BertError(
            f"{path}, line {rows[0].line_number}: the word has no tag beside it. Add one after a "
            "space or tab, or check --text_column and --label_column."
        )
    missing = ("", _NO_VALUE) if conllu and CONLLU_FIELDS[tag] == "upos" else ("",)
    if row := next((row for row in rows if row.cells[tag] in missing), None):
        raise BertError(
            f"{path}, line {row.line_number}: {row.cells[word][:40]!r} has no tag in column "
            f"{tag + 1}. Add it, or name another --label_column."
        )
