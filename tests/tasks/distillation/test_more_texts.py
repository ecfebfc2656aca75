"""Training on more texts than have labels: self-training, and TinyBERT's augmentation."""

import signal

import numpy as np
import pytest

import official_bert
from official_bert.checkpoints.source import open_model
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.distillation import augmentation
from official_bert.tasks.distillation.settings import DistillationSettings
from official_bert.training.hardware import Hardware
from official_bert.training.run import Run
from tests.samples import MINI, WORDS, write_config
from tests.support import MINI_BERT, call, read_results, refusal, run, untraced
from tests.task_support import write_json_lines
from tests.tasks.distillation.test_script import NARROW, write_teacher
from tests.tasks.sample import weights_in

PAIRS = [(first, second) for first in WORDS[:2] for second in WORDS[2:22]]


@pytest.fixture
def flags(tmp_path):
    rows = [{"remark": f"{first} {second}", "label": first} for first, second in PAIRS]
    pool = [{"id": 1, "remark": f"{a} {b} {b}"} for a, b in PAIRS]
    return {
        "bert_config_file": write_config(tmp_path / "config.json", **NARROW),
        "vocab_file": MINI_BERT / "vocab.txt",
        "train_file": write_json_lines(tmp_path / "train.jsonl", rows[::4]),
        "eval_file": write_json_lines(tmp_path / "dev.jsonl", rows[1::2]),
        "unlabeled_file": write_json_lines(tmp_path / "pool.jsonl", pool),
        "do_train": True,
        "do_eval": True,
        "max_seq_length": 8,
        "train_batch_size": 10,
        "num_train_epochs": 2,
        "learning_rate": 1e-2,
        "output_dir": tmp_path / "out",
    }


@pytest.mark.slow
def test_self_training_resumes_in_either_stage(flags, tmp_path, monkeypatch):
    folder = flags["output_dir"]
    with untraced():
        run("run_classifier", **flags | {"output_dir": tmp_path / "whole"})
        save, saves = Run._save, []

        def interrupted(self, trainer, *rest):
            save(self, trainer, *rest)
            saves.append(trainer.step)
            if trainer.step == 1:
                signal.raise_signal(signal.SIGINT)

        monkeypatch.setattr(Run, "_save", interrupted)
        statuses = [call("run_classifier", **flags, save_checkpoints_steps=1).status for _ in "abc"]
    assert statuses == [130, 130, 0]
    assert sorted(set(saves)) == [*range(1, 11)]  # the teacher has 10 rows, and the student 50
    whole, resumed, teacher = map(weights_in, (tmp_path / "whole", folder, folder / "teacher"))
    assert whole.keys() == teacher.keys() and all((whole[n] == resumed[n]).all() for n in whole)
    scores = read_results(folder)
    assert scores["teacher_eval_loss"] == read_results(folder / "teacher")["eval_loss"]
    assert scores["teacher_eval_loss"] != scores["eval_loss"]
    assert sorted(official_bert.load(folder).labels) == sorted(WORDS[:2])

    write_json_lines(flags["unlabeled_file"], [{"remark": "Other texts."}] * 40)
    assert "the training data differs" in refusal("run_classifier", **flags)
    plain = flags | {"output_dir": folder / "teacher"}
    assert "has no teacher" in refusal("run_classifier", **plain)


@pytest.mark.parametrize("content", ["id,note\n1,It is cold.\n", '{"user": "A. N. Other"}\n'])
def test_other_columns_are_refused_before_any_training(flags, tmp_path, content):
    (path := tmp_path / "other.csv").write_text(content)
    message = refusal("run_classifier", **flags | {"unlabeled_file": path})
    assert "other.csv has no column 'remark', where the training texts are" in message
    assert not flags["output_dir"].exists()


def test_replacements_are_the_masked_lm_s_likeliest_whole_words(tmp_path):
    settings = DistillationSettings.of({"output_dir": str(tmp_path), "augment_factor": 100})
    tokenizer, words = MINI.tokenizer(), [WORDS[0], "unbelievably", "1920", ",", WORDS[1], "isn't"]
    assert len(tokenizer.encode(words[1])) > 1
    rows = [Rows("", [(" ".join(words), WORDS[2]), ("", None)])]
    with untraced():
        copies = augmentation.Augmenter(settings, MINI, 24, Hardware()).copies(rows)
        assert copies.labels is None and copies.texts[100:] == [("", None)] * 100
        columns = np.array([text.split() for text, _ in copies.texts[:100]]).T
        changed = (columns != np.array(words)[:, None]).mean(axis=1)
        assert changed == pytest.approx([0.4, 0.4, 0, 0, 0.4, 0], abs=0.13)
        assert not changed[[2, 3, 5]].any() and len({b for _, b in copies.texts[:100]}) > 5
        (guess,) = official_bert.load(MINI_BERT)(
            " ".join([words[0], "[MASK]", *words[2:]]), top_k=60
        )
        likeliest = [word for word in guess["probabilities"] if word.isalpha()][:15]
        assert len(likeliest) == 15 and set(columns[1]) <= {words[1], *likeliest}
        again = augmentation.Augmenter(settings, MINI, 24, Hardware())
        again._predictor.predict = None  # everything is in the cache
        assert again.copies(rows).texts == copies.texts


@pytest.mark.slow
@pytest.mark.usefixtures("eager_steps")
def test_a_student_trains_on_the_copies_too(flags, tmp_path):
    teacher = write_teacher(tmp_path / "teacher", [1, 0], task="classification", labels=WORDS[:2])
    assert not open_model(teacher).has_masked_lm_head
    flags |= {"teacher_checkpoint": teacher, "augment_factor": 2, "num_train_epochs": 1}
    flags |= {"train_batch_size": 50}
    assert "Give one as --augment_checkpoint" in refusal("run_distillation", **flags)
    result = run("run_distillation", **flags, augment_checkpoint=MINI_BERT)
    assert "Made 100 copies of 50 texts" in result.out
    assert read_results(flags["output_dir"])["global_step"] == 3
