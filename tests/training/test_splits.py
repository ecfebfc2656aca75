import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from official_bert.training.splits import folds, hold_out

SIZES = st.lists(st.integers(1, 60), min_size=1, max_size=8)


@given(SIZES, st.floats(0.01, 0.5))
def test_the_held_out_rows_are_stratified(sizes, fraction):
    labels = np.repeat(np.arange(len(sizes) + 1), [200, *sizes])
    held = hold_out(range(len(labels)), labels, fraction)
    assert set(labels[~held]) == set(labels)
    shares = np.bincount(labels[held], minlength=len(sizes) + 1) - fraction * np.bincount(labels)
    assert np.abs(shares[1:]).max() < 2


def test_the_held_out_rows_cover_all_scores():
    scores = np.arange(1000.0)
    held = scores[hold_out(range(1000), scores, 0.1)]
    assert np.histogram(held, 10, (0, 1000))[0].tolist() == [10] * 10


@given(SIZES, st.integers(2, 10))
def test_every_fold_leaves_each_class_in_training(sizes, count):
    labels = np.repeat(np.arange(len(sizes) + 1), [20, *sizes])
    numbers = folds(range(len(labels)), labels, count)
    assert np.ptp(np.bincount(numbers[numbers >= 0], minlength=count)) <= 1
    assert all(set(labels[numbers != fold]) == set(labels) for fold in range(count))


def test_a_group_is_never_split():
    groups = [f"passage {index % 20}" for index in range(100)]
    for parts in (hold_out(groups, None, 0.25), folds(groups, None, 4) == 3):
        assert parts.sum() == 25
        assert (parts.reshape(5, 20) == parts[:20]).all()


def test_one_group_cannot_be_held_out():
    assert not hold_out(["passage"] * 9, None, 0.5).any()
