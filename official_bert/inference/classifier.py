"""A label or a score for a text or a pair."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from official_bert.checkpoints.bundle import Bundle
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.data.texts import TextPair
from official_bert.errors import BertError
from official_bert.inference.inputs import Texts, for_each
from official_bert.inference.model import Model
from official_bert.modeling import BertModel
from official_bert.scoring.classification import probabilities
from official_bert.tasks.classification import Classification, Regression
from official_bert.training.task import Task

_LENGTH_IN_2018 = 128


class _TextScorer(Model):
    @classmethod
    def _completed(cls, source: ModelSource) -> Metadata:
        known = super()._completed(source)
        if source.metadata.max_seq_length is None and isinstance(source.weights, Bundle):
            length = min(_LENGTH_IN_2018, source.require_config().max_position_embeddings)
            known = dataclasses.replace(known, max_seq_length=length)
        return known

    def _logits(self, texts: Sequence[TextPair]) -> np.ndarray:
        given_pair = texts[0][1] is not None
        if self._known.text_pair not in (None, given_pair):
            wanted = "pairs: give text and text_b" if self._known.text_pair else "single texts"
            raise BertError(f"This model was trained on {wanted}.")
        return self._predictor(self._encode(texts))["logits"]


class Classifier(_TextScorer):
    @classmethod
    def _completed(cls, source: ModelSource) -> Metadata:
        known = super()._completed(source)
        stored = source.weights.shapes.get("output_weights") if source.weights else None
        numbered = [str(index) for index in range(stored[0] if stored else 2)]
        return dataclasses.replace(known, labels=known.labels or numbered)

    @classmethod
    def _make_task(cls, bert: BertModel, known: Any) -> Task:
        return Classification(bert, known.max_seq_length, len(known.labels))

    def classify(self, text: Texts, text_b: Texts | None = None) -> Any:
        """`{"label": the likeliest, "probabilities": {label: probability}}`, or a list of them."""
        labels = self.labels or []

        def answer(rows: list[TextPair]) -> list[dict[str, Any]]:
            return [
                {
                    "label": labels[row.argmax()],
                    "probabilities": dict(zip(labels, row.tolist(), strict=True)),
                }
                for row in probabilities(self._logits(rows))
            ]

        return for_each(answer, text=text, text_b=text_b)

    __call__ = classify


class Regressor(_TextScorer):
    @classmethod
    def _make_task(cls, bert: BertModel, known: Any) -> Task:
        return Regression(bert, known.max_seq_length)

    def score(self, text: Texts, text_b: Texts | None = None) -> Any:
        """A float, or a list of them."""
        return for_each(lambda rows: self._logits(rows)[:, 0].tolist(), text=text, text_b=text_b)

    __call__ = score
