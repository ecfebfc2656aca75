"""Lays passages of any length out in windows, so that each piece is read in exactly one."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.windows import CONTEXT_WEIGHT, window_starts
from official_bert.tokenization import Tokenizer
from official_bert.tokenization.base import Encoding


class Passage(NamedTuple):
    """Text that the model may see together: a sentence, a document, or a user's string."""

    ids: list[int]
    first_pieces: list[int]  # of each word


class PassageWindows(NamedTuple):
    """P pieces and W words, numbered through all passages, in the tokens of `examples`."""

    examples: Examples
    piece_tokens: np.ndarray  # [P]: the token that gives the piece most context
    first_pieces: np.ndarray  # [W]

    @property
    def word_tokens(self) -> np.ndarray:
        return self.piece_tokens[self.first_pieces]


def window_stride(max_seq_length: int) -> int:
    """Windows overlap by half."""
    return max(1, (max_seq_length - 2) // 2)


def passage_of_words(tokenizer: Tokenizer, words: Iterable[str]) -> Passage:
    """A word that the tokenizer deletes whole becomes `[UNK]`, so that it still has a piece."""
    passage = Passage([], [])
    for word in words:
        passage.first_pieces.append(len(passage.ids))
        passage.ids.extend(tokenizer.encode_spaced(word) or [tokenizer.unk_id])
    return passage


def passage_of_text(tokenizer: Tokenizer, text: str) -> tuple[Passage, list[tuple[int, int]]]:
    """Also where each word starts and ends. Each punctuation mark and ideograph is a word."""
    pieces = tokenizer.encode_as_words(text)
    firsts = tokenizer.word_starts(pieces.ids)
    words = itertools.pairwise([*firsts, len(pieces.ids)])
    return Passage(pieces.ids, firsts), [(pieces.starts[a], pieces.ends[b - 1]) for a, b in words]


def make_windows(
    tokenizer: Tokenizer, passages: Sequence[Passage], max_seq_length: int
) -> PassageWindows:
    special = tokenizer.special_count(is_pair=False)
    room, stride = max_seq_length - special, window_stride(max_seq_length)
    segments: list[tuple[list[int], None]] = []
    piece_tokens = np.zeros(sum(len(passage.ids) for passage in passages), np.int64)
    best_scores = np.full(len(piece_tokens), -1)
    first_pieces: list[int] = []
    origin = token = 0
    for ids, firsts in passages:
        for start in window_starts(len(ids), room, stride):
            segments.append((part := ids[start : start + room], None))
            left = np.arange(len(part))
            scores = CONTEXT_WEIGHT * np.minimum(left, left[::-1]) + len(part)
            better = left[scores > best_scores[origin + start + left]]
            best_scores[origin + start + better] = scores[better]
            piece_tokens[origin + start + better] = token + tokenizer.template.first_start + better
            token += len(part) + special
        first_pieces += (origin + first for first in firsts)
        origin += len(ids)
    examples = Examples.from_segments(tokenizer, segments)
    return PassageWindows(examples, piece_tokens, np.array(first_pieces, np.int64))


def pieces_between(pieces: Encoding, start: int, end: int) -> range:
    """The pieces that these characters touch."""
    return range(bisect.bisect_right(pieces.ends, start), bisect.bisect_left(pieces.starts, end))
