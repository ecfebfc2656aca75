"""Chooses a summary's sentences from their scores. `head.choose_in_graph` does so when served."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import re2
import scipy.special

# Bounds the trigrams of a text that has no sentence ends.
CHARACTERS_COMPARED = 2000
# Case and punctuation do not count, and an ideograph is a word.
NO_WORD, IDEOGRAPH = r"[^\p{L}\p{M}\p{N}]+", r"(\p{Han})"


def _trigrams(sentence: str) -> set[tuple[str, ...]]:
    text = re2.sub(NO_WORD, " ", sentence[:CHARACTERS_COMPARED].lower())
    words = re2.sub(IDEOGRAPH, r" \1 ", text).split()
    return set(zip(words, words[1:], words[2:], strict=False))


def summarize(candidates: Sequence[str], logits: np.ndarray, count: int) -> dict[str, Any]:
    """The best `count` sentences, skipping any that shares a trigram with one chosen.

    They and their probabilities are in the order of the text.
    """
    chosen: list[int] = []
    seen: set[tuple[str, ...]] = set()
    for index in np.argsort(-logits, kind="stable").tolist():
        if len(chosen) < count and seen.isdisjoint(own := _trigrams(candidates[index])):
            chosen, seen = sorted([*chosen, index]), seen | own
    sentences = [candidates[index] for index in chosen]
    scores = scipy.special.expit(logits[chosen]).tolist()
    return {"summary": " ".join(sentences), "sentences": sentences, "scores": scores}
