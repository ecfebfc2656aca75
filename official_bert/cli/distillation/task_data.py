"""The texts of task distillation: labelled, unlabelled, and those to score."""

import dataclasses
import logging

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.checkpoints.metadata import TEXT_TASKS
from official_bert.checkpoints.source import ModelSource
from official_bert.cli.classifier import data_flags
from official_bert.cli.classifier.data import ClassifierData
from official_bert.cli.classifier.glue_data import GlueData
from official_bert.cli.distillation import labels
from official_bert.cli.distillation.taught_data import TaughtData
from official_bert.cli.job import Job
from official_bert.data.labelled.unlabelled import read_unlabelled
from official_bert.errors import BertError
from official_bert.io import files
from official_bert.tasks.classification.columns import ColumnNames
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.labels import problem_of, stored_problem, with_problem
from official_bert.tasks.classification.metrics import Score
from official_bert.training.predictor import Predictor

log = logging.getLogger(__name__)

_MOST_HELD_OUT = 2000


class TaskData:
    """A student in training takes the teacher's task, and its labels in the teacher's order.

    `teacher_columns` are the teacher's outputs in the order of the student's.
    """

    def __init__(self, job: Job, teacher: ModelSource) -> None:
        flags, known, self._job = job.flags, teacher.metadata, job
        taught = problem_of(known)
        if not flags.do_train and job.model.metadata.task in TEXT_TASKS:
            known = with_problem(job.model.metadata, stored_problem(job.model))
        job.describe(known, known.max_seq_length)
        by_name = labels.places(known.labels or [], taught.labels)
        self.teacher_columns = by_name or list(range(taught.size))

        self.labelled: ClassifierData
        self.labelled = GlueData(job) if data_flags.names_glue(flags) else TaughtData(job)
        self.problem, self.known = self.labelled.problem, self.labelled.known
        self.max_seq_length = self.labelled.max_seq_length
        labels.check_fit(taught, self.problem)
        unlabelled = self._read_unlabelled()
        self._check_teacher(teacher)

        self.dev_set = self.labelled.dev_set
        self._has_dev_labels = self.dev_set is not None
        if unlabelled and (flags.do_eval or job.evaluates_while_training) and self.dev_set is None:
            unlabelled, held_out = self._hold_out(unlabelled)
            self.dev_set = self._encode([held_out])
        self.unlabelled_set = self._encode(unlabelled) if unlabelled and flags.do_train else None
        self.best_metric = self.labelled.best_metric if self._has_dev_labels else "agreement"

    def _read_unlabelled(self) -> list[Rows]:
        flags, known, parts = self._job.flags, self.known, []
        given = ColumnNames(flags.text_column, flags.text_b_column)
        recorded = ColumnNames(known.text_column, known.text_b_column)
        for path in files.expand(flags.unlabeled_file) if flags.unlabeled_file else []:
            parts.append(rows := read_unlabelled(path, given, recorded, self.known.text_pair))
            self.known = dataclasses.replace(known, text_pair=rows.texts[0][1] is not None)
            log.info(f"{path}: {len(rows.texts):,} texts without labels.")
        return parts

    def _check_teacher(self, teacher: ModelSource) -> None:
        ours, theirs = self.known, teacher.metadata
        if None not in (ours.text_pair, theirs.text_pair) and ours.text_pair != theirs.text_pair:
            wanted, found = ("pairs", "single texts")[:: 1 if theirs.text_pair else -1]
            raise BertError(
                f"The teacher was trained on {wanted}, but this data has {found}. "
                "Check --teacher_checkpoint, and the task or the columns."
            )
        if ours.task_name and theirs.task_name not in (None, ours.task_name):
            log.warning(f"The teacher was trained on {theirs.task_name}, not on {ours.task_name}.")
        for model in (teacher, self._job.model):
            model.check_input(self.max_seq_length, bool(ours.text_pair))

    def _hold_out(self, parts: list[Rows]) -> tuple[list[Rows], Rows]:
        """Texts at even steps through the longest file."""
        *others, rows = sorted(parts, key=lambda part: len(part.texts))
        total = len(rows.texts)
        if total < 2:
            raise BertError(f"{rows.path} has too few texts to hold any out. Give --eval_file.")
        count = min(max(1, int(total * self._job.flags.held_out_fraction)), _MOST_HELD_OUT)
        chosen = np.arange(count) * total // count
        log.info(f"No labels to score: {count:,} texts are held out, to compare the two models on.")
        return [*others, rows.take(np.delete(np.arange(total), chosen))], rows.take(chosen)

    def _encode(self, parts: list[Rows]) -> Examples:
        tokenizer, length = self._job.model.tokenizer(), self.max_seq_length
        windows = [rows.encode(tokenizer, length, self.known.doc_stride) for rows in parts]
        return Examples.concatenate([one.examples for one in windows])

    def dev_logits(self, predictor: Predictor, title: str | None = None) -> dict[str, np.ndarray]:
        if self._has_dev_labels or self.dev_set is None:
            return self.labelled.dev_logits(predictor, title)
        return {"": predictor(self.dev_set, title)["logits"]}

    def scores(self, dev_logits: dict[str, np.ndarray]) -> dict[str, float]:
        return self.labelled.scores(dev_logits) if self._has_dev_labels else {}

    def agreement(self, student: np.ndarray, teacher: np.ndarray) -> float:
        """For logits: the share of texts with the same answer, or the correlation of scores."""
        ours, theirs = (self.problem.decide(logits) for logits in (student, teacher))
        if not isinstance(self.problem, Score):
            return float((ours == theirs).reshape(len(ours), -1).all(axis=1).mean())
        return float(np.corrcoef(ours, theirs)[0, 1]) if np.ptp(ours) and np.ptp(theirs) else 0.0
