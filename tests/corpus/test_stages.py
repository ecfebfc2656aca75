"""The array code of the stages, against plain statements of what it must do."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from official_bert.corpus import masking
from official_bert.corpus.batches import shuffled
from official_bert.corpus.pairing import trimmed_lengths
from official_bert.io.tfrecord import encode_records


@pytest.mark.parametrize("width", [1, 127, 128, 6000])
def test_records_are_the_bytes_that_tensorflow_writes(tmp_path, width):
    rng = np.random.default_rng(width)
    features = {
        "sizes": (1 << rng.integers(0, 62, (9, width))) - rng.integers(0, 2, (9, width)),
        "flags": rng.random((9, width)) < 0.5,
        "ids": rng.integers(120, 136, (9, width), np.int32),
        "weights": rng.normal(size=(9, width)).astype(np.float32),
    }
    with tf.io.TFRecordWriter(str(tmp_path / "records")) as writer:
        for row in range(9):
            example = tf.train.Example()
            for name in ("sizes", "flags", "ids"):
                example.features.feature[name].int64_list.value[:] = map(int, features[name][row])
            example.features.feature["weights"].float_list.value[:] = features["weights"][row]
            writer.write(example.SerializeToString(deterministic=True))
    assert encode_records(features) == (tmp_path / "records").read_bytes()


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_the_shuffle_is_a_permutation_that_can_be_taken_in_parts(count, seed):
    order = shuffled(range(count), count, seed).tolist()
    assert sorted(order) == list(range(count))
    assert shuffled(range(count // 2, count), count, seed).tolist() == order[count // 2 :]


def test_neighbours_in_the_shuffle_are_independent_in_a_huge_corpus():
    count = 10**10
    tenths = shuffled(range(20_001), count, seed=1) * 10 // count
    pairs = np.bincount(tenths[:-1] * 10 + tenths[1:], minlength=100)
    assert ((pairs - 200) ** 2 / 200).sum() < 150  # chi-squared, 99 degrees of freedom


@given(st.integers(1, 40), st.integers(1, 40), st.integers(2, 50))
def test_the_longer_text_is_trimmed_and_b_on_a_tie(a, b, room):
    found = trimmed_lengths(np.array([[a, b]]), room).tolist()
    while a + b > room:
        a, b = (a - 1, b) if a > b else (a, b - 1)
    assert found == [[a, b]]


def test_quotas_round_halves_to_even():
    quotas = masking.prediction_quotas(np.array([3, 10, 30, 50, 128, 512]), 0.15, 20)
    assert quotas.tolist() == [1, 2, 4, 8, 19, 20]


@given(st.lists(st.integers(1, 5), min_size=1, max_size=12), st.integers(1, 12))
def test_whole_words_are_taken_until_no_other_fits(word_sizes, quota):
    joins = np.array([[False, *(i > 0 for size in word_sizes for i in range(size)), False]] * 4)
    is_text = np.ones_like(joins)
    is_text[:, [0, -1]] = False
    chosen = masking.choose_tokens(is_text, joins, np.full(4, quota), np.random.default_rng(0))
    assert not chosen[~is_text].any()
    for row in chosen:
        assert row.sum() <= quota
        for word in np.split(row[1:-1], np.cumsum(word_sizes)[:-1]):
            assert word.all() or (not word.any() and row.sum() + len(word) > quota)


def test_every_token_is_as_likely_to_be_chosen():
    is_text = np.ones((4000, 20), bool)
    chosen = masking.choose_tokens(is_text, ~is_text, np.full(4000, 3), np.random.default_rng(0))
    np.testing.assert_allclose(chosen.mean(axis=0), 0.15, atol=0.02)
