"""Reads questions from SQuAD 1.1 and 2.0 files, and from tables with a question in each row."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from official_bert.errors import BertError, log, require
from official_bert.io import files, sources, text_files
from official_bert.io.tables import Table
from official_bert.settings import Source

_NEEDS_VERSION_2 = "has no answer, as in SQuAD 2.0. Add --version_2_with_negative."
_UNSTATED = -(1 << 40)  # as an answer_start: the first occurrence is taken
# A question's id, its context, its object in SQuAD's layout, and its name in messages.
_Entry = tuple[str, str, Any, str]


@dataclasses.dataclass(frozen=True)
class Question:
    id: str
    text: str
    context: str
    # Empty for an unanswerable question; None if the file gives no answers.
    answers: tuple[str, ...] | None = None
    # For training: the first usable answer is context[start:end]. None if there is no answer.
    span: tuple[int, int] | None = None


def _field(holder: Any, key: str, kind: Any, where: str) -> Any:
    if not isinstance(holder, dict) or key not in holder:
        raise BertError(f"{where} has no {key!r}. The file must have SQuAD's layout.")
    if not isinstance(holder[key], kind):
        raise BertError(f"{where}: {key!r} cannot be {repr(holder[key])[:40]}. Correct it.")
    return holder[key]


def _squad_entries(path: str, encoding: str | None) -> Iterator[_Entry]:
    articles = _field(text_files.read_json(path, encoding=encoding), "data", list, path)
    for a, article in enumerate(articles, start=1):
        paragraphs = _field(article, "paragraphs", list, f"{path}, article {a}")
        for p, paragraph in enumerate(paragraphs, start=1):
            where = f"{path}, article {a}, paragraph {p}"
            context = _field(paragraph, "context", str, where)
            for entry in _field(paragraph, "qas", list, where):
                key = str(_field(entry, "id", str | int, f"{where}, a question"))
                yield key, context, entry, f"{path}, question {key}"


def _listed_answers(cell: str, where: str) -> list[Any]:
    """SQuAD's list of objects, Hugging Face's object of lists, or a list of texts."""
    answers = text_files.parse_json_line(where, cell) if cell.strip() else []
    if isinstance(answers, dict):
        texts, starts = (_field(answers, key, list, where) for key in ("text", "answer_start"))
        require(len(texts) == len(starts), f"{where}: each answer needs one answer_start.")
        return [{"text": t, "answer_start": s} for t, s in zip(texts, starts, strict=True)]
    require(isinstance(answers, list), f"{where}: answers must be a list. Call one text 'answer'.")
    return [{"text": a, "answer_start": _UNSTATED} if isinstance(a, str) else a for a in answers]


def _table_entries(table: Table) -> Iterator[_Entry]:
    question, context = table.column("question"), table.column("context")
    key, answers, answer, start = map(table.find, ("id", "answers", "answer", "answer_start"))
    for row in table:
        cells, where = row.cells, table.where(row)
        entry: dict[str, Any] = {"question": cells[question]}
        if answers is not None:
            entry["answers"] = _listed_answers(cells[answers], where)
        elif answer is not None:
            stated = "" if start is None else cells[start].removesuffix(".0")
            first = int(stated) if stated.isdecimal() else stated or _UNSTATED
            one = {"text": cells[answer], "answer_start": first}
            entry["answers"] = [one] if cells[answer].strip() else []
        yield str(row.line) if key is None else cells[key], cells[context], entry, where


def open_questions(source: Source, encoding: str | None) -> Table | None:
    """None for SQuAD's own layout, whatever the file is called."""
    if isinstance(source, str):
        if not sources.is_table(source) or sources.is_table(source, (".json",)):
            return None
        with files.open_binary(source) as stream:
            if b'"paragraphs"' in stream.read(1 << 12):
                return None
    return sources.open_source(source, ("id", "question", "context", "answers", "answer"), encoding)


def _entries(
    source: Source, allow_no_answer: bool, encoding: str | None
) -> Iterator[tuple[Question, list[Any], str]]:
    """Each question, its raw answers, and its name in messages."""
    seen, path = set(), sources.name_of(source)
    found = _table_entries(source) if isinstance(source, Table) else _squad_entries(path, encoding)
    for key, context, entry, name in found:
        require(key not in seen, f"{name}: the id is used twice. Give each question its own.")
        seen.add(key)
        impossible = "is_impossible" in entry and _field(entry, "is_impossible", int, name)
        given = entry.get("answers") is not None
        answers = _field(entry, "answers", list, name) if given and not impossible else []
        texts = tuple(_field(answer, "text", str, name) for answer in answers)
        text = _field(entry, "question", str, name)
        if impossible and not allow_no_answer:
            raise BertError(f"{name} {_NEEDS_VERSION_2}")
        yield Question(key, text, context, texts if given or impossible else None), answers, name
    require(seen, f"{path} has no questions. Add some, or check the path.")


def read_questions(
    source: Source, allow_no_answer: bool, encoding: str | None = None
) -> list[Question]:
    """For prediction. Answers are optional."""
    return [
        question if answers or allow_no_answer else dataclasses.replace(question, answers=None)
        for question, answers, _ in _entries(source, allow_no_answer, encoding)
    ]


def _nearest(context: str, answer: str, stated: int) -> int | None:
    before = context.rfind(answer, 0, max(stated, 0) + len(answer))
    found = [start for start in (before, context.find(answer, max(stated, 0))) if start >= 0]
    return min(found, key=lambda start: abs(start - stated), default=None)


def read_training_questions(
    source: Source, allow_no_answer: bool, encoding: str | None = None
) -> list[Question]:
    """Finds each answer in its context, at the occurrence nearest to `answer_start`."""
    questions, repaired, dropped, path = [], 0, [], sources.name_of(source)
    for question, answers, name in _entries(source, allow_no_answer, encoding):
        if question.answers is None:
            raise BertError(f"{name} has no 'answers', which training needs. Add them.")
        if not answers and not allow_no_answer:
            raise BertError(f"{name} {_NEEDS_VERSION_2}")
        span = None
        for answer in answers:
            stated = _field(answer, "answer_start", int, name)
            stated += len(answer["text"]) - len(answer["text"].lstrip())
            text = answer["text"].strip()
            start = _nearest(question.context, text, stated) if text else None
            if start is not None:
                span = start, start + len(text)
                repaired += start != stated and answer["answer_start"] != _UNSTATED
                break
        if answers and span is None:
            dropped.append(question.id)
        else:
            questions.append(dataclasses.replace(question, span=span))
    if repaired or dropped:
        log.warning(
            f"{path}: repaired {repaired} answer_start value(s); dropped {len(dropped)} "
            "question(s) whose answer is not in the context"
            f"{f', first {dropped[0]}' if dropped else ''}."
        )
    require(questions, f"{path}: no answer is in its context. Each must be a slice of it.")
    return questions
