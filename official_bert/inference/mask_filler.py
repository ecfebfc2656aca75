"""The likeliest pieces for each `[MASK]` in a text."""

import re
from typing import Any

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.errors import BertError
from official_bert.inference.inputs import Texts, for_each
from official_bert.inference.model import Model
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network
from official_bert.tasks.pretraining.head import MaskFilling
from official_bert.tokenization.vocabulary import CONTINUATION, MASK

# A row of probabilities is as long as the vocabulary, so few are held at once.
_MASKS_PER_CALL = 256


class MaskFiller(Model):
    @classmethod
    def _make_task(cls, bert: BertModel, known: Any) -> Network:
        return MaskFilling(bert, known.max_seq_length)

    def fill_mask(self, text: Texts, top_k: int = 5) -> Any:
        """For each `[MASK]` of a text, `{"token": the likeliest, "probabilities": {token: p}}`.

        The model's own mask token, such as `<mask>`, means the same.
        """
        if type(top_k) is not int or top_k < 1:
            raise BertError(f"top_k is {top_k!r}. Give a whole number above 0.")

        def answer(rows: list[tuple[str]]) -> list[list[dict[str, Any]]]:
            per_text = [self._queries(text) for (text,) in rows]
            queries = [query for own in per_text for query in own]
            guesses = (
                self._guess(row, top_k)
                for first in range(0, len(queries), _MASKS_PER_CALL)
                for row in self._probabilities(queries[first : first + _MASKS_PER_CALL])
            )
            return [[next(guesses) for _ in own] for own in per_text]

        return for_each(answer, text=text)

    __call__ = fill_mask

    def _queries(self, text: str) -> list[tuple[list[int], int]]:
        """For each mask, as many pieces around it as fit, and its position among them."""
        masks = map(re.escape, (MASK, self.tokenizer.vocabulary.spelling(MASK)))
        *before, last = re.split("|".join(masks), text)
        # The mask stands for a piece together with the space before it.
        first, *others = (*map(str.rstrip, before), last)
        if not others:
            raise BertError(f"{text[:60]!r} has no {MASK} to fill in. For a vector, call embed().")
        ids, places = self.tokenizer.encode(first), []
        for part in others:
            places.append(len(ids))
            ids += [self.tokenizer.mask_id, *self.tokenizer.encode(part)]
        room = self.max_seq_length - 2
        starts = [max(0, min(place - room // 2, len(ids) - room)) for place in places]
        return [(ids[s : s + room], 1 + p - s) for s, p in zip(starts, places, strict=True)]

    def _probabilities(self, queries: list[tuple[list[int], int]]) -> np.ndarray:
        positions = {"positions": np.array([position for _, position in queries], np.int32)}
        segments = [(ids, None) for ids, _ in queries]
        outputs = self._predictor(Examples.from_segments(self.tokenizer, segments, positions))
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
