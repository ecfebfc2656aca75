"""Single texts and pairs to examples, truncated as in the 2018 release or split into windows."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.errors import BertError, log
from official_bert.tokenization import Tokenizer

TextPair = tuple[str, str | None]

_LEAST_WINDOW = 5  # a piece of each text of a pair
# A piece is read in the window that gives it most context on its poorer side. A window's size
# breaks ties, with a hundredth of the weight of a piece of context.
CONTEXT_WEIGHT = 100


def window_starts(pieces: int, room: int, stride: int) -> range:
    """Windows of `room` pieces leave no gap, and a text of no pieces still has one."""
    step = min(stride, room)
    return range(0, max(pieces - room, 0) + step, step)


@dataclasses.dataclass(frozen=True)
class TextWindows:
    examples: Examples
    bounds: np.ndarray  # [N + 1]: text i has the examples from bounds[i] to bounds[i + 1]
    truncated: int  # texts that lost pieces


def truncated_lengths(first: int, second: int, room: int) -> tuple[int, int]:
    """As if the longer text, the second on a tie, lost its last piece until the pair fits."""
    first = min(first, max(room - second, (room + 1) // 2))
    return first, min(second, room - first)


def check_windows(max_seq_length: int, doc_stride: int | None) -> None:
    if doc_stride and max_seq_length < _LEAST_WINDOW:
        raise BertError(f"Windows need a max_seq_length of at least {_LEAST_WINDOW}. Raise it.")


def encode_windows(
    tokenizer: Tokenizer, texts: Iterable[TextPair], max_seq_length: int, doc_stride: int | None
) -> TextWindows:
    """The longer text of a pair slides, and the other is in every window, truncated.

    Without a stride, each text has only its first window, or its last if the tokenizer truncates
    on the left. A second text of no pieces is none.
    """
    segments: list[tuple[list[int], list[int] | None]] = []
    bounds, truncated = [0], 0
    for text_a, text_b in texts:
        a, b = tokenizer.encode(text_a), tokenizer.encode(text_b) if text_b else []
        special = tokenizer.special_count(bool(b))
        room, least = max_seq_length - special, special + (2 if doc_stride else 0)
        if max_seq_length < least:
            raise BertError(f"These texts need a max_seq_length of at least {least}. Raise it.")
        kept_a, kept_b = truncated_lengths(len(a), len(b), room)
        if not doc_stride:
            from_a, from_b = (
                (len(a) - kept_a, len(b) - kept_b) if tokenizer.truncates_left else (0, 0)
            )
            segments.append((a[from_a:][:kept_a], b[from_b:][:kept_b] if b else None))
        elif len(a) >= len(b):
            segments += [(w, b[:kept_b] or None) for w in _windows(a, room - kept_b, doc_stride)]
        else:
            segments += [(a[:kept_a], w) for w in _windows(b, room - kept_a, doc_stride)]
        lost_a, lost_b = kept_a < len(a), kept_b < len(b)
        truncated += (lost_a and lost_b) if doc_stride else (lost_a or lost_b)
        bounds.append(len(segments))
    return TextWindows(Examples.from_segments(tokenizer, segments), np.array(bounds), truncated)


def _windows(pieces: list[int], room: int, stride: int) -> list[list[int]]:
    return [pieces[at : at + room] for at in window_starts(len(pieces), room, stride)]


def encode_texts(
    tokenizer: Tokenizer,
    texts: Iterable[TextPair],
    max_seq_length: int,
    targets: Mapping[str, np.ndarray] | None = None,
) -> tuple[Examples, int]:
    """One example for each text, and how many of them were truncated."""
    windows = encode_windows(tokenizer, texts, max_seq_length, None)
    return dataclasses.replace(windows.examples, targets=targets or {}), windows.truncated


def report_truncation(path: str, truncated: int, total: int, length: int, advice: str = "") -> None:
    if truncated:
        log.log(
            logging.WARNING if truncated > 0.05 * total else logging.INFO,
            f"{path}: {truncated:,} of {total:,} texts ({truncated / total:.1%}) were truncated to "
            f"{length} tokens. Raise --max_seq_length to keep more of them{advice}.",
        )
