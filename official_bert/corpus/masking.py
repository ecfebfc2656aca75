"""Chooses the tokens to predict and masks them, for many rows at once."""

import numpy as np

from official_bert.corpus.objectives import Masking


def prediction_quotas(lengths: np.ndarray, probability: float, most: int) -> np.ndarray:
    """Lengths count `[CLS]` and `[SEP]`, and halves round to even, as in the 2018 release."""
    return np.clip(np.rint(lengths * probability), 1, most).astype(np.int32)


def choose_tokens(
    is_text: np.ndarray, joins_previous: np.ndarray, quotas: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """[N, L] booleans. Takes units in random order, and skips any that would exceed the quota.

    A unit is a token together with the tokens after it for which `joins_previous` is set.
    """
    rows, length = is_text.shape
    opens = is_text.copy()
    opens[:, 1:] &= ~(joins_previous[:, 1:] & is_text[:, :-1])
    unit_sizes = np.diff(np.flatnonzero(opens[is_text]), append=is_text.sum())
    sizes = np.zeros((rows, length), np.int32)  # a unit's size is stored at its first token
    sizes[opens] = unit_sizes

    order = rng.permuted(np.arange(rows * length).reshape(rows, length), axis=1).T.copy()
    taken, room = np.zeros(rows * length, bool), quotas.copy()
    for positions, size in zip(order, sizes.ravel()[order], strict=True):
        taken[positions] = fits = size <= room
        room -= size * fits
    chosen = np.zeros_like(is_text)
    chosen[is_text] = np.repeat(taken[opens.ravel()], unit_sizes)
    return chosen


def mask_tokens(
    ids: np.ndarray, chosen: np.ndarray, mask_id: int, vocab_size: int, rng: np.random.Generator
) -> np.ndarray:
    """`ids`, with most of the chosen ones masked and some replaced by random ones."""
    shown = ids[chosen]
    draws = rng.random(len(shown))
    replaced = draws >= 1 - Masking.random_share
    shown[draws < Masking.mask_share] = mask_id
    shown[replaced] = rng.integers(vocab_size, size=int(replaced.sum()))
    masked = ids.copy()
    masked[chosen] = shown
    return masked


def prediction_features(ids: np.ndarray, chosen: np.ndarray, most: int) -> dict[str, np.ndarray]:
    """The chosen tokens as [N, most] features, by rising position."""
    used = np.arange(most) < chosen.sum(axis=1, keepdims=True)
    positions, targets = np.zeros((2, *used.shape), np.int32)
    positions[used], targets[used] = np.flatnonzero(chosen) % ids.shape[1], ids[chosen]
    return {
        "masked_lm_positions": positions,
        "masked_lm_ids": targets,
        "masked_lm_weights": used.astype(np.float32),
    }
