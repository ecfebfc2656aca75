"""A label, several labels or a score for a text or a pair."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from official_bert.batching.windows import TextPair, check_windows, encode_windows
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError
from official_bert.inference.inputs import Texts, for_each
from official_bert.inference.model import Model
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network
from official_bert.tasks.classification.head import task_for
from official_bert.tasks.classification.labels import problem_of, stored_problem, with_problem
from official_bert.tasks.classification.metrics import Problem

_LENGTH_IN_2018 = 128


class _TextScorer(Model):
    @classmethod
    def _completed(cls, source: ModelSource) -> Metadata:
        known = with_problem(super()._completed(source), stored_problem(source))
        length = known.max_seq_length or 0
        if source.metadata.max_seq_length is None and isinstance(source.weights, Bundle):
            length = min(_LENGTH_IN_2018, length)
        check_windows(length, known.doc_stride)
        return dataclasses.replace(known, max_seq_length=length)

    @classmethod
    def _make_task(cls, bert: BertModel, known: Any) -> Network:
        return task_for(problem_of(known), bert, known.max_seq_length)

    @functools.cached_property
    def _problem(self) -> Problem:
        return problem_of(self._known)

    def _logits(self, texts: Sequence[TextPair]) -> np.ndarray:
        given_pair = texts[0][1] is not None
        if self._known.text_pair not in (None, given_pair):
            wanted = "pairs: give text and text_b" if self._known.text_pair else "single texts"
            raise BertError(f"This model was trained on {wanted}.")
        if not self._known.doc_stride:
            return self._predictor(self._encode(texts))["logits"]
        windows = encode_windows(self.tokenizer, texts, self.max_seq_length, self._known.doc_stride)
        logits = self._predictor(windows.examples)["logits"]
        return self._problem.join_windows(logits, windows.bounds)

    def _decisions(self, texts: Sequence[TextPair]) -> list[tuple[np.ndarray, dict[str, float]]]:
        """Each text's prediction, and its probabilities by label."""
        problem, logits = self._problem, self._logits(texts)
        rows = problem.outputs(logits).tolist()
        by_label = (dict(zip(problem.labels, row, strict=True)) for row in rows)
        return list(zip(problem.decide(logits), by_label, strict=True))


class Classifier(_TextScorer):
    def classify(self, text: Texts, text_b: Texts | None = None) -> Any:
        """`{"label": the likeliest, "probabilities": {label: probability}}`, or a list of them."""

        def answer(rows: list[TextPair]) -> list[dict[str, Any]]:
            return [
                {"label": self._problem.name(guess), "probabilities": probabilities}
                for guess, probabilities in self._decisions(rows)
            ]

        return for_each(answer, text=text, text_b=text_b)

    __call__ = classify


class MultiLabelClassifier(_TextScorer):
    def classify(self, text: Texts, text_b: Texts | None = None) -> Any:
        """`{"labels": those over a half, "probabilities": {label: probability}}`, or a list."""

        def answer(rows: list[TextPair]) -> list[dict[str, Any]]:
            return [
                {
                    "labels": list(itertools.compress(probabilities, guess)),
                    "probabilities": probabilities,
                }
                for guess, probabilities in self._decisions(rows)
            ]

        return for_each(answer, text=text, text_b=text_b)

    __call__ = classify


class Regressor(_TextScorer):
    def score(self, text: Texts, text_b: Texts | None = None) -> Any:
        """A float, or a list of them."""
        return for_each(lambda rows: self._logits(rows)[:, 0].tolist(), text=text, text_b=text_b)

    __call__ = score
