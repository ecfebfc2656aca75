"""Training examples. Each is a stretch of a document: several windows, and the mentions in them.

Links are learnt between windows as well as within them, since that is how a document is read.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.tasks.coreference import mentions
from official_bert.tasks.coreference.mentions import Tokenized
from official_bert.tokenization import Tokenizer

WINDOWS = 4
_PIECES_PER_MENTION = 3  # at the least, over a stretch. Any further mentions learn no links


def encode(tokenizer: Tokenizer, texts: Sequence[Tokenized], length: int) -> Examples:
    """Targets, for P pieces and M mentions at most:

    window_lengths [WINDOWS]; starts_word [P + 1]; spans [P, 2], the mentions' first and last
    pieces; mentions [M, 6], their table; clusters [M]. Padding is -1.
    """
    room = length - tokenizer.special_count(is_pair=False)
    size = WINDOWS * room
    most, segments, rows = size // _PIECES_PER_MENTION, [], []
    for text in filter(lambda text: text.pieces.ids, texts):
        gold = np.array(mentions.in_order(list(text.gold())), np.int32).reshape(-1, 3)
        table, ids = text.table(gold[:, :2]), text.pieces.ids
        # Stretches overlap, so that a cut between windows is seldom at the same place twice.
        count = 1 + -(-max(len(ids) - size, 0) // (size * 7 // 8))
        for start in np.linspace(0, max(len(ids) - size, 0), count).astype(int).tolist():
            own = ids[start : start + size]
            windows = [own[at : at + room] for at in range(0, len(own), room)]
            segments += [(window, None) for window in windows]
            inside = (gold[:, 0] >= start) & (gold[:, 1] < start + size)
            moved = table[inside]
            moved[:, :2] -= start
            lengths = [len(window) + length - room for window in windows]
            rows.append(
                {
                    "window_lengths": _padded(lengths, WINDOWS, 0),
                    "starts_word": _padded(text.starts_word[start:][: size + 1], size + 1, 0),
                    "spans": _padded(moved[:, :2], size),
                    "mentions": _padded(moved, most),
                    "clusters": _padded(gold[inside, 2], most),
                }
            )
    targets = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    joined = Examples.from_segments(tokenizer, segments)
    offsets = np.cumsum([0, *targets["window_lengths"].sum(1)])
    return Examples(joined.token_ids, joined.segment_ids, offsets, targets)


def _padded(values: Sequence[int] | np.ndarray, size: int, fill: int = -1) -> np.ndarray:
    kept = np.asarray(values, np.int32)[:size]
    return np.concatenate([kept, np.full((size - len(kept), *kept.shape[1:]), fill, np.int32)])


def with_pair_features(examples: Examples, position: int) -> Examples:
    """Adds the target `features`, [M, M, 4]. It is too large to keep for a whole training set."""
    tables = examples.targets["mentions"]
    count = tables.shape[1]
    features = np.zeros((len(tables), count, count, 4), np.int8)
    for own, table, clusters in zip(features, tables, examples.targets["clusters"], strict=True):
        ranks = np.arange(real := int((clusters >= 0).sum()))
        apart = np.subtract.outer(ranks, ranks)
        own[:real, :real] = mentions.pair_features(table[:real], table[:real], apart)
    return dataclasses.replace(examples, targets={**examples.targets, "features": features})
