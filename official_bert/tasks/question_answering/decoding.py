"""From start and end logits over a context's windows to ranked answers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from official_bert.tasks.question_answering.settings import QuestionAnsweringSettings

# The null odds of a question with no valid span: above any threshold, yet valid JSON.
NO_SPAN_ODDS = 1e6


class WindowLogits(NamedTuple):
    """One window, which has `size` context pieces, from piece `first`."""

    start: np.ndarray  # [tokens]
    end: np.ndarray  # [tokens]
    first: int
    size: int
    offset: int  # the position of the first of them
    null: int = 0  # the position of `[CLS]`


class Candidate(NamedTuple):
    """`text` is `context[start:end]`. No answer is the empty slice at 0."""

    text: str
    start_logit: float
    end_logit: float
    start: int = 0
    end: int = 0

    @property
    def score(self) -> float:
        return self.start_logit + self.end_logit


class Decoded(NamedTuple):
    answer: Candidate
    best_span: Candidate | None
    null_odds: float  # the score of no answer, less that of the best span
    n_best: list[Candidate]

    def probabilities(self) -> list[float]:
        return scipy.special.softmax([candidate.score for candidate in self.n_best]).tolist()


def _owners(windows: Sequence[WindowLogits], pieces: int) -> np.ndarray:
    """For each context piece, the window that gives it the most context on its poorer side."""
    best, owners = np.full(pieces, -1.0), np.zeros(pieces, np.int64)
    for index, window in enumerate(windows):
        left, part = np.arange(window.size), slice(window.first, window.first + window.size)
        scores = np.minimum(left, left[::-1]) + 0.01 * window.size
        owners[part][scores > best[part]] = index
        best[part] = np.maximum(best[part], scores)
    return owners


def _spans(
    windows: Sequence[WindowLogits], pieces: int, settings: QuestionAnsweringSettings
) -> list[tuple[float, float, int, int]]:
    """(start logit, end logit, first piece, last piece) of every valid span among the likeliest."""
    owners = _owners(windows, pieces)
    spans: list[tuple[float, float, int, int]] = []
    for index, window in enumerate(windows):
        offset = window.offset
        # Question tokens count among the n best, as they did in 2018.
        starts, ends = (
            np.argsort(-logits, kind="stable")[: settings.n_best_size]
            for logits in (window.start, window.end)
        )
        starts, ends = (p[(p >= offset) & (p < offset + window.size)] for p in (starts, ends))
        shift = window.first - offset
        starts = starts[owners[starts + shift] == index]
        lengths = ends[None, :] - starts[:, None] + 1
        rows, columns = np.nonzero((lengths >= 1) & (lengths <= settings.max_answer_length))
        starts, ends = starts[rows], ends[columns]
        fields = window.start[starts], window.end[ends], starts + shift, ends + shift
        spans += zip(*(field.tolist() for field in fields), strict=True)
    return sorted(spans, key=lambda span: -(span[0] + span[1]))


def decode(
    context: str,
    piece_starts: Sequence[int],
    piece_ends: Sequence[int],
    windows: Sequence[WindowLogits],
    settings: QuestionAnsweringSettings,
) -> Decoded:
    """`piece_starts` and `piece_ends` are the character offsets of the context's pieces."""
    by_text: dict[str, Candidate] = {}
    for start_logit, end_logit, first, last in _spans(windows, len(piece_starts), settings):
        # Some tokenizers have pieces of white space, which is no part of an answer.
        rest = context[piece_starts[first] : piece_ends[last]].lstrip()
        if not (text := rest.rstrip()):
            continue
        start = piece_ends[last] - len(rest)
        end = start + len(text)
        by_text.setdefault(text, Candidate(text, start_logit, end_logit, start, end))
        if len(by_text) == settings.n_best_size:
            break
    spans = list(by_text.values())
    nulls = (Candidate("", float(w.start[w.null]), float(w.end[w.null])) for w in windows)
    null = min(nulls, key=lambda candidate: candidate.score)
    if not spans:
        return Decoded(null, None, NO_SPAN_ODDS, [null])
    null_odds = null.score - spans[0].score
    if not settings.version_2_with_negative:
        return Decoded(spans[0], spans[0], null_odds, spans)
    n_best = sorted([*spans, null], key=lambda candidate: -candidate.score)[: settings.n_best_size]
    n_best += [candidate for candidate in (null, spans[0]) if candidate not in n_best]
    answer = null if null_odds > settings.null_score_diff_threshold else spans[0]
    return Decoded(answer, spans[0], null_odds, n_best)
