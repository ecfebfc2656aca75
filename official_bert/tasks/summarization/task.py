"""Extractive summarization."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from official_bert.batching.examples import Examples
from official_bert.checkpoints.metadata import ABSTRACTIVE
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError, log, require
from official_bert.io import sources
from official_bert.io.sources import Dataset
from official_bert.io.tables import Row
from official_bert.progress import Progress
from official_bert.report import Mistake, Report
from official_bert.report.content import Baseline
from official_bert.settings import Source
from official_bert.tasks.base import TEST, Scores, Task
from official_bert.tasks.model import Model, Texts, for_each
from official_bert.tasks.summarization import data, rouge
from official_bert.tasks.summarization.data import Article, Documents
from official_bert.tasks.summarization.selection import summarize
from official_bert.tasks.summarization.settings import DECODER, DECODING, SummarizationSettings
from official_bert.tokenization.sentence_ends import sentences_of
from official_bert.training.runtime import Runtime

if TYPE_CHECKING:
    from official_bert.export.signatures import Served, Signatures
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import Network

Summaries = list[dict[str, Any]]  # each has a summary, its sentences and their scores


def articles_of(texts: Iterable[str]) -> Dataset[Article]:
    return Dataset([Article(text) for text in texts])


def _rouges(articles: Dataset[Article], summaries: Iterable[list[str]]) -> list[Scores]:
    """Of several references, that with the best ROUGE-1 counts."""
    both = zip(summaries, articles.records, strict=True)
    scores = ([rouge.rouge(own, each) for each in article.references] for own, article in both)
    return [max(own, key=lambda each: each["rouge1"]) for own in scores]


class Summarizer(Model):
    def summarize(self, text: Texts, num_sentences: int | None = None) -> Any:
        """`{"summary", "sentences", "scores"}`, or a list of them.

        The summary has at most `num_sentences`, by default as many as in training, in their order.
        """
        is_valid = num_sentences is None or (type(num_sentences) is int and num_sentences > 0)
        require(is_valid, f"num_sentences is {num_sentences!r}. Give a whole number above 0.")
        return for_each(lambda texts: self._answers(articles_of(texts), num_sentences), text=text)

    __call__ = summarize


class SummarizationTask(Task):
    names: ClassVar[tuple[str, ...]] = ("summarization",)
    model_type: Any = Summarizer
    text_columns = data.ARTICLE_COLUMNS
    takes_pairs = True
    best_metric = "eval_rouge2"
    settings: SummarizationSettings
    unused_settings: tuple[str, ...] = (*DECODING, *DECODER)

    def __init__(self, settings: Any, model: ModelSource) -> None:
        super().__init__(settings, model)
        self.metadata = self.metadata.updated(**dict.fromkeys(self.unused_settings))

    @classmethod
    def create(cls, settings: Any, model: ModelSource) -> Task:
        from official_bert.tasks.summarization.abstractive import AbstractiveTask

        is_abstractive = settings.given("abstractive", model.metadata.task == ABSTRACTIVE)
        kind = AbstractiveTask if is_abstractive else SummarizationTask
        for name in settings.given_names.intersection(kind.unused_settings):
            remedy = "Drop it." if is_abstractive else "Add --abstractive, or drop it."
            raise BertError(f"--{name} is for the other kind of summary. {remedy}")
        return kind(settings, model)

    def read(self, source: Source, split: str) -> Any:
        if split == TEST:
            return super().read(source, split)
        return data.read_articles(source, self.settings)

    def groups(self, records: Dataset[Article]) -> list[Hashable]:
        """An article that has several summaries stays together."""
        return [article.text for article in records.records]

    def as_rows(self, records: Dataset[Article]) -> list[dict[str, Any]]:
        rows = (
            (
                one.line,
                one.text,
                [one.summary, *one.alternatives] if one.alternatives else one.summary,
            )
            for one in records.records
        )
        return [dict(zip(data.HELD_OUT_COLUMNS, row, strict=True)) for row in rows]

    def described_model(self) -> ModelSource:
        self.model.require_both_directions("a summarizer", "Start from another model.")
        return super().described_model()

    def build(self, encoder: BertModel) -> Network:
        from official_bert.tasks.summarization.head import SentenceScoring

        return SentenceScoring(encoder, self.length)

    def encode(self, records: Dataset[Article]) -> Documents:
        sentences = sentences_of([article.text for article in records.records])
        documents = data.encode_documents(self.tokenizer, sentences, self.length)
        if not records.path:
            self.note_truncation("", documents.truncated, len(sentences))
        elif documents.truncated:
            log.info(
                f"{records.path}: {documents.truncated:,} of {len(sentences):,} articles go on "
                f"past {self.length} tokens. Their later sentences cannot be chosen."
            )
        return documents

    def _oracles(self, articles: Dataset[Article], documents: Documents) -> Iterator[list[int]]:
        """The indices of each article's best sentences."""
        with Progress("Finding the best sentences", len(articles.records), "articles") as progress:
            for candidates, article in zip(documents.candidates, articles.records, strict=True):
                yield rouge.oracle(candidates, article.references[0], self.settings.num_sentences)
                progress.update()

    def training_examples(self, records: Dataset[Article]) -> Examples:
        documents = self.encode(records)
        return documents.labelled(list(self._oracles(records, documents)), self.length)

    def predict(self, inputs: Documents, runtime: Runtime, count: Any = None) -> Summaries:
        logits = inputs.by_document(runtime(inputs.examples)["logits"])
        count = count or self.settings.num_sentences
        return [summarize(*each, count) for each in zip(inputs.candidates, logits, strict=True)]

    def score(self, records: Dataset[Article], answers: Summaries) -> Scores:
        return rouge.mean_rouge(_rouges(records, (one["sentences"] for one in answers)), "eval")

    def lead_scores(self, records: Dataset[Article], prefix: str, count: int) -> Scores:
        sentences = sentences_of([article.text for article in records.records])
        leads = (own[:count] for own in sentences)
        return rouge.mean_rouge(_rouges(records, leads), prefix)

    def compared_with(self, train: Any, dev: Dataset[Article]) -> list[Baseline]:
        count = self.settings.num_sentences
        return [Baseline(f"lead{count}", self.lead_scores(dev, "eval", count), ["eval_rouge2"])]

    def baselines(self, records: Dataset[Article], inputs: Documents) -> Scores:
        """The first sentences, and the best that could be chosen."""
        oracles = zip(inputs.candidates, self._oracles(records, inputs), strict=True)
        best = [[own[index] for index in indices] for own, indices in oracles]
        count = self.settings.num_sentences
        lead_scores = self.lead_scores(records, f"lead{count}", count)
        return lead_scores | rouge.mean_rouge(_rouges(records, best), "oracle")

    def report(self, records: Dataset[Article], answers: Summaries, scores: Scores) -> Report:
        dev = records.records
        mistakes = [
            Mistake(one.text, one.summary, answer["summary"], where=records.where(one.line))
            for one, answer in zip(dev, answers, strict=True)
        ]
        rouges = _rouges(records, (answer["sentences"] for answer in answers))
        order = sorted(range(len(dev)), key=lambda index: rouges[index]["rouge1"])
        facts = {"Dev file": records.path, "Articles": f"{len(dev):,}"}
        return Report("Summaries", scores, mistakes=[mistakes[i] for i in order], facts=facts)

    def answer_rows(self, texts: sources.Texts, rows: list[Row], runtime: Runtime) -> Summaries:
        return self.answers(
            articles_of(data.as_lines(r.cells[texts.column]) for r in rows), runtime
        )

    def columns(self, answer: dict[str, Any]) -> dict[str, Any]:
        return {"prediction": answer["summary"]}

    def signatures(self, served: Served) -> Signatures:
        from official_bert.tasks.summarization import serving

        return serving.signatures(self, served)
