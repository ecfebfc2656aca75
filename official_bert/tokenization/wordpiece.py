"""The WordPiece tokenizer."""

import itertools
import os
from collections.abc import Callable
from typing import Any, TypeVar

from official_bert.tokenization import words
from official_bert.tokenization.base import Encoding, Tokenizer
from official_bert.tokenization.names_of_2018 import BasicTokenizer, WordpieceTokenizer
from official_bert.tokenization.vocabulary import CONTINUATION, Vocabulary
from official_bert.tokenization.words import MAX_WORD_CHARACTERS

_MEMO_ENTRIES = 200_000
_MEMO_KEY_CHARACTERS = 48

Value = TypeVar("Value")


class Memo(dict[str, Value]):
    """Remembers a function's results in bounded memory. A hit costs one dict lookup, in C."""

    def __init__(self, compute: Callable[[str], Value]) -> None:
        self._compute = compute

    def __missing__(self, key: str) -> Value:
        value = self._compute(key)
        if len(key) <= _MEMO_KEY_CHARACTERS:
            if len(self) >= _MEMO_ENTRIES:
                self.clear()
            self[key] = value
        return value


class FullTokenizer(Tokenizer):
    """Splits text into the pieces of a vocabulary. Special tokens in the text are ordinary text."""

    def __init__(
        self, vocab_file: str | os.PathLike[str] | Vocabulary, do_lower_case: bool = True
    ) -> None:
        if not isinstance(vocab_file, Vocabulary):
            vocab_file = Vocabulary.from_file(os.fspath(vocab_file))
        super().__init__(vocab_file, do_lower_case)
        # Its two steps, which code from 2018 also calls on their own.
        self.basic_tokenizer = BasicTokenizer(do_lower_case)
        self.wordpiece_tokenizer = WordpieceTokenizer(self.vocab)
        self._unknown = (self.unk_id,)
        self._longest_piece = max(map(len, self.vocab))
        # Real text repeats itself, so most chunks are looked up rather than encoded.
        self._word_ids = Memo(self._encode_word)
        self._chunk_ids = Memo(self._encode_chunk)
        self._chunk_pieces = Memo(self._locate_pieces)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocabulary, self.do_lower_case), self._model_settings

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.vocabulary.tokens, self.do_lower_case

    def encode(self, text: str) -> list[int]:
        per_chunk = map(self._chunk_ids.__getitem__, words.chunks(text))
        return list(itertools.chain.from_iterable(per_chunk))

    def encode_with_offsets(self, text: str) -> Encoding:
        encoding = Encoding([], [], [])
        for chunk in words.located_chunks(text):
            origin = chunk.start()
            for piece_id, start, end in self._chunk_pieces[chunk[0]]:
                encoding.ids.append(piece_id)
                encoding.starts.append(origin + start)
                encoding.ends.append(origin + end)
        return encoding

    def _encode_word(self, word: str) -> tuple[int, ...]:
        if len(word) > MAX_WORD_CHARACTERS:
            return self._unknown
        pieces = words.pieces_of(word, self.vocab, self._longest_piece)
        return tuple(map(self.vocab.__getitem__, pieces)) or self._unknown

    def _encode_chunk(self, chunk: str) -> tuple[int, ...]:
        per_word = map(self._word_ids.__getitem__, words.word_texts(chunk, self.do_lower_case))
        return tuple(itertools.chain.from_iterable(per_word))

    def _locate_pieces(self, chunk: str) -> list[tuple[int, int, int]]:
        pieces = []
        for word in words.located_words(chunk, self.do_lower_case):
            ids = self._word_ids[word.text]
            first = 0
            for index, piece_id in enumerate(ids):
                length = len(self.inv_vocab[piece_id]) - (len(CONTINUATION) if index else 0)
                last = len(word.text) if len(ids) == 1 else first + length
                pieces.append((piece_id, word.starts[first], word.ends[last - 1]))
                first = last
        return pieces
