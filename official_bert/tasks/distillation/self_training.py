"""Self-training: `run_classifier.py --do_train --unlabeled_file`.

An ordinary run on the labelled rows makes a teacher, in `output_dir/teacher`. A student starts as
its copy, and learns its sharpened predictions on all rows. The student is the run's model.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from official_bert.batching.examples import Examples, ShuffledStream, Stream, TrainingSet
from official_bert.checkpoints.formats import bundle
from official_bert.checkpoints.source import ModelSource, Overrides, open_model
from official_bert.errors import log, require
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network
from official_bert.report import Report
from official_bert.report.content import History
from official_bert.tasks.base import Scores, Task, load_network
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.glue import GlueClassification
from official_bert.tasks.classification.labels import label_order
from official_bert.tasks.classification.metrics import Score
from official_bert.tasks.classification.task import ClassificationTask
from official_bert.tasks.distillation import head, labels
from official_bert.tasks.distillation.cache import CachedPredictor, LogitCache, cache_root
from official_bert.tasks.distillation.settings import Recipe
from official_bert.tasks.distillation.student import TEACHER
from official_bert.training.hardware import Hardware
from official_bert.training.output_dir import OutputDir
from official_bert.training.predictor import Runtime
from official_bert.training.run import Run

TEACHER_FOLDER = "teacher"

_RECIPE = Recipe(soft_target_weight=1, label_weight=1)
_SHARPENING = 4.0  # multiplies the logits, so that a text pulls towards its likeliest label


class SelfTraining(ClassificationTask):
    """The network holds the losses, and `student` is the classifier in it."""

    student: Any
    _folder: OutputDir

    @classmethod
    def create(cls, settings: Any, model: ModelSource) -> Task:
        return (_GlueSelfTraining if settings.names_glue else cls)(settings, model)

    @classmethod
    def open(cls, settings: Any, output_dir: OutputDir) -> Task:
        require(
            not output_dir.resuming or bundle.find_prefix(output_dir.file(TEACHER_FOLDER)),
            f"{output_dir.path} holds another run: it has no teacher for --unlabeled_file.\n"
            "Use another --output_dir, or add --overwrite_output_dir to start afresh.",
        )
        task: Any = super().open(settings, output_dir)
        task._folder = output_dir
        return task

    def prepare(self, records: Any) -> Any:
        records = super().prepare(records)
        self._unlabelled = labels.read_unlabelled(self.settings, self.metadata, same_columns=True)
        return records

    def described_model(self) -> ModelSource:
        """Every input has been read by now, so the teacher is trained here."""
        if not hasattr(self, "_teacher"):
            model, path = super().described_model(), self._folder.file(TEACHER_FOLDER)
            if not self._folder.resuming:  # a student that has begun keeps its teacher as it is
                self._train_teacher(model, path)
            self._teacher = open_model(path).resolved(Overrides())
            self.model = self.model if self._folder.resuming else self._teacher
            log.info("Self-training: the student learns from the teacher, on all rows.")
        return super().described_model()

    def _train_teacher(self, model: ModelSource, path: str) -> None:
        log.info(f"Self-training: the teacher learns from the labelled rows, in {path}.")
        left_to_the_student = {"do_predict": False, "predict_dir": None, "calibrate": False}
        run = Run(
            ClassificationTask,
            dataclasses.replace(self.settings, output_dir=path, **left_to_the_student),
        )
        if self.settings.overwrite_output_dir and run.hardware.is_chief:
            with self._folder.lock():  # or an interruption would leave the old student to resume
                self._folder.prepare(model, self.result_files)
        run.execute()
        run.hardware.wait_for_workers()

    def chosen_settings(self, records: Any) -> dict[str, Any]:
        """The teacher's rate, and epochs for as many steps as it took, or the usual number."""
        chosen = super().chosen_settings(records)
        if epochs := chosen.get("num_train_epochs"):
            labelled = len(records.texts)
            share = labelled / (labelled + sum(len(rows.texts) for rows in self._unlabelled))
            usual = int(self.settings.num_train_epochs)
            chosen["num_train_epochs"] = max(math.ceil(epochs * share), usual)
        return chosen

    def build(self, encoder: BertModel) -> Network:
        self._teacher_network = load_network(self._teacher, super().build)
        teacher = self._teacher_network.bert
        network = head.ClassifierDistillation(encoder, self.length, self.problem, teacher, _RECIPE)
        self.student = network.student
        return network

    def initial_model(self, network: Network) -> ModelSource:
        return super().initial_model(self.student)

    def predictor(self, network: Network, hardware: Hardware, use: str) -> Callable[..., Any]:
        self._hardware = hardware
        return super().predictor(self.student, hardware, use)

    @functools.cached_property
    def _teacher_key(self) -> str:
        assert self._teacher.weights
        return self._teacher.weights.fingerprint()

    @functools.cached_property
    def _teacher_predictor(self) -> CachedPredictor:
        settings, size = self.settings, self.problem.size
        cache = LogitCache(cache_root(settings), f"{self._teacher_key}-{settings.dtype}", size)
        by_name = label_order(self.problem.labels, self._teacher.metadata.labels or [])
        batching = self._hardware, settings.batch_size("eval")
        return CachedPredictor(self._teacher_network, *batching, cache, by_name or [*range(size)])

    def training_set(self, records: Any, network: Network) -> TrainingSet:
        unlabelled = Examples.concatenate([self.encode(rows).examples for rows in self._unlabelled])
        examples = head.training_set(self.problem, self.train_examples, unlabelled)

        def with_targets() -> Stream:
            logits = self._teacher_predictor(examples, "The teacher's predictions")["logits"]
            logits *= 1 if isinstance(self.problem, Score) else _SHARPENING
            targets = {**examples.targets, head.TEACHER_LOGITS: logits}
            taught = dataclasses.replace(examples, targets=targets)
            return ShuffledStream.in_memory(taught, self.settings.seed)

        return TrainingSet(len(examples), examples.digest(), with_targets)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"teacher_checkpoint": self._teacher_key}

    def before_first_step(self, run: Run, history: History) -> None:
        """The student's head is the teacher's."""

    def calibrated(self, network: Network, runtime: Runtime, dev: Any) -> dict[str, np.ndarray]:
        return super().calibrated(self.student, runtime, dev)

    def explained(self, report: Report, network: Network) -> Report:
        return super().explained(report, self.student)

    def baselines(self, records: Rows, inputs: Any) -> Scores:
        scores = self.score(records, self.predict(inputs, self._teacher_predictor))
        return {TEACHER + name: value for name, value in scores.items()}


class _GlueSelfTraining(SelfTraining, GlueClassification):
    pass
