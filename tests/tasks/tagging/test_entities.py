import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from official_bert.tasks.tagging import entities
from tests.support import FIXTURES

SEQEVAL = json.loads((FIXTURES / "peer_heads" / "outputs.json").read_text())["seqeval"]


@pytest.mark.parametrize(("truths", "guesses", "expected"), SEQEVAL, ids=lambda _: "")
def test_scores_agree_with_seqeval(truths, guesses, expected):
    assert entities.score(truths, guesses) == pytest.approx(expected)


@pytest.mark.parametrize(
    "tags",
    [
        "I-A I-A B-A O I-B-C I-A",
        "B-A I-A B-A O B-B-C B-A",
        "B-A E-A S-A O S-B-C S-A",
        "B-A L-A U-A O U-B-C U-A",
    ],
)
def test_every_scheme_gives_the_same_entities(tags):
    assert entities.spans(tags.split()) == [("A", 0, 2), ("A", 2, 3), ("B-C", 4, 5), ("A", 5, 6)]


@given(st.lists(st.sampled_from(["O", "B", "I", "B-A", "I-A", "E-A", "S-A", "I-B"])))
def test_iob2_keeps_the_entities(tags):
    converted = entities.to_iob2(tags)
    assert entities.spans(converted) == entities.spans(tags)
    assert all(converted[span.first][0] == "B" for span in entities.spans(tags))


def test_an_entity_that_is_partly_found_is_wrong():
    scores = entities.score([["B-A", "I-A", "B-B"]], [["B-A", "O", "B-B"]])
    assert scores["eval_f1"] == 0.5
    assert scores["eval_accuracy"] == pytest.approx(2 / 3)


def test_no_entities_score_zero():
    assert entities.score([["O"]], [["O"]])["eval_f1"] == 0


def test_parts_of_speech_are_scored_word_by_word():
    assert not entities.marks_entities(["NOUN", "INTJ", "S"])
    scores = entities.score([["N", "N", "V"]], [["N", "V", "V"]], entities=False)
    assert scores == pytest.approx({"eval_accuracy": 2 / 3, "eval_f1": 2 / 3})
