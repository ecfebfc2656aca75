"""An index's sentence model: how it cuts documents into passages, and embeds them and queries."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from official_bert import api, ranking
from official_bert.checkpoints import sentence_model
from official_bert.checkpoints.sentence_model import DOCUMENT, QUERY
from official_bert.errors import BertError, log, require
from official_bert.io.retrieval import Document, with_title
from official_bert.search.settings import DEFAULT_MODEL, FIXED, SearchSettings
from official_bert.tasks.model import Model

_LONGEST_USUAL_PASSAGE = 256  # tokens. A longer one blurs its vector
_OVERLAP = 1 / 8  # of a passage
_SENTENCE_END = re.compile(r"""(?:[.!?।؟]["'”’)\]]*\s|[。！？]|\n)\s*""")
# Two models are the same if they give these the same vectors, so an ONNX export may stand in.
_PROBES = ("Which river flows through the old town?", "Prices rose by 3.5% in March, zum Glück.")
_SAME_WITHIN = 0.01  # of a vector's length


def _path_of(name: str) -> str:
    """A hub name stays as it is. A checkpoint's prefix is no file itself."""
    return os.path.abspath(name) if os.path.exists(name) or ".ckpt" in name else name


class Embedder:
    """`record` is what the index stores of it."""

    def __init__(
        self, model: Any, settings: SearchSettings, record: Mapping[str, Any] | None
    ) -> None:
        """`model` is what the user gave, if anything. A new index has no `record` yet."""
        own = record or {name: getattr(settings, name) for name in FIXED}
        for name in settings.given_names.intersection(FIXED):
            require(
                getattr(settings, name) == own[name],
                f"{settings.index_dir} was built with another --{name}: {own[name]!r}. Drop it, or "
                "add --overwrite_index_dir to build afresh.",
            )
        name = model or own.get("model") or DEFAULT_MODEL
        try:
            self.model: Model = api.as_model(name)
            # The index may have been built with the model loaded to read more tokens than usual.
            if record and not model and own["max_seq_length"] > self.model._embed_length:
                self.model = api.load(name, max_seq_length=own["max_seq_length"])
        except BertError as error:
            require(
                model or not record,
                f"The index's model cannot be opened. {error} If the model has moved, give "
                "--init_checkpoint.",
            )
            raise
        source, longest = self.model._source, self.model._embed_length
        recorded = source.metadata
        self._length = own["max_seq_length"] or min(longest, _LONGEST_USUAL_PASSAGE)
        require(
            self._length <= longest,
            f"--max_seq_length is {self._length}, but the model reads {longest} tokens. "
            + ("Use the model that built the index." if record else "Lower it."),
        )
        self._prompts = {QUERY: own["query_prompt"] or "", DOCUMENT: own["document_prompt"] or ""}
        require(
            not (any((recorded.prompts or {}).values()) and any(self._prompts.values())),
            "The model has prompts of its own. Drop --query_prompt and --document_prompt.",
        )
        self._size, self._by_cosine = own["truncate_dim"], recorded.similarity != "dot"
        prompt = self._prompts[DOCUMENT] + sentence_model.prompt_of(recorded, DOCUMENT)
        self._room = self._length - 2 - len(self.model.tokenizer.encode(prompt))
        require(self._room >= 4, "The prompt leaves no room for a passage. Raise --max_seq_length.")
        probes = np.concatenate([self.embed(_PROBES[:1], QUERY), self.embed(_PROBES[1:], DOCUMENT)])
        path = _path_of(source.weights.path if isinstance(name, Model) else os.fspath(name))
        self.record = {**own, "model": path, "max_seq_length": self._length}
        self.record |= {
            "probes": record["probes"] if record else probes.astype(float).round(6).tolist()
        }
        if not record:
            if not recorded.pooling:
                log.warning(
                    f"{path} was not trained to make sentence vectors, and searches poorly."
                )
            return
        theirs = np.array(record["probes"])
        require(
            theirs.shape == probes.shape
            and np.linalg.norm(theirs - probes) <= _SAME_WITHIN * np.linalg.norm(theirs),
            f"{settings.index_dir} holds the vectors of {record['model']} as it was then, and "
            f"{path} gives others. Use that model, or build afresh with --overwrite_index_dir.",
        )

    def embed(self, texts: Sequence[str], role: str) -> np.ndarray:
        """[N, size] vectors, whose dot product is the model's similarity."""
        prompt = self._prompts[role]
        vectors = self.model.embed([prompt + text for text in texts], role, self._size)
        return ranking.unit_length(vectors) if self._by_cosine else vectors

    def passages(self, document: Document) -> Iterator[tuple[int, int, str]]:
        """Each one's start and end in the text, and what is embedded for it."""
        text, title, room = document.text, document.title, self._room
        if len(document.whole.encode()) < room:  # no piece is shorter than a byte
            start = len(text) - len(text.lstrip())
            yield start, max(start, len(text.rstrip())), with_title(title, text.strip())
            return
        tokenizer = self.model.tokenizer
        if text.strip() and title:
            ends = tokenizer.encode_with_offsets(title).ends
            title = title[: ends[room // 2 - 1]] if len(ends) > room // 2 else title
            room -= min(len(ends), room // 2)
        _, starts, ends = tokenizer.encode_with_offsets(text)
        spans = [(starts[first], ends[last - 1]) for first, last in cut(text, starts, ends, room)]
        # Some tokenizers make pieces of white space.
        for start, end in [span for span in spans if text[slice(*span)].strip()] or [(0, 0)]:
            yield start, end, with_title(title, text[start:end])


def cut(text: str, starts: list[int], ends: list[int], room: int) -> Iterator[tuple[int, int]]:
    """Ranges of at most `room` pieces that cover the text, and overlap a little.

    Each starts and ends with a sentence if it can, and otherwise with a word.
    """
    count, first = len(starts), 0
    # How good a place before each piece is: 2 before a sentence, 1 before a word, else 0.
    goodness = np.append(np.array(starts) > [-1, *ends[:-1]][:count], 0).astype(int)
    goodness[np.searchsorted(starts, [end.end() for end in _SENTENCE_END.finditer(text)])] = 2

    def last_best(low: int, high: int) -> int:
        return high - int(goodness[low : high + 1][::-1].argmax())

    while count - first > room:
        last = last_best(first + room // 2 + 1, first + room)
        yield first, last
        overlap = int(room * _OVERLAP)
        first = last_best(max(first + 1, last - 3 * overlap), last - overlap // 2)
    if count:
        yield first, count
