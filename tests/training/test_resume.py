"""A run in `output_dir`: continued, refused, stopped and damaged."""

import os
import shutil
import signal

import filelock
import numpy as np
import pytest
import tensorflow as tf

import official_bert
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.training.loop import Trainer
from tests.samples import write_config, write_sst2
from tests.support import MINI_BERT, call, read_results, refusal, run


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    dropout = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
    return {
        "init_checkpoint": MINI_BERT,
        "bert_config_file": write_config(folder / "config.json", num_hidden_layers=1, **dropout),
        "task_name": "SST-2",
        "data_dir": write_sst2(folder / "data"),
        "do_train": True,
        "train_batch_size": 8,
        "num_train_epochs": 2,
        "learning_rate": 1e-3,
        "save_checkpoints_steps": 2,
    }


@pytest.fixture(scope="module")
def unbroken(settings, tmp_path_factory):
    run("run_classifier", **settings, output_dir=(folder := tmp_path_factory.mktemp("unbroken")))
    return folder


@pytest.fixture
def flags(settings, tmp_path):
    return {**settings, "output_dir": tmp_path / "out"}


@pytest.fixture
def finished(flags, unbroken):
    return shutil.copytree(unbroken, flags["output_dir"])


def same_weights(first, second, step=16):
    ours, theirs = (Bundle(f"{folder}/model.ckpt-{step}") for folder in (first, second))
    return all(np.array_equal(ours.read(name), theirs.read(name)) for name in ours.shapes)


def after_step(monkeypatch, step, action):
    original = Trainer.run

    def run_and_act(trainer, *args, **kwargs):
        outcome = original(trainer, *args, **kwargs)
        if trainer.step == step:
            action(trainer)
        return outcome

    monkeypatch.setattr(Trainer, "run", run_and_act)


def test_the_folder_holds_five_checkpoints_of_weights_only(unbroken):
    steps = sorted(int(path.stem.split("-")[1]) for path in unbroken.glob("model.ckpt-*.index"))
    assert steps == [8, 10, 12, 14, 16]
    assert tf.train.latest_checkpoint(unbroken) == f"{unbroken}/model.ckpt-16"
    assert not any("adam" in name for name in Bundle(f"{unbroken}/model.ckpt-16").shapes)
    assert "output_weights/adam_m" in Bundle(f"{unbroken}/resume/state-16").shapes


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_same_command_ends_as_an_unbroken_run(
    flags, unbroken, monkeypatch, number
):
    after_step(monkeypatch, 6, lambda _: os.kill(os.getpid(), number))
    stopped = call("run_classifier", **flags)
    assert stopped.status == 128 + number and "saved at step 7" in stopped.err
    assert "Continuing from step 7" in run("run_classifier", **flags).out
    assert same_weights(flags["output_dir"], unbroken)


def test_a_damaged_newest_state_falls_back_to_the_one_before(flags, finished, unbroken):
    data = finished / "resume" / "state-16.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:-2000] + bytes(2000))
    (finished / "model.ckpt-16.index").write_bytes(b"")
    result = run("run_classifier", **flags)
    assert "state-16 is damaged" in result.err and "Continuing from step 14" in result.out
    assert same_weights(finished, unbroken)


def test_evaluation_falls_back_from_a_damaged_model(flags, finished):
    (finished / "model.ckpt-16.data-00000-of-00001").write_bytes(b"")
    result = run("run_classifier", "--do_eval", data_dir=flags["data_dir"], output_dir=finished)
    assert "model.ckpt-16 is damaged" in result.err
    assert read_results(finished)["global_step"] == 14


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 2e-3}, "learning_rate was 0.001, now 0.002"),
        ({"max_seq_length": 64}, "max_seq_length was 128, now 64"),
        ({"num_train_epochs": 1}, "number of steps was 16, now 8"),
    ],
)
def test_other_settings_are_refused(flags, finished, unbroken, change, message):
    error = refusal("run_classifier", **flags | change)
    assert message in error and "--overwrite_output_dir" in error
    assert same_weights(finished, unbroken)


def test_other_data_is_refused(flags, finished, tmp_path):
    flags["data_dir"] = write_sst2(tmp_path / "other", seed=1)
    assert "the training data differs" in refusal("run_classifier", **flags)


def test_more_epochs_continue_the_run(flags, finished):
    assert "Continuing from step 16" in run("run_classifier", **flags | {"num_train_epochs": 3}).out
    assert tf.train.latest_checkpoint(finished) == f"{finished}/model.ckpt-24"


def test_overwriting_starts_afresh_and_the_seed_matters(flags, finished, unbroken):
    result = run("run_classifier", "--overwrite_output_dir", **flags, seed=1)
    assert "Continuing" not in result.out and not same_weights(finished, unbroken)


def test_two_runs_cannot_share_a_folder(flags, finished):
    with filelock.FileLock(finished / "resume" / "lock"):
        assert "Another run is training" in refusal(
            "run_classifier", "--overwrite_output_dir", **flags
        )
    assert (finished / "model.ckpt-16.index").exists()


def test_a_loss_that_is_not_finite_stops_and_keeps_the_last_good_state(flags, monkeypatch):
    after_step(monkeypatch, 5, lambda trainer: trainer.network.head.bias.assign([np.inf, 0]))
    assert "not finite at step 6" in refusal("run_classifier", **flags)
    newest = Bundle(tf.train.latest_checkpoint(flags["output_dir"]))
    assert newest.read("global_step") == 4 and np.isfinite(newest.read("output_bias")).all()


def test_a_full_disk_stops_and_keeps_the_last_good_state(flags, unbroken, monkeypatch):
    def no_space(**_):
        raise tf.errors.ResourceExhaustedError(None, None, "state; No space left on device")

    with monkeypatch.context() as patch:
        after_step(patch, 6, lambda _: patch.setattr(tf.raw_ops, "SaveV2", no_space))
        assert "No space left on device. Earlier" in refusal("run_classifier", **flags)
    assert "Continuing from step 4" in run("run_classifier", **flags).out
    assert same_weights(flags["output_dir"], unbroken)


def test_running_out_of_memory_names_the_flags_that_help(flags, monkeypatch):
    def allocate(*_, **__):
        tf.zeros([1 << 25, 1 << 25])

    monkeypatch.setattr(Trainer, "run", allocate)
    error = refusal("run_classifier", **flags)
    assert all(f in error for f in ("--gradient_accumulation_steps", "--recompute_act", "--dtype"))


def test_early_stopping_ends_with_the_best_weights_and_stays_ended(flags, monkeypatch):
    after_step(monkeypatch, 7, lambda trainer: trainer.network.head.bias.assign([9.0, 0]))
    flags |= {"eval_steps": 3, "early_stopping_patience": 2, "best_metric": "eval_loss"}
    result, folder = run("run_classifier", "--do_eval", **flags), flags["output_dir"]
    assert "Stopped early" in result.out
    scores = read_results(folder)
    assert scores["global_step"] in (3, 6) and scores["eval_loss"] < 1
    assert tf.train.latest_checkpoint(folder) == f"{folder}/model.ckpt-{scores['global_step']:.0f}"
    assert "already ended" in run("run_classifier", "--do_eval", **flags).out
    assert read_results(folder) == scores
    run("run_classifier", "--do_eval", data_dir=flags["data_dir"], output_dir=folder)
    assert read_results(folder) == scores


def test_an_unknown_metric_is_refused_before_training(flags):
    assert "eval_accuracy" in refusal("run_classifier", **flags, best_metric="acc")
    assert not flags["output_dir"].exists()


def test_the_best_step_is_remembered_over_an_interruption(flags, monkeypatch):
    def spoil_then_stop(trainer):
        trainer.network.head.bias.assign([9.0, 0])
        os.kill(os.getpid(), signal.SIGTERM)

    after_step(monkeypatch, 7, spoil_then_stop)
    flags |= {"eval_steps": 3, "best_metric": "eval_loss", "do_eval": True}
    stopped = call("run_classifier", "--overwrite_output_dir", **flags)
    assert "to go on. Drop --overwrite_output_dir first" in stopped.err
    best = tf.train.latest_checkpoint(flags["output_dir"])
    assert "Continuing from step 8" in run("run_classifier", **flags).out
    assert best.endswith(f"-{read_results(flags['output_dir'])['global_step']:.0f}")


def test_keeping_the_best_refuses_another_dev_file(flags):
    data, _ = flags.pop("data_dir"), flags.pop("task_name")
    flags |= {"train_file": data / "train.tsv", "keep_best": True, "num_train_epochs": 0.5}
    run("run_classifier", **flags, eval_file=data / "dev.tsv")
    assert "dev data differs" in refusal("run_classifier", **flags, eval_file=data / "train.tsv")


def test_a_finished_2018_run_is_not_taken_for_a_shorter_one(flags, unbroken):
    flags["output_dir"].mkdir()
    for file in (unbroken / "resume").glob("state-16.*"):  # weights, slots and step, as in 2018
        shutil.copy(file, flags["output_dir"] / file.name.replace("state", "model.ckpt"))
    error = refusal("run_classifier", **flags | {"num_train_epochs": 1})
    assert "from the 2018 release, at step 16" in error


def test_training_into_the_released_models_folder_leaves_that_model_usable(flags, monkeypatch):
    folder = shutil.copytree(MINI_BERT, flags["output_dir"])
    monkeypatch.setenv("HOME", str(flags["data_dir"]))
    flags |= {"init_checkpoint": folder / "bert_model.ckpt", "data_dir": "~"}
    run("run_classifier", **flags | {"num_train_epochs": 0.25})
    assert official_bert.load(folder).task == "classification"
    assert official_bert.load(folder / "bert_model.ckpt").task == "pretraining"


def test_an_input_that_the_run_would_replace_is_refused(tmp_path):
    (corrected := tmp_path / "predictions.conll").write_text("word O\n")
    flags = {"init_checkpoint": MINI_BERT, "train_file": corrected, "output_dir": tmp_path}
    assert "would be overwritten" in refusal("run_tagger", "--do_train", **flags)
