"""`run_classifier.py` from end to end."""

import json
import shutil

import numpy as np
import pytest

import official_bert
from official_bert.io import sources
from tests.samples import write_config, write_sst2
from tests.support import FIXTURES, MINI_BERT, read_results, refusal, run
from tests.tasks.classification.sample import (
    BAD,
    FILLER,
    GOOD,
    SAMPLES,
    MultiLabel,
    Regression,
    SingleLabel,
    read_table,
    write_table,
)

every_kind = pytest.mark.parametrize("kind", SAMPLES)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """Flags that train one layer from random weights, which is quick to trace."""
    path = tmp_path_factory.mktemp("model") / "config.json"
    config = write_config(path, num_hidden_layers=1, initializer_range=0.1)
    model = {"bert_config_file": config, "vocab_file": MINI_BERT / "vocab.txt"}
    return {**model, "do_train": True, "learning_rate": 1e-3, "max_seq_length": 12}


@every_kind
def test_each_kind_is_found_and_reported(trained, kind):
    sample = trained(kind)
    assert sample.model.task == kind.task
    assert "rows are held out" in sample.result.out
    page = (sample.output_dir / "report.html").read_text(encoding="utf-8")
    assert f'aria-label="{kind.metric}"' in page
    assert ("Confusion matrix" in page) == (kind is SingleLabel)


def test_scores_come_back_in_the_user_s_units(trained):
    rows = read_table(trained(Regression).output_dir / "predictions.csv")
    assert float(rows[0]["prediction"]) == pytest.approx(250_000, rel=0.05)


@every_kind
def test_predictions_keep_the_rows_ids_and_give_a_confidence(trained, kind):
    folder = trained(kind).output_dir
    written = np.loadtxt(folder / "test_results.tsv", ndmin=2)
    rows = read_table(folder / "predictions.csv")
    assert [row["id"] for row in rows] == [str(index) for index in range(len(written))]
    if kind is not Regression:
        least_sure = np.maximum(written, 1 - written).min(axis=1)
        expected = written.max(axis=1) if kind is SingleLabel else least_sure
        np.testing.assert_allclose([float(row["confidence"]) for row in rows], expected, atol=1e-4)


@every_kind
def test_held_out_rows_can_be_scored_again(trained, tmp_path, kind):
    folder = shutil.copytree(trained(kind).output_dir, tmp_path / "moved")
    before = read_results(folder)
    run("run_classifier", "--do_eval", output_dir=folder)
    assert read_results(folder) == pytest.approx(before, rel=1e-5)


def test_without_windows_the_loss_of_text_is_reported(trained, tmp_path):
    sample = trained(SingleLabel)
    flags = {"init_checkpoint": sample.output_dir, "eval_file": sample.files["train_file"]}
    result = run("run_classifier", "--do_eval", "--doc_stride=0", **flags, output_dir=tmp_path)
    assert "400 of 400 texts (100.0%) were truncated" in result.err
    assert "--doc_stride=6" in result.err
    assert read_results(tmp_path)["eval_accuracy"] < 0.65


def test_a_file_with_no_header_gets_a_row_for_each_row(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_ROWS_PER_CHUNK", 3)
    folder = trained(MultiLabel).output_dir
    lines = [f"{FILLER[0]} {FILLER[1]} {word}" for word in [GOOD, BAD, BAD, GOOD] * 2] + ["=1+1"]
    (path := tmp_path / "new.txt").write_text("\n".join(lines))
    flags = {"init_checkpoint": folder, "predict_file": path, "output_dir": tmp_path}
    run("run_classifier", "--do_predict", **flags)
    rows = read_table(tmp_path / "predictions.csv")
    assert [row["1"] for row in rows] == [*lines[:-1], "'=1+1"]
    assert [row["prediction"] for row in rows[:-1]] == [line.split()[-1] for line in lines[:-1]]


def test_export_needs_no_data(trained, tmp_path):
    model = trained(SingleLabel).output_dir
    run("run_classifier", output_dir=model, export_dir=tmp_path)
    exported = json.loads((tmp_path / "1/assets.extra/official_bert.json").read_text())
    assert exported == json.loads((model / "official_bert.json").read_text())
    assert (exported["labels"], exported["text_column"]) == (sorted([GOOD, BAD]), "Review")


def test_a_model_from_transformers_labels_a_table(tmp_path):
    model = FIXTURES / "transformers/classifier"
    path = write_table(tmp_path / "a.csv", ["text", "prediction"], [(GOOD, "kept")])
    flags = {"init_checkpoint": model, "predict_file": path, "max_seq_length": 12}
    run("run_classifier", "--do_predict", **flags, output_dir=tmp_path)
    row = read_table(tmp_path / "predictions.csv")[0]
    assert row["prediction"] == "kept"
    assert row["prediction_2"] == official_bert.load(model)(GOOD)["label"]


@pytest.mark.slow
def test_class_weights_move_a_lopsided_model(training, tmp_path):
    """One text says nothing, and another is the rare class a third of the time."""
    rows = [(GOOD, "common")] * 340 + [(BAD, "common")] * 40 + [(BAD, "rare")] * 20
    path = write_table(tmp_path / "a.csv", ["text", "label"], rows)
    flags = {**training, "train_file": path, "eval_file": path, "num_train_epochs": 8}
    result = run("run_classifier", "--do_eval", **flags, output_dir=tmp_path / "plain")
    assert "Every dev prediction is the class 'common'" in result.err
    assert "400 of the 400 dev texts are among the training texts" in result.err
    plain = read_results(tmp_path / "plain")
    assert [plain[key] for key in ("eval_accuracy", "eval_f1", "eval_mcc")] == [0.95, 0, 0]
    flags["class_weights"] = "balanced"
    assert "class_weights" in refusal("run_classifier", **flags, output_dir=tmp_path / "plain")
    run("run_classifier", "--do_eval", **flags, output_dir=tmp_path / "weighted")
    assert read_results(tmp_path / "weighted")["eval_f1"] == 0.5


@pytest.mark.slow
def test_glue_rows_sorted_by_label_on_two_replicas(training, tmp_path):
    """No set is a multiple of the batch size or of the replicas."""
    data = write_sst2(tmp_path / "data", count=401)
    header, *lines = (data / "train.tsv").read_text().splitlines()
    (data / "train.tsv").write_text("\n".join([header, *sorted(lines, key=lambda row: row[-1])]))
    dev = [line.split("\t") for line in (data / "dev.tsv").read_text().splitlines()[1:]]
    (data / "test.tsv").write_text("".join(f"{i}\t{row[0]}\n" for i, row in enumerate(dev)))
    run(
        "run_classifier",
        *("--do_eval", "--do_predict", "--task_name=SST-2", "--distribution_strategy=mirrored"),
        *("--eval_batch_size=8", "--predict_batch_size=8", "--num_train_epochs=8"),
        **training,
        data_dir=data,
        output_dir=(out := tmp_path / "out"),
    )
    right = np.loadtxt(out / "test_results.tsv").argmax(axis=1) == [int(row[1]) for row in dev]
    scores = read_results(out)
    assert scores["eval_accuracy"] == pytest.approx(right.mean())
    assert right.mean() > 0.95
    assert sorted(scores) == [
        "eval_accuracy",
        "eval_f1",
        "eval_loss",
        "eval_mcc",
        "global_step",
        "loss",
    ]
    assert "Classification: SST-2" in (out / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flag", "content", "message"),
    [
        ("eval_file", "text,label\nx,a\ny,c\n", "bad.csv, line 3: the label 'c' was not seen"),
        ("predict_file", "id,text\n" + "1,x\n" * 600 + "2\n", "bad.csv, line 602: 1 column"),
        ("train_file", "text,label\nx,a\ny,b\n", "too few rows to hold any out"),
    ],
    ids=["unseen label", "short row", "too small"],
)
def test_a_bad_file_is_refused_before_training(training, tmp_path, flag, content, message):
    good = write_table(tmp_path / "a.csv", ["text", "label"], [(GOOD, "a"), (BAD, "b")] * 40)
    (bad := tmp_path / "bad.csv").write_text(content)
    flags = {**training, "train_file": good, "predict_file": good, flag: bad}
    out = tmp_path / "out"
    assert message in refusal(
        "run_classifier", "--do_eval", "--do_predict", **flags, output_dir=out
    )
    assert not out.exists()


def test_an_input_is_never_overwritten(training, tmp_path):
    path = write_table(tmp_path / "predictions.csv", ["text", "label"], [(GOOD, "a"), (BAD, "b")])
    error = refusal("run_classifier", **training, train_file=path, output_dir=tmp_path)
    assert "would be overwritten" in error
    assert len(read_table(path)) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--do_train", "needs --train_file"),
        ("--do_predict", "needs --predict_file"),
        ("--do_train --task_name=MRPC", "Missing --data_dir"),
        ("--do_train --task_name=MRPC --train_file=a", "are for GLUE and XNLI"),
        ("--do_train --train_file=a --text_b_column=b", "needs --text_column"),
        ("--do_train --train_file=missing.csv", "missing.csv does not exist"),
        ("--do_predict --predict_file=a", "no trained head"),
    ],
)
def test_flags_that_do_not_fit(tmp_path, arguments, message):
    flags = {"init_checkpoint": MINI_BERT, "output_dir": tmp_path}
    assert message in refusal("run_classifier", *arguments.split(), **flags)
