"""What a pretrained model does once it is loaded: it fills in each `[MASK]`."""

import re
from typing import Any

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.errors import require
from official_bert.tasks.base import Task
from official_bert.tasks.model import Model, Texts, for_each
from official_bert.tasks.pretraining.head import MaskFilling
from official_bert.tokenization.vocabulary import CONTINUATION, MASK
from official_bert.training.predictor import Runtime

# A row of probabilities is as long as the vocabulary, so few are held at once.
_MASKS_PER_CALL = 256

Query = tuple[list[int], int]  # as many pieces around a mask as fit, and its position among them


class MaskFiller(Model):
    def fill_mask(self, text: Texts, top_k: int = 5) -> Any:
        """For each `[MASK]` of a text, `{"token": the likeliest, "probabilities": {token: p}}`.

        The model's own mask token, such as `<mask>`, means the same.
        """
        is_valid = type(top_k) is int and top_k > 0
        require(is_valid, f"top_k is {top_k!r}. Give a whole number above 0.")
        return for_each(lambda texts: self._answers(texts, top_k), text=text)

    __call__ = fill_mask


class FillMaskTask(Task):
    names = ("pretraining",)
    model_type = MaskFiller
    network_type = MaskFilling

    def _queries(self, text: str) -> list[Query]:
        masks = map(re.escape, (MASK, self.tokenizer.vocabulary.spelling(MASK)))
        *before, last = re.split("|".join(masks), text)
        # The mask stands for a piece together with the space before it.
        first, *others = (*map(str.rstrip, before), last)
        require(others, f"{text[:60]!r} has no {MASK} to fill in. For a vector, call embed().")
        ids, places = self.tokenizer.encode(first), []
        for part in others:
            places.append(len(ids))
            ids += [self.tokenizer.mask_id, *self.tokenizer.encode(part)]
        room = self.length - 2
        starts = [max(0, min(place - room // 2, len(ids) - room)) for place in places]
        return [(ids[s : s + room], 1 + p - s) for s, p in zip(starts, places, strict=True)]

    def encode(self, records: list[str]) -> list[list[Query]]:
        return [self._queries(text) for text in records]

    def _probabilities(self, queries: list[Query], runtime: Runtime) -> np.ndarray:
        positions = {"positions": np.array([position for _, position in queries], np.int32)}
        segments = [(ids, None) for ids, _ in queries]
        outputs = runtime(Examples.from_segments(self.tokenizer, segments, positions))
        return outputs["probabilities"][:, : len(self.tokenizer.vocabulary)]

    def _guess(self, probabilities: np.ndarray, top_k: int) -> dict[str, Any]:
        best = np.argsort(-probabilities)[:top_k]
        named: dict[str, float] = {}
        for piece_id in best.tolist():
            # One word may be two pieces, with and without the space before it.
            piece = self.tokenizer.inv_vocab[piece_id]
            names = self.tokenizer.readable(piece_id), piece, CONTINUATION + piece
            name = next((name for name in names if name not in named), names[-1])
            named[name] = float(probabilities[piece_id])
        return {"token": next(iter(named)), "probabilities": named}

    def predict(self, inputs: list[list[Query]], runtime: Runtime, top_k: int = 1) -> list[Any]:
        queries = [query for own in inputs for query in own]
        guesses = (
            self._guess(row, top_k)
            for first in range(0, len(queries), _MASKS_PER_CALL)
            for row in self._probabilities(queries[first : first + _MASKS_PER_CALL], runtime)
        )
        return [[next(guesses) for _ in own] for own in inputs]

    def columns(self, answer: list[dict[str, Any]]) -> dict[str, Any]:
        return {"prediction": [mask["token"] for mask in answer]}
