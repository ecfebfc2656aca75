"""Task distillation: a classifier or regressor as the teacher, and texts of its task."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from official_bert.batching.examples import Examples, ShuffledStream, Stream, TrainingSet
from official_bert.batching.windows import TextWindows
from official_bert.checkpoints.label_rows import HeadByLabel
from official_bert.checkpoints.metadata import EMBEDDING, TEXT_TASKS, Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import log, require
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network, SentenceVectors
from official_bert.report import Report
from official_bert.report.content import Baseline
from official_bert.settings import Source
from official_bert.tasks.base import Scores
from official_bert.tasks.classification.data import Rows, UnparsedRows, read_labelled
from official_bert.tasks.classification.glue import GlueClassification
from official_bert.tasks.classification.head import network_for
from official_bert.tasks.classification.label_cells import label_key
from official_bert.tasks.classification.labels import label_order, problem_of, stored_metadata
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score, SingleLabel
from official_bert.tasks.classification.task import ClassificationTask
from official_bert.tasks.distillation import augmentation, head, labels
from official_bert.tasks.distillation.cache import CachedPredictor, LogitCache, cache_root
from official_bert.tasks.distillation.settings import Recipe
from official_bert.tasks.distillation.spaced_layers import SpacedLayers
from official_bert.tasks.distillation.student import TEACHER, StudentTask, compare
from official_bert.training.hardware import Hardware
from official_bert.training.predictor import Runtime
from official_bert.training.run import Run


class _WithModelLabels(ClassificationTask):
    """Reads tables with the model's labels, since a few rows need not show them all."""

    def read(self, source: Source, split: str) -> Any:
        return super().read(source, split) if source else None  # --train_file is optional here

    def find_problem(self, train: UnparsedRows | None) -> Problem:
        problem = problem_of(self.model.metadata)
        if train is None and self.settings.eval_file and not isinstance(problem, Score):
            train = read_labelled(self.open_table(self.settings.eval_file, labelled=True))
        return labels.as_in_table(problem, train) if train else problem


class _TaskDistillation(StudentTask):
    """A student in training takes the teacher's task, and its labels in the teacher's order.

    `classifier` reads, encodes and scores the texts, as it does for `run_classifier.py`.
    """

    names = TEXT_TASKS
    student: Any  # the network that is kept, without the losses

    def __init__(
        self, settings: Any, model: ModelSource, teacher: ModelSource, recipe: Recipe
    ) -> None:
        self._names_in_teacher = teacher.metadata.labels or []
        teacher = labels.with_labels(teacher, settings.teacher_checkpoint, settings.teacher_labels)
        super().__init__(settings, model, teacher, recipe)
        self.teacher_problem = problem_of(teacher.metadata)
        is_finished = not settings.do_train and model.metadata.task in TEXT_TASKS
        metadata = stored_metadata(model) if is_finished else teacher.metadata
        kind = GlueClassification if settings.names_glue else _WithModelLabels
        self.classifier = kind(settings, model.described_as(metadata))
        self.length = self.classifier.length
        self._encode_dev = functools.cache(self.classifier.encode)
        self._unlabelled: list[Rows] = []
        augments = settings.do_train and settings.augment_factor
        self._masked_lm = augmentation.masked_lm_for(settings, teacher) if augments else None

    def read(self, source: Source, split: str) -> Any:
        return self.classifier.read(source, split)

    def prepare(self, records: Any) -> Any:
        classifier = self.classifier
        records, self.problem = classifier.prepare(records), classifier.problem
        labels.check_fit(self.teacher_problem, self.problem)
        if self.settings.unlabeled_file:
            self._unlabelled = labels.read_unlabelled(self.settings, classifier.metadata)
            is_pair = self._unlabelled[0].texts[0][1] is not None
            classifier.metadata = classifier.metadata.updated(text_pair=is_pair)
        return records

    def read_dev(self) -> dict[str, Any]:
        settings = self.settings
        if settings.train_file or settings.eval_file or settings.names_glue or not self._unlabelled:
            return self.classifier.read_dev()
        self._unlabelled, held_out = labels.hold_out(self._unlabelled, settings.held_out_fraction)
        return {"": held_out}

    def described_model(self) -> ModelSource:
        ours, theirs = self.classifier.metadata, self.teacher.metadata
        wanted, found = ("pairs", "single texts")[:: 1 if theirs.text_pair else -1]
        require(
            None in (ours.text_pair, theirs.text_pair) or ours.text_pair == theirs.text_pair,
            f"The teacher was trained on {wanted}, but this data has {found}. "
            "Check --teacher_checkpoint, and the task or the columns.",
        )
        if ours.task_name and theirs.task_name not in (None, ours.task_name):
            log.warning(f"The teacher was trained on {theirs.task_name}, not on {ours.task_name}.")
        self.teacher.check_input(self.length, bool(ours.text_pair))
        return self.classifier.described_model()

    def build_teacher(self, encoder: BertModel) -> Network:
        return network_for(self.teacher_problem, encoder, self.length)

    def encode(self, records: Rows) -> TextWindows:
        return self._encode_dev(records)

    def predictor(self, network: Network, hardware: Hardware, use: str) -> Callable[..., Any]:
        self._hardware = hardware
        return super().predictor(network, hardware, use)

    @functools.cached_property
    def _train_set(self) -> Examples:
        texts = [*self._unlabelled]
        if model := self._masked_lm:
            augmenter = augmentation.Augmenter(self.settings, model, self.length, self._hardware)
            texts.append(augmenter.copies([*filter(None, [self.classifier.train_rows]), *texts]))
        parts = [self.classifier.encode(rows).examples for rows in texts]
        unlabelled = Examples.concatenate(parts) if parts else None
        return head.training_set(self.problem, self.classifier.train_examples, unlabelled)

    def training_examples(self, records: Any) -> Examples:
        return self._train_set

    def on_training_start(self, run: Run) -> None:
        super().on_training_start(run)
        if not self.settings.names_glue:  # a student writes no train.tf_record
            self.classifier.on_training_start(run)

    def finish(self, run: Run) -> None:
        dev = run.evaluation.inputs.get("")
        compare(run, self.teacher_network, self.student, dev.examples if dev else self._train_set)


class LayerDistillation(_TaskDistillation):
    """With layer losses alone the student has no head, and its answers are its losses."""

    def read_dev(self) -> dict[str, Any]:
        return {"": super().read_dev()[""]}

    def described_model(self) -> ModelSource:
        headless = Metadata(EMBEDDING, max_seq_length=self.length)
        return super().described_model().described_as(headless)

    def build(self, encoder: BertModel) -> Network:
        self.student = SentenceVectors(encoder, self.length)
        self._network = head.Distillation(self.student, self.teacher_network.bert, self.recipe)
        return self._network

    def predict(self, inputs: TextWindows, runtime: Runtime) -> Scores:
        return self._network.mean_losses(runtime(inputs.examples), inputs.examples)

    def score(self, records: Rows, answers: Scores) -> Scores:
        return answers


class LogitDistillation(_TaskDistillation):
    """The student is a classifier or regressor, and its answers are logits."""

    subset_size = ClassificationTask.subset_size

    def read_dev(self) -> dict[str, Any]:
        dev = super().read_dev()
        self._dev, self._teacher_logits = dev[""], functools.cache(self._predict_as_teacher)
        self.best_metric = "agreement" if dev[""].labels is None else self.classifier.best_metric
        return dev

    def build(self, encoder: BertModel) -> Network:
        teacher, length = self.teacher_network.bert, self.length
        if not self.settings.do_train:
            self.student = network_for(self.problem, encoder, length)
            return self.student
        network = head.ClassifierDistillation(encoder, length, self.problem, teacher, self.recipe)
        self.student = network.student
        return network

    def predictor(self, network: Network, hardware: Hardware, use: str) -> Callable[..., Any]:
        return super().predictor(self.student, hardware, use)

    @functools.cached_property
    def _teacher_predictor(self) -> CachedPredictor:
        """Its logits are in the order of the student's labels."""
        settings, problem = self.settings, self.teacher_problem
        cache = LogitCache(
            cache_root(settings), f"{self.teacher_key}-{settings.dtype}", problem.size
        )
        by_name = label_order(self.classifier.model.metadata.labels or [], problem.labels)
        columns, size = by_name or list(range(problem.size)), settings.batch_size("eval")
        return CachedPredictor(self.teacher_network, self._hardware, size, cache, columns)

    def initial_model(self, network: Network) -> ModelSource:
        """A head that was fine-tuned on other labels, or in another order, follows their names.

        A head that comes from the teacher is in its order, whatever names the outputs get.
        """
        weights, stored = self.model.weights, self.model.metadata.labels
        if not (weights and stored and self.problem.labels) or isinstance(weights, SpacedLayers):
            return self.model
        # The data may know the teacher's labels by other names, and the student by any of them.
        namings = self.teacher_problem.labels, self.problem.labels, self._names_in_teacher
        known = set(map(label_key, stored))
        names = max(namings, key=lambda own: len(known.intersection(map(label_key, own))))
        by_label = HeadByLabel(weights, stored, self.student, names, label_key)
        return dataclasses.replace(self.model, weights=by_label)

    def training_set(self, records: Any, network: Network) -> TrainingSet:
        plain = super().training_set(records, network)
        return plain._replace(open=self._soft_targets) if self.recipe.soft_target_weight else plain

    def _soft_targets(self) -> Stream:
        examples, problem = self._train_set, self.problem
        logits = self._teacher_predictor(examples, "The teacher's predictions")["logits"]
        is_finite = np.isfinite(logits).all()
        require(is_finite, "Some of the teacher's predictions are not finite. Try --dtype=fp32.")
        if isinstance(problem, SingleLabel):
            labelled = examples.targets[head.IS_LABELLED] > 0
            guesses, truth = problem.decide(logits[labelled]), examples.targets["labels"][labelled]
            labels.warn_of_another_order(problem.labels, guesses, truth)
        if isinstance(problem, MultiLabel) and self.model.classifier_outputs != problem.size:
            self.student.start_at_base_rates(problem.decide(logits))  # the head is new
        targets = {**examples.targets, head.TEACHER_LOGITS: logits}
        examples = dataclasses.replace(examples, targets=targets)
        return ShuffledStream.in_memory(examples, self.settings.seed)

    def predict(self, inputs: TextWindows, runtime: Runtime) -> np.ndarray:
        return self.classifier.predict(inputs, runtime)

    def _predict_as_teacher(self, records: Rows) -> np.ndarray:
        runtime = functools.partial(self._teacher_predictor, title="The teacher's dev predictions")
        return self.answers(records, runtime)

    def _label_scores(self, records: Rows, logits: np.ndarray) -> Scores:
        return {} if records.labels is None else self.classifier.score(records, logits)

    def _agreement(self, *logits: np.ndarray) -> Scores:
        """The fraction of answers that equal the teacher's, or a correlation."""
        ours, theirs = map(self.problem.decide, logits)
        if isinstance(self.problem, Score):
            agreement = np.corrcoef(ours, theirs)[0, 1] if np.ptp(ours) and np.ptp(theirs) else 0
        else:
            agreement = (ours == theirs).reshape(len(ours), -1).all(axis=1).mean()
        return {"agreement": float(agreement)}

    def score(self, records: Rows, answers: np.ndarray) -> Scores:
        scores = self._label_scores(records, answers)
        if records is not self._dev:
            return scores
        return scores | self._agreement(answers, self._teacher_logits(records))

    def groups(self, records: Rows) -> Any:
        return self.classifier.groups(records)

    def score_subset(self, records: Rows, answers: np.ndarray, indices: Any) -> Scores:
        scores = self._label_scores(records.take(indices), answers[indices])
        if records is not self._dev:
            return scores
        return scores | self._agreement(answers[indices], self._teacher_logits(records)[indices])

    def compared_with(self, train: Any, dev: Rows) -> list[Baseline]:
        return [] if dev.labels is None else self.classifier.compared_with(train, dev)

    def explained(self, report: Report, network: Network) -> Report:
        return self.classifier.explained(report, self.student)

    def baselines(self, records: Rows, inputs: TextWindows) -> Scores:
        scores = self._label_scores(records, self._teacher_logits(records))
        return {TEACHER + name: value for name, value in scores.items()}

    def report(self, records: Rows, answers: np.ndarray, scores: Scores) -> Report | None:
        if records.labels is None:
            return self.training_report()
        return self.classifier.report(records, answers, scores)

    def training_report(self) -> Report | None:
        return self.classifier.training_report()

    def write(self, records: Any, run: Run) -> None:
        self.classifier.write(records, run)
