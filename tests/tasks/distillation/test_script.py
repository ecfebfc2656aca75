import dataclasses
import json
import shutil

import numpy as np
import pytest

import official_bert
from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.checkpoints.metadata import Metadata
from official_bert.errors import BertError
from official_bert.modeling.layers import named_weights
from official_bert.tasks.classification.head import Classification
from official_bert.tasks.distillation import labels
from official_bert.tasks.distillation import student as comparison
from official_bert.tasks.distillation.cache import CachedPredictor, LogitCache
from official_bert.training.hardware import Hardware
from official_bert.training.run import Run
from tests.samples import (
    MINI,
    WORDS,
    mini_bert,
    random_examples,
    write_config,
    write_pretraining_records,
    write_sst2,
)
from tests.support import MINI_BERT, read_results, refusal, run
from tests.task_support import write_json_lines
from tests.tasks.sample import weights_in

SCRIPT = "run_distillation"
NARROW = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
TEXTS = [f"{first} {second}" for first in WORDS[:8] for second in WORDS[8:13]]


def write_teacher(folder, biases, **known):
    """The mini model with a head that answers `biases`, whatever the text."""
    task = Classification(mini_bert(), 24, len(biases))
    MINI.load_into(task, ("output_",))
    task.head.matrix.assign(np.zeros(task.head.matrix.shape))
    task.head.bias.assign(np.float32(biases))
    stored = ModelFolder(str(folder))
    stored.describe(MINI.config, MINI.vocabulary, Metadata(max_seq_length=24, **known))
    stored.save_weights(named_weights(task), 1)
    return folder


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """Its labels are not in sorted order, and it always says good."""
    folder = tmp_path_factory.mktemp("teacher")
    return write_teacher(folder, [3, 0, -3], task="classification", labels=["good", "bad", "so-so"])


@pytest.fixture
def flags(teacher, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS) + "\n\n")
    return {
        "teacher_checkpoint": teacher,
        "bert_config_file": write_config(tmp_path / "config.json", **NARROW),
        "unlabeled_file": tmp_path / "texts.txt",
        "do_train": True,
        "train_batch_size": 8,
        "num_train_steps": 40,
        "learning_rate": 2e-2,
        "output_dir": tmp_path / "out",
    }


def table(path, labels):
    rows = [{"text": text, "label": label} for text, label in zip(TEXTS, labels, strict=False)]
    return write_json_lines(path, rows)


@pytest.mark.slow
def test_a_student_takes_the_teachers_labels_and_ends_side_by_side(flags, tmp_path, timed):
    train = table(tmp_path / "train.jsonl", ["Good"] * 4)
    dev = table(tmp_path / "dev.jsonl", ["good", "good", "good", "bad"])
    result = run(SCRIPT, "--do_eval", **flags, train_file=train, eval_file=dev)
    folder, scores = flags["output_dir"], read_results(flags["output_dir"])
    assert scores["eval_accuracy"] == scores["teacher_eval_accuracy"] == 0.75
    assert scores["agreement"] == 1
    lines = (folder / "comparison.txt").read_text().splitlines()
    assert all(line in result.out for line in lines)
    rows = {line[:17].strip(): line[17:].replace(",", "").split() for line in lines}
    sizes = [
        sum(value.size for value in weights_in(model).values()) - 1  # global_step
        for model in (flags["teacher_checkpoint"], folder)
    ]
    assert [*map(int, rows["parameters"][:2])] == sizes and sizes[1] < sizes[0] / 2
    assert all(float(speed) > 0 for speed in rows["examples a second"])
    student = official_bert.load(folder)
    assert student.labels == ["good", "bad", "so-so"] and student.max_seq_length == 24
    assert student(TEXTS[9])["label"] == "good"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("known", "biases"),
    [
        ({"task": "multi_label", "labels": ["b", "a"]}, [1, -2]),
        ({"task": "regression", "score_mean": 100.0, "score_scale": 20.0}, [0.5]),
    ],
    ids=["several labels", "scores"],
)
def test_other_heads_learn_with_no_labels_at_all(flags, tmp_path, known, biases):
    flags["teacher_checkpoint"] = write_teacher(tmp_path / "teacher", biases, **known)
    result = run(SCRIPT, "--do_eval", **flags)
    assert "4 texts are held out" in result.out
    assert read_results(flags["output_dir"]).keys() == {"agreement", "global_step"}
    answer = official_bert.load(flags["output_dir"])(TEXTS[3])
    if "labels" in known:
        assert answer["labels"] == ["b"]
        assert answer["probabilities"] == pytest.approx({"b": 0.731, "a": 0.119}, abs=0.05)
    else:
        assert answer == pytest.approx(110, abs=2)


@pytest.fixture
def sorted_student(tmp_path):
    """It answers as the teacher does, but lists the labels in another order."""
    known = {"task": "classification", "labels": ["bad", "good", "so-so"]}
    return write_teacher(tmp_path / "student", [0, 3, -3], **known)


def test_a_student_with_its_labels_in_another_order_is_compared_by_name(
    teacher, sorted_student, tmp_path
):
    dev = table(tmp_path / "dev.jsonl", ["good", "bad", "good", "good"])
    run(SCRIPT, "--do_eval", teacher_checkpoint=teacher, eval_file=dev, output_dir=sorted_student)
    scores = read_results(sorted_student)
    assert scores["teacher_eval_accuracy"] == 0.75 and scores["agreement"] == 1
    assert scores["teacher_eval_loss"] == pytest.approx(scores["eval_loss"])


@pytest.mark.parametrize(
    ("cells", "renamed", "names", "ids", "biases"),
    [
        (["so-so", "bad"], "", ["good", "bad", "so-so"], [2, 1], [3, 0, -3]),
        (["2", "0"], "", ["0", "1", "2"], [2, 0], [3, 0, -3]),
        (["y", "x"], "z,y,x", ["z", "y", "x"], [1, 2], [3, 0, -3]),
    ],
    ids=["by name", "by number", "renamed"],
)
def test_training_uses_the_teachers_order(
    flags, sorted_student, tmp_path, monkeypatch, cells, renamed, names, ids, biases
):
    def look(started, records):
        started.task.training_set(records, started.network)
        examples = started.task._train_set
        assert started.model.metadata.labels == names
        assert examples.targets["labels"][:2].tolist() == ids
        assert examples.targets["is_labelled"].tolist() == [1, 1] + [0] * len(TEXTS)
        assert started.network.student.head.bias.numpy().tolist() == biases
        raise BertError("seen")

    monkeypatch.setattr(Run, "_train", look)
    flags |= {"bert_config_file": "", "init_checkpoint": sorted_student, "teacher_labels": renamed}
    assert "seen" in refusal(SCRIPT, **flags, train_file=table(tmp_path / "train.jsonl", cells))


def test_a_head_for_other_labels_is_not_taken_by_position(flags, tmp_path, monkeypatch):
    def look(started, records):
        raise BertError(str(started.network.student.head.bias.numpy().tolist()))

    monkeypatch.setattr(Run, "_train", look)
    known = {"task": "classification", "labels": ["awful", "good", "fine"]}
    student = write_teacher(tmp_path / "student", [1, 2, 3], **known)
    flags |= {"bert_config_file": "", "init_checkpoint": student}
    assert "[2.0, 0.0, 0.0]" in refusal(SCRIPT, **flags)


def test_a_student_fits_its_teacher_whatever_the_config_and_label_names(
    flags, tmp_path, monkeypatch
):
    def look(started, records):
        started.task.training_set(records, task := started.network)
        raise BertError(f"{task.bert.config.vocab_size} {task.student.head.bias.numpy().tolist()}")

    monkeypatch.setattr(Run, "_train", look)
    flags["bert_config_file"] = write_config(tmp_path / "few.json", **NARROW, vocab_size=9)
    assert "1500 [0.0, 0.0, 0.0]" in refusal(SCRIPT, **flags)
    flags |= {"bert_config_file": "", "teacher_labels": "bad,good,so-so"}
    assert "1500 [3.0, 0.0, -3.0]" in refusal(SCRIPT, **flags)


def stage(name, tmp_path):
    """Flags for a short run that has the teacher in its steps."""
    common = {"do_train": True, "train_batch_size": 7, "num_train_steps": 4, "learning_rate": 1e-3}
    if name == "distilbert on records":
        records = write_pretraining_records(tmp_path / "records")
        return common | {"teacher_checkpoint": MINI_BERT, "input_file": records}
    teacher = write_teacher(tmp_path / "teacher", [1, -1], task="classification", labels=["n", "p"])
    data = {"task_name": "SST-2", "data_dir": write_sst2(tmp_path / "data", 20)}
    return common | data | {"teacher_checkpoint": teacher, "recipe": "tinybert"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distilbert on records", "tinybert on a task"])
def test_a_run_leaves_the_teacher_alone_and_keeps_its_temperature(
    name, tmp_path, monkeypatch, eager_steps
):
    flags = stage(name, tmp_path) | {"save_checkpoints_steps": 2}
    flags["bert_config_file"] = write_config(tmp_path / "config.json", **NARROW)
    teachers, build = [], comparison.load_network
    monkeypatch.setattr(
        comparison, "load_network", lambda *a: teachers.append(build(*a)) or teachers[-1]
    )
    one, broken = tmp_path / "one", tmp_path / "broken"

    run(SCRIPT, **flags, output_dir=one)
    stored, student = weights_in(flags["teacher_checkpoint"]), weights_in(one)
    assert all(np.array_equal(stored[n], w) for n, w in named_weights(teachers[0]).items())
    state = Bundle(f"{one}/resume/state-4").shapes
    assert state["distillation/hidden_projection/kernel/adam_m"] == (16, 32)
    assert all(32 not in shape for n, shape in state.items() if not n.startswith("distillation/"))
    assert ("distillation/hidden_projection/kernel" in student) == ("input_file" in flags)
    assert np.abs(student["bert/encoder/layer_0/output/dense/bias"]).max() > 1e-3

    shutil.copytree(one, broken, ignore=shutil.ignore_patterns("*-4.*"))  # as if killed at step 3
    assert "temperature was" in refusal(SCRIPT, **flags, output_dir=broken, temperature=5)


@pytest.mark.slow
def test_the_default_student_is_half_the_teacher_and_is_scored_beside_it(tmp_path):
    flags = stage("distilbert on records", tmp_path) | {"learning_rate": 0, "num_train_steps": 1}
    run(SCRIPT, "--do_eval", **flags, output_dir=(folder := tmp_path / "out"))
    student, scores = weights_in(folder), read_results(folder)
    del student["global_step"]
    assert all(np.array_equal(MINI.weights.read(name), value) for name, value in student.items())
    assert "cls/predictions/output_bias" in student and not any("layer_1" in n for n in student)
    parts = 5 * scores["soft_target_loss"] + 2 * scores["masked_lm_loss"] + scores["cosine_loss"]
    assert scores["loss"] == pytest.approx(parts, rel=1e-5) and scores["soft_target_loss"] > 0
    assert scores["teacher_masked_lm_loss"] != scores["masked_lm_loss"]
    assert official_bert.load(folder).task == "pretraining"


@pytest.mark.slow
@pytest.mark.usefixtures("eager_steps")
def test_layers_alone_make_an_encoder_whose_projections_the_next_stage_takes(flags, tmp_path):
    first = flags | {"recipe": "tinybert", "soft_target_weight": 0, "num_train_steps": 2}
    run(SCRIPT, "--do_eval", **first)
    encoder = flags["output_dir"]
    assert {"attention_loss", "hidden_state_loss", "embedding_loss"} < read_results(encoder).keys()
    assert official_bert.load(encoder).embed("the").shape == (16,)
    assert "output_weights" not in weights_in(encoder)
    assert "distillation/embedding_projection/kernel" in weights_in(encoder)
    other = write_teacher(tmp_path / "other", [3, 0, -2], task="classification", labels=[*"abc"])
    message = refusal(SCRIPT, "--do_eval", **first | {"teacher_checkpoint": other})
    assert "the teacher_checkpoint differs" in message


def test_the_teacher_predicts_each_text_once(tmp_path, caplog):
    task, examples, asked = Classification(mini_bert(), 24, 3), random_examples(9), []

    def logits(indices, key="teacher"):
        cache = LogitCache(str(tmp_path), key, 3)
        predictor = CachedPredictor(task, Hardware(), None, cache, [2, 0, 1])
        predictor.predict = lambda some, _: asked.append(len(some)) or {"logits": answers(some)}
        return predictor(examples.take(np.array(indices)))["logits"]

    def answers(some):
        return np.float32(np.add.reduceat(some.token_ids, some.offsets[:-1])[:, None] * [1, 2, 3])

    expected = answers(examples)[:, [2, 0, 1]]
    for indices in ([0, 1, 1, 4], [4, 8, 0, 2], [8, 1]):
        assert np.array_equal(logits(indices), expected[indices])
    assert asked == [3, 2]
    logits([0], "another teacher")
    examples = dataclasses.replace(examples, segment_ids=1 - examples.segment_ids)
    logits([0])
    assert asked == [3, 2, 1, 1]
    for path in tmp_path.glob("v1-teacher/*.npz"):
        path.write_bytes(path.read_bytes()[:-40])
    assert np.array_equal(logits([0]), expected[[0]]) and asked[4:] == [1]
    assert "is damaged" in caplog.text


def test_a_teacher_whose_labels_are_in_another_order_is_noticed(caplog):
    truth = np.arange(120) % 3
    labels.warn_of_another_order("abc", truth, truth)
    assert not caplog.text
    labels.warn_of_another_order("abc", (truth + 1) % 3, truth)
    assert "--teacher_labels=c,a,b" in caplog.text


def test_refusals(flags, teacher, tmp_path):
    def refused(**changes):
        message = refusal(SCRIPT, **{k: v for k, v in (flags | changes).items() if v is not None})
        assert not flags["output_dir"].exists()
        return message

    assert "needs texts" in refused(unlabeled_file=None)
    assert "--unlabeled_file" in refused(input_file="records")
    assert "not both" in refused(num_train_epochs=2)
    assert "weight 0" in refused(soft_target_weight=0)
    assert "student's folder" in refused(output_dir=teacher)
    assert "must be a classifier" in refused(teacher_checkpoint=MINI_BERT)
    assert "has 3 labels" in refused(teacher_labels="a,b")
    assert "--teacher_labels" in refused(train_file=table(tmp_path / "a.jsonl", ["yes", "no"]))
    assert "line 2" in refused(train_file=table(tmp_path / "b.jsonl", ["good", "awful"]))
    assert "another task" in refused(task_name="SST-2", data_dir=write_sst2(tmp_path / "sst2"))
    records = write_pretraining_records(tmp_path / "records")
    assert "no masked-LM head" in refused(input_file=records, unlabeled_file=None)
    cased = shutil.copytree(teacher, tmp_path / "cased")
    known = json.loads((cased / "official_bert.json").read_text())
    (cased / "official_bert.json").write_text(json.dumps(known | {"do_lower_case": False}))
    assert "cut text differently" in refused(init_checkpoint=cased, bert_config_file=None)
    flags["unlabeled_file"].write_text("\n \n")
    assert "has no texts" in refused()
