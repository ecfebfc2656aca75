"""Makes the targets of pretraining examples as they are read.

An example's masks depend on the seed and its position in the stream, and on nothing else. So a
resumed run draws the same ones, whatever the replicas and the accumulation.
"""

import dataclasses

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.corpus import objectives
from official_bert.corpus.masking import prediction_features, prediction_quotas
from official_bert.corpus.objectives import CONTINUES_WORD, NOT_TEXT, OPENS_WORD, Header, Masking

# Targets beside the masked-LM ones, each [N, predictions].
LEFT_BOUNDARIES = "left_boundaries"  # the position before the span of predicted tokens
RIGHT_BOUNDARIES = "right_boundaries"  # and the one after it
SAMPLING_DRAWS = "sampling_draws"  # uniform from 0 to 1, for a task that samples a token

_DRAWS_PER_TOKEN = 5
_STREAM_KEY = 1  # separates these draws from the others that the seed decides


def _draws(seed: int, position: int, count: int, length: int) -> np.ndarray:
    """[draws a token, count, length], uniform. Each position owns a slice of one long series."""
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=[_STREAM_KEY]))
    bits.advance(int(position) * _DRAWS_PER_TOKEN * length)
    return np.random.Generator(bits).random((count, _DRAWS_PER_TOKEN, length)).swapaxes(0, 1)


def _padded_ids(examples: Examples, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The ids, and which of them are real: each [N, length]."""
    real = np.arange(length) < examples.lengths[:, None]
    ids = np.zeros(real.shape, np.int32)
    ids[real] = examples.token_ids
    return ids, real


def _words(marks: np.ndarray, quota: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each word starts and ends. One that no quota could hold counts as its pieces."""
    bounds = np.append(np.flatnonzero(marks != CONTINUES_WORD), len(marks))
    sizes = np.diff(bounds)
    if sizes.max() > quota:  # as in a script without spaces
        too_long = np.repeat(sizes > quota, sizes)
        bounds = np.union1d(bounds, bounds[0] + np.flatnonzero(too_long))
    is_text = marks[bounds[:-1]] != NOT_TEXT
    return bounds[:-1][is_text], bounds[1:][is_text]


def _choose_spans(
    marks: np.ndarray, quota: int, priorities: np.ndarray, lengths: list[int], gap: int
) -> list[tuple[int, int]]:
    """Ranges of tokens in one sequence, at least `gap` apart, with up to `quota` tokens in all.

    Spans take their numbers of words from `lengths` in order. Each tries first words in the order
    of `priorities` until it meets no other span, and is cut short at a separator or by the quota.
    """
    word_starts, word_ends = _words(marks, quota)
    starts, ends = word_starts.tolist(), word_ends.tolist()
    spans: list[tuple[int, int]] = []
    taken = bytearray(len(marks))
    for first in np.argsort(priorities[word_starts]).tolist():
        start = end = starts[first]
        for word in range(first, min(first + lengths[len(spans)], len(starts))):
            if starts[word] != end or ends[word] - start > quota:
                break
            end = ends[word]
        if end > start and not any(taken[max(0, start - gap) : end + gap]):
            taken[start:end] = b"\1" * (end - start)
            spans.append((start, end))
            quota -= end - start
            if not quota:
                break
    return spans


def at_rate(header: Header, masked_lm_prob: float | None, max_seq_length: int) -> Header:
    """The header with another share to mask, and room for that many predictions."""
    if masked_lm_prob is None:
        return header
    most = max(1, round(masked_lm_prob * max_seq_length))
    return dataclasses.replace(header, masked_lm_prob=masked_lm_prob, max_predictions_per_seq=most)


def mask_afresh(
    examples: Examples, header: Header, masking: Masking, seed: int, position: int
) -> Examples:
    """Unmasked `examples`, the first of which stands at `position` in the stream, masked."""
    targets = dict(examples.targets)
    marks, most = targets.pop(objectives.WORD_MARKS), header.max_predictions_per_seq
    ids, real = _padded_ids(examples, marks.shape[1])
    priorities, for_lengths, treatments, for_ids, for_sampling = _draws(seed, position, *ids.shape)

    if not masking.span_odds and not header.whole_word_mask:
        marks = np.minimum(marks, OPENS_WORD)
    odds = np.cumsum(masking.span_odds or [1])
    lengths = 1 + np.searchsorted(odds, for_lengths * odds[-1])
    gap = 1 if masking.span_odds else 0
    quotas = prediction_quotas(examples.lengths, header.masked_lm_prob, most)
    chosen = np.zeros(ids.shape, bool)
    for row, quota in enumerate(quotas.tolist()):
        own_lengths = lengths[row, :quota].tolist()
        for start, end in _choose_spans(marks[row], quota, priorities[row], own_lengths, gap):
            chosen[row, start:end] = True

    columns = np.arange(ids.shape[1], dtype=np.int32)
    left = np.maximum.accumulate(np.where(chosen, 0, columns), axis=1)
    right = np.minimum.accumulate(np.where(chosen, columns[-1], columns)[:, ::-1], axis=1)[:, ::-1]
    if masking.hides_spans_alike:
        treatments = np.take_along_axis(treatments, left, axis=1)
    shown = np.where(chosen & (treatments < masking.mask_share), header.mask_id, ids)
    replaced = chosen & (treatments >= 1 - masking.random_share)
    shown[replaced] = for_ids[replaced] * header.vocab_size

    targets |= prediction_features(ids, chosen, most)
    draws = for_sampling.astype(np.float32)
    per_token = {LEFT_BOUNDARIES: left, RIGHT_BOUNDARIES: right, SAMPLING_DRAWS: draws}
    for name, values in per_token.items():
        targets[name] = np.take_along_axis(values, targets["masked_lm_positions"], axis=1)
    return dataclasses.replace(examples, token_ids=shown[real], targets=targets)


def without_masks(examples: Examples) -> Examples:
    """With the original token back at every predicted position. The targets stay."""
    targets, ids = examples.targets, examples.token_ids.copy()
    if "masked_lm_weights" in targets:
        positions = targets["masked_lm_positions"]
        used = (targets["masked_lm_weights"] > 0) & (positions < examples.lengths[:, None])
        ids[(examples.offsets[:-1, None] + positions)[used]] = targets["masked_lm_ids"][used]
    return dataclasses.replace(examples, token_ids=ids)


def with_next_tokens(examples: Examples, max_seq_length: int) -> Examples:
    """Nothing is hidden, and each token's masked-LM target is the token after it."""
    examples = without_masks(examples)
    ids, real = _padded_ids(examples, max_seq_length)
    targets = {
        "masked_lm_positions": np.arange(max_seq_length - 1, dtype=np.int32) * real[:, 1:],
        "masked_lm_ids": ids[:, 1:],
        "masked_lm_weights": real[:, 1:].astype(np.float32),
    }
    return dataclasses.replace(examples, targets=targets)
