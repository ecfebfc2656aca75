"""Relation extraction, and any other label for two spans, such as WiC's."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.special

from official_bert.batching.examples import Examples
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError, first_few, log, require
from official_bert.io import formats
from official_bert.io.sources import Dataset, with_columns, write_json_lines
from official_bert.io.tables import name_key
from official_bert.report import Mistake, Report
from official_bert.report.content import Baseline, ClassScores, Confusion
from official_bert.settings import Source
from official_bert.tasks import annotated, spans
from official_bert.tasks.base import TEST, TRAIN, Annotated, Scores, Task, predicting
from official_bert.tasks.model import Model, Texts, for_each, load
from official_bert.tasks.relations import data, metrics, pairs
from official_bert.tasks.relations.data import BACKWARD, FORWARD, Text
from official_bert.tasks.relations.settings import RelationsSettings
from official_bert.training.runtime import Runtime

if TYPE_CHECKING:
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import Network
    from official_bert.training.run import Run

MAX_LABELS = 5000
_CHARACTERS_AROUND = 200
_FOR_NO_RELATION = ("norelation", "other", "none", "na", "n/a", "o")

Answer = dict[tuple[int, int], np.ndarray]  # of one text: each pair's probabilities


class _Judged(NamedTuple):
    text: Text
    pair: tuple[int, int]
    truth: str
    guess: str
    confidence: float


def _tagger(model: Model) -> Model:
    require(model.task == "tagging", f"The tagger's task is {model.task}. Give one for tagging.")
    return model


def _is_list(items: Any) -> bool:
    return isinstance(items, Iterable) and not isinstance(items, str | dict)


def _with_entities(text: str, items: Any, line: int = 0) -> Text:
    require(_is_list(items), "entities must be a list of spans, such as [[0, 5], [12, 16]].")
    entities = [annotated.entity_of(item, "An entity") for item in items]
    for entity in entities:
        spans.checked_span(text, entity, "An entity")
    return data.with_entities(text, entities, line)


class RelationModel(Model):
    def classify(self, text: Texts, text_b: Texts | None = None) -> Any:
        """`{"label", "probabilities"}` for the spans in `<e1></e1>` and `<e2></e2>`, or a list.

        `<e2>` stands in `text_b`, if there is one.
        """

        def answer(firsts: list[str], seconds: list[str | None]) -> Iterable[Any]:
            both = zip(firsts, seconds, strict=True)
            texts = [data.marked_text(one, other, repr(one[:40])) for one, other in both]
            return map(self._task.described, texts, self._answers(Dataset(texts)))

        return for_each(answer, text=text, text_b=text_b)

    __call__ = classify

    def extract(self, text: Texts, entities: Any) -> Any:
        """The relations in a text of any length, as `{"head", "relation", "tail", "score"}`.

        `entities` is a tagger, which finds them, or a list of spans such as a tagger gives. A head
        or tail is `{"text", "start", "end", "label"}`. A list of texts takes a tagger or a list of
        such lists, and gives a list for each text.
        """
        texts = for_each(list, text=text)
        if isinstance(entities, Model):
            entities = _tagger(entities)(texts)
        if isinstance(texts, str):
            return self.extract([texts], [entities])[0]
        fits = _is_list(entities) and len(entities := list(entities)) == len(texts)
        require(fits, f"For {len(texts)} texts, give a tagger or as many lists of entities.")
        records = list(map(_with_entities, texts, entities))
        return list(map(self._task.triples, records, self._answers(Dataset(records))))


class RelationsTask(Task):
    names = ("relations",)
    model_type = RelationModel
    decodes_in_python = True
    settings: RelationsSettings

    def __init__(self, settings: Any, model: ModelSource) -> None:
        super().__init__(settings, model)
        is_own = model.metadata.task in self.names
        self.labels: list[str] = (model.metadata.labels or []) if is_own else []
        self.no_relation: str | None = self.settings.no_relation_label

    @property
    def has_directions(self) -> bool:
        """Otherwise a label leads from e1 to e2, and each pair is asked in both orders."""
        return any(label.endswith((FORWARD, BACKWARD)) for label in self.labels)

    @property
    def _opposites(self) -> np.ndarray:
        """Each label's id once e1 and e2 change places. Empty unless every label has an opposite.

        Such a model learns and answers with the spans in the order of their text. Its training set
        may have had no other order.
        """
        ids = {data.split_direction(label): i for i, label in enumerate(self.labels)}
        found = [
            i if self.labels[i] == self.no_relation else ids.get((name, not is_backward), -1)
            for (name, is_backward), i in ids.items()
        ]
        return np.array(found if sorted(found) == [*range(len(self.labels))] else [], np.int32)

    def _learn_labels(self, file: Dataset[Text]) -> None:
        found = {label for text in file.records for label in text.relations.values()}
        given = self.settings.given("no_relation_label")
        if not (is_marked := file.records[0].is_marked):
            found = {data.split_direction(label)[0] for label in found}
            found.update(filter(None, [self.no_relation]))
        usual = {name_key(label): label for label in sorted(found)}
        guesses = [self.no_relation, *map(usual.get, _FOR_NO_RELATION)]
        self.no_relation = next((label for label in guesses if label in found), None)
        if not is_marked:
            # Both directions, since a rare relation may lead the other way in other texts.
            self.no_relation = none = self.no_relation or data.NO_RELATION
            found = {name + way for name in found - {none} for way in (FORWARD, BACKWARD)} | {none}
        self.labels = sorted(found)
        require(
            given in (None, self.no_relation),
            f"--no_relation_label={given} is not among the labels: {first_few(self.labels)}.",
        )
        require(
            1 < len(found) <= MAX_LABELS,
            f"{file.path} has {len(found):,} different labels, but a model learns 2 to "
            f"{MAX_LABELS:,}. Check its relations, and --label_column.",
        )
        none = f"{self.no_relation} means" if self.no_relation else "None of them means"
        log.info(f"{len(found):,} labels: {first_few(self.labels)}. {none} no relation.")
        is_forward = (t.text_b is None and t.entities == sorted(t.entities) for t in file.records)
        if self.no_relation and not self.has_directions and all(is_forward):
            log.warning(
                f"{file.path}: <e1> always comes before <e2>, and no label has a direction. The "
                "model will answer for marks in that order, but from entities it may give a "
                f"triple backwards too. To prevent that, end labels in {FORWARD} or {BACKWARD}."
            )

    def _in_model_labels(self, file: Dataset[Text]) -> Iterator[Text]:
        """`owns` and `owns(e1,e2)` mean the same. A link that says "no relation" is dropped."""
        own = {data.split_direction(label): label for label in reversed(self.labels)}
        names, has_directions = {name for name, _ in own}, self.has_directions
        for text in file.records:
            relations = {}
            for pair, label in text.relations.items():
                name, is_backward = data.split_direction(label)
                if is_backward and not (text.is_marked or has_directions):
                    pair, is_backward = pair[::-1], False
                if name not in names or (is_backward and not has_directions):
                    raise BertError(
                        f"{file.path}, {file.where(text.line)}: the label {label[:40]!r} is not "
                        f"among the model's ({first_few(self.labels)}). Correct it, or train on a "
                        "file that has it."
                    )
                if text.is_marked or name != self.no_relation:
                    relations[pair] = own.get((name, is_backward), label)
            yield text._replace(relations=relations)

    def read(self, source: Source, split: str) -> Dataset[Text]:
        with formats.taking(*data.FORMATS):
            file = data.read(source, self.settings, labelled=split != TEST)
        file = data.in_one_spelling(file, self.labels)
        if split == TRAIN:
            self._learn_labels(file)
        if split == TEST and self.settings.tagger_checkpoint:
            tagger = _tagger(load(self.settings.tagger_checkpoint))
            found = tagger([one.text for one in file.records])
            tagged = zip(file.records, found, strict=True)
            file = file._replace(records=[_with_entities(t.text, e, t.line) for t, e in tagged])
        return file._replace(records=list(self._in_model_labels(file)))

    def prepare(self, records: Any) -> Any:
        require(self.labels, "The model has no trained head for relations. Add --do_train.")
        self.best_metric = "eval_f1" if self.no_relation else "eval_accuracy"
        self.metadata = self.metadata.updated(
            labels=self.labels, no_relation_label=self.no_relation
        )
        return super().prepare(records)

    def strata(self, records: Dataset[Text]) -> np.ndarray | None:
        if not records.records[0].is_marked:
            return None
        return np.unique([one.relations[0, 1] for one in records.records], return_inverse=True)[1]

    def groups(self, records: Dataset[Text]) -> list[Hashable]:
        """A sentence stays together, whichever of its spans are marked."""
        return [one.text for one in records.records]

    def as_rows(self, records: Dataset[Text]) -> list[dict[str, Any]]:
        return [one.as_row() for one in records.records]

    def described_model(self) -> ModelSource:
        self.model.require_both_directions("a model of relations", "Start from another model.")
        return super().described_model()

    def build(self, encoder: BertModel) -> Network:
        from official_bert.tasks.relations.head import SpanPairs

        return SpanPairs(encoder, self.length, len(self.labels))

    def encode(self, records: Dataset[Text]) -> pairs.Pairs:
        if not (self.no_relation or all(one.is_marked for one in records.records)):
            raise BertError(
                "The model has no label for no relation, so it would relate every two entities. "
                "Mark two spans with <e1> and <e2>, or train with --no_relation_label."
            )
        both_orders, turns = not self.has_directions, len(self._opposites) > 0
        found = pairs.encode(self.tokenizer, records.records, self.length, both_orders, turns)
        both = zip(records.records, found.by_text, strict=True)
        if far := [text.line for text, own in both for _ in text.relations.keys() - own]:
            log.warning(
                f"{records.path}: {len(far):,} relation(s), the first in {records.where(far[0])}, "
                f"span over {self.length} tokens and cannot be found. Raise --max_seq_length."
            )
        return found

    def training_examples(self, records: Dataset[Text]) -> Examples:
        found, ids = self.encode(records), {label: i for i, label in enumerate(self.labels)}
        both = zip(records.records, found.by_text, strict=True)
        labels: Any = [t.relations.get(pair, self.no_relation) for t, own in both for pair in own]
        require(labels, f"{records.path} has no two entities near each other. Check its entities.")
        labels = np.array([ids[label] for label in labels], np.int32)
        labels[found.turned] = self._opposites[labels[found.turned]]
        targets = {**found.examples.targets, "labels": labels}
        return dataclasses.replace(found.examples, targets=targets)

    def predict(self, inputs: pairs.Pairs, runtime: Runtime) -> list[Answer]:
        if not len(inputs.examples):
            return [{} for _ in inputs.by_text]
        probabilities = scipy.special.softmax(runtime(inputs.examples)["logits"], 1)
        if inputs.turned:
            probabilities[inputs.turned] = probabilities[inputs.turned][:, self._opposites]
        rows = iter(probabilities)
        return [{pair: next(rows) for pair in own} for own in inputs.by_text]

    def triples(self, text: Text, answer: Answer) -> list[dict[str, Any]]:
        def shown(index: int) -> dict[str, Any]:
            return {"text": text.words_of(index), **text.entities[index]._asdict()}

        found = []
        for pair, probabilities in answer.items():
            if (label := self.labels[probabilities.argmax()]) != self.no_relation:
                name, is_backward = data.split_direction(label)
                head, tail = map(shown, pair[:: -1 if is_backward else 1])
                score = float(probabilities.max())
                found.append({"head": head, "relation": name, "tail": tail, "score": score})
        return found

    def described(self, text: Text, answer: Answer) -> dict[str, Any]:
        if not text.is_marked:
            return {"triples": self.triples(text, answer)}
        probabilities = dict(zip(self.labels, answer[0, 1].tolist(), strict=True))
        return {"label": self.labels[answer[0, 1].argmax()], "probabilities": probabilities}

    def _judged(self, records: Dataset[Text], answers: list[Answer]) -> Iterator[_Judged]:
        """A relation that was too long to be asked about counts as missed."""
        none = self.no_relation or ""
        for text, answer in zip(records.records, answers, strict=True):
            for pair in sorted(answer.keys() | text.relations.keys()):
                own = answer.get(pair)
                guess = (
                    (none, 1.0) if own is None else (self.labels[own.argmax()], float(own.max()))
                )
                yield _Judged(text, pair, text.relations.get(pair, none), *guess)

    def score(self, records: Dataset[Text], answers: list[Answer]) -> Scores:
        judged = list(self._judged(records, answers))
        return metrics.score([j.truth for j in judged], [j.guess for j in judged], self.no_relation)

    def compared_with(self, train: Any, dev: Dataset[Text]) -> list[Baseline]:
        """The commonest relation for every pair."""
        known = (label for text in (train or dev).records for label in text.relations.values())
        counts = collections.Counter(label for label in known if label != self.no_relation)
        unasked = [dict.fromkeys(own, np.ones(1)) for own in self.encode(dev).by_text]
        truths = [each.truth for each in self._judged(dev, unasked)]
        guess = max(counts, key=counts.__getitem__, default=None)
        scores = metrics.score(truths, [guess] * len(truths), self.no_relation)
        return [Baseline("majority", scores, [self.best_metric], chance=self.best_metric)]

    def report(self, records: Dataset[Text], answers: list[Answer], scores: Scores) -> Report:
        judged = list(self._judged(records, answers))
        truths, guesses = [j.truth for j in judged], [j.guess for j in judged]
        counts = metrics.count_by_relation(truths, guesses, self.no_relation)
        names, ids = np.unique(truths + guesses, return_inverse=True)
        wrong = sorted((j for j in judged if j.truth != j.guess), key=lambda j: -j.confidence)
        mistakes = [
            Mistake(_excerpt(text, pair), truth, guess, confidence, records.where(text.line))
            for text, pair, truth, guess, confidence in wrong
        ]
        return Report(
            "Relations",
            scores,
            classes=[ClassScores.from_counts(name, *each) for name, each in counts.items()],
            confusion=Confusion.from_ids(names.tolist(), *ids.reshape(2, -1)) if judged else None,
            mistakes=mistakes,
            facts={"Dev file": records.path, "Pairs": f"{len(judged):,}"},
        )

    def _described_all(self, records: Dataset[Text], runtime: Runtime) -> list[dict[str, Any]]:
        return list(map(self.described, records.records, self.answers(records, runtime)))

    def write(self, records: Dataset[Text], run: Run) -> None:
        found = zip(records.table, self._described_all(records, predicting(run)), strict=True)
        objects = (with_columns(records.table, row, answer) for row, answer in found)
        run.write("predictions.jsonl", write_json_lines, objects)

    def columns(self, answer: dict[str, Any]) -> dict[str, Any]:
        if "triples" in answer:
            return {"prediction": answer["triples"]}
        return {"prediction": answer["label"], "confidence": max(answer["probabilities"].values())}

    def annotate(self, records: Dataset[Text], runtime: Runtime) -> Annotated:
        return records.table, list(map(self.columns, self._described_all(records, runtime)))


def _excerpt(text: Text, pair: tuple[int, int]) -> str:
    """The marked text, without what is far from its marks."""
    if not text.is_marked:
        both = [text.entities[index] for index in pair]
        origin = max(min(both).start - _CHARACTERS_AROUND, 0)
        part = text.text[origin : max(one.end for one in both) + _CHARACTERS_AROUND]
        moved = [one._replace(start=one.start - origin, end=one.end - origin) for one in both]
        text = Text(part, moved, {})
    return "\n".join(text.with_marks())
