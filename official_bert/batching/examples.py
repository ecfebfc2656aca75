"""Tokenized examples, stored without padding, and the order in which training reads them.

The order is a function of the position alone. There is no state to save, so a resumed run finds
its place at once, on any hardware.
"""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from official_bert.tokenization import Tokenizer

UNLABELLED = -1  # the target of a token that has none


@dataclasses.dataclass(frozen=True)
class Examples:
    """N sequences laid end to end, with targets that each lead with the N dimension."""

    token_ids: np.ndarray  # [tokens] int32
    segment_ids: np.ndarray  # [tokens] int8
    offsets: np.ndarray  # [N + 1]: where each sequence starts, then where the last one ends
    targets: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_segments(
        cls,
        tokenizer: Tokenizer,
        segments: Sequence[tuple[Sequence[int], Sequence[int] | None]],
        targets: Mapping[str, np.ndarray] | None = None,
    ) -> "Examples":
        """Each (A, None) and (A, B), in the tokenizer's template."""
        # In plain Python, since each call of NumPy costs one short text more than its work does.
        template, segment_ids, offsets = tokenizer.template, bytearray(), [0]
        opening, separators = template.first_start + 1, template.separators
        second = bytes([template.second_segment])
        closing = bytes([template.cls_segment] * template.cls_last)
        for a, b in segments:
            segment_ids += bytes(len(a) + opening)
            segment_ids += closing if b is None else second * (len(b) + separators) + closing
            offsets.append(len(segment_ids))
        sequences = itertools.starmap(tokenizer.wrap, segments)
        ids = np.fromiter(itertools.chain.from_iterable(sequences), np.int32)
        tokenizer.warn_of_unknown(ids)
        return cls(
            ids, np.frombuffer(segment_ids, np.int8), np.array(offsets, np.int64), targets or {}
        )

    @classmethod
    def from_padded(
        cls,
        input_ids: np.ndarray,
        input_mask: np.ndarray,
        segment_ids: np.ndarray,
        targets: Mapping[str, np.ndarray],
    ) -> "Examples":
        real = input_mask > 0
        ids, segments = input_ids[real].astype(np.int32), segment_ids[real].astype(np.int8)
        return cls(ids, segments, _offsets(real.sum(axis=1)), targets)

    @classmethod
    def concatenate(cls, parts: Sequence["Examples"]) -> "Examples":
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.token_ids for part in parts]),
            np.concatenate([part.segment_ids for part in parts]),
            _offsets(np.concatenate([part.lengths for part in parts])),
            {name: np.concatenate([p.targets[name] for p in parts]) for name in parts[0].targets},
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def positions(self) -> np.ndarray:
        """Each token's position in its sequence, [tokens]."""
        return np.arange(self.offsets[-1]) - np.repeat(self.offsets[:-1], self.lengths)

    def take(self, indices: np.ndarray) -> "Examples":
        starts = self.offsets[indices]
        lengths = self.offsets[indices + 1] - starts
        offsets = _offsets(lengths)
        tokens = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
        targets = {name: values[indices] for name, values in self.targets.items()}
        return Examples(self.token_ids[tokens], self.segment_ids[tokens], offsets, targets)

    def token_targets(self, tokens: np.ndarray, values: np.ndarray, width: int) -> np.ndarray:
        """[N, width], with `values` at these indices into `token_ids`, else `UNLABELLED`."""
        rows = np.searchsorted(self.offsets, tokens, side="right") - 1
        targets = np.full((len(self), width), UNLABELLED, np.int16)
        targets[rows, tokens - self.offsets[rows]] = values
        return targets

    def digest(self) -> str:
        """Changes whenever a token or a target does."""
        digest = hashlib.sha256()
        targets = [self.targets[name] for name in sorted(self.targets)]
        for array in (self.token_ids, self.segment_ids, self.offsets, *targets):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def _offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


class Stream(Protocol):
    """An endless sequence of examples."""

    def read(self, position: int, count: int) -> Examples: ...


class TrainingSet(NamedTuple):
    size: int
    digest: str
    open: Callable[[], Stream]  # may be slow, so it waits until the run is accepted


class StagedStream:
    """Another stream's examples after a stage, which is also told the position of the first."""

    def __init__(self, stream: Stream, stage: Callable[[Examples, int], Examples]) -> None:
        self.stream, self._stage = stream, stage

    def read(self, position: int, count: int) -> Examples:
        return self._stage(self.stream.read(position, count), position)


class ShuffledStream:
    """Every example once an epoch, in a new order each epoch.

    The data is in blocks, which `load` reads. An epoch shuffles the blocks, takes them
    `blocks_per_window` at a time, and shuffles the examples of each window. Only one window is in
    memory.
    """

    def __init__(
        self,
        block_sizes: Sequence[int] | np.ndarray,
        load: Callable[[np.ndarray], Examples],
        seed: int,
        blocks_per_window: int = 1,
    ) -> None:
        self._block_sizes = np.asarray(block_sizes, np.int64)
        self.epoch_size = int(self._block_sizes.sum())
        self._load, self._seed, self._blocks_per_window = load, seed, blocks_per_window
        self._plan = functools.lru_cache(maxsize=1)(self._plan_epoch)
        self._window = functools.lru_cache(maxsize=1)(self._load_window)

    @classmethod
    def in_memory(cls, examples: Examples, seed: int) -> "ShuffledStream":
        return cls([len(examples)], lambda blocks: examples, seed)

    def _plan_epoch(self, epoch: int) -> tuple[list[np.ndarray], np.ndarray]:
        """The blocks of each window, and the position in the epoch at which each window ends."""
        blocks = np.random.default_rng([self._seed, epoch]).permutation(len(self._block_sizes))
        windows = np.array_split(blocks, -(-len(blocks) // self._blocks_per_window))
        return windows, np.cumsum([self._block_sizes[window].sum() for window in windows])

    def _load_window(self, epoch: int, index: int) -> tuple[Examples, np.ndarray]:
        examples = self._load(np.sort(self._plan(epoch)[0][index]))
        generator = np.random.default_rng([self._seed, epoch, index + 1])
        return examples, generator.permutation(len(examples))

    def read(self, position: int, count: int) -> Examples:
        parts = []
        while count:
            epoch, offset = divmod(position, self.epoch_size)
            ends = self._plan(epoch)[1]
            index = int(np.searchsorted(ends, offset, side="right"))
            examples, order = self._window(epoch, index)
            first = offset - (ends[index] - len(examples))
            parts.append(examples.take(order[first : first + count]))
            position, count = position + len(parts[-1]), count - len(parts[-1])
        return Examples.concatenate(parts)
