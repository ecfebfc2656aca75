"""A GLUE task or XNLI in `--data_dir`, with the files that the 2018 release wrote."""

import os
from collections.abc import Mapping

import numpy as np

from official_bert.batching import records
from official_bert.batching.examples import Examples
from official_bert.checkpoints.metadata import CLASSIFICATION, MULTI_LABEL, REGRESSION, Metadata
from official_bert.cli.classifier.data import ClassifierData
from official_bert.cli.job import Job
from official_bert.errors import BertError
from official_bert.io import files, text_files
from official_bert.tasks.classification import glue, glue_tasks
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.glue import result_lines, submission_lines
from official_bert.tasks.classification.labels import head_labels, problem_of
from official_bert.tasks.classification.metrics import Problem, Score, SingleLabel
from official_bert.training.predictor import Predictor


def _problem(known: Metadata, task: glue_tasks.GlueTask, training: bool) -> Problem:
    if known.task == MULTI_LABEL and not training:
        raise BertError(
            f"The model gives several labels a text, but {task.name} has one. Add --do_train."
        )
    if task.labels:
        return SingleLabel(head_labels(known, task.name, task.labels, training))
    return problem_of(known) if known.task == REGRESSION else Score()


class GlueData(ClassifierData):
    def __init__(self, job: Job) -> None:
        flags = job.flags
        name = flags.task_name or job.model.metadata.task_name
        if not name:
            raise BertError(f"Missing --task_name, one of {', '.join(glue_tasks.TASK_NAMES)}.")
        language = job.setting("xnli_language", (CLASSIFICATION,))
        task = glue_tasks.find_task(name, language, flags.xnli_train_language)
        problem = _problem(job.model.metadata, task, flags.do_train)

        def read(tables: Mapping[str, glue_tasks.Table], wanted: bool) -> dict[str, Rows]:
            """MNLI's mismatched files may be absent, since the 2018 release did not read them."""
            return {
                suffix: glue.read_table(flags.data_dir, table, problem.labels or None)
                for suffix, table in tables.items()
                if wanted and (not suffix or files.exists(os.path.join(flags.data_dir, table.file)))
            }

        train = read({"": task.train}, flags.do_train).get("")
        dev = read(task.dev, flags.do_eval or job.evaluates_while_training)
        self._task, self._test = task, read(task.test, flags.do_predict)
        known = Metadata(
            task_name=task.name, text_pair=task.text_pair, xnli_language=task.dev[""].language
        )
        super().__init__(job, known, problem, train, dev)
        self.best_metric = task.metric

    def scores(self, dev_logits: Mapping[str, np.ndarray]) -> dict[str, float]:
        """No GLUE task is scored by macro F1."""
        return {
            key: value for key, value in super().scores(dev_logits).items() if "macro" not in key
        }

    def _write_records(self, name: str, examples: Examples) -> None:
        count, dtype = len(examples), np.int32 if self.problem.labels else np.float32
        label_ids = examples.targets.get("labels", np.zeros(count, dtype))
        scalars = {"label_ids": label_ids, "is_real_example": np.ones(count, np.int32)}
        file = f"{name}.tf_record"
        self._job.write(file, records.write_records, examples, self.max_seq_length, scalars)

    def on_training_start(self) -> None:
        assert self.train_set is not None
        self._write_records("train", self.train_set)

    def on_evaluation_start(self) -> None:
        self._write_records("eval", self._dev_sets[""].examples)

    def predict(self, predictor: Predictor) -> None:
        task = self._task
        for suffix, rows in self._test.items():
            windows = self._encode(rows)
            if not suffix:
                self._write_records("predict", windows.examples)
            logits = self._logits(predictor, windows, "Predicting")
            if task.labels:
                logits = logits[:, [self.problem.labels.index(label) for label in task.labels]]
            lines = result_lines(self.problem.outputs(logits))
            self._job.write(f"test_results{suffix}.tsv", text_files.write_lines, lines)
            if submission := task.test[suffix].submission:
                lines = submission_lines(logits, task.labels)
                self._job.write(submission, text_files.write_lines, lines)
