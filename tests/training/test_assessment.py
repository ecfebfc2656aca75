"""Intervals, baselines and warnings, and runs that are repeated over folds and seeds."""

import json
import math
import threading

import numpy as np
import pytest
import scipy.stats
import sklearn.metrics

from official_bert.errors import log
from official_bert.report.content import Baseline
from official_bert.tasks.classification import baselines
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.metrics import MultiLabel, Score, SingleLabel
from official_bert.training import assessment, loop
from official_bert.training.intervals import intervals, take
from tests.samples import write_config
from tests.support import MINI_BERT, read_results, refusal, run
from tests.tasks.classification.sample import BAD, FILLER, GOOD, write_table


def interval_of(values, name="eval_accuracy", groups=None, subset_size=250):
    groups = range(len(values)) if groups is None else groups
    found = intervals(
        {name: values.mean()}, groups, lambda some: {name: values[some].mean()}, subset_size
    )
    return found.get(name)


@pytest.mark.parametrize(("right", "count"), [(30, 40), (40, 40), (0, 40), (2400, 3000)])
def test_an_accuracy_has_the_binomial_interval(right, count):
    low, high = interval_of(np.arange(count) < right)
    expected = scipy.stats.binomtest(right, count).proportion_ci(method="wilson")
    assert (low, high) == pytest.approx(expected, abs=0.07 * (expected.high - expected.low))
    assert 0 <= low <= right / count <= high <= 1


def test_records_of_one_group_count_as_one():
    values = np.arange(50) < 35
    grouped = interval_of(np.repeat(values, 10), groups=np.repeat(np.arange(50), 10))
    assert grouped == pytest.approx(interval_of(values))
    assert np.ptp(interval_of(np.repeat(values, 10))) < np.ptp(grouped) / 2


def test_an_interval_keeps_to_its_score_s_range():
    values = np.float64(np.arange(40) < 30)
    assert interval_of(100 * values, "f1") == pytest.approx(100 * np.array(interval_of(values)))
    assert interval_of(np.array([9.0, *[0] * 9]), "eval_loss")[0] > 0
    assert interval_of(values, "best_f1_threshold") is interval_of(values[:3]) is None
    assert interval_of(values * math.nan) is None


def test_answers_of_every_form_can_be_taken():
    assert take({"b": 1, "a": 2, "c": 3}, [0, 2]) == {"b": 1, "c": 3}
    assert take(["x", "y"], [1]) == ["y"]


@pytest.mark.parametrize("size", [2, 7])
def test_scores_are_scikit_learn_s_across_chunks(size, monkeypatch):
    monkeypatch.setattr("official_bert.tasks.classification.metrics._VALUES_PER_CHUNK", 20)
    draw = np.random.default_rng(0)
    logits, truth = draw.normal(size=(50, size)).round(1), draw.integers(min(size, 5), size=50)
    scores, guesses = SingleLabel("abcdefg"[:size]).scores(logits, truth, 8), logits.argmax(axis=1)
    f1 = sklearn.metrics.f1_score(truth, guesses, average="binary" if size == 2 else "macro")
    assert scores["eval_f1"] == pytest.approx(f1)
    assert scores["eval_mcc"] == pytest.approx(sklearn.metrics.matthews_corrcoef(truth, guesses))
    truth = draw.integers(2, size=logits.shape)
    scores = MultiLabel("abcdefg"[:size]).scores(logits, truth, 8)
    precision = sklearn.metrics.average_precision_score(truth, logits)
    assert scores["eval_average_precision"] == pytest.approx(precision)
    f1 = sklearn.metrics.f1_score(truth, logits > 0, average="micro")
    assert scores["eval_f1"] == pytest.approx(f1)


def compared(problem, texts, targets, trains=True):
    class Task:
        def score(self, rows, logits):
            return problem.scores(logits, rows.labels, 8)

    Task.problem = problem
    rows = Rows("a.csv", texts, np.array(targets), np.arange(len(texts)))
    train, dev = (rows.take(np.arange(first, len(texts), 2)) for first in (0, 1))
    return {
        one.name: one for one in baselines.compared_with(Task(), train if trains else None, dev)
    }


def test_the_baselines_of_each_kind_of_problem(monkeypatch):
    is_good = np.arange(60) % 3 == 0
    texts = [(f"{'great' if good else 'awful'} {i}", None) for i, good in enumerate(is_good)]
    found = compared(SingleLabel("abc"), texts, np.int32(is_good))
    assert [one.scores["eval_accuracy"] for one in found.values()] == [2 / 3, 1]
    assert "eval_loss" not in found["TF-IDF"].scores and not found["TF-IDF"].note
    found = compared(MultiLabel("abc"), texts, np.uint8([[good, 1, 0] for good in is_good]))
    assert [one.scores["eval_accuracy"] for one in found.values()] == [2 / 3, 1]
    found = compared(Score(), texts, 1000.0 + 9 * is_good)
    assert found["mean"].scores["eval_loss"] == pytest.approx(18)
    assert found["TF-IDF"].scores["eval_loss"] < 1
    assert [*compared(Score(), texts, 1.0 * is_good, trains=False)] == ["mean"]
    pairs = [(f"w{i}x" * 2, f"w{i + 100 * good}x" * 2) for i, good in enumerate(is_good)]
    assert compared(Score(), pairs, 1.0 * is_good)["TF-IDF"].scores["eval_pearson"] > 0.5
    assert "TF-IDF" in compared(SingleLabel("ab"), [("", None)] * 60, np.int32(is_good))
    monkeypatch.setattr(baselines, "_MOST_CHARACTERS", 80)
    note = compared(Score(), [("1234567", None)] * 60, 1.0 * is_good)["TF-IDF"].note
    assert note == "fitted on 10 of 30 rows and scored on 10 of 30 rows"


def test_a_model_near_chance_or_below_a_baseline_is_named():
    majority = Baseline("majority", {"eval_mcc": 0, "eval_loss": 0.7}, ["eval_loss"], "eval_mcc")
    tfidf = Baseline("TF-IDF", {"eval_mcc": 0.5}, ["eval_mcc", "eval_macro_f1"])

    def faults(mcc, lowest, loss=0.1):
        scores = {"eval_mcc": mcc, "eval_loss": loss}
        found = assessment.shortcomings(scores, {"eval_mcc": lowest}, [majority, tfidf])
        return [fault.partition(":")[0] for fault in found]

    assert faults(0.5, 0.4) == []
    assert faults(0.4, 0.3) == ["is below the TF-IDF baseline"]
    assert faults(0.6, 0.5, loss=0.8) == ["is below the majority baseline"]
    assert faults(0.6, 0.01) == ["cannot be told from chance"]


def test_only_the_run_s_own_warnings_are_collected():
    with assessment.collecting_warnings() as found:
        for _ in range(2):
            log.warning("ours")
        (other := threading.Thread(target=log.warning, args=["another run's"])).start()
        other.join()
    log.warning("later")
    assert found == ["ours"]


@pytest.mark.slow
def test_folds_and_seeds_are_summarized_and_resume(tmp_path, eager_steps, monkeypatch):
    rows = [(f"{word} {other}", word) for word in (GOOD, BAD) for other in FILLER]
    flags = {
        "train_file": write_table(tmp_path / "a.csv", ["text", "label"], [*rows, ("x", "<i>")]),
        "bert_config_file": write_config(tmp_path / "config.json", num_hidden_layers=1),
        "vocab_file": MINI_BERT / "vocab.txt",
        "output_dir": (folder := tmp_path / "model"),
        **{"do_train": True, "num_train_epochs": 1, "learning_rate": 0, "train_batch_size": 8},
    }
    assert "too few rows for 30 folds" in refusal("run_classifier", **flags, num_folds=30)
    assert not folder.exists()
    flags |= {"num_folds": 2, "num_seeds": 2, "held_out_fraction": 0.3, "do_audit": True}
    result = run("run_classifier", **flags)
    found = json.loads((folder / "evaluation.json").read_text())
    for kind, names in {
        "folds": ["fold-1-of-2", "fold-2-of-2"],
        "seeds": ["", "seed-12346"],
    }.items():
        folders = [folder / "repeats" / name if name else folder for name in names]
        losses = [read_results(own)["eval_loss"] for own in folders]
        summary = found[kind]["scores"]["eval_loss"]
        assert losses[0] != losses[1] and f"Scores over 2 {kind}" in result.out
        assert summary["mean"] == pytest.approx(np.mean(losses))
        assert summary["std"] == pytest.approx(np.std(losses, ddof=1), abs=1e-6)
    held_out = [(own / "held_out.jsonl").read_text() for own in folder.glob("repeats/fold*")]
    lines = [json.loads(line)["line"] for text in held_out for line in text.splitlines()]
    assert sorted(lines) == list(range(2, 22))
    assert found["folds"]["baselines"]["TF-IDF"]["scores"]["eval_accuracy"] == 1
    assert len((folder / "label_audit.csv").read_text().splitlines()) == 22
    shown = {line[9:] for line in result.err.splitlines() if line.startswith("Warning: ")}
    assert shown == set(found["warnings"]) and "is below the TF-IDF baseline" in result.err
    assert "&lt;i&gt;&#39; is used only once" in (folder / "report.html").read_text()
    monkeypatch.setattr(loop, "train", None)
    run("run_classifier", **flags)
    assert json.loads((folder / "evaluation.json").read_text())["folds"] == found["folds"]
