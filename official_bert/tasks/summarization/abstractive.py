"""Abstractive summarization: BERTSUM's encoder, with a decoder (Liu and Lapata, 2019)."""

from __future__ import annotations

import dataclasses
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from official_bert.batching.examples import UNLABELLED, Examples
from official_bert.checkpoints.metadata import ABSTRACTIVE
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError, log, require
from official_bert.io.sources import Dataset
from official_bert.report.content import Baseline
from official_bert.tasks.base import Scores
from official_bert.tasks.model import Model, Texts, for_each
from official_bert.tasks.summarization import data
from official_bert.tasks.summarization.data import Article, Documents
from official_bert.tasks.summarization.settings import DECODER, DECODING, SummarizationSettings
from official_bert.tasks.summarization.task import Summaries, SummarizationTask, articles_of
from official_bert.tokenization.sentence_ends import sentences_of
from official_bert.training.runtime import Runtime

if TYPE_CHECKING:
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import Network
    from official_bert.training.hardware import Hardware

_MOST_LAYERS = 6
_RATE_FACTOR = 4
_LEAST_STEPS, _MOST_EPOCHS = 1000, 30  # a decoder has far more to learn than a head has


class AbstractiveSummarizer(Model):
    def summarize(self, text: Texts, **search: Any) -> Any:
        """`{"summary", "sentences"}`, or a list of them.

        `max_summary_length`, `num_beams`, `length_penalty` and `block_trigrams` may be given.
        """
        for name in search.keys() - set(DECODING):
            raise BertError(f"summarize takes no {name}. It takes {', '.join(DECODING)}.")
        try:
            given = SummarizationSettings.of(search)
        except BertError as error:
            raise BertError(str(error).removeprefix("--")) from None
        chosen = {name: getattr(given, name) for name in given.given_names}
        settings = dataclasses.replace(self._task.settings, **chosen)
        return for_each(lambda texts: self._answers(articles_of(texts), settings), text=text)

    __call__ = summarize


class AbstractiveTask(SummarizationTask):
    names = (ABSTRACTIVE,)
    model_type = AbstractiveSummarizer
    best_metric = "eval_rouge1"
    decodes_in_python = True
    unused_settings = ("num_sentences",)

    def __init__(self, settings: Any, model: ModelSource) -> None:
        super().__init__(settings, model)
        depth = min(model.require_config().num_hidden_layers, _MOST_LAYERS)
        self.decoder_layers = self.settings.decoder_layers or depth
        trained = model.metadata.to_dict().get("decoder_layers")
        require(
            trained in (None, self.decoder_layers),
            f"The model's decoder has {trained} layers. Drop --decoder_layers.",
        )
        self.metadata = self.metadata.updated(decoder_layers=self.decoder_layers)

    def chosen_settings(self, records: Dataset[Article]) -> dict[str, Any]:
        chosen, settings = super().chosen_settings(records), self.settings
        if "num_train_epochs" in chosen:
            needed = -(-_LEAST_STEPS * settings.train_batch_size // len(self._examples or [1]))
            epochs = max(min(needed, _MOST_EPOCHS), chosen["num_train_epochs"])
            chosen |= {"num_train_epochs": epochs, "warmup_proportion": settings.warmup_proportion}
        return chosen

    def identity(self) -> dict[str, Any]:
        return super().identity() | {name: getattr(self.settings, name) for name in DECODER[2:]}

    def build(self, encoder: BertModel) -> Network:
        from official_bert.tasks.summarization.encoder_decoder import EncoderDecoder

        own, rate = self.settings.decoder_learning_rate, self.settings.learning_rate
        factor = _RATE_FACTOR if own is None else own / (rate or 1)
        encoder.prepare_for("summarization")
        training = {"rate_factor": factor, "smoothing": self.settings.label_smoothing}
        return EncoderDecoder(encoder, self.length, self.tokenizer, self.decoder_layers, **training)

    def initial_model(self, network: Any) -> ModelSource:
        from official_bert.tasks.summarization.encoder_decoder import DecoderFromEncoder

        model = self.model
        has_decoder = model.metadata.task == ABSTRACTIVE
        if has_decoder or not model.weights or self.settings.decoder_start == "random":
            return model
        return dataclasses.replace(model, weights=DecoderFromEncoder(model.weights, network))

    def predictor(self, network: Network, hardware: Hardware, use: str) -> Any:
        """The search changes its shapes as it goes, which XLA cannot do."""
        from official_bert.training.hardware import Hardware

        return super().predictor(network, Hardware() if hardware.static_shapes else hardware, use)

    def encode(self, records: Dataset[Article]) -> Documents:
        """A text with no letter or digit, such as a formula, is one sentence."""
        texts = [article.text for article in records.records]
        split = [
            own or [text.strip()] for text, own in zip(texts, sentences_of(texts), strict=True)
        ]
        documents = data.encode_documents(self.tokenizer, split, self.length)
        self.note_truncation(records.path, documents.truncated, len(texts))
        return documents

    def training_examples(self, records: Dataset[Article]) -> Examples:
        """An article is an example with each of its summaries."""
        own = [[one.summary, *one.alternatives] for one in records.records]
        pieces = [self.tokenizer.encode(" ".join(s.split())) for s in itertools.chain(*own)]
        most = self.settings.max_summary_length
        targets = np.full((len(pieces), min(max(map(len, pieces)) + 1, most)), UNLABELLED, np.int32)
        for row, ids in zip(targets, pieces, strict=True):
            row[: len(ids) + 1] = [*ids, self.tokenizer.sep_id][:most]
        if cut := sum(len(ids) >= most for ids in pieces):
            log.warning(
                f"{records.path}: {cut:,} of {len(pieces):,} summaries are cut to {most} tokens. "
                "Raise --max_summary_length to keep more of them."
            )
        articles = np.repeat(np.arange(len(own)), list(map(len, own)))
        examples = self.encode(records).examples.take(articles)
        return dataclasses.replace(examples, targets={"summaries": targets})

    def predict(self, inputs: Documents, runtime: Runtime, settings: Any = None) -> Summaries:
        settings, end = settings or self.settings, self.tokenizer.sep_id
        search = {
            "beams": np.int32(settings.num_beams),
            "most_tokens": np.int32(settings.max_summary_length),
            "length_penalty": np.float32(settings.length_penalty),
            "blocks_trigrams": np.int32(settings.block_trigrams),
        }
        targets = {name: np.full(len(inputs.examples), value) for name, value in search.items()}
        rows = runtime(dataclasses.replace(inputs.examples, targets=targets))["summaries"]
        # Of an empty source, the decoder would make a summary up.
        has_pieces = inputs.examples.lengths >= data.SHORTEST_SENTENCE
        kept = (rows != end) & has_pieces[:, None]
        texts = [
            self.tokenizer.decode(row[own].tolist()) for row, own in zip(rows, kept, strict=True)
        ]
        split = zip(texts, sentences_of(texts), strict=True)
        return [{"summary": text, "sentences": sentences} for text, sentences in split]

    def baselines(self, records: Dataset[Article], inputs: Documents) -> Scores:
        return self.lead_scores(records, "lead1", 1)

    def on_evaluated(self, run: Any, records: Any, inputs: Any, answers: Summaries) -> None:
        self._last_answers = answers

    def compared_with(self, train: Any, dev: Dataset[Article]) -> list[Baseline]:
        """A decoder that ignores its source does as well with each summary on another article."""
        answers, half = self._last_answers, len(dev.records) // 2
        moved = self.score(dev, answers[half:] + answers[:half])
        found = [Baseline("first sentence", self.lead_scores(dev, "eval", 1), ["eval_rouge1"])]
        return found + [Baseline("wrong sources", moved, [], chance="eval_rouge1")] * bool(half)
