"""Which texts meet in a batch, and the mining of hard negatives.

A batch is a grid of text numbers, [rows, width], with `ABSENT` in its gaps. Each text is a sequence
of its own, whose target `slot` says where on the grid its vector goes.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from official_bert import ranking
from official_bert.batching.examples import Examples
from official_bert.checkpoints.sentence_model import DOCUMENT, QUERY
from official_bert.errors import log, require
from official_bert.tasks.embedding.data import Kind, TextSet
from official_bert.training.runtime import Runtime

ABSENT = -1
MOST_NEGATIVES = 8  # of a row in one batch. A row with more gives a sample of them

# Texts and the name of their prompt, to examples.
Encode = Callable[[Sequence[str], str | None], Examples]


def numbered(texts: Sequence[str]) -> dict[str, int]:
    return {text: number for number, text in enumerate(dict.fromkeys(texts))}


def _spread(keys: np.ndarray, order: np.ndarray, batches: int, size: int) -> np.ndarray:
    """[batches, size] row numbers, such that no two rows of a batch share one of their [N, 2] keys.

    A row joins the first batch with room after the last that holds one of its keys. If there is no
    such batch, it waits for another epoch.
    """
    plan, filled = np.full((batches, size), ABSENT), [0] * (batches + 1)
    following = list(range(batches + 1))  # leads from a batch to the first with room from there on
    earliest: dict[int, int] = {}
    for row, (first, second) in zip(order.tolist(), keys[order].tolist(), strict=True):
        batch = max(earliest.get(first, 0), earliest.get(second, 0))
        while following[batch] != batch:
            following[batch] = following[following[batch]]
            batch = following[batch]
        if batch < batches:
            plan[batch, filled[batch]] = row
            filled[batch] += 1
            following[batch] += filled[batch] == size
            earliest[first] = earliest[second] = batch + 1
    return plan


def _in_pairs(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An order in which rows come two of a label at a time, so that each has a positive near it."""
    order = random.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    firsts = np.searchsorted(labels[order], labels[order])
    pairs = firsts + (np.arange(len(order)) - firsts) // 2 * 2
    is_alone = np.bincount(pairs)[pairs] == 1  # these come last, so that they split no pair
    return order[np.lexsort((random.permutation(len(order))[pairs], is_alone))]


class Batches:
    """The training stream. A batch depends only on the seed and its position."""

    def __init__(self, texts: TextSet, encode: Encode, size: int, seed: int, mined: int) -> None:
        """`mined` is how many negatives each row will get from `use_mined`."""
        self.kind, self._size, self._seed = texts.kind, size, seed
        items = texts.records
        # Queries and documents are tokenized apart, since each may have its own prompt.
        queries = numbered([i.texts[0] for i in items] if self.kind is Kind.PAIRS else [])
        skipped, corpus = int(self.kind is Kind.PAIRS), texts.corpus if mined else ()
        others = numbered([*(text for item in items for text in item.texts[skipped:]), *corpus])
        parts = [encode(list(queries), QUERY)] if queries else []
        parts.append(encode(list(others), DOCUMENT if queries else None))
        self._sequences, self._first_other = Examples.concatenate(parts), len(queries)
        rows = [
            [
                *(queries[t] for t in i.texts[:skipped]),
                *(len(queries) + others[t] for t in i.texts[skipped:]),
            ]
            for i in items
        ]
        self._rows = np.array([(row * 2)[: 1 if self.kind is Kind.LABELLED else 2] for row in rows])
        self._negatives = [row[2:] for row in rows]
        self._mined = np.full((len(rows), mined), ABSENT)
        given = min(max(map(len, self._negatives)), MOST_NEGATIVES)
        self.width = self._rows.shape[1] + given + mined
        # The losses compare scores and labels, so their ranks serve, and fit a float32 exactly.
        self._values = np.unique([item.target or 0 for item in items], return_inverse=True)[1]
        # Texts that the model cannot tell apart have one key.
        pieces = np.split(self._sequences.token_ids, self._sequences.offsets[1:-1])
        first_with: dict[object, int] = {}
        self._keys = np.array([first_with.setdefault(p.tobytes(), n) for n, p in enumerate(pieces)])
        for text, number in queries.items():
            self._keys[number] = self._keys[
                len(queries) + others[text] if text in others else number
            ]
        self._plan = functools.lru_cache(maxsize=1)(self._plan_epoch)

    def __len__(self) -> int:
        return len(self._rows)

    def digest(self) -> str:
        negatives = np.array([n for own in self._negatives for n in (*own, ABSENT)])
        targets = {"rows": self._rows, "negatives": negatives, "values": self._values}
        return dataclasses.replace(self._sequences, targets=targets).digest()

    def _plan_epoch(self, epoch: int) -> np.ndarray:
        """[batches, size] row numbers."""
        random, batches = (
            np.random.default_rng([self._seed, epoch]),
            max(1, len(self) // self._size),
        )
        keys, order = self._keys[self._rows[:, [0, -1]]], random.permutation(len(self))
        if self.kind is Kind.SCORED:  # no text is another's negative, so it may come twice
            keys = np.arange(len(self)).repeat(2).reshape(-1, 2)
        elif self.kind is Kind.LABELLED:
            order = _in_pairs(self._values, random)
        return _spread(keys, order, batches, self._size)

    def check(self, path: str) -> None:
        """Says so if the rows cannot give the loss enough to compare."""
        if self.kind is Kind.LABELLED:
            require(
                np.bincount(self._values).max() > 1,
                f"{path}: no two texts have the same label. Check --label_column.",
            )
        filled = (self._plan(0) != ABSENT).sum(axis=1)
        require(
            filled.max() > 1 or self.width > 2,
            f"{path}: no batch has two examples with different texts, so there are no negatives. "
            "Raise --train_batch_size, or check the columns.",
        )
        if (share := filled.mean() / min(self._size, len(self))) < 0.8:
            log.warning(
                f"{path}: so many rows share a text that batches are {share:.0%} full, and an "
                "epoch skips the other rows. Lower --train_batch_size, or train on text,label."
            )

    def grid(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """The batch's row numbers, and its grid. A negative that is in it already is left out."""
        epoch, index = divmod(step, max(1, len(self) // self._size))
        rows, grid = self._plan(epoch)[index], np.full((self._size, self.width), ABSENT)
        rows, random = rows[rows != ABSENT], np.random.default_rng([self._seed, epoch, index + 1])
        grid[: len(rows), : self._rows.shape[1]] = self._rows[rows]
        taken = set(self._keys[self._rows[rows]].ravel().tolist())
        for place, row in enumerate(rows.tolist() if self.width > 2 else ()):
            given = self._negatives[row]
            if len(given) > MOST_NEGATIVES:
                given = random.choice(given, MOST_NEGATIVES, replace=False).tolist()
            for column, text in enumerate([*given, *self._mined[row].tolist()], 2):
                if text != ABSENT and (key := self._keys[text]) not in taken:
                    grid[place, column] = text
                    taken.add(key)
        return rows, grid

    def read(self, position: int, count: int) -> Examples:
        """Always as many sequences as the grid has cells, so that static shapes stay few."""
        from official_bert.batching.layouts import with_fillers

        rows, grid = self.grid(position // count)
        slots = np.flatnonzero(grid != ABSENT)
        texts = self._sequences.take(grid.ravel()[slots])
        values = self._values[rows[slots // self.width]].astype(np.float32)
        targets = {**texts.targets, "slot": (slots + 1).astype(np.int32), "value": values}
        return with_fillers(dataclasses.replace(texts, targets=targets), grid.size)

    def mine(self, runtime: Runtime) -> np.ndarray:
        """[rows, mined] texts: the nearest to the anchor that are less near than its positive.

        A nearer one is too likely to be a right answer that nobody has marked.
        """
        vectors = ranking.unit_length(runtime(self._sequences)["vectors"])
        first, found = self._first_other, np.full_like(self._mined, ABSENT)
        rows_of = collections.defaultdict(list)
        for row, anchor in enumerate(self._rows[:, 0].tolist()):
            rows_of[anchor].append(row)
        for anchor, scores in ranking.similarities(vectors[:first], vectors[first:]):
            known = self._keys[[anchor, *self._rows[rows_of[anchor], 1]]]
            is_other = ~np.isin(self._keys[first:], known)
            for row in rows_of[anchor]:
                allowed = is_other & (scores < scores[self._rows[row, 1] - first])
                allowed[np.array(self._negatives[row], int) - first] = False
                best = ranking.highest(np.where(allowed, scores, -np.inf), found.shape[1])
                found[row, : len(best)] = np.where(allowed[best], best + first, ABSENT)
        return found

    def use_mined(self, negatives: np.ndarray) -> bool:
        """Whether they fit these rows."""
        fits = negatives.shape == self._mined.shape and negatives.dtype.kind == "i"
        if fits := fits and ABSENT <= negatives.min() <= negatives.max() < len(self._sequences):
            self._mined = negatives
        return bool(fits)
