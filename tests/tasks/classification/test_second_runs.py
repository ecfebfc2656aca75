"""What happens to a trained classifier: more training on other labels, and predictions."""

import shutil

import numpy as np
import pytest

import official_bert
from official_bert.io import files, sources
from official_bert.tasks.classification import task
from official_bert.training import saved_outputs
from official_bert.training.predictor import Predictor
from tests.export_support.session_loader import Session
from tests.support import call, refusal, run, untraced
from tests.tasks.classification.sample import BAD, GOOD, SingleLabel, read_table, write_table
from tests.tasks.sample import weights_in

NEW = "aaa"  # sorts first, so that no known label keeps its position


def continued(sample, folder, labels, *arguments):
    """The head, by label, after a step that changes nothing."""
    table = write_table(folder / "a.csv", ["text", "label"], [(GOOD, n) for n in labels * 2])
    flags = {"init_checkpoint": sample.output_dir, "train_file": table, "learning_rate": 0}
    flags |= {"train_batch_size": 2 * len(labels), "num_train_epochs": 1}
    with untraced():
        result = run("run_classifier", "--do_train", *arguments, **flags, output_dir=folder / "m")
    return head_of(folder / "m"), result.out + result.err


def head_of(folder):
    weights, labels = weights_in(folder), official_bert.load(folder).labels
    rows = np.c_[weights["output_weights"], weights["output_bias"]].tolist()
    return dict(zip(labels, rows, strict=True))


@pytest.mark.parametrize(
    ("labels", "arguments", "kept", "message"),
    [
        ([NEW, min(GOOD, BAD)], [], [min(GOOD, BAD)], f"dropped: {max(GOOD, BAD)}. To keep them"),
        ([NEW, GOOD, BAD], [], [GOOD, BAD], f"of 2 labels. New: {NEW}."),
        ([NEW, GOOD], ["--keep_labels"], [GOOD, BAD], f"of 2 labels. New: {NEW}."),
        ([NEW, "zzz"], [], [], "so the head is new"),
    ],
)
def test_head_rows_follow_label_names(trained, tmp_path, labels, arguments, kept, message):
    sample = trained(SingleLabel)
    before = head_of(sample.output_dir)
    after, shown = continued(sample, tmp_path, labels, *arguments)
    assert set(after) == {*labels, *kept}
    assert {n: row for n, row in after.items() if row in before.values()} == {
        name: before[name] for name in kept
    }
    assert message in shown


def predicting(sample, **flags):
    return {"output_dir": sample.output_dir, "predict_file": sample.files["predict_file"], **flags}


def test_predictions_go_elsewhere_and_a_second_run_there_is_refused(trained, tmp_path):
    sample = trained(SingleLabel)
    flags = predicting(sample, predict_dir=tmp_path, do_predict=True)
    with files.lock(str(tmp_path / saved_outputs.FOLDER), ""):
        assert "Another run is predicting" in refusal("run_classifier", **flags)
    before = {path: path.stat().st_mtime_ns for path in sample.output_dir.rglob("*")}
    run("run_classifier", **flags)
    assert before == {path: path.stat().st_mtime_ns for path in sample.output_dir.rglob("*")}
    assert sample.written(tmp_path) == sample.written(sample.output_dir)


def test_a_stopped_prediction_continues(trained, tmp_path, monkeypatch):
    sample, sizes, predict = trained(SingleLabel), [], Predictor.predict

    def stopping(predictor, examples, on_batch):
        sizes.append(len(examples))
        if len(sizes) == 3:
            raise KeyboardInterrupt
        return predict(predictor, examples, on_batch)

    monkeypatch.setattr(sources, "_ROWS_PER_CHUNK", 10)
    monkeypatch.setattr(Predictor, "predict", stopping)
    flags = predicting(sample, predict_dir=tmp_path, do_predict=True)
    assert call("run_classifier", **flags).status
    (tmp_path / ".predictions.csv.0a1b.partial").write_text("what a kill leaves")
    run("run_classifier", **flags)
    assert len(sizes) == 5 and sizes[3] == sizes[2]  # four chunks, of which one began twice
    assert {path.name for path in tmp_path.iterdir()} == {"predictions.csv", "test_results.tsv"}
    for ours, whole in zip(*map(sample.written, (tmp_path, sample.output_dir)), strict=True):
        assert ours["probabilities"] == pytest.approx(whole["probabilities"], abs=1e-5)


def test_confidence_fits_the_dev_set(trained):
    sample = trained(SingleLabel)
    assert "Calibrated on 40 dev rows" in sample.result.out
    confidences = [max(a["probabilities"].values()) for a in sample.model(sample.texts["text"][:8])]
    assert np.mean(confidences) == pytest.approx(41 / 42, abs=0.02)


def test_a_model_abstains_wherever_it_answers(trained, tmp_path):
    sample = trained(SingleLabel)
    confidences = np.array([row["confidence"] for row in sample.loaded(sample.model)])
    threshold = round(float(confidences.min() + confidences.max()) / 2, 4)
    expected = (confidences < threshold).tolist()
    folder = shutil.copytree(sample.output_dir, tmp_path / "model")
    flags = sample.training | {"abstain_below": threshold, "export_dir": tmp_path / "served"}
    sample.run("--do_predict", **flags, output_dir=folder)  # the run has ended, so it only stores
    assert np.array_equal(*(weights_in(f)["output_weights"] for f in (folder, sample.output_dir)))
    model = official_bert.load(folder)
    assert [a["label"] is None for a in model(**sample.texts)] == expected
    assert [r["prediction"] is None for r in official_bert.predict(model, sample.test)] == expected
    assert [r["prediction"] == "" for r in read_table(folder / "predictions.csv")] == expected
    served = Session(tmp_path / "served/1")(**sample.texts)["label"]
    assert [label == "" for label in served] == expected


def test_too_many_dev_rows_for_the_labels_are_refused(trained, monkeypatch):
    model, rows = trained(SingleLabel).model, [{"text": GOOD, "label": GOOD}] * 4
    monkeypatch.setattr(task, "_MOST_DEV_LOGITS", 7)
    with pytest.raises(official_bert.BertError, match="4 dev rows.* 2 labels the limit is 3"):
        official_bert.evaluate(model, rows)
