"""XLM's tokenizer: Moses' rules cut a text into words, and BPE cuts each word into pieces.

A word's last piece ends in `</w>`. The `tokenizers` library has no such rules, and refuses XLM's
merges, some of whose results are not in its vocabulary.
"""

import functools
import hashlib
import itertools
import json
import math
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from official_bert.errors import BertError
from official_bert.tokenization import words
from official_bert.tokenization.base import Encoding, Template, Tokenizer, with_usual_spaces
from official_bert.tokenization.pipeline import Pipeline, is_matched_in_text
from official_bert.tokenization.wordpiece import Memo

TEMPLATE = Template(second_segment=0)
_END = "</w>"
_LONGEST_WORD = 1000  # BPE's time grows with the square of a word's length
_RESYNC = 8  # how far to look for two characters that match, where the rules have changed a text


@functools.cache
def _rules() -> tuple[Any, Any]:
    """English ones, which transformers also applies to every language unless told otherwise."""
    import sacremoses

    normalizer = sacremoses.MosesPunctNormalizer("en", pre_replace_unicode_punct=True)
    return normalizer, sacremoses.MosesTokenizer("en")


def _printable(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text
    return "".join(c for c in text if not unicodedata.category(c).startswith("C"))


def _aligned(source: str, target: str) -> list[int]:
    """For each character of `target`, its index in `source`, which is nearly the same string."""
    indices, at = list[int](), 0
    while (done := len(indices)) < len(target):
        if source[at : at + 1] == target[done]:
            indices.append(at)
            at += 1
            continue
        skips = sorted(itertools.product(range(_RESYNC), repeat=2), key=lambda s: (max(s), sum(s)))
        ahead = (s for s in skips[1:] if source[at + s[0] :][:2] == target[done + s[1] :][:2])
        dropped, added = next(ahead, (1, 1))
        indices += (at + min(step, max(dropped - 1, 0)) for step in range(added))
        at += dropped
    return [min(index, len(source) - 1) for index in indices[: len(target)]]


class MosesTokenizer(Tokenizer):
    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline, pipeline.lower_case)
        definition, self.template = json.loads(pipeline.definition), TEMPLATE
        model = definition["model"]
        for token in definition["added_tokens"]:
            if is_matched_in_text(token, pipeline.roles, model):
                raise BertError(
                    f"{pipeline.path} has the added token {token['content']!r}. "
                    "XLM's tokenizer is supported only without added tokens."
                )
        self.merges = [tuple(pair) for pair in model["merges"]]
        self._ranks = {pair: rank for rank, pair in enumerate(self.merges)}
        self._digest = hashlib.sha256(json.dumps(self.merges).encode()).hexdigest()
        self._pieces, self._folded = Memo(self._cut), Memo(self._fold)
        self._ends_word = np.array([token.endswith(_END) for token in pipeline.tokens])
        self._ends_word[list(self.special_ids)] = True

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocabulary,), self._model_settings

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.vocabulary.tokens, self.do_lower_case, self._digest

    def _words(self, text: str) -> list[str]:
        normalizer, splitter = _rules()
        found = splitter.tokenize(_printable(normalizer.normalize(text)), escape=False)
        return self._uncased(" ".join(found)).split()

    def _uncased(self, text: str) -> str:
        if not self.do_lower_case:
            return text
        decomposed = unicodedata.normalize("NFD", text.lower())
        return "".join(c for c in decomposed if unicodedata.category(c) != "Mn")

    def _fold(self, character: str) -> str:
        """What the rules make of a character by itself."""
        return "".join(self._uncased(_printable(_rules()[0].normalize(character))).split())

    def _cut(self, word: str) -> list[str]:
        if len(word) > _LONGEST_WORD:
            return [word + _END]
        pieces = [*word[:-1], word[-1] + _END]
        while len(pieces) > 1:
            best = min(itertools.pairwise(pieces), key=lambda pair: self._ranks.get(pair, math.inf))
            if best not in self._ranks:
                break
            at = 0
            while at < len(pieces) - 1:
                if (pieces[at], pieces[at + 1]) == best:
                    pieces[at : at + 2] = ["".join(best)]
                at += 1
        return pieces

    def _pieces_of(self, text: str) -> list[str]:
        return [piece for word in self._words(text) for piece in self._pieces[word]]

    def _ids(self, pieces: list[str]) -> list[int]:
        ids = (self.vocab.get(piece, self.unk_id) for piece in pieces)
        return [self.unk_id if each in self.special_ids else each for each in ids]

    def encode(self, text: str) -> list[int]:
        return self._ids(self._pieces_of(text))

    def encode_with_offsets(self, text: str) -> Encoding:
        pieces = self._pieces_of(text)
        texts = [piece.removesuffix(_END) for piece in pieces]
        folded = [self._folded[character] for character in text]
        origins = [index for index, own in enumerate(folded) for _ in own] or [0]
        places = [origins[index] for index in _aligned("".join(folded), "".join(texts))]
        bounds = list(itertools.accumulate(map(len, texts), initial=0))
        starts, ends = [places[b] for b in bounds[:-1]], [places[b - 1] + 1 for b in bounds[1:]]
        words.extend_over_marks(text, starts, ends)
        return Encoding(self._ids(pieces), starts, ends)

    def encode_as_words(self, text: str) -> Encoding:
        encoding = Encoding([], [], [])
        for first, last in words.corpus_words(text):
            word = self.encode_with_offsets(text[first:last])
            encoding.ids.extend(word.ids)
            encoding.starts.extend(first + start for start in word.starts)
            encoding.ends.extend(first + end for end in word.ends)
        return encoding

    def continues_word(self, ids: np.ndarray) -> np.ndarray:
        continues = np.zeros(ids.shape, bool)
        continues[..., 1:] = ~self._ends_word[ids[..., :-1]]
        return continues

    def word_starts(self, ids: Sequence[int]) -> list[int]:
        starts, before = [], " "
        for index, piece_id in enumerate(ids):
            text = "\ufffd " if piece_id == self.unk_id else self.inv_vocab[piece_id]
            text = text.replace(_END, " ") or " "
            if before.isspace() or words.stands_alone(before) or words.stands_alone(text[0]):
                starts.append(index)
            before = text[-1]
        return starts

    def decode(self, ids: Sequence[int]) -> str:
        words = "".join(self.convert_ids_to_tokens(ids)).replace(_END, " ")
        return with_usual_spaces(words.strip())

    def readable(self, piece_id: int) -> str:
        """A piece that does not end its word gets `@@`, as in XLM's own data."""
        token = self.inv_vocab[piece_id]
        return token.removesuffix(_END) if self._ends_word[piece_id] else f"{token}@@"
