"""Each word's part in a prediction, by integrated gradients.

The path runs through the embeddings, from the same text with every piece masked to the text itself.
Shapes: a text has W windows with T tokens in all.
"""

import copy
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.special
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import CompactLayout, pack
from official_bert.batching.windows import TextPair, encode_windows
from official_bert.errors import require
from official_bert.io.tables.table import listed
from official_bert.modeling.heads import Network
from official_bert.report.content import Report, WeightedWord
from official_bert.tasks.classification.metrics import MultiLabel, Problem, SingleLabel
from official_bert.tasks.classification.results import PAIR_SEPARATOR
from official_bert.tokenization.vocabulary import MASK

_STEPS = (16, 48, 144)  # tried in turn, until the weights add up
_TOLERANCE = 0.02  # of the sum of the weights' sizes
_TOKENS_PER_BATCH = 2048
_MOST_IN_A_REPORT = 20
# Tokens, times layers, times the width squared. That is about 450 tokens of BERT-Base.
_REPORT_BUDGET = 3.2e9


class _Path:
    """From the masked text to the text."""

    def __init__(self, task: Any, network: Network, pair: TextPair) -> None:
        tokenizer = task.tokenizer
        self._network, self._problem, self.pair = network, task.problem, pair
        self._tokenizer = tokenizer
        self._pieces = [tokenizer.encode_with_offsets(text or "") for text in pair]
        # The text is cut into windows as ever, but with -1, -2, ... in place of its pieces' ids.
        ids = np.array([0, *self._pieces[0].ids, *self._pieces[1].ids], np.int32)
        numbers = itertools.count(-1, -1)
        numbered: Any = [[next(numbers) for _ in own.ids] for own in self._pieces]
        stand_in = copy.copy(tokenizer)
        stand_in.encode = list
        marked = encode_windows(stand_in, [numbered], task.length, task.stride).examples
        self._piece_of = np.maximum(-marked.token_ids, 0)  # [T], from 1; 0 for a special token
        mask = tokenizer.vocab.get(tokenizer.vocabulary.spelling(MASK), tokenizer.pad_id)
        self.text, self._masked = (
            dataclasses.replace(marked, token_ids=np.where(self._piece_of, own, marked.token_ids))
            for own in (ids[self._piece_of], mask)
        )

    def _gradients(self, windows: np.ndarray, alphas: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """At these points of the path: the slope of `shares * logits` along it, for each token."""
        bert, examples = self._network.bert, self.text.take(windows)
        batch, masked = (_batch(own) for own in (examples, self._masked.take(windows)))
        layout: Any = bert.lay_out(batch.tokens, CompactLayout)
        start, end = (
            tf.cast(bert.embeddings(own.tokens, layout=layout, seed=None), tf.float32)
            for own in (masked, batch)
        )
        sequences = layout.flatten(batch.tokens.sequence_ids) - 1
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(along := tf.gather(alphas.astype(np.float32), sequences))
            layout.embeddings = start + along[:, None] * (end - start)
            logits = self._network(batch, layout_type=lambda *_: layout)["logits"]
            total = tf.reduce_sum(logits * shares[windows].astype(np.float32))
        slopes = layout.per_sequence(tape.gradient(total, along)[:, None]).numpy()[..., 0]
        return slopes[np.arange(slopes.shape[1]) < examples.lengths[:, None]]

    def _integral(self, steps: int, shares: np.ndarray) -> np.ndarray:
        """[T], by Gauss-Legendre quadrature."""
        text, total = self.text, np.zeros(len(self._piece_of))
        nodes, weights = scipy.special.roots_sh_legendre(steps)
        tokens = dataclasses.replace(text, token_ids=np.arange(len(total)))
        for some in self._batches(steps * len(text)):
            step, windows = np.divmod(some, len(text))
            slopes = self._gradients(windows, nodes[step], shares)
            weighted = slopes * np.repeat(weights[step], text.lengths[windows])
            np.add.at(total, tokens.take(windows).token_ids, weighted)
        return total

    def _batches(self, count: int) -> Iterator[np.ndarray]:
        size = max(1, _TOKENS_PER_BATCH // self.text.lengths.max())
        return (np.arange(first, min(first + size, count)) for first in range(0, count, size))

    def _logits(self, examples: Examples) -> np.ndarray:
        batches = (_batch(examples.take(some)) for some in self._batches(len(examples)))
        outputs = (self._network(batch, layout_type=CompactLayout) for batch in batches)
        return np.concatenate([own["logits"] for own in outputs])

    def explain(self, direction: np.ndarray, steps: Sequence[int]) -> dict[str, Any]:
        """The score that is explained is `direction @ logits`."""
        logits = self._logits(self.text)
        shares = direction * self._problem.window_weights(logits)  # [W, size]
        score, baseline = ((shares * own).sum() for own in (logits, self._logits(self._masked)))
        for count in steps:
            weights = self._integral(count, shares)
            if abs(weights.sum() - (score - baseline)) <= _TOLERANCE * np.abs(weights).sum():
                break
        sizes = [len(own.ids) for own in self._pieces]
        by_piece = np.bincount(self._piece_of, weights, 1 + sum(sizes))[1:]
        found: dict[str, Any] = {"score": float(score), "baseline": float(baseline)}
        sides = zip(self.pair, self._pieces, np.split(by_piece, sizes[:1]), strict=True)
        for key, (text, pieces, own) in zip(("words", "words_b"), sides, strict=True):
            if text is not None:
                found[key] = list(self._words(text, pieces, own))
        return found

    def _words(self, text: str, pieces: Any, weights: np.ndarray) -> Iterator[dict[str, Any]]:
        firsts = sorted({0, *self._tokenizer.word_starts(pieces.ids), len(pieces.ids)})
        for first, stop in itertools.pairwise(firsts):
            start, end = int(pieces.starts[first]), int(pieces.ends[stop - 1])
            weight = float(weights[first:stop].sum())
            yield {"text": text[start:end], "start": start, "end": end, "weight": weight}


def _batch(examples: Examples) -> Any:
    return tf.nest.map_structure(tf.constant, pack(examples, len(examples)))


def _direction(problem: Problem, logits: np.ndarray, index: int) -> np.ndarray:
    """A class counts against its rivals, each by its probability. Of two, these are log odds."""
    own = np.arange(problem.size) == index
    if isinstance(problem, SingleLabel):
        return own - scipy.special.softmax(np.where(own, -np.inf, logits))
    return own.astype(np.float64)


def explain(
    task: Any, network: Network, pairs: Sequence[TextPair], logits: np.ndarray, label: str | None
) -> Iterator[dict[str, Any]]:
    """`Model.explain`."""
    labels = list(task.problem.labels)
    remedy = f"It has {listed(labels)}." if labels else "It gives a score, so drop label."
    require(label is None or label in labels, f"The model has no label {label!r:.40}. {remedy}")
    for pair, own in zip(pairs, logits, strict=True):
        index = int(own.argmax()) if label is None else labels.index(label)
        found = _Path(task, network, pair).explain(_direction(task.problem, own, index), _STEPS)
        yield ({"label": labels[index]} if labels else {}) | found


def _towards_the_mistake(problem: Problem, logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    guess = problem.decide(logits[None])[0]
    if isinstance(problem, SingleLabel):
        return (np.arange(problem.size) == guess) - 1.0 * (np.arange(problem.size) == truth)
    return 1.0 * guess - truth if isinstance(problem, MultiLabel) else np.sign([guess - truth])


def explained(task: Any, report: Report, network: Network) -> Report:
    """Weights the words of the first mistakes, as far as the budget goes."""
    config, mistakes = network.bert.config, list(report.mistakes)
    tokens_left = _REPORT_BUDGET / (config.num_hidden_layers * config.hidden_size**2)
    for index, mistake in enumerate(mistakes[:_MOST_IN_A_REPORT]):
        pair, logits, truth = mistake.record
        path = _Path(task, network, pair)
        if len(path.text.token_ids) > tokens_left:
            continue
        tokens_left -= len(path.text.token_ids)
        found = path.explain(_towards_the_mistake(task.problem, logits, truth), _STEPS[:1])
        shifts = {"words": 0, "words_b": len(pair[0] and pair[0] + PAIR_SEPARATOR)}
        words = [
            WeightedWord(word["start"] + shift, word["end"] + shift, word["weight"])
            for key, shift in shifts.items()
            for word in found.get(key, ())
        ]
        mistakes[index] = dataclasses.replace(mistake, words=words)
    return dataclasses.replace(report, mistakes=mistakes)
