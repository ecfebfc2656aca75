"""Reads SQuAD 1.1 and 2.0 files."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

from official_bert import text_files
from official_bert.errors import BertError

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Question:
    id: str
    text: str
    context: str
    # Empty for an unanswerable question; None if the file gives no answers.
    answers: tuple[str, ...] | None = None
    # For training: the first usable answer is context[start:end]. None if there is no answer.
    span: tuple[int, int] | None = None


def _field(holder: Any, key: str, kind: Any, place: str) -> Any:
    if not isinstance(holder, dict) or key not in holder:
        raise BertError(f"{place} has no {key!r}. The file must have SQuAD's layout.")
    if not isinstance(holder[key], kind):
        raise BertError(f"{place}: {key!r} cannot be {repr(holder[key])[:40]}. Correct it.")
    return holder[key]


def _entries(path: str) -> Iterator[tuple[Question, list[Any], bool, str]]:
    """Each question, its raw answers, whether it is marked impossible, and its name in messages."""
    seen = set()
    for a, article in enumerate(_field(text_files.read_json(path), "data", list, path), start=1):
        paragraphs = _field(article, "paragraphs", list, f"{path}, article {a}")
        for p, paragraph in enumerate(paragraphs, start=1):
            place = f"{path}, article {a}, paragraph {p}"
            context = _field(paragraph, "context", str, place)
            for entry in _field(paragraph, "qas", list, place):
                key = str(_field(entry, "id", str | int, f"{place}, a question"))
                name = f"{path}, question {key}"
                if key in seen:
                    raise BertError(f"{name}: the id is used twice. Give each question its own.")
                seen.add(key)
                impossible = "is_impossible" in entry and _field(entry, "is_impossible", int, name)
                given = entry.get("answers") is not None
                answers = _field(entry, "answers", list, name) if given and not impossible else []
                texts = tuple(_field(answer, "text", str, name) for answer in answers)
                text = _field(entry, "question", str, name)
                question = Question(key, text, context, texts if given or impossible else None)
                yield question, answers, bool(impossible), name
    if not seen:
        raise BertError(f"{path} has no questions. Add some, or check the path.")


def _needs_version_2(name: str) -> BertError:
    return BertError(f"{name} has no answer, as in SQuAD 2.0. Add --version_2_with_negative.")


def read_questions(path: str, allow_no_answer: bool) -> list[Question]:
    """For prediction. Answers are optional."""
    questions = []
    for question, _, impossible, name in _entries(path):
        if impossible and not allow_no_answer:
            raise _needs_version_2(name)
        if not question.answers and not allow_no_answer:
            question = dataclasses.replace(question, answers=None)
        questions.append(question)
    return questions


def _nearest(context: str, answer: str, stated: int) -> int | None:
    before = context.rfind(answer, 0, max(stated, 0) + len(answer))
    found = [start for start in (before, context.find(answer, max(stated, 0))) if start >= 0]
    return min(found, key=lambda start: abs(start - stated), default=None)


def read_training_questions(path: str, allow_no_answer: bool) -> list[Question]:
    """Finds each answer in its context, at the occurrence nearest to `answer_start`."""
    questions, repaired, dropped = [], 0, []
    for question, answers, _, name in _entries(path):
        if question.answers is None:
            raise BertError(f"{name} has no 'answers', which training needs. Add them.")
        if not answers and not allow_no_answer:
            raise _needs_version_2(name)
        span = None
        for answer in answers:
            stated = _field(answer, "answer_start", int, name)
            stated += len(answer["text"]) - len(answer["text"].lstrip())
            text = answer["text"].strip()
            start = _nearest(question.context, text, stated) if text else None
            if start is not None:
                span, repaired = (start, start + len(text)), repaired + (start != stated)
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
    if not questions:
        raise BertError(f"{path}: no answer is in its context. Each must be a slice of it.")
    return questions
