"""Multiple choice, as on SWAG."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special

from official_bert.batching.examples import Examples
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError, require
from official_bert.io.sources import Dataset, with_columns, write_json_lines
from official_bert.report import Mistake, Report
from official_bert.report.content import Baseline
from official_bert.settings import Source
from official_bert.tasks.base import TEST, Annotated, Scores, Task, predicting
from official_bert.tasks.model import Model, Texts, for_each, strings_of
from official_bert.tasks.multiple_choice import data
from official_bert.tasks.multiple_choice.data import MAX_CHOICES, Question
from official_bert.tasks.multiple_choice.settings import MultipleChoiceSettings
from official_bert.training.runtime import Runtime

if TYPE_CHECKING:
    from official_bert.export.signatures import Served, Signatures
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import Network
    from official_bert.training.run import Run

_MISSING_CHOICE = -10000.0  # its logit, as in training


def _decoded(questions: Dataset[Question], logits: np.ndarray) -> Iterable[dict[str, Any]]:
    for question, row in zip(questions.records, logits, strict=True):
        probabilities = scipy.special.softmax(row[: len(question.choices)])
        best = int(probabilities.argmax())
        choice = question.choices[best]
        yield {"label": best, "choice": choice, "probabilities": probabilities.tolist()}


def _checked(choices: Any) -> list[str]:
    if isinstance(choices, Iterable) and not isinstance(choices, str | list | tuple):
        choices = strings_of("choices", choices)  # refuses a table
    listed = list(choices) if isinstance(choices, Iterable) and not isinstance(choices, str) else []
    if not 2 <= len(listed) <= MAX_CHOICES or not all(isinstance(each, str) for each in listed):
        given = repr(choices)[:40]
        raise BertError(f"Give each context a list of 2 to {MAX_CHOICES} strings, not {given}.")
    return listed


class MultipleChoiceModel(Model):
    def choose(self, context: Texts, choices: Iterable[str] | Iterable[Iterable[str]]) -> Any:
        """`{"label": the likeliest choice's index, "choice": its text, "probabilities": [...]}`.

        A list of contexts takes a list of choices for each, and gives a list of answers.
        """
        contexts = for_each(list, context=context)
        if isinstance(contexts, str):
            return self.choose([contexts], [_checked(choices)])[0]
        lists = [_checked(own) for own in (choices if isinstance(choices, Iterable) else [choices])]
        counts = f"{len(contexts)} contexts but {len(lists)} lists of choices"
        require(len(lists) == len(contexts), f"There are {counts}.")
        questions = Dataset(list(map(Question, contexts, lists)))
        return list(_decoded(questions, self._answers(questions))) if lists else []

    __call__ = choose


class MultipleChoiceTask(Task):
    """Answers are logits, [questions, most choices]."""

    names = ("multiple_choice",)
    model_type = MultipleChoiceModel
    takes_pairs = True
    settings: MultipleChoiceSettings
    _most_choices = 1  # of any question that was read

    @classmethod
    def completed(cls, model: ModelSource) -> ModelSource:
        return super().completed(model).with_metadata(text_pair=True)

    def read(self, source: Source, split: str) -> Dataset[Question]:
        settings = self.settings
        columns = settings.text_column, settings.choice_columns, settings.label_column
        options = split != TEST, settings.encoding, settings.delimiter
        questions = data.read_questions(source, *columns, *options)
        self._most_choices = max(self._most_choices, *(len(q.choices) for q in questions.records))
        return questions

    def groups(self, records: Dataset[Question]) -> list[Hashable]:
        """The questions about one passage stay together."""
        return [one.passage or (one.context, *sorted(one.choices)) for one in records.records]

    def as_rows(self, records: Dataset[Question]) -> list[dict[str, Any]]:
        return [question.as_row() for question in records.records]

    def described_model(self) -> ModelSource:
        return super().described_model().with_metadata(text_pair=True)

    def build(self, encoder: BertModel) -> Network:
        from official_bert.tasks.multiple_choice.head import MultipleChoice

        return MultipleChoice(encoder, self.length, self._most_choices)

    def encode(self, records: Dataset[Question]) -> Examples:
        examples, truncated = data.encode_questions(self.tokenizer, records.records, self.length)
        self.note_truncation(records.path, truncated, sum(len(q.choices) for q in records.records))
        return examples

    def predict(self, inputs: Examples, runtime: Runtime) -> np.ndarray:
        """Each choice is an example here, as a row of an ONNX export's input is."""
        lengths = inputs.targets["choice_lengths"]
        offsets = np.concatenate([[0], np.cumsum(lengths[lengths > 0])])
        logits = np.full(lengths.shape, _MISSING_CHOICE, np.float32)
        choices = Examples(inputs.token_ids, inputs.segment_ids, offsets)
        logits[lengths > 0] = runtime(choices)["logits"]
        return logits

    def score(self, records: Dataset[Question], answers: np.ndarray) -> Scores:
        labels = np.array([question.label for question in records.records])
        log_probabilities = scipy.special.log_softmax(answers.astype(np.float64), axis=1)
        return {
            "eval_accuracy": float((answers.argmax(axis=1) == labels).mean()),
            "eval_loss": -float(log_probabilities[np.arange(len(labels)), labels].mean()),
        }

    def compared_with(self, train: Any, dev: Dataset[Question]) -> list[Baseline]:
        chance = float(np.mean([1 / len(question.choices) for question in dev.records]))
        return [Baseline("chance", {"eval_accuracy": chance}, [], chance="eval_accuracy")]

    def report(self, records: Dataset[Question], answers: np.ndarray, scores: Scores) -> Report:
        dev: list[Any] = records.records
        mistakes = []
        for question, answer in zip(dev, _decoded(records, answers), strict=True):
            if answer["label"] != question.label:
                texts = question.context, question.choices[question.label], answer["choice"]
                confidence = max(answer["probabilities"])
                mistakes.append(Mistake(*texts, confidence, records.where(question.line)))
        facts = {"Dev file": records.path, "Questions": f"{len(dev):,}"}
        return Report("Multiple choice", scores, mistakes=mistakes, facts=facts)

    def write(self, records: Dataset[Question], run: Run) -> None:
        logits = self.answers(records, predicting(run))
        found = zip(records.table, _decoded(records, logits), strict=True)
        objects = (with_columns(records.table, row, answer) for row, answer in found)
        run.write("predictions.jsonl", write_json_lines, objects)

    def columns(self, answer: dict[str, Any]) -> dict[str, Any]:
        best, confidence = answer["label"], max(answer["probabilities"])
        return {"prediction": answer["choice"], "choice_index": best, "confidence": confidence}

    def annotate(self, records: Dataset[Question], runtime: Runtime) -> Annotated:
        answers = _decoded(records, self.answers(records, runtime))
        return records.table, list(map(self.columns, answers))

    def signatures(self, served: Served) -> Signatures:
        from official_bert.tasks.multiple_choice import serving

        return serving.signatures(self, served)
