"""Multiple-choice questions from a table: SWAG's CSV, or any other with two or more choices."""

import contextlib
import itertools
import json
import re
import string
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.windows import encode_texts
from official_bert.errors import BertError, log, require
from official_bert.io.sources import Dataset, open_source
from official_bert.io.tables import Row, Table, as_list
from official_bert.io.tables.cells import tidy
from official_bert.settings import Source
from official_bert.tokenization import Tokenizer

MAX_CHOICES = 256

_CONTEXTS = ("context", "question", "sent1", "input", "ctx", "prompt", "text", "startphrase")
_CHOICE_LISTS = ("choices", "options", "endings")
_LABELS = ("label", "answer", "output", "answer_key", "correct")
_SWAG = ("sent1", "sent2", "ending0", "ending1")
# Choices' columns are a stem and a mark, such as ending0 and ending1, or just A and B.
_STEMS = ("ending", "choice", "option", "answer", "sol")
_MARKS = (range(MAX_CHOICES + 1), range(1, MAX_CHOICES + 2), string.ascii_lowercase)


class Question(NamedTuple):
    context: str
    choices: list[str]
    label: int | None = None  # the right choice, from 0
    line: int = 0


def _numbered_columns(table: Table, stem: str, marks: Iterable[object]) -> list[Any]:
    columns = (table.find(f"{stem}{mark}") for mark in marks)
    return list(itertools.takewhile(lambda column: column is not None, columns))


def _choice_columns(table: Table, given: str | None) -> list[int]:
    """One column of lists, or a column for each choice."""
    if given:
        return [table.column(name.strip(), "choice_columns") for name in given.split(",")]
    if (listed := table.find(*_CHOICE_LISTS)) is not None:
        return [listed]
    found = (_numbered_columns(table, stem, marks) for stem in _STEMS for marks in _MARKS)
    columns = max([*found, _numbered_columns(table, "", string.ascii_lowercase)], key=len)
    if len(columns) < 2:
        raise BertError(
            f"{table.path} has no column called choices, nor choice0, choice1 and so on. "
            f"{table.describe_columns()} Name them with --choice_columns."
        )
    return columns


def _listed_choices(cell: str) -> list[str]:
    """A list of texts. As in ARC, they may stand under the key `text`."""
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        content = json.loads(cell)
        texts = content["text"] if isinstance(content, dict) else [c["text"] for c in content]
        cell = json.dumps(texts)
    return as_list(cell) or []


def _choices(table: Table, row: Row, columns: Sequence[int]) -> list[str]:
    choices = [row.cells[column] for column in columns]
    if len(columns) == 1:
        choices = _listed_choices(choices[0])
    else:
        while choices and not choices[-1].strip():  # this question has fewer than others
            choices.pop()
    if not 2 <= len(choices) <= MAX_CHOICES:
        raise BertError(
            f"{table.where(row)}: {len(choices)} choices, but a question has 2 to {MAX_CHOICES}. "
            'Give a list such as ["yes", "no"], or a column for each.'
        )
    return [choice.strip() for choice in choices]


def _by_text(label: str, choices: Sequence[str]) -> int | None:
    for key in (tidy, lambda text: tidy(text).casefold()):
        if label and key(label) in (keys := [key(choice) for choice in choices]):
            return keys.index(key(label))
    return None


def _by_number(label: str, choices: Sequence[str]) -> int | None:
    whole = re.fullmatch(r"(\d{1,4})([.,]0+)?", label)
    return int(whole[1]) if whole and int(whole[1]) < len(choices) else None


def _by_letter(label: str, choices: Sequence[str]) -> int | None:
    letters = list(string.ascii_uppercase[: len(choices)])
    return letters.index(label.upper()) if label.upper() in letters else None


_READINGS: dict[str, Callable[[str, Sequence[str]], int | None]] = {
    "a choice's number, counting from 0": _by_number,
    "a choice's text": _by_text,
    "a choice's letter": _by_letter,
}


def _labels(table: Table, cells: Sequence[str], questions: Sequence[Question]) -> list[int | None]:
    """A file names its answers in one way throughout: the one that fits most of them."""
    readings = {
        name: [read(cell, q.choices) for cell, q in zip(cells, questions, strict=True)]
        for name, read in _READINGS.items()
    }
    name, labels = min(readings.items(), key=lambda item: item[1].count(None))
    if None in labels:
        index = labels.index(None)
        raise BertError(
            f"{table.path}, {table.unit} {questions[index].line}: the label {cells[index][:40]!r} "
            f"names none of the {len(questions[index].choices)} choices. Give {name}."
        )
    for other, rival in readings.items():
        if None not in rival and rival != labels:
            raise BertError(
                f"{table.path}: each label could be {name} or {other}. "
                "Use letters for numeric choices, and numbers for choices that are letters."
            )
    return labels


def read_questions(
    source: Source,
    text_column: str | None = None,
    choice_columns: str | None = None,
    label_column: str | None = None,
    labelled: bool = True,
    encoding: str | None = None,
) -> Dataset[Question]:
    """A `context` column is joined to a `question` column. SWAG's `sent2` starts every choice."""
    given = [text_column or "", label_column or "", *(choice_columns or "").split(",")]
    table = open_source(source, [*given, *_CONTEXTS, *_CHOICE_LISTS, *_LABELS, *_SWAG], encoding)
    columns = _choice_columns(table, choice_columns)
    contexts, opening = [table.choose_column(text_column, _CONTEXTS, "text_column")], None
    if not text_column:
        if (question := table.find("question")) is not None and question not in contexts:
            contexts.append(question)
        if table.find("sent1") in contexts:
            opening = table.find("sent2")
    label = table.choose_column(label_column, _LABELS, "label_column") if labelled else 0
    questions, cells = [], []
    for row in table:
        start = "" if opening is None else row.cells[opening].strip()
        context = " ".join(row.cells[column].strip() for column in contexts)
        choices = [f"{start} {choice}".strip() for choice in _choices(table, row, columns)]
        questions.append(Question(context, choices, line=row.line))
        cells.append(tidy(row.cells[label]))
    require(questions, f"{table.path} has no questions. Check the path.")
    if bare := [question.line for question in questions if not question.context.strip()]:
        first = f"{table.unit} {bare[0]}"
        log.warning(f"{table.path}: {len(bare):,} questions are empty, as at {first}.")
    if labelled:
        labels = zip(questions, _labels(table, cells, questions), strict=True)
        questions = [question._replace(label=right) for question, right in labels]
    return Dataset(questions, table.path, table)


def encode_questions(
    tokenizer: Tokenizer, questions: Sequence[Question], max_seq_length: int
) -> tuple[Examples, int]:
    """The examples, and how many choices were truncated.

    A choice is `[CLS] context [SEP] choice [SEP]`. The target `choice_lengths`, [N, most choices],
    is zero where a question has fewer. A question is one example, so no shard splits it.
    """
    pairs = ((question.context, choice) for question in questions for choice in question.choices)
    choices, truncated = encode_texts(tokenizer, pairs, max_seq_length)
    counts = np.array([len(question.choices) for question in questions])
    lengths = np.zeros((len(questions), counts.max()), np.int32)
    lengths[np.arange(counts.max()) < counts[:, None]] = choices.lengths
    targets = {"choice_lengths": lengths}
    if questions[0].label is not None:
        targets["labels"] = np.array([question.label for question in questions], np.int32)
    offsets = choices.offsets[np.concatenate([[0], np.cumsum(counts)])]
    return Examples(choices.token_ids, choices.segment_ids, offsets, targets), truncated
