"""Each masking scheme has its published statistics, and depends on seed and position alone."""

import dataclasses

import numpy as np
import pytest

from official_bert.batching.examples import Examples
from official_bert.corpus import objectives
from official_bert.corpus.objectives import CONTINUES_WORD, NOT_TEXT, OPENS_WORD, WORD_MARKS, Header
from official_bert.tasks.pretraining import masking as fresh_masks
from tests.samples import random_examples

MASK = 1
MASKING = [objectives.ROBERTA, objectives.ALBERT, objectives.SPANBERT, objectives.ELECTRA]


def texts(lengths, continuing=0.2, vocab_size=30000):
    """Unmasked examples. Each has a separator in the middle, and no token is the mask."""
    rng, lengths = np.random.default_rng(0), np.asarray(lengths)[:, None]
    places = np.arange(lengths.max())
    is_text = (places > 0) & (places < lengths - 1) & (places != lengths // 2)
    joins = (rng.random(is_text.shape) < continuing) & np.roll(is_text, 1, axis=1)
    marks = np.where(is_text, np.where(joins, CONTINUES_WORD, OPENS_WORD), NOT_TEXT)
    ids = rng.integers(2, vocab_size, marks.shape)
    return Examples.from_padded(ids, places < lengths, 0 * ids, {WORD_MARKS: marks})


def masked(examples, objective, seed=0, position=0, vocab_size=30000, **changes):
    most = int(0.15 * examples.lengths.max()) + 1
    header = Header(objective.records, most, 0.15, False, MASK, vocab_size, 0)
    header = dataclasses.replace(header, **changes)
    return fresh_masks.mask_afresh(examples, header, objective.masking, seed, position)


def predicted(examples):
    """[tokens] booleans."""
    chosen = np.zeros(len(examples.token_ids), bool)
    places = examples.offsets[:-1, None] + examples.targets["masked_lm_positions"]
    chosen[places[examples.targets["masked_lm_weights"] > 0]] = True
    return chosen


def runs(chosen):
    return np.flatnonzero(np.diff(chosen, prepend=False)).reshape(-1, 2)


@pytest.fixture(scope="module")
def long_texts():
    """So long that the last span, which the quota cuts short, hardly counts."""
    return texts([4000] * 100)


@pytest.mark.parametrize("objective", MASKING, ids=lambda o: o.name)
def test_15_percent_of_the_text_is_chosen_and_hidden_in_the_published_shares(long_texts, objective):
    after = masked(long_texts, objective)
    chosen, marks = predicted(after), long_texts.targets[WORD_MARKS].ravel()
    assert (after.targets["masked_lm_weights"].sum(axis=1) == 600).all()
    assert not chosen[marks == NOT_TEXT].any()
    assert np.histogram(np.flatnonzero(chosen) % 4000, 4)[0] == pytest.approx([15000] * 4, rel=0.06)
    same = after.token_ids == long_texts.token_ids
    assert same[~chosen].all()
    shares = (after.token_ids[chosen] == MASK).mean(), same[chosen].mean()
    published = (0.85, 0.15) if objective is objectives.ELECTRA else (0.8, 0.1)
    assert shares == pytest.approx(published, abs=0.012)
    assert (sum(shares) == pytest.approx(1)) == (objective is objectives.ELECTRA)
    restored = fresh_masks.without_masks(after)
    np.testing.assert_array_equal(restored.token_ids, long_texts.token_ids)


@pytest.mark.parametrize(
    ("objective", "shares", "mean"),
    [
        (objectives.ALBERT, [6 / 11, 3 / 11, 2 / 11], 18 / 11),
        (objectives.SPANBERT, [0.2 * 0.8**n / (1 - 0.8**10) for n in range(10)], 3.8),
    ],
    ids=["albert", "spanbert"],
)
def test_spans_are_whole_words_of_the_published_lengths(long_texts, objective, shares, mean):
    marks = long_texts.targets[WORD_MARKS].ravel()
    spans = runs(predicted(masked(long_texts, objective)))
    assert (marks[spans] != CONTINUES_WORD).all()
    words = np.array([(marks[start:end] == OPENS_WORD).sum() for start, end in spans])
    assert np.bincount(words)[1:] / len(words) == pytest.approx(shares, abs=0.012)
    assert words.mean() == pytest.approx(mean, rel=0.02)


def test_spanbert_hides_a_span_in_one_way_and_knows_its_boundaries():
    before = texts([60] * 200)
    after = masked(before, objectives.SPANBERT)
    spans = runs(predicted(after))
    assert all(len(set(after.token_ids[start:end] == MASK)) == 1 for start, end in spans)
    used = after.targets["masked_lm_weights"] > 0
    names = fresh_masks.LEFT_BOUNDARIES, fresh_masks.RIGHT_BOUNDARIES
    found = np.stack([(after.targets[n] + after.offsets[:-1, None])[used] for n in names], axis=1)
    assert found.tolist() == [[start - 1, end] for start, end in spans for _ in range(start, end)]


@pytest.mark.parametrize("whole", [False, True])
def test_whole_words_are_masked_only_on_request(whole):
    before = texts([100] * 50)
    spans = runs(predicted(masked(before, objectives.ROBERTA, whole_word_mask=whole)))
    assert (before.targets[WORD_MARKS].ravel()[spans] != CONTINUES_WORD).all() == whole


@pytest.mark.parametrize("objective", MASKING, ids=lambda o: o.name)
def test_short_texts_and_texts_without_spaces_still_get_predictions(objective):
    before = texts([4, 5, 9, 40], continuing=1)
    counts = masked(before, objective).targets["masked_lm_weights"].sum(axis=1)
    assert counts.tolist() == [1, 1, 1, 6]


@pytest.mark.parametrize("objective", MASKING, ids=lambda o: o.name)
def test_masks_depend_on_the_seed_and_the_position_alone(objective):
    before, position = texts([50] * 12), 10**12
    together = masked(before, objective, 7, position)
    for index in (0, 5, 11):
        alone = masked(before.take(np.array([index])), objective, 7, position + index)
        assert alone.digest() == together.take(np.array([index])).digest()
    for other in (masked(before, objective, 8, position), masked(before, objective, 7, 12)):
        assert (predicted(other) & predicted(together)).sum() < 0.4 * predicted(together).sum()


def test_next_token_targets_are_the_original_text_shifted():
    before = fresh_masks.without_masks(random_examples(5))
    after = fresh_masks.with_next_tokens(before, 24)
    for index, ids in enumerate(np.split(before.token_ids, before.offsets[1:-1])):
        used = after.targets["masked_lm_weights"][index] > 0
        assert after.targets["masked_lm_positions"][index, used].tolist() == [*range(len(ids) - 1)]
        assert after.targets["masked_lm_ids"][index, used].tolist() == ids[1:].tolist()
