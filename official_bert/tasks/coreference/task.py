"""Coreference resolution, on documents of any length."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from official_bert.batching import passages
from official_bert.batching.examples import Examples, StagedStream, TrainingSet
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import log, require
from official_bert.io import formats, sources, text_files
from official_bert.io.sources import Dataset
from official_bert.report import Mistake, Report
from official_bert.report.content import Baseline
from official_bert.settings import Source
from official_bert.tasks import spans
from official_bert.tasks.base import TEST, TRAIN, Annotated, Scores, Task, predicting
from official_bert.tasks.coreference import conll, data, mentions, metrics, stretches
from official_bert.tasks.coreference.conll import Clusters, Document, Span
from official_bert.tasks.coreference.mentions import Tokenized
from official_bert.tasks.coreference.settings import CoreferenceSettings
from official_bert.tasks.model import Model, Texts, for_each
from official_bert.training.runtime import Runtime

if TYPE_CHECKING:
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import Network
    from official_bert.training.run import Run

_PIECES_PER_CALL = 50_000  # whole documents, whose outputs are in memory at once
_LEAST_STEPS, _MOST_EPOCHS = 600, 30


class Resolved(NamedTuple):
    """The answer for one document."""

    clusters: Clusters
    tallies: metrics.Tallies | None  # against its own clusters, if it has any


def _described(text: str, clusters: Clusters) -> list[list[dict[str, Any]]]:
    return [[{"text": text[a:b], "start": a, "end": b} for a, b in own] for own in clusters]


class CoreferenceModel(Model):
    def resolve(self, text: Texts) -> Any:
        """For a text of any length, its clusters. Each is a list of `{"text", "start", "end"}`.

        A list of texts gives a list of such lists.
        """

        def answer(texts: list[str]) -> list[Any]:
            records = Dataset([Document(own, []) for own in texts])
            return self._task.described(records, self._predictor)

        return for_each(answer, text=text)

    __call__ = resolve


class CoreferenceTask(Task):
    names = ("coreference",)
    model_type = CoreferenceModel
    best_metric = "eval_f1"
    decodes_in_python = True
    settings: CoreferenceSettings

    def read(self, source: Source, split: str) -> Dataset[Document]:
        with formats.taking(*data.FORMATS):
            file = data.read(source, self.settings, labelled=split != TEST)
        is_gap = file.records[0].pronoun is not None
        require(
            not (is_gap and split == TRAIN),
            f"{file.path} marks only one pronoun in each text, so it can score a model but not "
            "train one. Give it as --eval_file.",
        )
        has_links = any(len(own) > 1 for one in file.records for own in one.clusters)
        require(
            has_links or is_gap or split == TEST,
            f"{file.path} has no cluster of two mentions. Check the column of its clusters.",
        )
        return file

    def prepare(self, records: Any) -> Any:
        self.singletons = bool(self.settings.singletons)
        if records is not None:
            has_any = any(len(own) == 1 for one in records.records for own in one.clusters)
            self.singletons = self.settings.given("singletons", has_any)
        self.metadata = self.metadata.updated(singletons=self.singletons)
        return super().prepare(records)

    def groups(self, records: Dataset[Document]) -> list[Hashable]:
        return [one.text for one in records.records]

    def as_rows(self, records: Dataset[Document]) -> list[dict[str, Any]]:
        return [{"text": one.text, "clusters": one.clusters} for one in records.records]

    def dev_digest(self) -> str | None:
        if not isinstance(source := self.settings.dev_source, str):
            return super().dev_digest()
        return "".join(map(sources.digest, data.paths_of(source)))

    def described_model(self) -> ModelSource:
        self.model.require_both_directions("coreference", "Start from another model.")
        return super().described_model()

    def chosen_settings(self, records: Any) -> dict[str, Any]:
        """A batch is one stretch here, so the usual rules for few examples do not fit."""
        from official_bert.training import defaults

        self._examples = self.training_examples(records)
        needed = -(-_LEAST_STEPS * self.settings.train_batch_size // len(self._examples))
        chosen: dict[str, Any] = {"learning_rate": defaults.rate_for(self.model.require_config())}
        if needed > self.settings.num_train_epochs:
            chosen["num_train_epochs"] = min(needed, _MOST_EPOCHS)
        return defaults.for_lora(chosen) if self.settings.lora_rank else chosen

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"head_learning_rate": self.settings.head_learning_rate}

    def build(self, encoder: BertModel) -> Network:
        from official_bert.tasks.coreference.head import Coreference

        factor = self.settings.head_learning_rate / (self.settings.learning_rate or 1)
        return Coreference(encoder, self.length, self.tokenizer.template.first_start, factor)

    def encode(self, records: Dataset[Document]) -> list[Tokenized]:
        return [Tokenized.of(self.tokenizer, one) for one in records.records]

    def training_examples(self, records: Dataset[Document]) -> Examples:
        texts = self.encode(records)
        gold = [(text, first, last + 1) for text in texts for first, last, _ in text.gold()]
        if long := sum(stop - first > mentions.MAX_WIDTH for _, first, stop in gold):
            log.info(
                f"{records.path}: {long:,} of {len(gold):,} mentions have over "
                f"{mentions.MAX_WIDTH} pieces. The model never finds one so long."
            )
        if cut := sum(not text.starts_word[[first, stop]].all() for text, first, stop in gold):
            log.warning(
                f"{records.path}: {cut:,} of {len(gold):,} mentions start or end inside a word, "
                "and the model finds only whole words. Put spaces between the words."
            )
        return stretches.encode(self.tokenizer, texts, self.length)

    def training_set(self, records: Any, network: Network) -> TrainingSet:
        plain = super().training_set(records, network)
        return plain._replace(open=lambda: StagedStream(plain.open(), stretches.with_pair_features))

    def predict(self, inputs: list[Tokenized], runtime: Runtime) -> list[Resolved]:
        starts = itertools.accumulate((len(text.pieces.ids) for text in inputs), initial=0)
        calls = itertools.groupby(inputs, lambda _: next(starts) // _PIECES_PER_CALL)
        return [one for _, texts in calls for one in self._resolve(list(texts), runtime)]

    def _resolve(self, texts: list[Tokenized], runtime: Runtime) -> Iterator[Resolved]:
        whole = [passages.Passage(text.pieces.ids, []) for text in texts]
        windows = passages.make_windows(self.tokenizer, whole, self.length)
        outputs = runtime(windows.examples)
        stops = np.cumsum([len(text.pieces.ids) for text in texts])
        for text, tokens in zip(texts, np.split(windows.piece_tokens, stops[:-1]), strict=True):
            own = {name: values[tokens] for name, values in outputs.items()}
            clusters = mentions.clusters_of(text, own, self.singletons, self.length)
            key = text.document.clusters
            yield Resolved(clusters, metrics.tallies(key, clusters) if key else None)

    def score(self, records: Dataset[Document], answers: list[Resolved]) -> Scores:
        if records.records[0].pronoun is None:
            return metrics.score(
                one.tallies or metrics.tallies([], one.clusters) for one in answers
            )
        found = (one.clusters for one in answers)
        return metrics.gap_score(
            records.records, [*map(metrics.gap_guesses, records.records, found)]
        )

    def compared_with(self, train: Any, dev: Dataset[Document]) -> list[Baseline]:
        """On GAP, the nearer name. Otherwise the true mentions, grouped where their words agree."""
        if dev.records[0].pronoun is not None:
            scores = metrics.gap_score(dev.records, list(map(_nearer_name, dev.records)))
            return [Baseline("nearer name", scores, ["eval_f1"])]
        scores = metrics.score(metrics.tallies(one.clusters, _by_words(one)) for one in dev.records)
        return [Baseline("same words", scores, [], note="given the true mentions")]

    def report(self, records: Dataset[Document], answers: list[Resolved], scores: Scores) -> Report:
        both = zip(records.records, answers, strict=True)
        mistakes = [each for one, answer in both for each in _mistakes(one, answer.clusters)]
        facts = {"Dev file": records.path, "Documents": f"{len(answers):,}"}
        return Report("Coreference", scores, mistakes=mistakes, facts=facts)

    def described(self, records: Dataset[Document], runtime: Runtime) -> list[Any]:
        both = zip(records.records, self.answers(records, runtime), strict=True)
        return [_described(one.text, answer.clusters) for one, answer in both]

    def write(self, records: Dataset[Document], run: Run) -> None:
        documents, table = records.records, records.table
        if documents[0].words:
            found = (one.clusters for one in self.answers(records, predicting(run)))
            lines = itertools.chain.from_iterable(map(conll.lines_with, documents, found))
            run.write("predictions.conll", text_files.write_lines, lines)
            return
        answers = [{"clusters": own} for own in self.described(records, predicting(run))]
        if table:
            rows = [sources.with_columns(table, *both) for both in zip(table, answers, strict=True)]
        else:
            rows = [{"file": one.where, **own} for one, own in zip(documents, answers, strict=True)]
        run.write("predictions.jsonl", sources.write_json_lines, rows)

    def annotate(self, records: Dataset[Document], runtime: Runtime) -> Annotated:
        rows = records.table or [{"text": one.text} for one in records.records]
        return rows, list(map(self.columns, self.described(records, runtime)))


def _nearer_name(document: Document) -> list[bool]:
    distances = [abs(name[0] - (document.pronoun or name)[0]) for name, _ in document.names]
    return [distance == min(distances) for distance in distances]


def _by_words(document: Document) -> Clusters:
    found = collections.defaultdict(list)
    for start, end in itertools.chain.from_iterable(document.clusters):
        found[document.text[start:end].casefold()].append((start, end))
    return list(found.values())


def _mistakes(document: Document, clusters: Clusters) -> Iterator[Mistake]:
    """The mentions whose predicted antecedent is not among their true ones."""
    text = document.text

    def words(span: Span | None) -> str:
        return text[span[0] : span[1]] if span else "(none)"

    def mistake(span: Span, truth: Span | None, guess: Span | None) -> Mistake:
        shown = spans.marked(text, *span, around=200)
        return Mistake(shown, words(truth), words(guess), where=document.where)

    if document.pronoun:
        guesses = zip(document.names, metrics.gap_guesses(document, clusters), strict=True)
        for (name, truth), guess in guesses:
            if truth != guess:
                yield mistake(document.pronoun, name if truth else None, name if guess else None)
    before = {span: earlier for own in clusters for earlier, span in itertools.pairwise(own)}
    for own in document.clusters:
        for earlier, span in itertools.pairwise([None, *own]):
            if span and before.get(span) not in (own if earlier else [None]):
                yield mistake(span, earlier, before.get(span))
