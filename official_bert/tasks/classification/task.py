"""Classification and regression on the user's own tables. `glue.py` adapts this to GLUE."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.windows import TextWindows, check_windows, encode_windows
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.checkpoints.metadata import TEXT_TASKS, Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import log, require
from official_bert.io import files
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network
from official_bert.report import Report
from official_bert.settings import Source
from official_bert.tasks.base import DEV, TEST, TRAIN, Annotated, Scores, Task, in_chunks
from official_bert.tasks.classification import data, labels, results, serving
from official_bert.tasks.classification.columns import ColumnNames, TextTable, open_text_table
from official_bert.tasks.classification.data import HELD_OUT_FILE, Rows, UnparsedRows
from official_bert.tasks.classification.head import MultiLabelClassification, network_for
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score
from official_bert.tasks.model import Model, Texts, for_each
from official_bert.training.output_dir import OutputDir
from official_bert.training.predictor import Runtime
from official_bert.training.run import Run

_LENGTH_IN_2018 = 128


class _TextScorer(Model):
    def _logits(self, texts: list[str], texts_b: list[str | None]) -> np.ndarray:
        takes_pairs = self._source.metadata.text_pair
        wanted = "pairs: give text and text_b" if takes_pairs else "single texts"
        fits = takes_pairs in (None, texts_b[0] is not None)
        require(fits, f"This model was trained on {wanted}.")
        return self._answers(Rows("", list(zip(texts, texts_b, strict=True))))


class Classifier(_TextScorer):
    def classify(self, text: Texts, text_b: Texts | None = None) -> Any:
        """`{"label": the likeliest, "probabilities": {label: probability}}`, or a list of them.

        A multi-label model gives `labels` in place of `label`: those over a half.
        """
        problem = self._task.problem
        key = "labels" if isinstance(problem, MultiLabel) else "label"

        def answer(texts: list[str], texts_b: list[str | None]) -> Iterator[dict[str, Any]]:
            logits = self._logits(texts, texts_b)
            for guess, row in zip(problem.decide(logits), problem.outputs(logits), strict=True):
                probabilities = dict(zip(problem.labels, row.tolist(), strict=True))
                yield {key: problem.value(guess), "probabilities": probabilities}

        return for_each(answer, text=text, text_b=text_b)

    __call__ = classify


class Regressor(_TextScorer):
    def score(self, text: Texts, text_b: Texts | None = None) -> Any:
        """A float, or a list of them."""
        return for_each(lambda *both: self._logits(*both)[:, 0].tolist(), text=text, text_b=text_b)

    __call__ = score


class ClassificationTask(Task):
    """Records are `Rows`, and answers are logits, [texts, outputs]."""

    names = TEXT_TASKS
    signatures = serving.signatures
    problem: Problem
    train_rows: Rows | None = None
    dev_rows: Rows | None = None
    held_out: Rows | None = None  # the dev rows, if they were taken from the training file

    def __init__(self, settings: Any, model: ModelSource) -> None:
        super().__init__(settings, model)
        self.stride = self.settings.doc_stride or None
        self.metadata = model.metadata if model.metadata.task in TEXT_TASKS else Metadata()

    @classmethod
    def create(cls, settings: Any, model: ModelSource) -> Task:
        from official_bert.tasks.classification.glue import GlueClassification

        return (GlueClassification if settings.names_glue else cls)(settings, model)

    @classmethod
    def open(cls, settings: Any, output_dir: OutputDir) -> Task:
        if settings.do_train:
            output_dir.refuse_to_overwrite_inputs([HELD_OUT_FILE])
        return super().open(settings, output_dir)

    @classmethod
    def completed(cls, model: ModelSource) -> ModelSource:
        length = super().completed(model).metadata.max_seq_length or 0
        if model.metadata.max_seq_length is None and isinstance(model.weights, Bundle):
            length = min(_LENGTH_IN_2018, length)
        check_windows(length, model.metadata.doc_stride)
        return model.described_as(labels.stored_metadata(model).updated(max_seq_length=length))

    def open_table(self, source: Source, labelled: bool) -> TextTable:
        """The first table decides whether the model takes pairs, if nothing has yet."""
        settings, own = self.settings, self.metadata
        given = ColumnNames(settings.text_column, settings.text_b_column, settings.label_column)
        stored = ColumnNames(own.text_column, own.text_b_column, own.label_column)
        table = open_text_table(source, given, stored, own.text_pair, labelled, settings.encoding)
        self.metadata = own.updated(text_pair=len(table.texts) == 2)
        return table

    def read(self, source: Source, split: str) -> Any:
        if split == TRAIN:
            self.metadata = Metadata()
        table = self.open_table(source, labelled=split != TEST)
        if split == TEST:
            count = sum(1 for _ in table.table)  # so that a bad row shows before training
            log.info(f"{table.table.path}: {count:,} rows. {table}")
            return table, count
        rows = data.read_labelled(table)
        return rows if split == TRAIN else rows.parsed(self.problem)

    def find_problem(self, train: UnparsedRows | None) -> Problem:
        if train is None:
            return labels.stored_problem(self.model)
        stored = self.model.metadata.labels
        return labels.discover_problem(train, self.settings.problem_type, stored)

    def prepare(self, records: Any) -> Any:
        self.problem = self.find_problem(records)
        self.best_metric = self.problem.best_metric
        self.model_type = Regressor if isinstance(self.problem, Score) else Classifier
        if self.settings.given_names:  # a model that is only loaded has no run to describe
            log.info(self.problem.describe())
        if records is None:
            return None
        names, rows = records.source.names, records.parsed(self.problem)
        self.metadata = self.metadata.updated(
            text_column=names.text, text_b_column=names.text_b, label_column=names.label
        )
        if self.settings.needs_dev and not self.settings.eval_file:
            rows, self.held_out = data.hold_out(rows, self.settings.held_out_fraction)
            log.info(f"No --eval_file: {len(self.held_out.texts):,} rows are held out.")
        self.train_rows = rows
        return rows

    def read_dev(self) -> dict[str, Any]:
        source = self.settings.eval_file
        dev = self.held_out or (self.read(source, DEV) if source else self._stored_held_out())
        seen = set(self.train_rows.texts if self.train_rows else ())
        if (shared := sum(text in seen for text in dev.texts)) > 0.05 * len(dev.texts):
            log.warning(
                f"{shared:,} of the {len(dev.texts):,} dev texts are among the training texts too, "
                "so the dev scores will be too high."
            )
        self.dev_rows = dev
        return {"": dev}

    def _stored_held_out(self) -> Rows:
        require(
            files.exists(path := os.path.join(self.settings.output_dir, HELD_OUT_FILE)),
            "No rows were held out from training. Give --eval_file, or --data_dir for GLUE.",
        )
        pair = self.metadata.text_pair
        names = ColumnNames("text", "text_b" if pair else None, "label")
        table = open_text_table(path, names, names, pair, labelled=True)
        return data.read_labelled(table).parsed(self.problem)

    def described_model(self) -> ModelSource:
        self.takes_pairs = bool(self.metadata.text_pair)
        metadata = labels.with_problem(self.metadata, self.problem)
        self.metadata = metadata.updated(doc_stride=self.stride)
        check_windows(self.length, self.stride)
        return super().described_model()

    @functools.cached_property
    def train_examples(self) -> Examples | None:
        """Needed early: class weights and a new head's biases come from them."""
        return self.encode(self.train_rows).examples if self.train_rows else None

    def build(self, encoder: BertModel) -> Network:
        problem, examples = self.problem, self.train_examples
        self._class_weights = labels.class_weights(self.settings.class_weights, problem, examples)
        network = network_for(problem, encoder, self.length, self._class_weights)
        if examples is not None and isinstance(network, MultiLabelClassification):
            network.start_at_base_rates(examples.targets["labels"])
        return network

    def encode(self, records: Rows) -> TextWindows:
        """Each window has the target of its text."""
        windows = encode_windows(self.tokenizer, records.texts, self.length, self.stride)
        self._note_truncation(records.path, windows.truncated, len(records.texts))
        if records.labels is None:
            return windows
        targets = {"labels": np.repeat(records.labels, np.diff(windows.bounds), axis=0)}
        examples = dataclasses.replace(windows.examples, targets=targets)
        return dataclasses.replace(windows, examples=examples)

    def _note_truncation(self, path: str, truncated: int, total: int) -> None:
        offer = f", or add --doc_stride={self.length // 2} to read all of each in windows"
        self.note_truncation(path, truncated, total, "" if self.stride else offer)

    def training_examples(self, records: Rows) -> Any:
        return self.train_examples

    def identity(self) -> dict[str, Any]:
        held_out = len(self.held_out.texts) if self.held_out else 0
        return super().identity() | {
            "class_weights": self._class_weights or "none",
            "the number of rows held out for evaluation": held_out,
        }

    def on_training_start(self, run: Run) -> None:
        if self.held_out:
            run.write(HELD_OUT_FILE, data.write_held_out, self.held_out, self.problem)
        else:
            files.remove(run.folder.file(HELD_OUT_FILE))

    def predict(self, inputs: TextWindows, runtime: Runtime) -> np.ndarray:
        return self.problem.join_windows(runtime(inputs.examples)["logits"], inputs.bounds)

    def score(self, records: Any, answers: np.ndarray) -> Scores:
        return self.problem.scores(answers, records.labels, self.settings.eval_batch_size)

    def _report(self, scores: Scores) -> Report:
        named = ("Training rows", self.train_rows), ("Dev rows", self.dev_rows)
        facts = {name: f"{len(rows.texts):,} of {rows.path}" for name, rows in named if rows}
        kind = "Regression" if isinstance(self.problem, Score) else "Classification"
        return Report(": ".join(filter(None, (kind, self.metadata.task_name))), scores, facts=facts)

    def report(self, records: Rows, answers: np.ndarray, scores: Scores) -> Report | None:
        can_weigh = hasattr(self.settings, "class_weights")
        results.warn_of_one_answer(self.problem, records, answers, can_weigh)
        return results.with_predictions(self._report(scores), self.problem, records, answers)

    def training_report(self) -> Report | None:
        return self._report({})

    def _logits_by_chunk(self, table: TextTable, count: int, runtime: Runtime) -> results.Chunks:
        truncated = 0
        for rows in in_chunks(table.table, count):
            texts = map(table.text_pair, rows)
            windows = encode_windows(self.tokenizer, texts, self.length, self.stride)
            truncated += windows.truncated
            yield rows, self.predict(windows, runtime)
        self._note_truncation(table.table.path, truncated, count)

    def write(self, records: Any, run: Run) -> None:
        table, count = records
        chunks = self._logits_by_chunk(table, count, run.predictor("predict"))
        columns = table.table.columns
        run.stream("predictions.csv", results.write_predictions, chunks, columns, self.problem)

    def annotate(self, records: Any, runtime: Runtime) -> Annotated:
        (table, count), problem = records, self.problem
        logits = np.concatenate([part for _, part in self._logits_by_chunk(table, count, runtime)])
        answers = [{"prediction": problem.value(guess)} for guess in problem.decide(logits)]
        if (confidences := problem.confidences(logits)) is not None:
            for answer, confidence in zip(answers, confidences.tolist(), strict=True):
                answer["confidence"] = confidence
        return table.table, answers
