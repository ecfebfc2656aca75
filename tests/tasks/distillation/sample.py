"""Narrow students: of a classifier that has learnt its task, and of the mini model."""

from unittest import mock

import official_bert
from tests.samples import write_config
from tests.support import MINI_BERT
from tests.task_support import write_json_lines
from tests.tasks.classification.sample import BAD, GOOD, SingleLabel, filler
from tests.tasks.pretraining.sample import Pretraining

NARROW = {"hidden_size": 16, "num_attention_heads": 2, "initializer_range": 0.1}


class Student:
    task, script, config = "distillation", "run_distillation", NARROW


class DistillationOnATask(Student, SingleLabel):
    """TinyBERT's recipe reads no labels, so all that the student knows is from the teacher."""

    header = ["text", "label"]
    settings = {"recipe": "tinybert", "learning_rate": 1e-2, "train_batch_size": 16}
    settings |= {"num_train_steps": 80}
    short = {"num_train_steps": 4}

    def __init__(self, folder):
        super().__init__(folder)
        self.train, self.dev = self.train[:-40], self.train[-40:]

    def rows(self, draw):
        return [(f"{filler(draw, 2, 6)} {word}", word) for word in (GOOD, BAD) * 100]

    def write_files(self):
        dev = write_json_lines(self.folder / "dev.jsonl", self.dev)
        return super().write_files() | {"eval_file": dev}

    def start(self):
        config = write_config(self.folder / "teacher.json", num_hidden_layers=1)
        official_bert.train(
            "classification",
            self.train,
            init_checkpoint=MINI_BERT,
            bert_config_file=config,
            max_seq_length=12,
            learning_rate=3e-3,
            num_train_epochs=12,
            output_dir=self.folder / "teacher",
        )
        return {"teacher_checkpoint": self.folder / "teacher"}

    def has_learnt(self, scores):
        assert scores["eval_accuracy"] == scores["teacher_eval_accuracy"] == 1
        assert scores["agreement"] == 1

    def own_scores(self, scores):
        return {n: v for n, v in scores.items() if not n.startswith(("teacher_", "agreement"))}


class DistillationOnRecords(Student, Pretraining):
    settings = Pretraining.settings | {"recipe": "distilbert", "learning_rate": 1e-2}

    def start(self):
        return {"teacher_checkpoint": MINI_BERT}

    def has_learnt(self, scores):
        # From random weights, these are about 7.3 and 1.
        assert scores["masked_lm_loss"] < 2.5 and scores["cosine_loss"] < 0.4

    def own_scores(self, scores):
        """The total loss has other parts without the teacher."""
        names = "global_step", "masked_lm_accuracy", "masked_lm_loss"
        return {name: scores[name] for name in names} | {"loss": mock.ANY}


SAMPLES = [DistillationOnATask, DistillationOnRecords]
