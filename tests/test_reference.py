"""The 2018 release's own commands, against what it wrote."""

import json
import shutil
import unicodedata

import numpy as np
import pytest

from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.checkpoints.source import open_model
from official_bert.modeling import BertModel
from official_bert.tasks.pretraining.head import Pretraining
from official_bert.tasks.pretraining.records import PretrainingRecords
from official_bert.tokenization import FullTokenizer
from official_bert.training.hardware import Hardware
from official_bert.training.loop import Trainer, TrainingOptions
from tests.support import REFERENCE, hub_file, needs_shared, read_records, read_results, run

pytestmark = needs_shared

CONFIG = "--bert_config_file=mini_bert/bert_config.json"
MODEL = ["--vocab_file=mini_bert/vocab.txt", CONFIG]
MINI = "--init_checkpoint=mini_bert/bert_model.ckpt"
MRPC = [*MODEL, "--task_name=MRPC", "--data_dir=classifier/data", "--max_seq_length=96"]
SQUAD = [*MODEL, "--max_seq_length=128", "--doc_stride=48", "--max_query_length=24"]
VERSION_FLAGS = {"squad_v1": [], "squad_v2": ["--version_2_with_negative=True"]}


@pytest.fixture(autouse=True)
def in_reference_folder(monkeypatch):
    monkeypatch.chdir(REFERENCE)


def read_json(path):
    with open(path) as stream:
        return json.load(stream)


def read_json_lines(path):
    with open(path) as stream:
        return [json.loads(line) for line in stream]


def assert_same_results(folder, expected_folder):
    ours, expected = read_results(folder), read_results(expected_folder)
    assert {key: ours[key] for key in expected} == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("name", ["uncased", "cased", "multilingual_cased"])
def test_token_ids(name):
    vocab_file = hub_file(f"google-bert/bert-base-{name.replace('_', '-')}", "vocab.txt")
    tokenizer = FullTokenizer(vocab_file, do_lower_case=name == "uncased")
    for case in read_json_lines(f"tokenizer/{name}.jsonl"):
        by_version = case.get("ids_by_unicode_version", {})
        allowed = [case["ids"], *by_version.values()]
        if unicodedata.unidata_version == "14.0.0":
            allowed = [by_version.get("14.0.0", case["ids"])]
        assert tokenizer.encode(case["text"]) in allowed, case["text"]
        assert tokenizer.encode_with_offsets(case["text"]).ids in allowed, case["text"]


def test_features(tmp_path):
    flags = ["--layers=-1,-2,0", "--max_seq_length=40", "--batch_size=5"]
    files = {"input_file": "extract_features/input.txt", "output_file": tmp_path / "out.jsonl"}
    run("extract_features", *MODEL, MINI, *flags, **files)
    ours, expected = map(read_json_lines, (files["output_file"], "extract_features/output.jsonl"))
    for line in expected:
        for feature in line["features"]:
            for layer in feature["layers"]:
                layer["values"] = pytest.approx(layer["values"], abs=2e-5)
    assert ours == expected


@pytest.mark.parametrize(("name", "batch", "steps"), [("plain", 1, 103), ("whole_word", 14, 7)])
def test_pretraining_losses(tmp_path, name, batch, steps):
    flags = {"eval_batch_size": batch, "max_eval_steps": steps, "output_dir": tmp_path}
    records = f"--input_file=pretraining/{name}.tfrecord"
    run("run_pretraining", CONFIG, MINI, records, "--do_eval=True", **flags)
    assert_same_results(tmp_path, f"pretraining/eval_{name}")
    assert read_results(tmp_path).keys() == read_results(f"pretraining/eval_{name}").keys()


@pytest.mark.slow
def test_classifier_training(tmp_path):
    flags = ["--train_batch_size=8", "--learning_rate=4e-4", "--num_train_epochs=6"]
    run(
        "run_classifier",
        *MRPC,
        MINI,
        "--do_train=True",
        "--do_eval=True",
        *flags,
        output_dir=tmp_path,
    )
    assert read_records(tmp_path / "train.tf_record") == read_records(
        "classifier/trained/train.tf_record"
    )
    assert read_results(tmp_path)["global_step"] == 48
    theirs = Bundle("classifier/trained/model.ckpt-48").shapes
    weights = {name: shape for name, shape in theirs.items() if "adam_" not in name}
    assert Bundle(f"{tmp_path}/model.ckpt-48").shapes == weights


def test_class_probabilities(tmp_path):
    trained = "--init_checkpoint=classifier/trained/model.ckpt-48"
    run(
        "run_classifier", *MRPC, trained, "--do_eval=True", "--do_predict=True", output_dir=tmp_path
    )
    assert_same_results(tmp_path, "classifier/expected")
    expected = np.loadtxt("classifier/expected/test_results.tsv")
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "test_results.tsv"), expected, atol=1e-5, rtol=0
    )
    for name in ("eval.tf_record", "predict.tf_record"):
        assert read_records(tmp_path / name) == read_records(f"classifier/expected/{name}")


@pytest.mark.slow
def test_a_2018_output_dir_is_evaluated_and_continued(tmp_path):
    folder = shutil.copytree("classifier/trained", tmp_path / "old", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    run("run_classifier", *MRPC, MINI, "--do_eval=True", output_dir=folder)
    assert_same_results(folder, "classifier/trained")
    # One more step, at a rate of zero: the weights stay, and the stored moments decay once.
    flags = {"train_batch_size": 8, "num_train_epochs": 6.125, "learning_rate": 0}
    run("run_classifier", *MRPC, MINI, "--do_train=True", output_dir=folder, **flags)
    old, new = Bundle("classifier/trained/model.ckpt-48"), Bundle(f"{folder}/resume/state-49")
    np.testing.assert_array_equal(new.read("output_weights"), old.read("output_weights"))
    moment = "bert/embeddings/position_embeddings/adam_v"
    assert np.all(new.read(moment) >= 0.9989 * old.read(moment))
    assert old.read(moment).max() > 0


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSION_FLAGS)
def test_squad_training_records(tmp_path, version):
    flags = {"train_file": f"{version}/train.json", "train_batch_size": 8, "num_train_epochs": 0.2}
    run(
        "run_squad",
        *SQUAD,
        MINI,
        *VERSION_FLAGS[version],
        "--do_train",
        output_dir=tmp_path,
        **flags,
    )
    expected = read_records(f"{version}/trained/train.tf_record")
    assert read_records(tmp_path / "train.tf_record") == expected


def predict(folder, version, checkpoint, *flags):
    files = {"predict_file": f"{version}/dev.json", "init_checkpoint": checkpoint}
    run(
        "run_squad",
        *SQUAD,
        *VERSION_FLAGS[version],
        "--do_predict=True",
        *flags,
        output_dir=folder,
        **files,
    )
    return read_json(folder / "predictions.json"), read_json(folder / "nbest_predictions.json")


def spaced_as_in_2018(answers):
    return {key: " ".join(text.split()) for key, text in answers.items()}


@pytest.mark.parametrize(("version", "step"), [("squad_v1", 420), ("squad_v2", 450)])
def test_squad_answers(tmp_path, version, step):
    answers, n_best = predict(tmp_path, version, f"{version}/trained/model.ckpt-{step}")
    expected = read_json(f"{version}/expected/predictions.json")
    assert list(spaced_as_in_2018(answers).items()) == list(expected.items())
    for key, entries in read_json(f"{version}/expected/nbest_predictions.json").items():
        for logit in ("start_logit", "end_logit"):
            assert n_best[key][0][logit] == pytest.approx(entries[0][logit], abs=1e-4)
    records = read_records(f"{version}/expected/eval.tf_record")
    assert read_records(tmp_path / "eval.tf_record") == records
    if version == "squad_v2":
        odds = read_json(f"{version}/expected/null_odds.json")
        assert read_json(tmp_path / "null_odds.json") == pytest.approx(odds, abs=1e-4)


def test_squad_short_lists(tmp_path):
    flags = ["--n_best_size=2", "--max_answer_length=3"]
    answers, _ = predict(tmp_path, "squad_v1", "squad_v1/trained", *flags)
    expected = read_json("squad_v1/expected_alt/predictions.json")
    assert spaced_as_in_2018(answers) == {k: "" if t == "empty" else t for k, t in expected.items()}


def test_squad_null_threshold(tmp_path):
    answers, _ = predict(
        tmp_path, "squad_v2", "squad_v2/trained", "--null_score_diff_threshold=-21.0"
    )
    assert spaced_as_in_2018(answers) == read_json("squad_v2/expected_alt/predictions.json")


@pytest.mark.slow
def test_optimizer_trajectory():
    expected, model = read_json("optimizer/trajectory.json"), open_model("mini_bert")
    task = Pretraining(BertModel(model.config), 128)
    model.load_into(task)
    trainer = Trainer(task, TrainingOptions(10, 3, batch_size=8, learning_rate=0.005), Hardware())
    batch = trainer.split(PretrainingRecords(["optimizer/batch.tfrecord"], 1500, 2).first(8))
    for step in expected["steps"]:
        assert float(trainer.optimizer.learning_rate) == pytest.approx(step["learning_rate"])
        outcome = trainer.run([batch])
        assert outcome.loss == pytest.approx(step["loss"], abs=5e-5)
        assert outcome.gradient_norm == pytest.approx(step["gradient_norm"], rel=1e-4)
    final, state = Bundle("optimizer/model.ckpt-10"), trainer.state()
    assert state.keys() == final.shapes.keys()
    for name, variable in state.items():
        np.testing.assert_allclose(
            variable.numpy(), final.read(name), atol=3e-5, rtol=0, err_msg=name
        )
