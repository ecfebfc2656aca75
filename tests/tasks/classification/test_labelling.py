"""`--do_audit` and `--num_to_label`."""

import random

import datasets
import numpy as np
import pandas
import pyarrow
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

import official_bert
from official_bert.tasks.classification import labelling, probe
from official_bert.tasks.classification.metrics import Score
from tests.support import MINI_BERT, refusal, run
from tests.tasks.classification.sample import (
    BAD,
    GOOD,
    SingleLabel,
    filler,
    read_table,
    write_table,
)

TOPICS = {"fruit": "apple banana", "tool": "hammer wrench", "=pet": "kitten puppy"}


def rows_of(count=45):
    """Rows 3 and 20 have the label of the row after them."""
    draw, names = random.Random(0), [*TOPICS] * count
    return [
        {"text": f"{TOPICS[names[i]]} {filler(draw, 1, 3)}", "label": names[i + (i in (3, 20))]}
        for i in range(count)
    ]


def write_rows(path, rows):
    return write_table(path, rows[0], map(dict.values, rows))


def test_each_row_is_predicted_as_if_it_were_left_out():
    draw = np.random.default_rng(0)
    vectors, targets = normalize(draw.normal(size=(30, 4))), draw.normal(size=30)
    others, mean = KernelRidge(kernel="rbf", gamma=1), targets.mean()
    expected = cross_val_predict(others, vectors, targets - mean, cv=30) + mean
    assert probe.logits(Score(), [vectors], targets)[:, 0] == pytest.approx(expected, abs=0.01)
    expected = others.fit(vectors, targets - mean).predict(-vectors) + mean
    new = probe.logits(Score(), [np.vstack([vectors, -vectors])], targets)[30:, 0]
    assert new == pytest.approx(expected, abs=0.01)


def test_the_audit_lists_wrong_labels_first_with_the_user_s_columns(tmp_path, eager_steps):
    rows = [{"line": f"two\nlines {i}", **row} for i, row in enumerate(rows_of())]
    rows += [{"line": "", "text": "a", "label": name} for name in ("skipped", "lone")]
    flags = {"train_file": write_rows(tmp_path / "a.csv", rows), "skip_labels": "skipped"}
    flags |= {"init_checkpoint": MINI_BERT, "output_dir": tmp_path}
    assert "only one row has 'lone'" in run("run_classifier", "--do_audit", **flags).err
    found = read_table(audit := tmp_path / "label_audit.csv")
    assert len(found) == 46
    assert {(r["line"], r["line_2"], r["label"], r["suggested_label"]) for r in found[:3]} > {
        ("two\nlines 3", "8", "tool", "fruit"),
        ("two\nlines 20", "42", "fruit", "'=pet"),
    }
    assert float(found[2]["label_probability"]) < 0.2 < 0.5 < float(found[3]["label_probability"])
    flags["train_file"] = audit
    assert "would be overwritten" in refusal("run_classifier", "--do_audit", **flags)


@pytest.mark.parametrize(
    "kind", [list, pandas.DataFrame, pyarrow.Table.from_pylist, datasets.Dataset.from_list]
)
def test_the_audit_gives_back_the_kind_of_rows_that_it_got(kind):
    rows = [{"text": "", "label": ""}, *rows_of()]
    found = official_bert.audit(data := kind(rows))
    assert type(found) is type(data)
    found = pandas.DataFrame(found.to_pylist() if hasattr(found, "to_pylist") else found)
    assert sorted(found["row"][:2]) == [4, 21]
    assert found["text"].tolist() == [rows[index]["text"] for index in found["row"]]


@pytest.mark.parametrize(
    "label", [lambda name: [name, "thing"], lambda name: [*TOPICS].index(name) + 0.5]
)
def test_label_sets_and_scores_are_audited_too(label):
    found = official_bert.audit([row | {"label": label(row["label"])} for row in rows_of()])
    assert sorted(row["row"] for row in found[:2]) == [3, 20]


def test_rows_to_label_are_new_uncertain_and_unlike_each_other(monkeypatch):
    monkeypatch.setattr(labelling, "_CANDIDATES_A_CHOICE", 5)
    labelled = rows_of()
    known = [f"{words} {index}" for words in TOPICS.values() for index in range(20)]
    unknown = [f"{words} {index}" for words in ("zzyzx quux", "vwvw jjj") for index in range(5)]
    found = official_bert.select_to_label([*known, *unknown], 2, labelled)
    assert sorted(row["text"][:4] for row in found) == ["vwvw", "zzyz"]
    found = official_bert.select_to_label(known, 3)
    assert sorted(row["row"] // 20 for row in found) == [0, 1, 2]
    found = official_bert.select_to_label([labelled[0]["text"].upper(), "", "a", "A "], 5, labelled)
    assert [row["row"] for row in found] == [2]
    monkeypatch.setattr(labelling, "_MOST_UNLABELLED", 12)
    found = official_bert.select_to_label(known, 60)
    assert len(found) == 12 and {row["row"] // 20 for row in found} == {0, 1, 2}


def test_a_trained_model_chooses_rows_by_its_own_head(trained, tmp_path, eager_steps):
    sample, texts = trained(SingleLabel), [[f"{word} {i}"] for i, word in enumerate((GOOD, BAD))]
    flags = {"unlabeled_file": write_table(tmp_path / "a.csv", ["Review"], texts)}
    flags |= {"init_checkpoint": sample.output_dir, "output_dir": tmp_path}
    run("run_classifier", num_to_label=2, **flags)
    found = read_table(tmp_path / "to_label.csv")
    expected = [
        max(a["probabilities"].values()) for a in sample.model([r["Review"] for r in found])
    ]
    assert [float(row["confidence"]) for row in found] == pytest.approx(sorted(expected), abs=1e-5)


def test_too_few_rows_and_other_columns_are_named(tmp_path):
    flags = {"train_file": write_rows(tmp_path / "a.csv", rows_of(9)), "output_dir": tmp_path}
    assert "a.csv has too few rows" in refusal("run_classifier", "--do_audit", **flags)
    rows = [{"id": i, "subject": f"on {i} things", "note": f"some {i} words"} for i in range(9)]
    flags |= {"unlabeled_file": write_rows(tmp_path / "new.csv", rows), "num_to_label": 2}
    message = refusal("run_classifier", **flags)
    assert "new.csv" in message and "'subject', 'note'" in message and "'text'" in message
    write_rows(tmp_path / "new.csv", [{"id": row["id"], "note": row["note"]} for row in rows])
    assert "has no column 'text'" in run("run_classifier", **flags).err
