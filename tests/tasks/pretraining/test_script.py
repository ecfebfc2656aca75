import json
import shutil

import numpy as np
import pytest

import official_bert
from official_bert.checkpoints.formats.bundle import Bundle
from tests.samples import MINI, write_config, write_pretraining_records
from tests.support import MINI_BERT, read_results, refusal, run

TRAIN = {"do_train": True, "train_batch_size": 8, "num_train_steps": 2, "num_warmup_steps": 0}


@pytest.fixture
def flags(tmp_path):
    records = write_pretraining_records(tmp_path / "a.tfrecord")
    return {"init_checkpoint": MINI_BERT, "input_file": records, "output_dir": tmp_path / "out"}


@pytest.mark.slow
def test_a_model_from_scratch_learns_and_is_self_contained(flags):
    del flags["init_checkpoint"]
    files = {
        "bert_config_file": MINI_BERT / "bert_config.json",
        "vocab_file": MINI_BERT / "vocab.txt",
    }
    steps = {"num_train_steps": 60, "learning_rate": 5e-3, "eval_steps": 30}
    result = run("run_pretraining", "--do_eval", **flags, **files, **(TRAIN | steps))
    assert "Evaluating on the training files" in result.err and "--eval_file" in result.err
    assert "Evaluation at step 30" in result.out
    folder, scores = flags["output_dir"], read_results(flags["output_dir"])
    assert scores["masked_lm_loss"] < 3.5 and scores["global_step"] == 60  # 7.3 at the start
    assert Bundle(f"{folder}/model.ckpt-60").shapes == {**MINI.weights.shapes, "global_step": ()}
    assert json.loads((folder / "official_bert.json").read_text())["format_version"] == 1
    assert list(folder.glob("events.out.tfevents.*"))
    run("run_pretraining", "--do_eval", **flags)
    assert read_results(folder) == scores
    assert official_bert.load(folder)("the [MASK]")[0]["token"] in MINI.vocabulary.tokens[:20]


@pytest.mark.slow
@pytest.mark.usefixtures("eager_steps")
def test_masked_lm_only_records_leave_the_pair_head_alone(flags):
    write_pretraining_records(flags["input_file"], next_sentence=False)
    result = run("run_pretraining", "--do_eval", **flags, **(TRAIN | {"num_warmup_steps": 9}))
    assert "longer than the run" in result.err
    assert "next_sentence_loss" not in read_results(flags["output_dir"])
    trained, name = Bundle(f"{flags['output_dir']}/model.ckpt-2"), "bert/pooler/dense/kernel"
    np.testing.assert_array_equal(trained.read(name), MINI.weights.read(name))


@pytest.mark.slow
def test_a_head_that_was_never_trained_is_not_saved(flags, eager_steps):
    del flags["init_checkpoint"]
    folder = shutil.copytree(
        MINI_BERT, flags["output_dir"], ignore=shutil.ignore_patterns("*ckpt*")
    )
    write_pretraining_records(flags["input_file"], next_sentence=False)
    run("run_pretraining", **flags, **TRAIN, bert_config_file=folder / "bert_config.json")
    write_pretraining_records(flags["input_file"])
    assert "no trained head" in refusal("run_pretraining", "--do_eval", **flags)


@pytest.mark.slow
def test_a_longer_vocabulary_is_refused_or_grows_the_embeddings(flags, tmp_path, eager_steps):
    vocab = tmp_path / "longer.txt"
    vocab.write_text((MINI_BERT / "vocab.txt").read_text() + "kinase\nligand\n")
    flags |= TRAIN | {"vocab_file": vocab, "learning_rate": 0}
    assert "--grow_embeddings" in refusal("run_pretraining", **flags)
    run("run_pretraining", "--grow_embeddings", **flags)
    model = official_bert.load(flags["output_dir"])
    assert model.tokenizer.encode("ligand") == [1501]
    old = MINI.weights.read("bert/embeddings/word_embeddings")
    np.testing.assert_array_equal(model.encoder.embeddings.words.numpy()[:1500], old)
    assert model.encoder.config.vocab_size == 1502


def test_a_glob_that_matches_nothing_is_refused(flags, tmp_path):
    flags["input_file"] = tmp_path / "none-*"
    assert "none-* matches no file" in refusal("run_pretraining", **flags, **TRAIN)


def test_length_flags_must_agree_with_the_records(flags):
    error = refusal("run_pretraining", **flags, **TRAIN, max_seq_length=64)
    assert "a.tfrecord has max_seq_length 24" in error and "64" in error


def test_shards_of_two_lengths_are_refused(flags, tmp_path):
    write_pretraining_records(tmp_path / "b.tfrecord", length=16)
    error = refusal("run_pretraining", **flags | {"input_file": tmp_path / "*.tfrecord"}, **TRAIN)
    assert "b.tfrecord has length 16" in error and "a.tfrecord has length 24" in error


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9],
        lambda data: data[:3000] + b"??" + data[3002:],
        lambda _: b"text\n" * 9,
    ],
    ids=["cut short", "corrupt", "not records"],
)
def test_a_damaged_shard_is_named_before_training(flags, tmp_path, damage):
    (tmp_path / "b.tfrecord").write_bytes(damage(flags["input_file"].read_bytes()))
    error = refusal("run_pretraining", **flags | {"input_file": tmp_path / "*.tfrecord"}, **TRAIN)
    assert "b.tfrecord is cut short or damaged" in error
    assert not flags["output_dir"].exists()


def test_records_of_a_larger_vocabulary_are_refused(flags, tmp_path):
    del flags["init_checkpoint"]
    config = write_config(tmp_path / "small.json", vocab_size=100)
    error = refusal("run_pretraining", **flags, **TRAIN, bert_config_file=config)
    assert "a.tfrecord, record 1: input_ids" in error


@pytest.mark.slow
def test_urls_go_through_tensorflows_file_system(flags, eager_steps):
    import tensorflow as tf

    tf.io.gfile.makedirs("ram://pretraining")
    with tf.io.gfile.GFile("ram://pretraining/a.tfrecord", "wb") as stream:
        stream.write(flags["input_file"].read_bytes())
    run("run_pretraining", "--do_eval", **flags, **TRAIN)
    remote = {"input_file": "ram://pretraining/*.tfrecord", "output_dir": "ram://pretraining/out"}
    run("run_pretraining", **flags | remote, **TRAIN)
    assert "already ended" in run("run_pretraining", "--do_eval", **flags | remote, **TRAIN).out
    with tf.io.gfile.GFile("ram://pretraining/out/eval_results.txt") as stream:
        assert stream.read() == (flags["output_dir"] / "eval_results.txt").read_text()
