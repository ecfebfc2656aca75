"""Reads SQuAD 1.1 and 2.0 files."""

import bisect
import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.windows import window_starts
from official_bert.errors import BertError
from official_bert.io import text_files
from official_bert.tokenization import FullTokenizer, Tokenizer, words
from official_bert.tokenization.base import Encoding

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


# MERGED Cuts long contexts into overlapping windows, and finds each answer's pieces.

_WORD_BREAKS = " \t\r\n\u202f"
# An answer that lacks this many characters of its surrounding "word" is in text without spaces.
_LONGEST_WORD_REMAINDER = 60


@dataclasses.dataclass(frozen=True)
class WindowOptions:
    max_seq_length: int = 384
    doc_stride: int = 128
    max_query_length: int = 64

    def check(self, tokenizer: Tokenizer) -> None:
        special = tokenizer.special_count(is_pair=True)
        if self.max_seq_length <= self.max_query_length + special:
            raise BertError(
                f"--max_seq_length={self.max_seq_length} leaves no room for a context beside "
                f"--max_query_length={self.max_query_length}. "
                f"It must be at least {special + 1} more."
            )


@dataclasses.dataclass(frozen=True)
class Windows:
    """Sequences of `[CLS] question [SEP] part of the context [SEP]`."""

    examples: Examples
    contexts: list[Encoding]  # one a question
    first_windows: list[int]  # question i has the windows from first_windows[i] to [i + 1]
    parts: np.ndarray  # [windows, 2]: the part's first context piece, and how many it has


def _pieces_within(context: Encoding, start: int, end: int) -> range:
    """The pieces that overlap the characters from `start` to `end`."""
    return range(bisect.bisect_right(context.ends, start), bisect.bisect_left(context.starts, end))


def _answer_pieces(tokenizer: Tokenizer, question: Question, context: Encoding) -> range:
    if question.span is None:
        return range(0)
    text, (start, end) = question.context, question.span
    if not isinstance(tokenizer, FullTokenizer):  # the answer alone would be cut differently
        return _pieces_within(context, start, end)
    word_start = max(text.rfind(space, 0, start) for space in _WORD_BREAKS) + 1
    word_end = min((i for s in _WORD_BREAKS if (i := text.find(s, end)) >= 0), default=len(text))
    remainder = text[word_start:start] + text[end:word_end]
    if words.IDEOGRAPH.search(remainder) or len(remainder) > _LONGEST_WORD_REMAINDER:
        return _pieces_within(context, start, end)
    # As in 2018: the whole words, narrowed to the answer's own pieces if they are among them.
    whole, answer = _pieces_within(context, word_start, word_end), tokenizer.encode(text[start:end])
    for first in range(whole.start, whole.stop - len(answer) + 1):
        if answer and context.ids[first : first + len(answer)] == answer:
            return range(first, first + len(answer))
    return whole


def make_windows(
    tokenizer: Tokenizer, questions: Sequence[Question], options: WindowOptions
) -> Windows:
    """A window that lacks the whole answer has both targets at `[CLS]`."""
    encode_context = functools.cache(tokenizer.encode_with_offsets)
    special = tokenizer.special_count(is_pair=True)
    segments, parts, targets, contexts, first_windows = [], [], [], [], [0]
    for question in questions:
        query = tokenizer.encode(question.text)[: options.max_query_length]
        contexts.append(context := encode_context(question.context))
        answer = _answer_pieces(tokenizer, question, context)
        room = options.max_seq_length - len(query) - special
        for first in window_starts(len(context.ids), room, options.doc_stride):
            count = min(room, len(context.ids) - first)
            segments.append((query, context.ids[first : first + count]))
            parts.append((first, count))
            inside = answer and first <= answer.start and answer.stop <= first + count
            shift = len(query) + special - 1 - first
            targets.append((answer[0] + shift, answer[-1] + shift) if inside else (0, 0))
        first_windows.append(len(segments))
    starts, ends = np.array(targets, np.int32).reshape(-1, 2).T
    examples = Examples.from_segments(
        tokenizer, segments, {"start_positions": starts, "end_positions": ends}
    )
    return Windows(examples, contexts, first_windows, np.array(parts, np.int64).reshape(-1, 2))
