"""SQuAD's exact match and F1."""

import json

import pytest

from official_bert.tasks.question_answering import metrics as squad
from official_bert.tasks.question_answering.data import read_questions
from tests.support import DATA, needs_shared


def test_scores_of_a_worked_example():
    answers = {"a": ["The red fox", "fox"], "b": ["blue sky"], "c": []}
    scores = squad.score(answers, {"a": "red fox!", "b": "sky high up", "c": ""}, version_2=True)
    assert scores["exact_match"] == pytest.approx(200 / 3)
    assert scores["has_answer_f1"] == pytest.approx(70)
    spans, odds = {"a": "fox", "b": "blue sky", "c": "wrong"}, {"a": -2, "b": 3, "c": 5}
    best = squad.best_null_thresholds(answers, spans, odds)
    assert (best["best_f1"], best["best_f1_threshold"]) == (100, 4)


@needs_shared
@pytest.mark.parametrize(
    ("dev", "predictions", "expected"),
    [
        ("dev-v1.1", "dev-v1.1.bert-ensemble", [86.206, 92.196]),
        ("dev-v2.0.rebuilt", "dev-v2.0.bert-single", [78.742, 81.775]),
    ],
)
def test_scores_of_the_published_predictions(dev, predictions, expected):
    version_2 = "v2" in dev
    questions = read_questions(f"{DATA}/squad/{dev}.json", version_2)
    guesses = json.loads((DATA / "squad" / "predictions" / f"{predictions}.json").read_text())
    scores = squad.score({q.id: q.answers for q in questions}, guesses, version_2)
    assert [round(scores[name], 3) for name in ("exact_match", "f1")] == expected
