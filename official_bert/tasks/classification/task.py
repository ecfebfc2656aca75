"""Classification and regression on the user's own tables. `glue.py` adapts this to GLUE."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special

from official_bert.batching.examples import Examples
from official_bert.batching.windows import TextWindows, check_windows, encode_texts, encode_windows
from official_bert.checkpoints.metadata import TEXT_TASKS, Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import log, require
from official_bert.report import Report
from official_bert.report.content import History
from official_bert.settings import Source
from official_bert.tasks.base import DEV, TEST, TRAIN, Annotated, Scores, Task, in_chunks
from official_bert.tasks.classification import data, labels, results
from official_bert.tasks.classification.columns import ColumnNames, TextTable, open_text_table
from official_bert.tasks.classification.data import Rows, UnparsedRows
from official_bert.tasks.classification.label_cells import label_key
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score, SingleLabel
from official_bert.tasks.model import Model, Texts, for_each
from official_bert.training.runtime import Runtime

if TYPE_CHECKING:
    from official_bert.export.signatures import Served, Signatures
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import Network
    from official_bert.report.content import Baseline
    from official_bert.training.run import Run

_LENGTH_IN_2018 = 128
_MOST_DEV_LOGITS = 250_000_000  # a gigabyte, which scoring holds at once
_CANNOT_PROBE = "--head_init=probe is for a model that gives each text one label. Drop it."
_CANNOT_ABSTAIN = "--abstain_below is for a model that gives each text one label. Drop it."


class _TextScorer(Model):
    def _logits(self, texts: list[str], texts_b: list[str | None]) -> np.ndarray:
        takes_pairs = self._source.metadata.text_pair
        wanted = "pairs: give text and text_b" if takes_pairs else "single texts"
        fits = takes_pairs in (None, texts_b[0] is not None)
        require(fits, f"This model was trained on {wanted}.")
        return self._answers(Rows("", list(zip(texts, texts_b, strict=True))))

    def explain(self, text: Texts, text_b: Texts | None = None, label: str | None = None) -> Any:
        """`{"label", "score", "baseline", "words"}` by integrated gradients, or a list of them.

        Each word is `{"text", "start", "end", "weight"}`, and a pair has `words_b` too. The weights
        add up to `score - baseline`. They explain `label`, or else the likeliest label.
        """
        self._require_network("explain its answers")
        from official_bert.tasks.classification import explanation

        def answer(texts: list[str], texts_b: list[str | None]) -> Any:
            logits, pairs = self._logits(texts, texts_b), list(zip(texts, texts_b, strict=True))
            return explanation.explain(self._task, self._network, pairs, logits, label)

        return for_each(answer, text=text, text_b=text_b)


class Classifier(_TextScorer):
    def classify(self, text: Texts, text_b: Texts | None = None) -> Any:
        """`{"label": the likeliest, "probabilities": {label: probability}}`, or a list of them.

        A multi-label model gives `labels` in place of `label`: those over a half. The label is
        None if its probability is below the model's `abstain_below`.
        """
        problem = self._task.problem
        key = "labels" if isinstance(problem, MultiLabel) else "label"

        def answer(texts: list[str], texts_b: list[str | None]) -> Iterator[dict[str, Any]]:
            logits = self._logits(texts, texts_b)
            for guess, row in zip(problem.decide(logits), problem.outputs(logits), strict=True):
                probabilities = dict(zip(problem.labels, row.tolist(), strict=True))
                is_sure = row.max() >= (self._task.threshold or 0)
                yield {
                    key: problem.value(guess) if is_sure else None,
                    "probabilities": probabilities,
                }

        return for_each(answer, text=text, text_b=text_b)

    __call__ = classify


class Regressor(_TextScorer):
    def score(self, text: Texts, text_b: Texts | None = None, *, sigmoid: bool = False) -> Any:
        """A float, or a list of them. `sigmoid` maps a cross-encoder's scores to 0 to 1."""

        def answer(texts: list[str], texts_b: list[str | None]) -> list[float]:
            scores = self._logits(texts, texts_b)[:, 0]
            return (scipy.special.expit(scores) if sigmoid else scores).tolist()

        return for_each(answer, text=text, text_b=text_b)

    __call__ = score


class ClassificationTask(Task):
    """Records are `Rows`, and answers are logits, [texts, outputs]."""

    names = TEXT_TASKS
    subset_size = 2000
    label_key = staticmethod(label_key)
    problem: Problem
    train_rows: Rows | None = None
    dev_rows: Rows | None = None

    def __init__(self, settings: Any, model: ModelSource) -> None:
        super().__init__(settings, model)
        self.stride = self.settings.doc_stride or None
        self.threshold: float | None = getattr(self.settings, "abstain_below", None) or None
        self.metadata = model.metadata if model.metadata.task in TEXT_TASKS else Metadata()

    @classmethod
    def create(cls, settings: Any, model: ModelSource) -> Task:
        from official_bert.tasks.classification.glue import GlueClassification

        return (GlueClassification if settings.names_glue else cls)(settings, model)

    @classmethod
    def completed(cls, model: ModelSource) -> ModelSource:
        length = super().completed(model).metadata.max_seq_length or 0
        if model.metadata.max_seq_length is None:
            from official_bert.checkpoints.formats.bundle import Bundle

            length = min(_LENGTH_IN_2018, length) if isinstance(model.weights, Bundle) else length
        check_windows(length, model.metadata.doc_stride)
        return model.described_as(labels.stored_metadata(model).updated(max_seq_length=length))

    def open_table(self, source: Source, labelled: bool) -> TextTable:
        """The first table decides whether the model takes pairs, if nothing has yet."""
        settings, own = self.settings, self.metadata
        given = ColumnNames(settings.text_column, settings.text_b_column, settings.label_column)
        stored = ColumnNames(own.text_column, own.text_b_column, own.label_column)
        options = settings.encoding, settings.delimiter
        table = open_text_table(source, given, stored, own.text_pair, labelled, *options)
        self.metadata = own.updated(text_pair=len(table.texts) == 2)
        return table

    def read(self, source: Source, split: str) -> Any:
        if split == TRAIN:
            self.metadata = Metadata()
        table = self.open_table(source, labelled=split != TEST)
        if split == TEST:
            count = sum(1 for _ in table.table)  # so that a bad row shows before training
            table.log(count)
            return table, count
        rows = data.read_labelled(table, self.settings.skip_labels)
        return rows if split == TRAIN else rows.parsed(self.problem)

    def find_problem(self, train: UnparsedRows | None) -> Problem:
        if train is None:
            return labels.stored_problem(self.model)
        stored = self.model.metadata.labels
        problem: Any = labels.discover_problem(train, self.settings.problem_type, stored)
        if not self.settings.keep_labels:
            return problem
        is_classifier = stored and self.model.metadata.task in TEXT_TASKS and problem.labels
        require(is_classifier, "--keep_labels needs a trained classifier, and labels to add to it.")
        names = {label_key(name): name for name in (*(stored or ()), *problem.labels)}
        return dataclasses.replace(problem, labels=list(names.values()))

    def prepare(self, records: Any) -> Any:
        self.problem = self.find_problem(records)
        self.best_metric = self.problem.best_metric
        self.model_type = Regressor if isinstance(self.problem, Score) else Classifier
        if not isinstance(self.problem, SingleLabel):
            require(not self.settings.given("abstain_below"), _CANNOT_ABSTAIN)
            require(self.settings.given("head_init") != "probe", _CANNOT_PROBE)
            self.threshold = None
        if self.settings.given_names:  # a model that is only loaded has no run to describe
            log.info(self.problem.describe())
        if records is None:
            return None
        names, rows = records.source.names, records.parsed(self.problem)
        self.metadata = self.metadata.updated(
            text_column=names.text, text_b_column=names.text_b, label_column=names.label
        )
        self.train_rows = super().prepare(rows)
        return self.train_rows

    def groups(self, records: Rows) -> range:
        return range(len(records.texts))

    def strata(self, records: Any) -> np.ndarray:
        """A text of several labels goes with its rarest."""
        if (targets := records.labels).ndim == 1:
            return targets
        rarest_first = np.argsort(targets.sum(axis=0), kind="stable")
        return np.where(targets.any(axis=1), targets[:, rarest_first].argmax(axis=1), -1)

    def take(self, records: Rows, indices: Any) -> Rows:
        return records.take(indices)

    def as_rows(self, records: Any) -> list[dict[str, Any]]:
        rows = []
        for line, (text, text_b), target in zip(
            records.lines, records.texts, records.labels, strict=True
        ):
            texts = {"text": text} if text_b is None else {"text": text, "text_b": text_b}
            rows.append({"line": int(line), **texts, "label": self.problem.value(target)})
        return rows

    def read_dev(self) -> dict[str, Any]:
        source = self.settings.eval_file
        dev = self.held_out or (self.read(source, DEV) if source else self._stored_held_out())
        most = _MOST_DEV_LOGITS // self.problem.size
        require(
            len(dev.texts) <= most,
            f"{dev.path} gives {len(dev.texts):,} dev rows, and with {self.problem.size:,} labels "
            f"the limit is {most:,}. Give a sample as --eval_file. --do_predict has no limit.",
        )
        seen = set(self.train_rows.texts if self.train_rows else ())
        if (shared := sum(text in seen for text in dev.texts)) > 0.05 * len(dev.texts):
            log.warning(
                f"{shared:,} of the {len(dev.texts):,} dev texts are among the training texts too, "
                "so the dev scores will be too high."
            )
        self.dev_rows = dev
        return {"": dev}

    def _stored_held_out(self) -> Rows:
        pair = self.metadata.text_pair
        names = ColumnNames("text", "text_b" if pair else None, "label")
        table = open_text_table(self.held_out_file(), names, names, pair, labelled=True)
        return data.read_labelled(table).parsed(self.problem)

    def described_model(self) -> ModelSource:
        self.takes_pairs = bool(self.metadata.text_pair)
        metadata = labels.with_problem(self.metadata, self.problem)
        self.metadata = metadata.updated(doc_stride=self.stride, abstain_below=self.threshold)
        check_windows(self.length, self.stride)
        model = super().described_model()
        if not (pooling := getattr(self.settings, "classifier_pooling", None)):
            return model
        config = dataclasses.replace(model.require_config(), classifier_pooling=pooling)
        return dataclasses.replace(model, config=config)

    def chosen_settings(self, records: Rows) -> dict[str, Any]:
        """A frozen encoder can tell single texts apart, but cannot compare the two of a pair."""
        from official_bert.export import mean_pooling

        chosen, model = super().chosen_settings(records), self.model
        if "num_train_epochs" not in chosen or self.takes_pairs or "output_weights" in model.shapes:
            return chosen
        if model.metadata.pooling == "mean" and mean_pooling.is_exportable(model.require_config()):
            chosen["classifier_pooling"] = "mean"
        if isinstance(self.problem, SingleLabel):
            chosen["head_init"] = "probe"
        return chosen

    def before_first_step(self, run: Run, history: History) -> None:
        if getattr(self.settings, "head_init", None) != "probe":
            return
        from official_bert.tasks.classification import head_start

        examples: Any = self.train_examples
        if not self.takes_pairs and (names := head_start.names_as_texts(self.problem.labels)):
            texts = [(name, None) for name in names.values()]
            named = encode_texts(self.tokenizer, texts, self.length)[0]
            named = dataclasses.replace(named, targets={"labels": np.array([*names], np.int32)})
            examples = Examples.concatenate([examples, named])
        runtime_for = functools.partial(self.predictor, hardware=run.hardware, use="eval")
        head_start.start_head(run.network, examples, self._class_weights, runtime_for)

    @functools.cached_property
    def train_examples(self) -> Examples | None:
        """Needed early: class weights and a new head's biases come from them."""
        return self.encode(self.train_rows).examples if self.train_rows else None

    def build(self, encoder: BertModel) -> Network:
        from official_bert.tasks.classification.head import MultiLabelClassification, network_for

        problem, examples = self.problem, self.train_examples
        self._class_weights = labels.class_weights(self.settings.class_weights, problem, examples)
        network = network_for(problem, encoder, self.length, self._class_weights)
        if examples is not None and isinstance(network, MultiLabelClassification):
            network.start_at_base_rates(examples.targets["labels"])
        return network

    def initial_model(self, network: Network) -> ModelSource:
        """As in 2018, a GLUE task takes a head whose labels have no names as it is."""
        is_named = not all(name.startswith("LABEL_") for name in self.model.metadata.labels or ())
        if self.settings.names_glue and not is_named:
            return self.model
        return super().initial_model(network)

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
            "head_init": getattr(self.settings, "head_init", None),
            "class_weights": self._class_weights or "none",
            "the number of rows held out for evaluation": held_out,
        }

    def calibrated(self, network: Network, runtime: Runtime, dev: Any) -> dict[str, np.ndarray]:
        from official_bert.tasks.classification import calibration

        return calibration.calibrated(self, network, runtime, dev)

    def predict(self, inputs: TextWindows, runtime: Runtime) -> np.ndarray:
        return self.problem.join_windows(runtime(inputs.examples)["logits"], inputs.bounds)

    def score(self, records: Any, answers: np.ndarray) -> Scores:
        return self.problem.scores(answers, records.labels, self.settings.eval_batch_size)

    def compared_with(self, train: Any, dev: Rows) -> list[Baseline]:
        from official_bert.tasks.classification import baselines

        return baselines.compared_with(self, train, dev)

    def explained(self, report: Report, network: Network) -> Report:
        from official_bert.tasks.classification import explanation

        return explanation.explained(self, report, network)

    def _report(self, scores: Scores) -> Report:
        named = ("Training rows", self.train_rows), ("Dev rows", self.dev_rows)
        facts = {name: f"{len(rows.texts):,} of {rows.path}" for name, rows in named if rows}
        kind = "Regression" if isinstance(self.problem, Score) else "Classification"
        return Report(": ".join(filter(None, (kind, self.metadata.task_name))), scores, facts=facts)

    def report(self, records: Rows, answers: np.ndarray, scores: Scores) -> Report | None:
        can_weigh = hasattr(self.settings, "class_weights")
        results.warn_of_one_answer(self.problem, records, answers, can_weigh)
        return results.with_predictions(
            self._report(scores), self.problem, records, answers, self.threshold
        )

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
        run.stream(
            "predictions.csv",
            results.write_predictions,
            chunks,
            columns,
            self.problem,
            self.threshold,
        )

    def annotate(self, records: Any, runtime: Runtime) -> Annotated:
        (table, count), problem = records, self.problem
        logits = np.concatenate([part for _, part in self._logits_by_chunk(table, count, runtime)])
        answers = [{"prediction": problem.value(guess)} for guess in problem.decide(logits)]
        if (confidences := problem.confidences(logits)) is not None:
            for answer, confidence in zip(answers, confidences.tolist(), strict=True):
                answer["confidence"] = confidence
                if confidence < (self.threshold or 0):
                    answer["prediction"] = None
        return table.table, answers

    def signatures(self, served: Served) -> Signatures:
        from official_bert.tasks.classification import serving

        return serving.signatures(self, served)
