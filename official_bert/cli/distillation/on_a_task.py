"""Task distillation: a classifier or regressor as the teacher, and texts of its task."""

import dataclasses
import functools

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.checkpoints import metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.cli.distillation import comparison, labels, models
from official_bert.cli.distillation.comparison import COMPARISON_FILE, Contender
from official_bert.cli.distillation.task_data import TaskData
from official_bert.cli.distillation.taught_data import TaughtData
from official_bert.cli.flags import given
from official_bert.cli.job import Job
from official_bert.errors import BertError
from official_bert.io import files
from official_bert.tasks.classification.head import (
    Classification,
    MultiLabelClassification,
    task_for,
)
from official_bert.tasks.classification.labels import problem_of
from official_bert.tasks.classification.metrics import SingleLabel
from official_bert.tasks.distillation.cache import CachedPredictor, LogitCache
from official_bert.tasks.distillation.head import (
    IS_LABELLED,
    TEACHER_LOGITS,
    ClassifierDistillation,
    training_set,
)
from official_bert.tasks.distillation.recipes import Recipe
from official_bert.tasks.distillation.spaced_layers import SpacedLayers

CACHE_FOLDER = "teacher_cache"


class TaskDistillation:
    """Reads and checks the data, and loads the teacher. `run` does the rest."""

    def __init__(self, job: Job, teacher: ModelSource, recipe: Recipe) -> None:
        flags, self._job, self._recipe = job.flags, job, recipe
        teacher = labels.with_labels(teacher, flags.teacher_checkpoint, flags.teacher_labels)
        # A head that comes from the teacher is in its order, whatever names the outputs get.
        in_order = job.continuing or isinstance(job.model.weights, SpacedLayers)
        self._initial_labels = None if in_order else job.model.metadata.labels
        self._taught = taught = problem_of(teacher.metadata)
        self._data = data = TaskData(job, teacher)
        length = data.max_seq_length
        self._teacher = job.build_trained(teacher, lambda b: task_for(taught, b, length))
        key = models.fingerprint(self._teacher, teacher.metadata)
        self._identity = models.identity(flags, key, recipe)
        root = flags.teacher_cache_dir or job.folder.file(CACHE_FOLDER)
        self._teacher_predictor = CachedPredictor(
            self._teacher,
            job.hardware,
            given(flags, "eval_batch_size"),
            LogitCache(root, f"{key}-{flags.dtype}", taught.size),
            data.teacher_columns,
        )

    def run(self) -> None:
        if self._recipe.head_losses:
            self._teach_predictions()
        else:
            self._teach_layers_alone()

    @functools.cached_property
    def _train_set(self) -> Examples:
        data = self._data
        return training_set(data.problem, data.labelled.train_set, data.unlabelled_set)

    def _on_start(self) -> None:
        files.remove(self._job.folder.file(COMPARISON_FILE))
        if isinstance(self._data.labelled, TaughtData):
            self._data.labelled.on_training_start()

    def _compare(self, teacher: Contender, student: Contender) -> None:
        job, dev_set = self._job, self._data.dev_set
        if job.flags.do_eval:
            comparison.write_scores(job, teacher.scores, student.scores)
        comparison.compare(job, teacher, student, dev_set or self._train_set)

    def _teach_layers_alone(self) -> None:
        """The student gets no head, and is scored by its losses."""
        job, data = self._job, self._data
        task = models.build_headless(job, self._teacher, self._recipe)
        job.describe(metadata.Metadata(metadata.EMBEDDING), data.max_seq_length)
        predictor = job.predictor(task, "eval_batch_size")

        def evaluate(title: str | None = None) -> dict[str, float]:
            assert data.dev_set is not None
            return task.mean_losses(predictor(data.dev_set, title), data.dev_set)

        if job.flags.do_train:
            job.fine_tune(task, self._train_set, evaluate, "loss", self._on_start, self._identity)
        scores = evaluate("Evaluating") if job.flags.do_eval else {}
        self._compare(
            Contender.encoder(job, self._teacher, {}), Contender.encoder(job, task.student, scores)
        )

    def _teach_predictions(self) -> None:
        job, data, flags = self._job, self._data, self._job.flags
        problem, length = data.problem, data.max_seq_length
        if flags.do_train:
            teacher, recipe = self._teacher.bert, self._recipe
            task = job.build(lambda b: ClassifierDistillation(b, length, problem, teacher, recipe))
            student = task.student
            self._reorder_head(student)
        else:
            student = job.build(lambda bert: task_for(problem, bert, length))
        job.describe(data.known, length)
        predictor = job.predictor(student, "eval_batch_size")

        if flags.do_train:
            job.fine_tune(
                task,
                self._train_set,
                lambda: self._student_scores(data.dev_logits(predictor)),
                data.best_metric,
                self._on_start,
                self._identity,
                functools.partial(self._with_teacher_logits, student),
            )
        ours, theirs, dev_logits = {}, {}, {}
        if flags.do_eval:
            dev_logits = data.dev_logits(predictor, "Evaluating")
            ours, theirs = self._student_scores(dev_logits), data.scores(self._teacher_dev_logits)
        if data.labelled.dev_set is None:
            dev_logits = {}
        elif dev_logits:
            data.labelled.warn_of_one_answer(dev_logits)
        job.write_report(data.labelled.report(dev_logits))
        if flags.do_predict:
            data.labelled.predict(job.predictor(student, "predict_batch_size"))
        self._compare(
            Contender(self._teacher, self._teacher_predictor, theirs),
            Contender(student, predictor, ours),
        )

    @functools.cached_property
    def _teacher_dev_logits(self) -> dict[str, np.ndarray]:
        return self._data.dev_logits(self._teacher_predictor, "The teacher's dev predictions")

    def _student_scores(self, dev_logits: dict[str, np.ndarray]) -> dict[str, float]:
        agreement = self._data.agreement(dev_logits[""], self._teacher_dev_logits[""])
        return {**self._data.scores(dev_logits), "agreement": agreement}

    def _reorder_head(self, student: Classification) -> None:
        """A student that was fine-tuned on the same labels in another order keeps what it knew."""
        if rows := labels.places(self._taught.labels, self._initial_labels or []):
            for weight in (student.head.matrix, student.head.bias):
                weight.assign(weight.numpy()[rows])

    def _with_teacher_logits(self, student: Classification, examples: Examples) -> Examples:
        if not self._recipe.soft_target_weight:
            return examples
        logits = self._teacher_predictor(examples, "The teacher's predictions")["logits"]
        if not np.isfinite(logits).all():
            raise BertError("Some of the teacher's predictions are not finite. Try --dtype=fp32.")
        problem = self._data.problem
        if isinstance(problem, SingleLabel):
            known = examples.targets[IS_LABELLED] > 0
            guesses, truth = problem.decide(logits[known]), examples.targets["labels"][known]
            labels.warn_of_another_order(problem.labels, guesses, truth)
        has_head = self._job.model.classifier_outputs == problem.size
        if isinstance(student, MultiLabelClassification) and not has_head:
            student.start_at_base_rates(problem.decide(logits))
        return dataclasses.replace(examples, targets={**examples.targets, TEACHER_LOGITS: logits})
