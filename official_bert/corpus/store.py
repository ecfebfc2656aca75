"""The tokenized corpus on disk, read a slice at a time.

A store is three flat files: the ids, the first token of each sentence, and the first sentence of
each document. The last two end with the total, so item `i` runs from entry `i` to entry `i + 1`.
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterator

import numpy as np

from official_bert.corpus.sentences import Sentences
from official_bert.corpus.workspace import Workspace


class ArrayFile:
    """Items of one type in a file. It is not memory-mapped, so it adds nothing to our memory."""

    def __init__(self, path: str, dtype: np.typing.DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._size = self._dtype.itemsize
        self._descriptor = os.open(path, os.O_RDONLY)

    def close(self) -> None:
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

    def open(
        self, part: str, dtype: np.typing.DTypeLike = np.int64
    ) -> contextlib.closing[ArrayFile]:
        return contextlib.closing(ArrayFile(os.path.join(self.folder, self.name(part)), dtype))

    def document_lengths(self, at_once: int = 1 << 14) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Sentences and tokens in each document, many documents at a time."""
        with self.open("documents") as documents, self.open("sentences") as sentences:
            for first in range(0, len(documents) - 1, at_once):
                bounds = np.array(documents.read(first, at_once + 1))
                yield np.diff(bounds), np.diff(sentences.gather(bounds, np.ones_like(bounds)))

    def extension(
        self, workspace: Workspace, new: Sentences, separator: int | None
    ) -> tuple[dict[str, bytes], dict[str, int]]:
        """What to commit to append `new`. A `separator` id is put after every document."""
        if not len(new.lengths):
            return {}, {}
        counts = workspace.counts
        passed = counts[self.name("documents_passed")]
        opens = np.diff(new.documents, prepend=passed - 1) != 0  # [sentences]
        ids, starts = new.ids, np.cumsum(new.lengths) - new.lengths
        if separator is not None:
            follows_another = opens.copy()
            follows_another[0] &= passed > 0
            ids = np.insert(ids, starts[follows_another], separator)
            starts += np.cumsum(follows_another)
        appended = {
            "ids": ids.astype(self.id_type),
            "sentences": starts + self._stored_ids(workspace),
            "documents": np.flatnonzero(opens) + counts[self.name("sentences")],
        }
        added = {
            "tokens": len(new.ids),
            "sentences": len(new.lengths),
            "documents": int(opens.sum()),
            "documents_passed": int(new.documents[-1]) + 1 - passed,
        }
        return (
            {self.name(part): values.tobytes() for part, values in appended.items()},
            {self.name(key): count for key, count in added.items()},
        )

    def ending(self, workspace: Workspace) -> dict[str, bytes]:
        """What to commit after the last sentence."""
        return {
            self.name("sentences"): np.int64(self._stored_ids(workspace)).tobytes(),
            self.name("documents"): np.int64(workspace.counts[self.name("sentences")]).tobytes(),
        }

    def _stored_ids(self, workspace: Workspace) -> int:
        return workspace.size(self.name("ids")) // np.dtype(self.id_type).itemsize
