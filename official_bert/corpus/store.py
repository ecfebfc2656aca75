"""The tokenized corpus: each block is tokenized, appended to a store, and read back in slices.

A store is three flat files: the ids, the first token of each sentence, and the first sentence of
each document. The last two end with the total, so item `i` spans entry `i` to entry `i + 1`.
"""

import array
import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping

import numpy as np
import sentencex

from official_bert.corpus.reading import Block
from official_bert.corpus.workspace import Step, Workspace
from official_bert.tokenization import Tokenizer

# An over-long sentence is split into chunks of a quarter record, so that they can form pairs.
_CHUNKS_PER_RECORD = 4
TRAINING, HELD_OUT = "training", "held_out"


@dataclasses.dataclass(frozen=True)
class TokenizedBlock:
    ids: np.ndarray  # [tokens]
    lengths: np.ndarray  # [sentences]
    documents: np.ndarray  # [sentences]: the number of each one's document
    over_long: int  # how many lines or sentences were split to fit
    file_number: int


def _encode(tokenizer: Tokenizer, sentence: str) -> list[int]:
    """Sentences are concatenated later, so each is tokenized as if a space came before it."""
    sentence = sentence.strip(" \t\r\n")
    return tokenizer.encode_spaced(sentence) if sentence else []


def tokenize_block(
    tokenizer: Tokenizer, block: Block, language: str, longest: int
) -> TokenizedBlock:
    ids, lengths, documents, over_long = array.array("i"), [], [], 0
    for document, is_paragraph, text in block.texts:
        for sentence in sentencex.segment(language, text) if is_paragraph else (text,):
            chunks = [_encode(tokenizer, sentence)]
            if len(chunks[0]) > longest:
                over_long += 1
                chunks = list(_split_to_fit(tokenizer, sentence, language, longest))
            for chunk in filter(None, chunks):
                ids.fromlist(chunk)
                lengths.append(len(chunk))
                documents.append(document)
    arrays = np.array(ids, np.int32), np.array(lengths, np.int64), np.array(documents, np.int64)
    return TokenizedBlock(*arrays, over_long, block.file_number)


def _split_to_fit(
    tokenizer: Tokenizer, text: str, language: str, longest: int
) -> Iterator[list[int]]:
    """At the ends of sentences; failing that between words; failing that anywhere."""
    for sentence in sentencex.segment(language, text):
        ids = _encode(tokenizer, sentence)
        size = longest if len(ids) <= longest else max(1, longest // _CHUNKS_PER_RECORD)
        start, continues = 0, tokenizer.continues_word(np.array(ids, np.int32))
        while len(ids) - start > size:
            ends = range(start + size, start, -1)
            end = next((end for end in ends if not continues[end]), ends[0])
            yield ids[start:end]
            start = end
        yield ids[start:]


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

    @classmethod
    def of(cls, workspace: Workspace, split: str, tokenizer: Tokenizer) -> "Store":
        id_type = "uint16" if len(tokenizer.vocabulary) <= 1 << 16 else "uint32"
        return cls(workspace.path(""), split, id_type)

    def name(self, part: str) -> str:
        return f"{self.split}.{part}"

    def step(self, appended: Mapping[str, bytes | np.ndarray], **added: int) -> Step:
        """A step that appends to this split's files and adds to its counts."""
        content = {self.name(part): bytes(values) for part, values in appended.items()}
        return Step(content, {self.name(key): int(count) for key, count in added.items()})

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

    def open(self, part: str, dtype: np.typing.DTypeLike = np.int64) -> ArrayFile:
        return ArrayFile(os.path.join(self.folder, self.name(part)), dtype)

    def document_lengths(self, chunk: int = 1 << 14) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Sentences and tokens in each document, a chunk of documents at a time."""
        with self.open("documents") as documents, self.open("sentences") as sentences:
            for first in range(0, len(documents) - 1, chunk):
                bounds = np.array(documents.read(first, chunk + 1))
                yield np.diff(bounds), np.diff(sentences.gather(bounds, np.ones_like(bounds)))
