"""The other functions and classes of the 2018 `tokenization` module, for code that calls them."""

import collections
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import TypeVar

from official_bert.errors import BertError
from official_bert.tokenization import words
from official_bert.tokenization.vocabulary import read_tokens

Key = TypeVar("Key")
Value = TypeVar("Value")

# Whether each model of the 2018 release is uncased, by the name of its folder.
_RELEASED = {
    **dict.fromkeys(("uncased_L-12_H-768_A-12", "uncased_L-24_H-1024_A-16"), True),
    **dict.fromkeys(("multilingual_L-12_H-768_A-12", "chinese_L-12_H-768_A-12"), True),
    **dict.fromkeys(("cased_L-12_H-768_A-12", "cased_L-24_H-1024_A-16"), False),
    "multi_cased_L-12_H-768_A-12": False,
}
_FOLDER = re.compile(r"([\w-]+)/bert_model\.ckpt")


def validate_case_matches_checkpoint(do_lower_case: bool, init_checkpoint: str | None) -> None:
    """Refuses the wrong casing for a released model. Only the name of its folder is read."""
    folder = _FOLDER.search(os.fspath(init_checkpoint or ""))
    uncased = _RELEASED.get(folder[1]) if folder else None
    if uncased is not None and uncased != bool(do_lower_case):
        raise BertError(
            f"--do_lower_case={do_lower_case}, but {init_checkpoint} is "
            f"{'uncased' if uncased else 'cased'}. Use --do_lower_case={uncased}."
        )


def convert_to_unicode(text: str | bytes) -> str:
    """Bytes are read as UTF-8, and invalid ones are dropped."""
    if not isinstance(text, str | bytes):
        raise BertError(f"text is a {type(text).__name__}. Give a string or bytes.")
    return text if isinstance(text, str) else text.decode("utf-8", "ignore")


def printable_text(text: str | bytes) -> str:
    """It differed from `convert_to_unicode` only in Python 2."""
    return convert_to_unicode(text)


def load_vocab(vocab_file: str | os.PathLike[str]) -> collections.OrderedDict[str, int]:
    """Each piece's id. A repeated entry keeps its last."""
    tokens = read_tokens(os.fspath(vocab_file))
    return collections.OrderedDict((token, index) for index, token in enumerate(tokens))


def convert_by_vocab(vocab: Mapping[Key, Value], items: Iterable[Key]) -> list[Value]:
    return [vocab[item] for item in items]


def convert_tokens_to_ids(vocab: Mapping[str, int], tokens: Iterable[str]) -> list[int]:
    return convert_by_vocab(vocab, tokens)


def convert_ids_to_tokens(inv_vocab: Mapping[int, str], ids: Iterable[int]) -> list[str]:
    return convert_by_vocab(inv_vocab, ids)


def whitespace_tokenize(text: str) -> list[str]:
    return text.split()


def is_whitespace(char: str) -> bool:
    return char in "\t\n\r" or unicodedata.category(char) == "Zs"


def is_control(char: str) -> bool:
    return char != "\ufffd" and words.is_deleted(char)


class BasicTokenizer:
    """Cleans text, lower-cases it if asked, and splits it at spaces, punctuation and ideographs."""

    def __init__(self, do_lower_case: bool = True) -> None:
        self.do_lower_case = do_lower_case

    def tokenize(self, text: str | bytes) -> list[str]:
        chunks = words.chunks(convert_to_unicode(text))
        return [word for chunk in chunks for word in words.word_texts(chunk, self.do_lower_case)]


class WordpieceTokenizer:
    """Cuts words, which white space separates, into the pieces of a vocabulary."""

    def __init__(
        self,
        vocab: Mapping[str, int],
        unk_token: str = "[UNK]",
        max_input_chars_per_word: int = words.MAX_WORD_CHARACTERS,
    ) -> None:
        self.vocab, self.unk_token = vocab, unk_token
        self.max_input_chars_per_word = max_input_chars_per_word

    def tokenize(self, text: str | bytes) -> list[str]:
        pieces = []
        for word in convert_to_unicode(text).split():
            fits = len(word) <= self.max_input_chars_per_word
            pieces += (fits and words.pieces_of(word, self.vocab, len(word))) or [self.unk_token]
        return pieces
