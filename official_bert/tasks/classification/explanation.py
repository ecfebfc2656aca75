"""Each word's part in a prediction, by integrated gradients.

The path runs through the embeddings, from the same text with every piece masked to the text itself.
Shapes: N texts have W windows, with T tokens in all.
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
_MOST_IN_A_REPORT, _STEPS_IN_A_REPORT = 20, (8,)
# Tokens, times layers, times the width squared. That is about 450 tokens of BERT-Base.
_REPORT_BUDGET = 3.2e9


class _Paths:
    """From each masked text to the text."""

    def __init__(self, task: Any, network: Network, pairs: Sequence[TextPair]) -> None:
        self._network, self._problem, self._pairs = network, task.problem, pairs
        self._tokenizer = tokenizer = task.tokenizer
        self._pieces = [[tokenizer.encode_with_offsets(t or "") for t in pair] for pair in pairs]
        ids = np.array(
            [0, *(i for both in self._pieces for own in both for i in own.ids)], np.int32
        )
        # Windows are cut as usual, but with -1, -2, ... in place of the pieces' ids.
        numbers, stand_in = itertools.count(-1, -1), copy.copy(tokenizer)
        numbered: Any = [
            [[next(numbers) for _ in own.ids] for own in both] for both in self._pieces
        ]
        stand_in.encode = list
        windows = encode_windows(stand_in, numbered, task.length, task.stride)
        marked, self._bounds, self._count = windows.examples, windows.bounds, len(ids)
        self._piece_of = np.maximum(-marked.token_ids, 0)  # [T], from 1; 0 for a special token
        mask = tokenizer.vocab.get(tokenizer.vocabulary.spelling(MASK), tokenizer.pad_id)
        self.texts, self._masked = (
            dataclasses.replace(marked, token_ids=np.where(self._piece_of, own, marked.token_ids))
            for own in (ids[self._piece_of], mask)
        )

    def _batches(self, windows: np.ndarray) -> list[np.ndarray]:
        """Indices into `windows`."""
        numbers = np.cumsum(self.texts.lengths[windows]) // _TOKENS_PER_BATCH
        return np.split(np.arange(len(windows)), np.flatnonzero(np.diff(numbers)) + 1)

    def _logits(self, examples: Examples) -> np.ndarray:
        batches = (_batch(examples.take(some)) for some in self._batches(np.arange(len(examples))))
        outputs = (self._network(batch, layout_type=CompactLayout) for batch in batches)
        return np.concatenate([own["logits"] for own in outputs])

    def _slopes(self, windows: np.ndarray, alphas: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Of `shares * logits` along the path, at these points of it, for each token."""
        bert, examples = self._network.bert, self.texts.take(windows)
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

    def _integrate(self, total: np.ndarray, windows: np.ndarray, steps: int, shares: Any) -> None:
        """Sets these windows' part of `total`, [T], by Gauss-Legendre quadrature."""
        tokens = dataclasses.replace(self.texts, token_ids=np.arange(len(total)))
        total[tokens.take(windows).token_ids] = 0
        nodes, weights = (np.tile(a, len(windows)) for a in scipy.special.roots_sh_legendre(steps))
        for some in self._batches(windows := np.repeat(windows, steps)):
            slopes, own = (
                self._slopes(windows[some], nodes[some], shares),
                tokens.take(windows[some]),
            )
            np.add.at(total, own.token_ids, slopes * np.repeat(weights[some], own.lengths))

    def explain(self, directions: Any, steps: Sequence[int]) -> Iterator[dict[str, Any]]:
        """A text's score is the product of its direction, [size], and its logits."""
        firsts, logits = self._bounds[:-1], self._logits(self.texts)
        by_text = zip(directions, np.split(logits, firsts[1:]), strict=True)
        shares = np.concatenate([d * self._problem.window_weights(own) for d, own in by_text])
        scores, baselines = (
            np.add.reduceat((shares * own).sum(axis=1), firsts)
            for own in (logits, self._logits(self._masked))
        )
        weights, unfinished = np.zeros(len(self._piece_of)), np.ones(len(firsts), bool)
        for count in steps:
            windows = np.flatnonzero(np.repeat(unfinished, np.diff(self._bounds)))
            self._integrate(weights, windows, count, shares)
            sums, sizes = np.add.reduceat([weights, abs(weights)], self.texts.offsets[firsts], 1)
            if not (
                unfinished := abs(sums - (scores - baselines)) > _TOLERANCE * sizes + 1e-5
            ).any():
                break
        # MobileBERT embeds a special token with its neighbours, so the weight there is theirs.
        beside = np.maximum(np.roll(self._piece_of, 1), np.roll(self._piece_of, -1))
        owners = np.where(self._piece_of, self._piece_of, beside)
        by_piece = iter(np.bincount(owners, weights, self._count)[1:].tolist())
        for index, pair in enumerate(self._pairs):
            found: dict[str, Any] = {"score": float(scores[index])}
            found["baseline"] = float(baselines[index])
            for key, text, pieces in zip(
                ("words", "words_b"), pair, self._pieces[index], strict=True
            ):
                if text is not None:
                    found[key] = list(self._words(text, pieces, by_piece))
            yield found

    def _words(self, text: str, pieces: Any, weights: Iterator[float]) -> Iterator[dict[str, Any]]:
        """Takes one of the `weights` for each piece."""
        firsts = sorted({0, *self._tokenizer.word_starts(pieces.ids), len(pieces.ids)})
        for first, stop in itertools.pairwise(firsts):
            start, end = int(pieces.starts[first]), int(pieces.ends[stop - 1])
            weight = sum(itertools.islice(weights, stop - first))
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
    indices = [int(own.argmax()) if label is None else labels.index(label) for own in logits]
    directions = [_direction(task.problem, *each) for each in zip(logits, indices, strict=True)]
    explanations = _Paths(task, network, pairs).explain(directions, _STEPS)
    for index, found in zip(indices, explanations, strict=True):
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
    chosen = []
    for index, mistake in enumerate(mistakes[:_MOST_IN_A_REPORT]):
        windows = encode_windows(task.tokenizer, mistake.record[:1], task.length, task.stride)
        if (tokens := len(windows.examples.token_ids)) <= tokens_left:
            chosen.append(index)
            tokens_left -= tokens
    if not chosen:
        return report
    pairs = [mistakes[index].record[0] for index in chosen]
    directions = [_towards_the_mistake(task.problem, *mistakes[i].record[1:]) for i in chosen]
    explanations = _Paths(task, network, pairs).explain(directions, _STEPS_IN_A_REPORT)
    for index, pair, found in zip(chosen, pairs, explanations, strict=True):
        shifts = {"words": 0, "words_b": len(pair[0] and pair[0] + PAIR_SEPARATOR)}
        words = [
            WeightedWord(word["start"] + shift, word["end"] + shift, word["weight"])
            for key, shift in shifts.items()
            for word in found.get(key, ())
        ]
        mistakes[index] = dataclasses.replace(mistakes[index], words=words)
    return dataclasses.replace(report, mistakes=mistakes)
