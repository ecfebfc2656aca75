"""Task distillation: a classifier or regressor as the teacher, and texts of its task."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from official_bert.batching.examples import Examples, ShuffledStream, Stream, TrainingSet
from official_bert.batching.windows import TextWindows
from official_bert.checkpoints.metadata import EMBEDDING, TEXT_TASKS, Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import log, require
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network, SentenceVectors
from official_bert.report import Report
from official_bert.settings import Source
from official_bert.tasks.base import TRAIN, Scores
from official_bert.tasks.classification.data import Rows, UnparsedRows, read_labelled
from official_bert.tasks.classification.glue import GlueClassification
from official_bert.tasks.classification.head import MultiLabelClassification, network_for
from official_bert.tasks.classification.labels import problem_of, stored_problem, with_problem
from official_bert.tasks.classification.metrics import Problem, Score, SingleLabel
from official_bert.tasks.classification.task import ClassificationTask
from official_bert.tasks.distillation import labels
from official_bert.tasks.distillation.cache import CachedPredictor, LogitCache
from official_bert.tasks.distillation.head import (
    IS_LABELLED,
    TEACHER_LOGITS,
    ClassifierDistillation,
    Distillation,
    training_set,
)
from official_bert.tasks.distillation.labels import hold_out, read
from official_bert.tasks.distillation.settings import Recipe
from official_bert.tasks.distillation.spaced_layers import SpacedLayers
from official_bert.tasks.distillation.student import TEACHER, StudentTask, compare
from official_bert.training.hardware import Hardware
from official_bert.training.predictor import Runtime
from official_bert.training.run import Run

CACHE_FOLDER = "teacher_cache"


class _TaskDistillation(StudentTask, ClassificationTask):
    """A student in training takes the teacher's task, and its labels in the teacher's order.

    With layer losses alone the student has no head, and its answers are its losses.
    """

    def __init__(
        self, settings: Any, model: ModelSource, teacher: ModelSource, recipe: Recipe
    ) -> None:
        teacher = labels.with_labels(teacher, settings.teacher_checkpoint, settings.teacher_labels)
        self._taught, metadata = problem_of(teacher.metadata), teacher.metadata
        # A head that comes from the teacher is in its order, whatever names the outputs get.
        self._initial_labels = (
            None if isinstance(model.weights, SpacedLayers) else model.metadata.labels
        )
        if not settings.do_train and model.metadata.task in TEXT_TASKS:
            metadata = with_problem(model.metadata, stored_problem(model))
        by_name = labels.places(metadata.labels or [], self._taught.labels)
        self._columns = by_name or list(range(self._taught.size))
        self._has_head = bool(recipe.head_losses)
        self._unlabelled: list[Rows] = []
        self._dev_sets: dict[Rows, Any] = {}  # to their inputs, the main set first
        super().__init__(settings, model.described_as(metadata), teacher, recipe)

    def prepare(self, records: Any) -> Any:
        records, own = super().prepare(records), self.metadata
        labels.check_fit(self._taught, self.problem)
        if self._holds_out_unlabelled:
            self.best_metric = "agreement"
        if self.settings.unlabeled_file:
            self._unlabelled = read(self.settings, own)
            self.metadata = own.updated(text_pair=self._unlabelled[0].texts[0][1] is not None)
        if not self._has_head:
            self.best_metric = "loss"
        return records

    @property
    def _holds_out_unlabelled(self) -> bool:
        settings = self.settings
        has_labels = settings.train_file or settings.eval_file or settings.names_glue
        return bool(settings.unlabeled_file and not has_labels)

    def read_dev(self) -> dict[str, Any]:
        if self._holds_out_unlabelled:
            self._unlabelled, held_out = hold_out(self._unlabelled, self.settings.held_out_fraction)
        dev = {"": held_out} if self._holds_out_unlabelled else super().read_dev()
        dev = dev if self._has_head else {"": dev[""]}
        self._dev_sets = dict.fromkeys(dev.values())
        return dev

    def described_model(self) -> ModelSource:
        ours, theirs = self.metadata, self.teacher.metadata
        wanted, found = ("pairs", "single texts")[:: 1 if theirs.text_pair else -1]
        require(
            None in (ours.text_pair, theirs.text_pair) or ours.text_pair == theirs.text_pair,
            f"The teacher was trained on {wanted}, but this data has {found}. "
            "Check --teacher_checkpoint, and the task or the columns.",
        )
        if ours.task_name and theirs.task_name not in (None, ours.task_name):
            log.warning(f"The teacher was trained on {theirs.task_name}, not on {ours.task_name}.")
        self.teacher.check_input(self.length, bool(ours.text_pair))
        model = super().described_model()
        headless = Metadata(EMBEDDING, max_seq_length=self.length)
        return model if self._has_head else model.described_as(headless)

    def build_teacher(self, encoder: BertModel) -> Network:
        return network_for(self._taught, encoder, self.length)

    def build(self, encoder: BertModel) -> Network:
        teacher, network = self.teacher_network.bert, None
        if not self._has_head:
            network = Distillation(SentenceVectors(encoder, self.length), teacher, self.recipe)
        elif self.settings.do_train:
            network = ClassifierDistillation(
                encoder, self.length, self.problem, teacher, self.recipe
            )
        self._network: Any = network or network_for(self.problem, encoder, self.length)
        self._student: Any = network.student if network else self._network
        return self._network

    def predictor(self, network: Network, hardware: Hardware, use: str) -> Callable[..., Any]:
        self._hardware = hardware
        return super().predictor(self._student if self._has_head else network, hardware, use)

    @functools.cached_property
    def _teacher_predictor(self) -> CachedPredictor:
        settings, size = self.settings, self.settings.batch_size("eval")
        root = settings.teacher_cache_dir or os.path.join(settings.output_dir, CACHE_FOLDER)
        cache = LogitCache(root, f"{self.teacher_key}-{settings.dtype}", self._taught.size)
        return CachedPredictor(self.teacher_network, self._hardware, size, cache, self._columns)

    def encode(self, records: Rows) -> TextWindows:
        inputs = super().encode(records)
        if records in self._dev_sets:
            self._dev_sets[records] = inputs
        return inputs

    @functools.cached_property
    def _train_set(self) -> Examples:
        parts = [self.encode(rows).examples for rows in self._unlabelled]
        return training_set(
            self.problem, self.train_examples, Examples.concatenate(parts) if parts else None
        )

    def training_set(self, records: Any, network: Network) -> TrainingSet:
        # A student that was fine-tuned on the same labels in another order keeps what it knew.
        if self._has_head and (
            rows := labels.places(self._taught.labels, self._initial_labels or [])
        ):
            for weight in (self._student.head.matrix, self._student.head.bias):
                weight.assign(weight.numpy()[rows])
        return TrainingSet(len(self._train_set), self._train_set.digest(), self._taught_stream)

    def _taught_stream(self) -> Stream:
        examples, problem = self._train_set, self.problem
        if self.recipe.soft_target_weight:
            logits = self._teacher_predictor(examples, "The teacher's predictions")["logits"]
            require(
                np.isfinite(logits).all(),
                "Some of the teacher's predictions are not finite. Try --dtype=fp32.",
            )
            if isinstance(problem, SingleLabel):
                labelled = examples.targets[IS_LABELLED] > 0
                guesses, truth = (
                    problem.decide(logits[labelled]),
                    examples.targets["labels"][labelled],
                )
                labels.warn_of_another_order(problem.labels, guesses, truth)
            is_new_head = self.model.classifier_outputs != problem.size
            if isinstance(self._student, MultiLabelClassification) and is_new_head:
                self._student.start_at_base_rates(problem.decide(logits))
            examples = dataclasses.replace(
                examples, targets={**examples.targets, TEACHER_LOGITS: logits}
            )
        return ShuffledStream.in_memory(examples, self.settings.seed)

    def predict(self, inputs: TextWindows, runtime: Runtime) -> Any:
        if self._has_head:
            return super().predict(inputs, runtime)
        return self._network.mean_losses(runtime(inputs.examples), inputs.examples)

    @functools.cached_property
    def _teacher_logits(self) -> dict[Rows, np.ndarray]:
        runtime = functools.partial(self._teacher_predictor, title="The teacher's dev predictions")
        return {rows: self.predict(inputs, runtime) for rows, inputs in self._dev_sets.items()}

    def _label_scores(self, records: Rows, logits: np.ndarray) -> Scores:
        return {} if records.labels is None else super().score(records, logits)

    def score(self, records: Rows, answers: Any) -> Scores:
        """`agreement` is the share of the teacher's answers given too, or a correlation."""
        if not self._has_head:
            return answers
        scores = self._label_scores(records, answers)
        if records is not next(iter(self._dev_sets)):
            return scores
        ours, theirs = map(self.problem.decide, (answers, self._teacher_logits[records]))
        if isinstance(self.problem, Score):
            agreement = np.corrcoef(ours, theirs)[0, 1] if np.ptp(ours) and np.ptp(theirs) else 0
        else:
            agreement = (ours == theirs).reshape(len(ours), -1).all(axis=1).mean()
        return scores | {"agreement": float(agreement)}

    def baselines(self, records: Rows, inputs: Any) -> Scores:
        scores = (
            self._label_scores(records, self._teacher_logits[records]) if self._has_head else {}
        )
        return {TEACHER + name: value for name, value in scores.items()}

    def on_evaluated(self, run: Run, records: Any, inputs: Any, answers: Any) -> None:
        if self._has_head and records.labels is not None:
            ClassificationTask.on_evaluated(self, run, records, inputs, answers)

    def report(self, records: Rows, answers: Any, scores: Scores) -> Report | None:
        if not self._has_head or records.labels is None:
            return self.training_report()
        return super().report(records, answers, scores)

    def training_report(self) -> Report | None:
        return super().training_report() if self._has_head else None

    def finish(self, run: Run) -> None:
        dev = run.evaluation.inputs.get("")
        compare(run, self.teacher_network, self._student, dev.examples if dev else self._train_set)


class GlueDistillation(_TaskDistillation, GlueClassification):
    pass


class TableDistillation(_TaskDistillation):
    """The labels are the model's, since a few rows need not show them all."""

    def read(self, source: Source, split: str) -> Any:
        return super().read(source, split) if source or split != TRAIN else None

    def find_problem(self, train: UnparsedRows | None) -> Problem:
        problem = problem_of(self.model.metadata)
        if train is None and self.settings.eval_file and not isinstance(problem, Score):
            train = read_labelled(self.open_table(self.settings.eval_file, labelled=True))
        return labels.as_in_table(problem, train) if train else problem

    def on_training_start(self, run: Run) -> None:
        super().on_training_start(run)
        ClassificationTask.on_training_start(self, run)
