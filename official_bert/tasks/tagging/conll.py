"""CoNLL and CoNLL-U files: a word a line, with an empty line after each sentence."""

import collections
import dataclasses
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from official_bert.errors import BertError, log, require
from official_bert.io import formats, text_files
from official_bert.io.tables import Table, name_key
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
_COMMENT = re.compile(r"# (id |newdoc|newpar|[\w.]+ = )|#(begin|end) document")
_NEW_DOCUMENT = ("# newdoc", "#begin document")
_GLOBAL_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)")
WORD_NAME = re.compile(r"words?|tokens?|text|form")
TAG_NAME = re.compile(r"\w*(tag|label)s?|ner|u?pos|entity")


@dataclasses.dataclass(frozen=True)
class Sentence:
    words: list[str]
    tags: list[str]  # empty if they were not asked for
    line_numbers: list[int]  # of each word, from 1
    document: int
    text: str | None = None  # if the words were found in running text


@dataclasses.dataclass(frozen=True)
class ConllFile:
    path: str
    lines: list[str]
    sentences: list[Sentence]
    is_conllu: bool
    tag_index: int
    word_index: int
    columns: list[str]  # their names, or else their numbers
    has_header: bool

    @property
    def table(self) -> Table:
        """Only its columns, for the log."""
        kind = "CoNLL-U" if self.is_conllu else "CoNLL"
        return Table(self.path, self.columns, lambda: iter(()), self.has_header, format=kind)

    def with_tags(self, tags: Sequence[Sequence[str]]) -> Iterator[str]:
        """The file's lines with a new last column. In CoNLL-U, the tags replace their field."""
        numbers = (number for sentence in self.sentences for number in sentence.line_numbers)
        by_line = dict(zip(numbers, itertools.chain.from_iterable(tags), strict=True))
        for number, line in enumerate(self.lines, start=1):
            line, separator = line.rstrip(" \t"), "\t" if "\t" in line else " "
            if _GLOBAL_COLUMNS.match(line) and not self.is_conllu:
                yield f"{line} PREDICTION"
            elif number not in by_line:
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


def _is_header(cells: Sequence[str]) -> bool:
    keys = [name_key(cell[:100]) for cell in cells]
    return any(map(WORD_NAME.fullmatch, keys)) and any(map(TAG_NAME.fullmatch, keys[1:]))


def _rows(lines: Sequence[str], conllu: bool) -> tuple[list[_Row], list[str]]:
    """The lines that have words, and the columns' names if the file gives any."""
    rows: list[_Row] = []
    names, header = list(CONLLU_FIELDS) if conllu else [], None
    sentence = document = 0
    for number, line in enumerate(lines, start=1):
        cells = _cells(line.lstrip("\ufeff") if header else line)
        if not any(map(str.strip, cells)):
            sentence += 1
        elif cells[0] == _DOCUMENT_START:
            sentence, document = sentence + 1, document + 1
        elif line[0] == "#" and (declared := _GLOBAL_COLUMNS.match(line)):
            names = declared[1].lower().split()
            conllu = conllu or names[:1] == ["id"]
        elif line[0] == "#" and (conllu or _COMMENT.match(line)):
            document += line.startswith(_NEW_DOCUMENT)
        elif cells == header or (not rows and not conllu and _is_header(cells)):
            names, header, sentence = cells, cells, sentence + 1
        elif not (conllu and _OTHER_ID.fullmatch(cells[0])):
            rows.append(_Row(number, cells, sentence, document))
    return _without_comments(rows, lines), names


def _without_comments(rows: list[_Row], lines: Sequence[str]) -> list[_Row]:
    """Above a sentence, a line that starts with # is a comment if it is not laid out as a word."""
    plain = [row for row in rows if not row.cells[0].startswith("#")]
    if not 0 < len(plain) < len(rows):
        return rows
    if _is_numbered(plain):
        return plain
    width, has_tabs = _usual_width(plain)[0], "\t" in lines[plain[0].line_number - 1]

    def is_comment(row: _Row) -> bool:
        line, size = lines[row.line_number - 1], len(row.cells)
        differs = size != width or has_tabs != ("\t" in line)
        # A hashtag that lacks its tag is a fault, and no comment.
        return (
            line[0] == "#"
            and differs
            and (size > width or (size > 1 and not row.cells[0].strip("#")))
        )

    return [row for own in _by_sentence(rows) for row in itertools.dropwhile(is_comment, own)]


def _by_sentence(rows: Sequence[_Row]) -> list[list[_Row]]:
    return [list(group) for _, group in itertools.groupby(rows, lambda row: row.sentence)]


def _is_numbered(rows: Sequence[_Row]) -> bool:
    """Whether the first column counts each sentence's words, from 0 or from 1."""
    first = int(rows[0].cells[0] != "0")
    numbered = (pair for own in _by_sentence(rows) for pair in enumerate(own, first))
    return all(row.cells[0] == str(number) for number, row in numbered)


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """The commonest number of columns, and how many rows have it."""
    return collections.Counter(len(row.cells) for row in rows).most_common(1)[0]


def looks_like_conll(lines: Sequence[str], tags: Sequence[str]) -> bool:
    """Whether the start of a file has a word a line, and not running text."""
    if is_conllu(lines) or any(
        line.startswith(_DOCUMENT_START) or _GLOBAL_COLUMNS.match(line) for line in lines
    ):
        return True
    if not (rows := _rows(lines, conllu=False)[0]):
        return False
    width, count = _usual_width(rows)
    last_cells = [row.cells[-1] for row in rows]
    is_tagged = sum(cell in tags for cell in last_cells) > len(rows) / 2
    has_tag_column = len(set(last_cells)) < len(rows) / 3 and width <= 4 and rows[-1].sentence > 0
    # A line of Chinese has no spaces either, but more than the few ideographs of a word.
    sizes = [len(word_texts(cell, lower_case=False)) for cell in last_cells]
    is_word_list = width == 1 < len(rows) and statistics.median(sizes) <= 3
    return count > 0.9 * len(rows) and (is_tagged or has_tag_column or is_word_list)


def _column(path: str, flag: str, name: str, width: int, names: Sequence[str]) -> int:
    if name_key(name) in (keys := list(map(name_key, names))):
        return keys.index(name_key(name))
    if name in [str(number) for number in range(1, width + 1)]:
        return int(name) - 1
    by_name = f", or one of {', '.join(names)}" if names else ""
    raise BertError(f"{path} has no column {name!r}. Give --{flag} from 1 to {width}{by_name}.")


def _usual_words(path: str, rows: Sequence[_Row], width: int, names: Sequence[str]) -> str:
    if named := next((name for name in names if WORD_NAME.fullmatch(name_key(name))), None):
        return named
    if width < 3 or not all(row.cells[0].isdecimal() for row in rows):
        return "1"
    require(
        _is_numbered(rows),
        f"{path}: column 1 has only numbers. Name the words' column with --text_column. If the "
        "numbers mark sentences, add a header such as sentence_id, word, tag.",
    )
    return "2"


def _usual_tags(path: str, width: int, names: Sequence[str]) -> str:
    """The last column, unless its name shows that it has something else."""
    if not names or TAG_NAME.fullmatch(name_key(names[-1])):
        return str(width)
    if "form" not in names:
        return next((name for name in names[1:] if TAG_NAME.fullmatch(name_key(name))), str(width))
    # CoNLL-U Plus adds columns to those of CoNLL-U.
    added = [name for name in names if name not in CONLLU_FIELDS]
    if len(added) > 1 and added[-1] != names[-1]:
        raise BertError(f"{path} has tags in {' and '.join(added)}. Choose with --label_column.")
    return added[-1] if added else "upos"


def _width(path: str, rows: Sequence[_Row], stated: int) -> int:
    width = stated or _usual_width(rows)[0]
    if odd := next((row for row in rows if len(row.cells) != width), None):
        raise formats.WrongFormat(
            f"{path}, line {odd.line_number}: {len(odd.cells)} columns, where "
            f"{'each line must' if stated else 'most lines'} have {width}. Put one word on each "
            "line, and separate its columns with spaces or tabs, or give --delimiter."
        )
    return width


def read_conll(
    path: str,
    text_column: str | None = None,
    label_column: str | None = None,
    tagged: bool = True,
    encoding: str | None = None,
    recorded: str | None = None,
) -> ConllFile:
    """By default the word comes first and the tag last; in CoNLL-U they are FORM and UPOS.

    `recorded` is the model's own `label_column`. A name is used only if this file has it too.
    """
    formats.require_text(path)
    lines = list(itertools.islice(text_files.read_lines(path, encoding=encoding), MAX_LINES + 1))
    require(len(lines) <= MAX_LINES, f"{path} is over the limit of {MAX_LINES:,} lines. Split it.")
    rows, names = _rows(lines, is_conllu(lines))
    if not rows:
        raise formats.WrongFormat(f"{path} has no words.")
    width = _width(path, rows, len(names) if "form" in names else 0)
    conllu, names = tuple(names) == CONLLU_FIELDS, names if len(names) == width else []
    text_column = text_column or _usual_words(path, rows, width, names)
    word = _column(path, "text_column", text_column, width, names)
    if 2 * sum(not row.cells[word] for row in rows) > len(rows):
        raise BertError(f"{path}: column {word + 1} has no words. Name theirs with --text_column.")
    tag = width - 1
    if tagged or conllu:
        if recorded and (recorded.isdigit() or name_key(recorded) in map(name_key, names)):
            label_column = label_column or recorded
        usual = label_column or _usual_tags(path, width, names)
        tag = _column(path, "label_column", usual, width, names)
    if tagged:
        _check_tags(path, rows, word, tag, names[tag : tag + 1] == ["upos"])
        if not label_column:
            _warn_of_other_entities(path, rows, word, tag)
    sentences = [
        Sentence(
            words=[row.cells[word] for row in group],
            tags=[row.cells[tag] for row in group if tagged],
            line_numbers=[row.line_number for row in group],
            document=group[0].document,
        )
        for group in _by_sentence(rows)
    ]
    columns = names or [str(number) for number in range(1, width + 1)]
    return ConllFile(path, lines, sentences, conllu, tag, word, columns, bool(names))


def _warn_of_other_entities(path: str, rows: Sequence[_Row], word: int, tag: int) -> None:
    columns = enumerate(zip(*(row.cells for row in rows[:2000]), strict=True))
    marked = [i for i, own in columns if "O" in own and any(c[:2] in ("B-", "I-") for c in own)]
    if marked and tag not in marked and word not in marked:
        log.warning(
            f"{path}: the tags are read from column {tag + 1}, but column {marked[-1] + 1} marks "
            f"entities. To learn those, give --label_column={marked[-1] + 1}."
        )


def _check_tags(path: str, rows: Sequence[_Row], word: int, tag: int, is_upos: bool) -> None:
    if word == tag:
        raise formats.WrongFormat(
            f"{path}, line {rows[0].line_number}: the word has no tag beside it. Add one after a "
            "space or tab, or check --delimiter, --text_column and --label_column."
        )
    missing = ("", _NO_VALUE) if is_upos else ("",)
    if row := next((row for row in rows if row.cells[tag] in missing), None):
        raise BertError(
            f"{path}, line {row.line_number}: {row.cells[word][:40]!r} has no tag in column "
            f"{tag + 1}. Add it, or name another --label_column."
        )
