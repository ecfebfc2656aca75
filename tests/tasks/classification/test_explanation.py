"""`model.explain`, and the shaded mistakes of the report."""

import math

import numpy as np
import pytest

import official_bert
from official_bert.report import Report
from official_bert.tasks.classification import explanation
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.results import with_predictions
from tests.family_support import MODELS, write_folder
from tests.tasks.classification.sample import BAD, FILLER, GOOD, MultiLabel, Regression, SingleLabel


def assert_complete(found):
    weights = [word["weight"] for key in ("words", "words_b") for word in found.get(key, ())]
    change = found["score"] - found["baseline"]
    assert change and abs(sum(weights) - change) <= 0.02 * np.abs(weights).sum()


def heaviest(words):
    return max(words, key=lambda word: word["weight"])["text"]


@pytest.mark.parametrize("name", {own["model_type"]: name for name, own in MODELS.items()}.values())
def test_the_weights_add_up_in_every_family(name, tmp_path):
    model = official_bert.load(write_folder(tmp_path / name, name), max_seq_length=24)
    pair = " Naïve, they said", "unbelievable 北"
    pairs, task = [("a b c " * 20, None), pair], model._task
    paths = explanation._Paths(task, model._network, pairs)
    assert paths.texts.digest() == task.encode(Rows("", pairs)).examples.digest()
    truncated, found = paths.explain(np.eye(task.problem.size)[:2], [16, 48])
    assert_complete(truncated)
    assert_complete(found)
    assert truncated["words"][0]["weight"] and not truncated["words"][-1]["weight"]
    assert [word["text"] for word in found["words"]] == ["Naïve", ",", "they", "said"]
    assert [pair[1][w["start"] : w["end"]] for w in found["words_b"]] == ["unbelievable", "北"]


@pytest.mark.parametrize("kind", [SingleLabel, MultiLabel])
def test_the_deciding_word_weighs_most_in_whichever_window_it_is(trained, kind):
    model, text = trained(kind).model, " ".join([*FILLER, *FILLER[:4], GOOD])
    assert_complete(found := model.explain(text))
    assert (found["label"], heaviest(found["words"])) == (GOOD, GOOD)
    probability = model(text)["probabilities"][GOOD]
    assert found["score"] == pytest.approx(math.log(probability / (1 - probability)), abs=0.05)
    other, empty = model.explain([text, ""], label=BAD)
    assert other["label"] == BAD and other["score"] < 0 and empty["words"] == []
    with pytest.raises(official_bert.BertError, match=f"no label 'x'.*{GOOD}"):
        model.explain(text, label="x")


def test_a_score_is_explained_in_its_own_units(trained):
    model, pair = trained(Regression).model, (FILLER[0], f"{GOOD} {FILLER[1]}")
    assert_complete(found := model.explain(*pair))
    assert found["score"] == pytest.approx(model(*pair), rel=1e-5) and "label" not in found
    assert heaviest(found["words"] + found["words_b"]) == GOOD


def test_mistakes_are_weighted_towards_the_prediction_within_a_budget(trained, monkeypatch):
    model = trained(Regression).model
    rows = Rows("a", [(FILLER[0], f"{GOOD} {FILLER[1]}")] * 3, np.array([9e5, 0, 2e5]), range(3))
    report = with_predictions(Report("", {}), model._task.problem, rows, model._answers(rows))
    tokens = 2 * len(model._task.encode(rows).examples.token_ids) / 3
    monkeypatch.setattr(explanation, "_REPORT_BUDGET", tokens * model.encoder.config.hidden_size**2)
    too_low, too_high, last = model._task.explained(report, model._network).mistakes
    low, high = ({m.text[a:b]: weight for a, b, weight in m.words} for m in (too_low, too_high))
    assert low[GOOD] == pytest.approx(-high[GOOD]) and high[GOOD] > 0 and not last.words
