"""CoNLL-2012: a word on each line, whose last column opens and closes mentions, as in `(3|(4)`."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from official_bert.errors import BertError, require
from official_bert.io import formats, text_files

Span = tuple[int, int]  # characters: the first, and the one after the last
Clusters = list[list[Span]]

_WORD_COLUMN = 3
_MARK = re.compile(r"\(\d+\)|\(\d+|\d+\)")
_MARKS = re.compile(rf"(?:(?>{_MARK.pattern})\|?)+")
_BEGIN = re.compile(r"#\s*begin document\b", re.IGNORECASE)


class Document(NamedTuple):
    """The text of a CoNLL document is its words, with a space between each two."""

    text: str
    clusters: Clusters
    where: str = ""
    words: Sequence[Span] = ()  # only from CoNLL
    lines: Sequence[str] = ()  # all those that it was read from
    # From GAP: a pronoun, and for each of two names whether the pronoun refers to it.
    pronoun: Span | None = None
    names: Sequence[tuple[Span, bool]] = ()


def is_conll(first_line: str) -> bool:
    return bool(_BEGIN.match(first_line))


def _cells(line: str) -> list[str] | None:
    """None for a line without a word. LitBank's last cell is empty outside a mention."""
    if not line.strip() or line.lstrip().startswith("#"):
        return None
    line = line.rstrip()
    return [cell.strip() for cell in line.split("\t" if "\t" in line else None)]


def _word_column(lines: Sequence[str]) -> int:
    """A short form has up to four columns, of which the last two are the word and its mentions."""
    rows = list(filter(None, map(_cells, lines)))
    is_short = all(
        2 <= len(row) <= 4 and (row[-1] in "-_" or _MARKS.fullmatch(row[-1])) for row in rows
    )
    return len(rows[0]) - 2 if is_short else _WORD_COLUMN


def without_repeats(clusters: Clusters) -> Clusters:
    """A span stays only in the first cluster that lists it, as in the reference scorer."""
    owners: dict[Span, int] = {}
    for number, cluster in enumerate(clusters):
        for span in cluster:
            owners.setdefault(span, number)
    kept = (sorted({s for s in own if owners[s] == n}) for n, own in enumerate(clusters))
    return sorted(filter(None, kept))


def _document(path: str, first_line: int, lines: list[str]) -> Document:
    column, words = _word_column(lines), list[str]()
    spans: list[Span] = []
    clusters: dict[str, list[Span]] = {}
    opened: dict[str, list[tuple[int, int]]] = collections.defaultdict(list)  # offset, line
    for number, line in enumerate(lines, start=first_line):
        if (cells := _cells(line)) is None:
            continue
        where = f"{path}, line {number}"
        require(
            len(cells) > column and cells[column],
            f"{where}: column {column + 1} has no word. CoNLL-2012 has the document, the part, the "
            "word's number and the word, and the mentions last.",
        )
        if column == _WORD_COLUMN and not cells[2].isdecimal():
            raise BertError(
                f"{where}: column 3 has {cells[2][:40]!r}, where CoNLL-2012 has the word's number. "
                "Give the document, the part, that number and the word, and the mentions last."
            )
        start = spans[-1][1] + 1 if spans else 0
        words.append(cells[column])
        spans.append((start, end := start + len(words[-1])))
        marks = cells[-1] if len(cells) > column + 1 and cells[-1] not in "-_" else ""
        require(
            not marks or _MARKS.fullmatch(marks),
            f"{where}: the last column has {marks[:40]!r}. Give marks such as (3 or 3)|(4), or -.",
        )
        for mark in _MARK.findall(marks):
            clusters.setdefault(name := mark.strip("()"), [])
            if mark[0] == "(":
                opened[name].append((start, number))
            if mark[-1] == ")":
                require(opened[name], f"{where}: {mark} closes a mention that no ({name} opened.")
                clusters[name].append((opened[name].pop()[0], end))
    for name, (_, number) in ((name, own[0]) for name, own in opened.items() if own):
        raise BertError(f"{path}, line {number}: ({name} opens a mention that no {name}) closes.")
    found = without_repeats(list(clusters.values()))
    return Document(" ".join(words), found, f"{path}, line {first_line}", spans, lines)


def read(path: str, encoding: str | None) -> Iterator[Document]:
    """A document goes on until the next begins. Lines before the first make one of their own."""
    formats.require_text(path)
    lines, first, has_words = list[str](), 1, False
    for number, line in enumerate(text_files.read_lines(path, encoding=encoding), start=1):
        if has_words and _BEGIN.match(line.strip()):
            yield _document(path, first, lines)
            lines, first, has_words = [], number, False
        lines.append(line)
        has_words = has_words or _cells(line) is not None
    if has_words:
        yield _document(path, first, lines)


def lines_with(document: Document, clusters: Clusters) -> Iterator[str]:
    """The document's lines, with these clusters in the last column. Mentions are whole words."""
    opening, closing = (collections.defaultdict[int, list[str]](list) for _ in range(2))
    words, numbered = set(document.words), enumerate(clusters)
    mentions = [(span, number) for number, own in numbered for span in own]
    for (start, end), number in sorted(mentions, key=lambda one: (one[0][0], -one[0][1])):
        opening[start].append(f"({number})" if (start, end) in words else f"({number}")
        if (start, end) not in words:
            closing[end].insert(0, f"{number})")
    spans, column = iter(document.words), _word_column(document.lines)
    for line in document.lines:
        if cells := _cells(line):
            start, end = next(spans)
            ends_in_empty_cell, line = line.endswith("_\t"), line.rstrip()
            if len(cells) > column + 1 and not ends_in_empty_cell:
                line = line.removesuffix(cells[-1])
            else:
                line += "\t" if "\t" in line else " "
            line += "|".join(opening[start] + closing[end]) or "-"
        yield line
