"""Extractive question answering, as on SQuAD 1.1 and 2.0."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.records import write_records
from official_bert.checkpoints.source import ModelSource, Overrides, open_model
from official_bert.errors import BertError, log, require
from official_bert.io import sources, text_files
from official_bert.io.sources import Dataset
from official_bert.report import Report
from official_bert.report.content import Baseline
from official_bert.settings import Source
from official_bert.tasks.base import DEV, TRAIN, Annotated, Scores, Task, load_network, predicting
from official_bert.tasks.model import Model, Texts, for_each
from official_bert.tasks.question_answering import data, metrics
from official_bert.tasks.question_answering.data import Question
from official_bert.tasks.question_answering.decoding import WindowLogits, decode
from official_bert.tasks.question_answering.metrics import Answers
from official_bert.tasks.question_answering.settings import QuestionAnsweringSettings
from official_bert.tasks.question_answering.windows import Windows, make_windows
from official_bert.training.runtime import BatchRuntime, OnBatch, Outputs, Runtime

if TYPE_CHECKING:
    from official_bert.export.signatures import Served, Signatures
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import Network
    from official_bert.training.hardware import Hardware
    from official_bert.training.run import Run

_FIRST_UNIQUE_ID = 1_000_000_000
# The 2018 release shuffled questions with this seed before it wrote train.tf_record.
_RECORD_ORDER_SEED = 12345


def _best_answers(answers: Answers, key: str) -> list[dict[str, Any]]:
    """`key` names the answer's text."""
    best = (decoded.answer for decoded in answers)
    return [{key: a.text, "start": a.start, "end": a.end, "score": a.score} for a in best]


class _Ensemble(BatchRuntime):
    """Its logits are the mean of its members'."""

    def __init__(self, members: list[BatchRuntime]) -> None:
        self._first, *self._others = members

    def predict(self, examples: Examples, on_batch: OnBatch = None) -> Outputs:
        each = [other.predict(examples) for other in self._others]
        each.insert(0, self._first.predict(examples, on_batch))
        return {name: np.mean([own[name] for own in each], axis=0) for name in each[0]}


class QuestionAnsweringModel(Model):
    def answer(self, question: Texts, context: Texts) -> Any:
        """`{"answer", "start", "end", "score"}`, or a list of them.

        The answer is `context[start:end]`, and empty if there is none. The score is the sum of its
        start and end logits.
        """

        def answer(texts: list[str], contexts: list[str]) -> list[dict[str, Any]]:
            questions = list(map(Question, map(str, range(len(texts))), texts, contexts))
            return _best_answers(self._answers(Dataset(questions)), "answer")

        return for_each(answer, question=question, context=context)

    __call__ = answer


class QuestionAnsweringTask(Task):
    names = ("question_answering",)
    model_type = QuestionAnsweringModel
    usual_length = QuestionAnsweringSettings.max_seq_length
    takes_pairs = True
    best_metric = "f1"
    settings: QuestionAnsweringSettings

    def __init__(self, settings: Any, model: ModelSource) -> None:
        super().__init__(settings, model)
        self._version_2 = self.settings.version_2_with_negative
        self._ensemble: list[Network] = []
        self._dev: Dataset[Question] | None = None
        model.check_input(self.length, text_pair=True)
        query, special = self.settings.max_query_length, self.tokenizer.special_count(is_pair=True)
        require(
            self.length > query + special,
            f"--max_seq_length={self.length} leaves no room for a context beside "
            f"--max_query_length={query}. It must be at least {special + 1} more.",
        )

    @classmethod
    def completed(cls, model: ModelSource) -> ModelSource:
        defaults = QuestionAnsweringSettings().stored()
        recorded = super().completed(model).metadata.to_dict()
        values = {name: recorded.get(name, default) for name, default in defaults.items()}
        room = values["max_seq_length"] - model.tokenizer().special_count(is_pair=True)
        if isinstance(values["max_query_length"], int) and values["max_query_length"] >= room:
            values["max_query_length"] = max(room // 2, 1)
        return model.with_metadata(text_pair=True, **values)

    def read(self, source: Source, split: str) -> Dataset[Question]:
        if self._dev and source == self.settings.dev_source:
            return self._dev
        path, options = sources.name_of(source), (self.settings.encoding, self.settings.delimiter)
        held_out = sources.open_held_out(source, data.ROW_COLUMNS)
        questions = data.read(held_out or source, self._version_2, split == TRAIN, *options)
        if split == DEV and all(question.answers is None for question in questions.records):
            raise BertError(f"{path} has no answers to score. Give an --eval_file that has some.")
        self._dev = questions if split == DEV else self._dev
        return questions

    def groups(self, records: Dataset[Question]) -> list[str]:
        return [question.context for question in records.records]

    def as_rows(self, records: Dataset[Question]) -> list[dict[str, Any]]:
        return [question.as_row() for question in records.records]

    def build(self, encoder: BertModel) -> Network:
        from official_bert.tasks.question_answering.head import SpanExtraction

        return SpanExtraction(encoder, self.length)

    def _load_member(self, name: str) -> Network:
        other = open_model(name).borrowing_from(self.model).resolved(Overrides())
        require(
            self.tokenizer.cuts_like(other.tokenizer()),
            f"{name} has another vocabulary or casing than the first model.",
        )
        other.check_input(self.length)
        return load_network(other, self.build)

    def predictor(self, network: Network, hardware: Hardware, use: str) -> Callable[..., Any]:
        from official_bert.training.predictor import Predictor

        names = filter(None, map(str.strip, (self.settings.ensemble_checkpoints or "").split(",")))
        with hardware.scope():
            self._ensemble = self._ensemble or [self._load_member(name) for name in names]
        size = self.settings.batch_size(use)
        return _Ensemble([Predictor(one, hardware, size) for one in (network, *self._ensemble)])

    def encode(self, records: Dataset[Question]) -> Windows:
        return make_windows(self.tokenizer, records.records, self.settings)

    def training_examples(self, records: Dataset[Question]) -> Examples:
        random.Random(_RECORD_ORDER_SEED).shuffle(shuffled := list(records.records))
        self._train = self.encode(Dataset(shuffled))
        count = len(self._train.examples)
        log.info(f"{len(records.records):,} training questions make {count:,} windows.")
        return self._train.examples

    def _write_records(self, run: Run, name: str, examples: Examples, **scalars: Any) -> None:
        scalars["unique_ids"] = _FIRST_UNIQUE_ID + np.arange(len(examples))
        run.write(f"{name}.tf_record", write_records, examples, self.length, scalars)

    def on_training_start(self, run: Run) -> None:
        super().on_training_start(run)
        windows, examples = self._train, self._train.examples
        no_span = [int(question.span is None) for question in windows.questions]
        impossible = np.repeat(no_span, np.diff(windows.first_windows))
        self._write_records(run, "train", examples, is_impossible=impossible, **examples.targets)

    def predict(self, inputs: Windows, runtime: Runtime) -> Answers:
        outputs, splits = runtime(inputs.examples), inputs.examples.offsets[1:-1]
        starts, ends = (np.split(outputs[name], splits) for name in ("start_logits", "end_logits"))
        logits = list(map(WindowLogits, starts, ends, *zip(*inputs.parts, strict=True)))
        by_question = (logits[a:b] for a, b in itertools.pairwise(inputs.first_windows))
        return [
            decode(q.context, pieces.starts, pieces.ends, own, self.settings)
            for q, pieces, own in zip(inputs.questions, inputs.contexts, by_question, strict=True)
        ]

    def score(self, records: Dataset[Question], answers: Answers) -> Scores:
        return metrics.score_answers(records.records, answers, self._version_2)

    def compared_with(self, train: Any, dev: Dataset[Question]) -> list[Baseline]:
        """Never answering, where that is allowed, and otherwise the context's first words."""
        name, count = ("no answer", 0) if self._version_2 else ("first words", 10)
        truths = {q.id: q.answers for q in dev.records if q.answers is not None}
        guesses = {q.id: " ".join(q.context.split()[:count]) for q in dev.records}
        scores = metrics.score(truths, guesses, self._version_2)
        return [Baseline(name, scores, ["f1"], chance="f1")]

    def report(self, records: Dataset[Question], answers: Answers, scores: Scores) -> Report:
        return metrics.report(records, answers, scores, self._version_2)

    def write(self, records: Dataset[Question], run: Run) -> None:
        settings, is_dev = self.settings, records is self._dev
        windows = run.evaluation.inputs[""] if is_dev else self.encode(records)
        answers = run.evaluation.answers[""] if is_dev and settings.do_eval else None
        answers = answers or self.predict(windows, predicting(run))
        self._write_records(run, "eval", windows.examples)
        contents = metrics.prediction_files(records.records, answers, self._version_2)
        for name, content in contents.items():
            run.write(name, text_files.write_json, content, 4)
        if table := records.table:
            rows = zip(table, _best_answers(answers, "prediction"), strict=True)
            objects = (sources.with_columns(table, row, answer) for row, answer in rows)
            run.write("predictions.jsonl", sources.write_json_lines, objects)
        if settings.verbose_logging:
            for question, decoded in zip(records.records, answers, strict=True):
                log.info(f"{question.id}: {question.text!r} {decoded.answer.text!r}")
        if not settings.do_eval and (scores := self.score(records, answers)):
            run.write_results(scores, self.report(records, answers, scores))

    def annotate(self, records: Dataset[Question], runtime: Runtime) -> Annotated:
        read = records.table or [
            {"id": q.id, "question": q.text, "context": q.context} for q in records.records
        ]
        return read, _best_answers(self.answers(records, runtime), "prediction")

    def signatures(self, served: Served) -> Signatures:
        from official_bert.tasks.question_answering import serving

        return serving.signatures(self, served)
