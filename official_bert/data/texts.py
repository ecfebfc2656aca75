"""Single texts and pairs to examples, truncated as in the 2018 release."""

import logging
from collections.abc import Iterable, Mapping

import numpy as np

from official_bert.data.examples import Examples
from official_bert.tokenization import FullTokenizer

log = logging.getLogger(__name__)

TextPair = tuple[str, str | None]


def truncated_lengths(first: int, second: int, room: int) -> tuple[int, int]:
    """As if the longer text, the second on a tie, lost its last piece until the pair fits."""
    first = min(first, max(room - second, (room + 1) // 2))
    return first, min(second, room - first)


def encode_texts(
    tokenizer: FullTokenizer,
    texts: Iterable[TextPair],
    max_seq_length: int,
    targets: Mapping[str, np.ndarray] | None = None,
) -> tuple[Examples, int]:
    """The examples, and how many of them were truncated. A second text of no pieces is none."""
    segments: list[tuple[list[int], list[int] | None]] = []
    truncated = 0
    for text_a, text_b in texts:
        a, b = tokenizer.encode(text_a), tokenizer.encode(text_b) if text_b else []
        room = max_seq_length - (3 if b else 2)
        kept_a, kept_b = truncated_lengths(len(a), len(b), room)
        truncated += len(a) + len(b) > room
        segments.append((a[:kept_a], b[:kept_b] if b else None))
    return Examples.from_segments(tokenizer, segments, targets), truncated


def report_truncation(path: str, truncated: int, total: int, max_seq_length: int) -> None:
    if truncated:
        log.log(
            logging.WARNING if truncated > 0.05 * total else logging.INFO,
            f"{path}: {truncated:,} of {total:,} texts ({truncated / total:.1%}) were truncated to "
            f"{max_seq_length} tokens. Raise --max_seq_length to keep more of them.",
        )
