"""What `run_classifier.py` needs from its data, wherever that comes from."""

import dataclasses
import logging
from collections.abc import Mapping

import numpy as np

from official_bert.batching.windows import TextWindows, check_windows
from official_bert.checkpoints.metadata import TEXT_TASKS, Metadata
from official_bert.cli.job import Job
from official_bert.report import Report
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.labels import with_problem
from official_bert.tasks.classification.metrics import Problem, Score
from official_bert.tasks.classification.results import with_predictions
from official_bert.training.predictor import Predictor

log = logging.getLogger(__name__)


class ClassifierData:
    """A subclass reads and checks every file that the flags name, and then calls `__init__`.

    Dev sets go by the suffix of their scores' names, which is "" for the main one.
    """

    def __init__(
        self,
        job: Job,
        known: Metadata,
        problem: Problem,
        train: Rows | None,
        dev: Mapping[str, Rows],
    ) -> None:
        self.held_out_rows = 0
        self.problem, self.best_metric = problem, problem.best_metric
        self.max_seq_length = job.setting("max_seq_length", TEXT_TASKS)
        stride = job.setting("doc_stride", TEXT_TASKS) or None
        self.known = dataclasses.replace(with_problem(known, problem), doc_stride=stride)
        job.model.check_input(self.max_seq_length, bool(known.text_pair))
        check_windows(self.max_seq_length, stride)
        self._job, self._tokenizer = job, job.model.tokenizer()
        self._train, self._dev = train, dev
        self.train_set = self._encode(train).examples if train else None
        self._dev_sets = {suffix: self._encode(rows) for suffix, rows in dev.items()}
        self.dev_set = self._dev_sets[""].examples if dev else None

    def _encode(self, rows: Rows) -> TextWindows:
        return rows.encode(self._tokenizer, self.max_seq_length, self.known.doc_stride)

    def _logits(self, predictor: Predictor, windows: TextWindows, title: str | None) -> np.ndarray:
        """A row for each text."""
        logits = predictor(windows.examples, title)["logits"]
        return self.problem.join_windows(logits, windows.bounds)

    def dev_logits(self, predictor: Predictor, title: str | None = None) -> dict[str, np.ndarray]:
        return {key: self._logits(predictor, one, title) for key, one in self._dev_sets.items()}

    def _truth(self, suffix: str = "") -> np.ndarray:
        return np.asarray(self._dev[suffix].labels)

    def scores(self, dev_logits: Mapping[str, np.ndarray]) -> dict[str, float]:
        batch_size = self._job.flags.eval_batch_size
        return {
            name + suffix: value
            for suffix, logits in dev_logits.items()
            for name, value in self.problem.scores(logits, self._truth(suffix), batch_size).items()
        }

    def warn_of_one_answer(self, dev_logits: Mapping[str, np.ndarray]) -> None:
        guesses, truth = self.problem.decide(dev_logits[""]), self._truth()
        alike = (guesses == guesses[0]).all() and (truth != truth[0]).any()
        if alike and not isinstance(self.problem, Score):
            name = self.problem.name(guesses[0])
            can_weigh = "class_weights" in self._job.flags
            log.warning(
                f"Every dev prediction is {f'the class {name!r}' if name else 'no label'}. Try "
                "more epochs or another learning rate."
                + (" If labels are rare, add --class_weights." if can_weigh else "")
            )

    def report(self, dev_logits: Mapping[str, np.ndarray]) -> Report:
        """With no logits, it has only the learning curves."""
        job, facts = self._job, {}
        if self._train:
            facts["Training rows"] = f"{len(self._train.texts):,} of {self._train.path}"
        if dev := self._dev.get(""):
            facts["Dev rows"] = f"{len(dev.texts):,} of {dev.path}"
        facts["Model"] = job.folder.prefix(job.step) if job.step else job.flags.init_checkpoint
        kind = "Regression" if isinstance(self.problem, Score) else "Classification"
        title = f"{kind}: {self.known.task_name}" if self.known.task_name else kind
        report = Report(title, self.scores(dev_logits), facts=facts)
        if dev is None or not dev_logits:
            return report

        def where(index: int) -> str:
            return f"{dev.unit} {dev.lines[index]}"

        return with_predictions(
            report, self.problem, dev_logits[""], self._truth(), dev.texts, where
        )

    def on_training_start(self) -> None:
        raise NotImplementedError

    def on_evaluation_start(self) -> None:
        pass

    def predict(self, predictor: Predictor) -> None:
        """Labels the test rows, and writes the results."""
        raise NotImplementedError
