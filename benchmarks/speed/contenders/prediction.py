"""How the peers predict: the `tokenizers` library, and batches sorted by length.

In the first round of many texts, which is not timed, a peer tries each of its settings and keeps
the fastest.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tokenizers

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]

Contender = tuple[Any, Callable[[Any], Any]]
# From batches of inputs to the logits or vectors of each.
Forward = Callable[[list[dict[str, np.ndarray]]], list[np.ndarray]]


def contender(workload: Any, predict: Callable[[list[str]], Any]) -> Contender:
    """A round is a list of calls, each with its texts."""
    return np.asarray(predict(workload["sample"])).tolist(), lambda calls: list(map(predict, calls))


def _padded(encodings: Sequence[Any]) -> dict[str, np.ndarray]:
    ids, mask = np.zeros((2, len(encodings), max(map(len, encodings))), np.int64)
    for row, encoding in enumerate(encodings):
        ids[row, : len(encoding)], mask[row, : len(encoding)] = encoding.ids, 1
    return dict(zip(INPUTS, (ids, mask, np.zeros_like(ids)), strict=True))


def predictor(workload: Any, forwards: Sequence[Forward], sizes: Sequence[int]) -> Contender:
    """One text goes to the first of `forwards`."""
    tokenizer = tokenizers.Tokenizer.from_file(f"{workload['peer_files']}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.enable_truncation(workload["max_seq_length"])
    settings = list(itertools.product(forwards, sizes))

    def outputs(texts: list[str], forward: Forward, size: int) -> np.ndarray:
        if len(texts) == 1:
            return forward([_padded([tokenizer.encode(texts[0])])])[0]
        encodings = tokenizer.encode_batch_fast(texts)
        order = np.argsort([-len(each) for each in encodings])
        parts = (order[first : first + size] for first in range(0, len(order), size))
        results = forward([_padded([encodings[index] for index in part]) for part in parts])
        return np.concatenate(results)[np.argsort(order)]

    def seconds(texts: list[str], setting: tuple[Forward, int]) -> float:
        started = time.perf_counter()
        outputs(texts, *setting)
        return time.perf_counter() - started

    def predict(texts: list[str]) -> np.ndarray:
        if len(settings) > 1 and len(texts) > len(workload["sample"]):
            settings[:] = [min(settings, key=lambda setting: seconds(texts, setting))]
        forward, size = settings[0]
        found = outputs(texts, forwards[0] if len(texts) == 1 else forward, size)
        return found if workload["embeds"] else np.exp(found) / np.exp(found).sum(1, keepdims=True)

    return contender(workload, predict)
