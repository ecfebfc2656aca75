"""Cuts long contexts into overlapping windows, and finds each answer's pieces."""

import bisect
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.windows import window_starts
from official_bert.tasks.question_answering.data import Question
from official_bert.tasks.question_answering.settings import QuestionAnsweringSettings
from official_bert.tokenization import FullTokenizer, Tokenizer, words
from official_bert.tokenization.base import Encoding

_WORD_BREAKS = " \t\r\n\u202f"
# An answer that lacks this many characters of its surrounding "word" is in text without spaces.
_LONGEST_WORD_REMAINDER = 60


class Windows(NamedTuple):
    """Sequences that pair a question with a part of its context."""

    questions: Sequence[Question]
    examples: Examples
    contexts: list[Encoding]  # one a question
    first_windows: list[int]  # question i has the windows from first_windows[i] to [i + 1]
    parts: list[tuple[int, int, int, int]]  # one a window: the last four fields of `WindowLogits`


def _pieces_within(context: Encoding, start: int, end: int) -> range:
    """The pieces that overlap the characters from `start` to `end`."""
    return range(bisect.bisect_right(context.ends, start), bisect.bisect_left(context.starts, end))


def _answer_pieces(tokenizer: Tokenizer, question: Question, context: Encoding) -> range:
    if question.span is None:
        return range(0)
    text, (start, end) = question.context, question.span
    if not isinstance(tokenizer, FullTokenizer):  # the answer alone would be tokenized differently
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
    tokenizer: Tokenizer, questions: Sequence[Question], settings: QuestionAnsweringSettings
) -> Windows:
    """A window that lacks the whole answer has both targets at `[CLS]`."""
    encode_context = functools.cache(tokenizer.encode_with_offsets)
    template, special = tokenizer.template, tokenizer.special_count(is_pair=True)
    segments, parts, targets, contexts, first_windows = [], [], [], [], [0]
    for question in questions:
        query = tokenizer.encode(question.text)[: settings.max_query_length]
        contexts.append(context := encode_context(question.context))
        answer = _answer_pieces(tokenizer, question, context)
        room = settings.max_seq_length - len(query) - special
        for first in window_starts(len(context.ids), room, settings.doc_stride):
            count = min(room, len(context.ids) - first)
            pair, offset = (
                (query, context.ids[first : first + count]),
                template.second_start(len(query)),
            )
            if template.context_first:
                pair, offset = (pair[1], query), template.first_start
            segments.append(pair)
            null = template.cls_position(len(query) + count + special)
            parts.append((first, count, offset, null))
            inside = answer and first <= answer.start and answer.stop <= first + count
            shift = offset - first
            targets.append((answer[0] + shift, answer[-1] + shift) if inside else (null, null))
        first_windows.append(len(segments))
    starts, ends = np.array(targets, np.int32).reshape(-1, 2).T
    positions = {"start_positions": starts, "end_positions": ends}
    examples = Examples.from_segments(tokenizer, segments, positions)
    return Windows(questions, examples, contexts, first_windows, parts)
