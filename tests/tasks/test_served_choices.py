"""A served multiple-choice model under the server's own padding."""

import functools

import pytest

from tests.export_support.batching import assert_batching_changes_nothing, ids_request
from tests.tasks.multiple_choice.sample import MARK, PLAIN, MultipleChoice

A, B, C, D = PLAIN[:4]
# Each request's questions, as their choices.
REQUESTS = [
    [[MARK, A]],
    [[A, f"{B} {C} {D}", MARK, B, C]],
    [[B, MARK], [MARK, B], [C, D]],
    [[A, C, D], [D, MARK, A]],
    [[MARK, B, C, D, B]],
]

# The parameter's name puts these tests with the others that use this model.
pytestmark = pytest.mark.parametrize("sample", [MultipleChoice])


def test_added_choices_get_no_probability(trained, sample):
    requests = [{"context": [D] * len(rows), "choices": rows} for rows in REQUESTS]
    assert_batching_changes_nothing(trained(sample).session, requests)


def test_added_ids_and_choices_get_none_either(trained, sample):
    requests = [ids_request(trained(sample).model.tokenizer, rows) for rows in REQUESTS]
    assert_batching_changes_nothing(functools.partial(trained(sample).session, "ids"), requests)


def test_a_lone_question_may_repeat_its_first_choice(trained, sample):
    found = trained(sample).session(context=[D], choices=[[MARK, A, MARK]])["probabilities"][0]
    assert found[2] == pytest.approx(found[0]) and found[0] > 0.3
