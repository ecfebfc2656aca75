"""The user's own tables: `--train_file`, `--eval_file` and `--predict_file`."""

import collections
import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from official_bert.batching.windows import TextPair, encode_windows, report_truncation
from official_bert.checkpoints.metadata import Metadata
from official_bert.cli.classifier.data import ClassifierData
from official_bert.cli.job import Job
from official_bert.errors import BertError
from official_bert.io import files
from official_bert.progress import Progress
from official_bert.tasks.classification.columns import ColumnNames, TextTable, open_text_table
from official_bert.tasks.classification.data import (
    HELD_OUT_FILE,
    Rows,
    UnparsedRows,
    hold_out,
    read_labelled,
    write_held_out,
)
from official_bert.tasks.classification.labels import discover_problem, stored_problem
from official_bert.tasks.classification.metrics import Problem
from official_bert.tasks.classification.results import predicted_chunks, write_predictions
from official_bert.training.predictor import Predictor

log = logging.getLogger(__name__)

_TABLE_FILE, _RESULTS_FILE = "predictions.csv", "test_results.tsv"


def _warn_of_overlap(train: Rows, dev: Rows) -> None:
    seen = set(train.texts)
    shared = sum(text in seen for text in dev.texts)
    if shared > 0.05 * len(dev.texts):
        log.warning(
            f"{shared:,} of the {len(dev.texts):,} dev texts are among the training texts too, so "
            "the dev scores will be too high."
        )


class OwnData(ClassifierData):
    def __init__(self, job: Job) -> None:
        flags, known = job.flags, job.model.metadata
        if flags.do_train:
            job.refuse_to_overwrite_inputs(HELD_OUT_FILE)
        self._given = ColumnNames(flags.text_column, flags.text_b_column, flags.label_column)
        train = dev = None
        if flags.do_train and flags.train_file:
            self._known = Metadata()
            unparsed = read_labelled(self._open(flags.train_file, labelled=True))
            problem = self._problem(job, unparsed)
            train = unparsed.parsed(problem)
            names = unparsed.source.names
            self._known = dataclasses.replace(
                self._known,
                text_column=names.text,
                text_b_column=names.text_b,
                label_column=names.label,
            )
        else:
            self._known, problem = known, self._problem(job, None)
        log.info(problem.describe())

        self._held_out = None
        if self._needs_dev(job):
            if train and not flags.eval_file:
                train, self._held_out = hold_out(train, flags.held_out_fraction)
                log.info(f"No --eval_file: {len(self._held_out.texts):,} rows are held out.")
            dev = self._held_out or read_labelled(self._dev_table(job)).parsed(problem)
            if train:
                _warn_of_overlap(train, dev)
        if flags.do_predict:
            self._test = self._open(flags.predict_file, labelled=False)
            self._test_rows = sum(1 for _ in self._test.table)  # a bad row shows before training
            log.info(f"{self._test.table.path}: {self._test_rows:,} rows. {self._test}")
        super().__init__(job, self._known, problem, train, {"": dev} if dev else {})
        self.held_out_rows = len(self._held_out.texts) if self._held_out else 0

    def _problem(self, job: Job, train: UnparsedRows | None) -> Problem:
        if train is None:
            return stored_problem(job.model)
        return discover_problem(train, job.flags.problem_type, job.model.metadata.labels)

    def _needs_dev(self, job: Job) -> bool:
        return job.flags.do_eval or job.evaluates_while_training

    def _open(self, path: str, labelled: bool) -> TextTable:
        """The first table settles whether the model takes pairs, if nothing has yet."""
        known = self._known
        recorded = ColumnNames(known.text_column, known.text_b_column, known.label_column)
        source = open_text_table(path, self._given, recorded, known.text_pair, labelled)
        self._known = dataclasses.replace(known, text_pair=len(source.texts) == 2)
        return source

    def _dev_table(self, job: Job) -> TextTable:
        if job.flags.eval_file:
            return self._open(job.flags.eval_file, labelled=True)
        if not files.exists(path := job.folder.file(HELD_OUT_FILE)):
            raise BertError(
                "No rows were held out from training. Give --eval_file, or --data_dir for GLUE."
            )
        names = ColumnNames("text", "text_b" if self._known.text_pair else None, "label")
        return open_text_table(path, names, names, self._known.text_pair, labelled=True)

    def on_training_start(self) -> None:
        if self._held_out:
            self._job.write(HELD_OUT_FILE, write_held_out, self._held_out, self.problem)
        else:
            files.remove(self._job.folder.file(HELD_OUT_FILE))

    def predict(self, predictor: Predictor) -> None:
        job, source, length = self._job, self._test, self.max_seq_length
        stride, truncated = self.known.doc_stride, 0

        def logits_of(texts: Sequence[TextPair]) -> np.ndarray:
            nonlocal truncated
            windows = encode_windows(self._tokenizer, texts, length, stride)
            truncated += windows.truncated
            logits = self._logits(predictor, windows, title=None)
            progress.advance(len(texts))
            return logits

        paths = job.folder.file(_TABLE_FILE), job.folder.file(_RESULTS_FILE)
        with Progress("Predicting", self._test_rows, "rows") as progress:
            chunks = predicted_chunks(source, logits_of)
            if job.hardware.is_chief:
                write_predictions(*paths, source, self.problem, chunks)
            else:  # every worker must run every batch
                collections.deque(chunks, maxlen=0)
        if job.hardware.is_chief:
            log.info(f"Wrote {paths[0]} and {paths[1]}")
        report_truncation(source.table.path, truncated, self._test_rows, length, not stride)
