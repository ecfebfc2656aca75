"""Single texts and pairs to examples, truncated as in the 2018 release or cut into windows."""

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


def _room(tokenizer: Tokenizer, max_seq_length: int, is_pair: bool, least: int) -> int:
    """How many pieces fit beside the special tokens."""
    special = tokenizer.special_count(is_pair)
    if max_seq_length - special < least:
        raise BertError(
            f"These texts need a max_seq_length of at least {special + least}. Raise it."
        )
    return max_seq_length - special


def encode_texts(
    tokenizer: Tokenizer,
    texts: Iterable[TextPair],
    max_seq_length: int,
    targets: Mapping[str, np.ndarray] | None = None,
) -> tuple[Examples, int]:
    """The examples, and how many of them were truncated. A second text of no pieces is none."""
    segments: list[tuple[list[int], list[int] | None]] = []
    truncated = 0
    for text_a, text_b in texts:
        a, b = tokenizer.encode(text_a), tokenizer.encode(text_b) if text_b else []
        room = _room(tokenizer, max_seq_length, bool(b), least=0)
        kept_a, kept_b = truncated_lengths(len(a), len(b), room)
        truncated += len(a) + len(b) > room
        segments.append((a[:kept_a], b[:kept_b] if b else None))
    return Examples.from_segments(tokenizer, segments, targets), truncated


def check_windows(max_seq_length: int, doc_stride: int | None) -> None:
    if doc_stride and max_seq_length < _LEAST_WINDOW:
        raise BertError(f"Windows need a max_seq_length of at least {_LEAST_WINDOW}. Raise it.")


def encode_windows(
    tokenizer: Tokenizer, texts: Iterable[TextPair], max_seq_length: int, doc_stride: int | None
) -> TextWindows:
    """The longer text of a pair slides, and the other is in every window, truncated.

    Without a stride, each text has only its first window.
    """
    if not doc_stride:
        examples, truncated = encode_texts(tokenizer, texts, max_seq_length)
        return TextWindows(examples, np.arange(len(examples) + 1), truncated)
    segments: list[tuple[list[int], list[int] | None]] = []
    bounds, truncated = [0], 0
    for text_a, text_b in texts:
        a, b = tokenizer.encode(text_a), tokenizer.encode(text_b) if text_b else []
        room = _room(tokenizer, max_seq_length, bool(b), least=2)
        kept_a, kept_b = truncated_lengths(len(a), len(b), room)
        if len(a) >= len(b):
            segments += [
                (part, b[:kept_b] or None) for part in _parts(a, room - kept_b, doc_stride)
            ]
        else:
            segments += [(a[:kept_a], part) for part in _parts(b, room - kept_a, doc_stride)]
        truncated += kept_a < len(a) and kept_b < len(b)
        bounds.append(len(segments))
    return TextWindows(Examples.from_segments(tokenizer, segments), np.array(bounds), truncated)


def _parts(pieces: list[int], room: int, stride: int) -> list[list[int]]:
    return [pieces[at : at + room] for at in window_starts(len(pieces), room, stride)]


def report_truncation(path: str, truncated: int, total: int, length: int, advice: str = "") -> None:
    if truncated:
        log.log(
            logging.WARNING if truncated > 0.05 * total else logging.INFO,
            f"{path}: {truncated:,} of {total:,} texts ({truncated / total:.1%}) were truncated to "
            f"{length} tokens. Raise --max_seq_length to keep more of them{advice}.",
        )
