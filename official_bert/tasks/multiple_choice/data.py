"""Multiple-choice questions from a table: SWAG's CSV, or any other with two or more choices."""

import itertools
import re
import statistics
import string
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.windows import encode_texts, truncated_lengths
from official_bert.errors import BertError, log, require
from official_bert.io import formats
from official_bert.io.sources import Dataset, log_read, open_held_out, open_source
from official_bert.io.tables import Row, Table, as_list, as_value
from official_bert.io.tables.cells import as_text, name_key, tidy
from official_bert.settings import Source
from official_bert.tokenization import Tokenizer

MAX_CHOICES = 256

_PASSAGES = ("context", "article", "passage", "premise", "paragraph", "story", "dialogue")
_QUESTIONS: tuple[str, ...] = (
    "question.stem",
    "question",
    "sent1",
    "input",
    "ctx",
    "prompt",
    "text",
    "startphrase",
)
_QUESTIONS += ("query", "question_stem", "goal", "sentence")
_CHOICE_LISTS = ("choices", "options", "endings", "question.choices")
_LABELS = ("label", "answer", "output", "answer_key", "correct")
_SWAG = ("sent1", "sent2", "ending0", "ending1")
HELD_OUT_COLUMNS = ("line", "passage", "question", "choices", "label")
_SAMPLED_ROWS = 100
# Choices' columns are a stem and a mark, such as ending0 and ending1, or just A and B.
_STEMS = ("ending", "choice", "option", "answer", "sol")
_MARKS = (range(MAX_CHOICES + 1), range(1, MAX_CHOICES + 2), string.ascii_lowercase)


class Question(NamedTuple):
    context: str  # starts with the passage, if there is one
    choices: list[str]
    label: int | None = None  # the right choice, from 0
    line: int = 0
    passage: str = ""

    def as_row(self) -> dict[str, Any]:
        question = self.context.removeprefix(self.passage).strip()
        values = self.line, self.passage, question, self.choices, self.label
        return dict(zip(HELD_OUT_COLUMNS, values, strict=True))


def _context_columns(table: Table, given: str | None) -> list[int]:
    """The question's is the last. Any before it make up the passage."""
    if given:
        is_one = name_key(given) in map(name_key, table.columns)
        names = [given] if is_one else given.split(",")
        return [table.column(name.strip(), "text_column") for name in names]
    passage, question = table.find(*_PASSAGES), table.find(*_QUESTIONS)
    if passage is None and question == table.find("question"):
        passage = table.find("text", "ctx")
    found = [column for column in (passage, question) if column is not None]
    return found or [table.choose_column(None, ("question", "context"), "text_column")]


def _warn_of_unread_text(table: Table, used: Sequence[int], questions: Sequence[Question]) -> None:
    """A passage under a name that is not known would be lost without a word."""
    sample = list(zip(itertools.islice(table, _SAMPLED_ROWS), questions, strict=False))

    def unread_words(cell: str, question: Question) -> int:
        if as_value(cell) or tidy(cell) in tidy(" ".join([question.context, *question.choices])):
            return 0
        return len(re.findall(r"[\u0e00-\ud7ff]{2}|[^\s\u0e00-\ud7ff]+", cell))

    for index in sorted(set(range(len(table.columns))).difference(used)):
        if statistics.median(unread_words(row.cells[index], q) for row, q in sample) >= 4:
            name, question = table.columns[index], table.columns[used[0]]
            log.warning(
                f"{table.path}: the column {name!r} has text that the model will not see. "
                f"If it is the passage, add it with --text_column={name},{question}"
            )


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
        raise formats.WrongFormat(
            f"{table.path} has no column called choices, nor choice0, choice1 and so on. "
            f"{table.describe_columns()} Name them with --choice_columns."
        )
    return columns


def _listed_choices(cell: str) -> list[str]:
    """A list of texts. As in ARC, they may stand under the key `text`; or under `A`, `B`..."""
    content = as_value(cell)
    if isinstance(content, dict):
        is_lettered = "".join(content).lower() == string.ascii_lowercase[: len(content)]
        content = list(content.values()) if is_lettered else content.get("text")
    items = content if isinstance(content, list) else []
    texts = [item.get("text", item) if isinstance(item, dict) else item for item in items]
    return [] if any(isinstance(text, list | dict) for text in texts) else [*map(as_text, texts)]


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


def _held_out_questions(table: Table) -> Dataset[Question]:
    questions = []
    for row in table:
        _, passage, question, _, label = row.cells
        choices = _choices(table, row, [3])
        right = _by_number(label, choices)
        require(right is not None, f"{table.where(row)}: the label is no choice's number.")
        questions.append(
            Question(f"{passage} {question}".strip(), choices, right, row.line, passage)
        )
    log_read(table.path, {"questions": len(questions)}, format="held-out rows")
    return Dataset(questions, table.path, table)


@formats.taking(formats.TABLES)
def read_questions(
    source: Source,
    text_column: str | None = None,
    choice_columns: str | None = None,
    label_column: str | None = None,
    labelled: bool = True,
    encoding: str | None = None,
    delimiter: str | None = None,
) -> Dataset[Question]:
    """A passage is joined to its question. SWAG's `sent2` starts every choice."""
    if held_out := open_held_out(source, HELD_OUT_COLUMNS):
        return _held_out_questions(held_out)
    given = ",".join(filter(None, [text_column, choice_columns, label_column])).split(",")
    usual = [*_PASSAGES, *_QUESTIONS, *_CHOICE_LISTS, *_LABELS, *_SWAG]
    table = open_source(source, [text_column or "", *given, *usual], encoding, delimiter)
    columns, contexts = _choice_columns(table, choice_columns), _context_columns(table, text_column)
    opening = table.find("sent2") if not text_column and table.find("sent1") in contexts else None
    label = table.choose_column(label_column, _LABELS, "label_column") if labelled else None
    questions, cells = [], []
    for row in table:
        start = "" if opening is None else row.cells[opening].strip()
        *before, asked = (row.cells[column].strip() for column in contexts)
        passage = " ".join(text for cell in before for text in as_list(cell) or [cell]).strip()
        choices = [f"{start} {choice}".strip() for choice in _choices(table, row, columns)]
        questions.append(Question(f"{passage} {asked}".strip(), choices, None, row.line, passage))
        cells.append("" if label is None else tidy(row.cells[label]))
    require(questions, f"{table.path} has no questions. Check the path.")
    used: dict[str, Any] = {
        "passage": contexts[:-1],
        "question": contexts[-1],
        "start of each choice": opening,
    }
    log_read(table, {"questions": len(questions)}, used | {"choices": columns, "label": label})
    if not text_column and len(contexts) == 1:
        answers = [label if labelled else table.find(label_column or "", *_LABELS), opening]
        read = [*contexts, *columns, *(index for index in answers if index is not None)]
        _warn_of_unread_text(table, read, questions)
    if bare := [q.line for q in questions if not (q.passage if contexts[1:] else q.context)]:
        parts, first = "passages" if contexts[1:] else "questions", f"{table.unit} {bare[0]}"
        log.warning(f"{table.path}: {len(bare):,} {parts} are empty, as at {first}.")
    if labelled:
        labels = zip(questions, _labels(table, cells, questions), strict=True)
        questions = [question._replace(label=right) for question, right in labels]
    return Dataset(questions, table.path, table)


def _fitted_context(tokenizer: Tokenizer, question: Question, max_seq_length: int) -> str:
    """A passage that is too long loses its end, so that the question after it stays."""
    passage, asked = question.passage, question.context.removeprefix(question.passage)
    if passage:
        ends, own = tokenizer.encode_with_offsets(passage).ends, len(tokenizer.encode(asked))
        longest = max(len(tokenizer.encode(choice)) for choice in question.choices)
        room = max_seq_length - tokenizer.special_count(True)
        kept = truncated_lengths(len(ends) + own, longest, room)[0] - own
        if kept < len(ends):
            passage = passage[: ends[kept - 1]] if kept > 0 else ""
    return passage + asked


def encode_questions(
    tokenizer: Tokenizer, questions: Sequence[Question], max_seq_length: int
) -> tuple[Examples, int]:
    """The examples, and how many choices were truncated.

    A choice is `[CLS] context [SEP] choice [SEP]`. The target `choice_lengths`, [N, most choices],
    is zero where a question has fewer. A question is one example, so no shard splits it.
    """
    fitted = [(_fitted_context(tokenizer, q, max_seq_length), q) for q in questions]
    pairs = ((context, choice) for context, question in fitted for choice in question.choices)
    choices, truncated = encode_texts(tokenizer, pairs, max_seq_length)
    truncated = max(truncated, sum(len(q.choices) for context, q in fitted if context != q.context))
    counts = np.array([len(question.choices) for question in questions])
    lengths = np.zeros((len(questions), counts.max()), np.int32)
    lengths[np.arange(counts.max()) < counts[:, None]] = choices.lengths
    targets = {"choice_lengths": lengths}
    if questions[0].label is not None:
        targets["labels"] = np.array([question.label for question in questions], np.int32)
    offsets = choices.offsets[np.concatenate([[0], np.cumsum(counts)])]
    return Examples(choices.token_ids, choices.segment_ids, offsets, targets), truncated
