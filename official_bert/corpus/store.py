"""The tokenized corpus on disk, read a slice at a time.

A store is three flat files: the ids, the first token of each sentence, and the first sentence of
each document. The last two end with the total, so item `i` spans entry `i` to entry `i + 1`.
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping

import numpy as np

from official_bert.corpus.sentences import TokenizedBlock
from official_bert.corpus.workspace import Step, Workspace

TRAINING, HELD_OUT = "training", "held_out"


class ArrayFile(contextlib.AbstractContextManager):
    """Items of one type in a file. It is not memory-mapped, so it adds nothing to our memory."""

    def __init__(self, path: str, dtype: np.typing.DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._size = self._dtype.itemsize
        self._descriptor = os.open(path, os.O_RDONLY)

    def __exit__(self, *error: object) -> None:
        os.close(self._descriptor)

    def __len__(self) -> int:
        return os.fstat(self._descriptor).st_size // self._size

    def __getitem__(self, index: int) -> int:
        return self.read(index, 1)[0]

    def read(self, start: int, count: int) -> memoryview:
        """Up to `count` items of an int64 file, faster than NumPy could wrap them."""
        content = os.pread(self._descriptor, count * self._size, start * self._size)
        return memoryview(content).cast("q")

    def gather(self, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Many slices, joined."""
        slices = zip((counts * self._size).tolist(), (starts * self._size).tolist(), strict=True)
        content = b"".join([os.pread(self._descriptor, size, offset) for size, offset in slices])
        return np.frombuffer(content, self._dtype)


@dataclasses.dataclass(frozen=True)
class Store:
    """Where one split's files are. Small enough to send with every task."""

    folder: str
    split: str
    id_type: str

    def name(self, part: str) -> str:
        return f"{self.split}.{part}"

    def open(self, part: str, dtype: np.typing.DTypeLike = np.int64) -> ArrayFile:
        return ArrayFile(os.path.join(self.folder, self.name(part)), dtype)

    def step(self, appended: Mapping[str, bytes | np.ndarray], **added: int) -> Step:
        """A step that appends to this split's files and adds to its counts."""
        content = {self.name(part): bytes(values) for part, values in appended.items()}
        return Step(content, {self.name(key): int(count) for key, count in added.items()})

    def document_lengths(self, chunk: int = 1 << 14) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Sentences and tokens in each document, a chunk of documents at a time."""
        with self.open("documents") as documents, self.open("sentences") as sentences:
            for first in range(0, len(documents) - 1, chunk):
                bounds = np.array(documents.read(first, chunk + 1))
                yield np.diff(bounds), np.diff(sentences.gather(bounds, np.ones_like(bounds)))

    def append_step(
        self, workspace: Workspace, block: TokenizedBlock, chosen: np.ndarray, separator: int | None
    ) -> Step:
        """Appends the block's `chosen` sentences. A `separator` id goes between documents."""
        if not chosen.any():
            return Step({}, {})
        ids = block.ids[np.repeat(chosen, block.lengths)]
        lengths, documents = block.lengths[chosen], block.documents[chosen]
        passed = workspace.counts[self.name("documents_passed")]
        opens = np.diff(documents, prepend=passed - 1) != 0  # [sentences]
        starts = np.cumsum(lengths) - lengths
        if separator is not None:
            follows_another = opens.copy()
            follows_another[0] &= passed > 0
            ids = np.insert(ids, starts[follows_another], separator)
            starts += np.cumsum(follows_another)
        appended = {
            "ids": ids.astype(self.id_type),
            "sentences": starts + self._stored_ids(workspace),
            "documents": np.flatnonzero(opens) + workspace.counts[self.name("sentences")],
        }
        added = {"tokens": lengths.sum(), "sentences": len(lengths), "documents": opens.sum()}
        return self.step(appended, **added, documents_passed=documents[-1] + 1 - passed)

    def final_step(self, workspace: Workspace) -> Step:
        """Appends the totals, after the last sentence."""
        ids, sentences = self._stored_ids(workspace), workspace.counts[self.name("sentences")]
        return self.step({"sentences": np.array([ids]), "documents": np.array([sentences])})

    def _stored_ids(self, workspace: Workspace) -> int:
        return workspace.size(self.name("ids")) // np.dtype(self.id_type).itemsize
