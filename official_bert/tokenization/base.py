"""What every tokenizer has, whichever way it splits text."""

import abc
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from official_bert.errors import log
from official_bert.tokenization.names_of_2018 import convert_to_unicode
from official_bert.tokenization.vocabulary import CLS, CONTINUATION, MASK, PAD, SEP, UNK, Vocabulary

# Text in the vocabulary's own languages stays well below this share of [UNK], even with emoji.
_UNKNOWN_SHARE_TO_WARN = 0.1
_PIECES_TO_JUDGE = 100
_IDEOGRAPHIC = "[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]"
_UNUSUAL_SPACE = re.compile(
    rf" (?=[.,:;!?%)\]]|{_IDEOGRAPHIC})|(?<=[(\[$]) |(?<={_IDEOGRAPHIC}) |(?<=\d \.) (?=\d)"
    r"|(?<=\d ,) (?=\d{3}\b)|(?<=\d :) (?=\d\d\b)|(?<=\b[^\W\d] \.) (?=[^\W\d] \.)"
    r"|(?<=\w) (?=[-/] \w)|(?<=\w [-/]) (?=\w)"
    r"|(?<=\w) (?=['’] (?:s|t|d|m|ll|re|ve)\b)|(?<=\w ['’]) (?=(?:s|t|d|m|ll|re|ve)\b)"
)
_QUOTED = re.compile(r'" ([^"]+?) ?"')


def with_usual_spaces(words: str) -> str:
    """From a text that has a space on both sides of every punctuation mark."""
    return _QUOTED.sub(r'"\1"', _UNUSUAL_SPACE.sub("", words))


class Encoding(NamedTuple):
    """Piece `i` has id `ids[i]` and came from `text[starts[i]:ends[i]]`."""

    ids: list[int]
    starts: list[int]
    ends: list[int]


class Template(NamedTuple):
    """Where the special tokens go. A single text is the same without B and what follows it.

    BERT     [CLS] A [SEP] B [SEP]      segments 0 0 0 1 1
    RoBERTa  <s> A </s> </s> B </s>     segments 0 0 0 0 0 0
    XLNet    A <sep> B <sep> <cls>      segments 0 0 1 1 2
    """

    separators: int = 1  # between A and B
    second_segment: int = 1  # the segment id of all that follows the first separator
    cls_last: bool = False

    @property
    def first_start(self) -> int:
        """The position of A's first piece."""
        return 0 if self.cls_last else 1

    def second_start(self, first_length: Any) -> Any:
        """The position of B's first piece. The length may be an array or a tensor."""
        return first_length + self.first_start + self.separators

    def cls_position(self, length: Any) -> Any:
        """In a sequence of this many tokens, the special ones included."""
        return length - 1 if self.cls_last else length * 0

    @property
    def cls_segment(self) -> int:
        return 2 * self.second_segment if self.cls_last else 0

    @property
    def context_first(self) -> bool:
        """Whether a question's context is A. The question stands on the side of `[CLS]`."""
        return self.cls_last


class Tokenizer(abc.ABC):
    """Special tokens in a text are ordinary text. The methods with a body suit any WordPiece."""

    def __init__(self, vocabulary: Vocabulary, do_lower_case: bool) -> None:
        self.vocabulary = vocabulary
        self.do_lower_case = do_lower_case
        self.template = Template()
        self.truncates_left = False  # whether a text that is too long loses its start
        self._tally: tuple[int, int] | None = (0, 0)  # of [UNK] and all pieces, until the warning
        self.vocab = vocabulary.ids
        self.inv_vocab = dict(enumerate(vocabulary.tokens))
        self.cls_id, self.sep_id, self.unk_id = map(vocabulary.special_id, (CLS, SEP, UNK))
        self.pad_id = self.vocab.get(vocabulary.spelling(PAD), 0)
        names = map(vocabulary.spelling, (PAD, UNK, CLS, SEP, MASK))
        self.special_ids = frozenset(self.vocab[name] for name in names if name in self.vocab)

    @abc.abstractmethod
    def encode(self, text: str) -> list[int]:
        """The ids of the pieces, without `[CLS]` or `[SEP]`."""

    @abc.abstractmethod
    def encode_with_offsets(self, text: str) -> Encoding:
        """No piece's stretch of the text starts or ends with white space."""

    @property
    @abc.abstractmethod
    def identity(self) -> tuple[Any, ...]:
        """All that decides a text's ids."""

    def tokenize(self, text: str | bytes) -> list[str]:
        return self.convert_ids_to_tokens(self.encode(convert_to_unicode(text)))

    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int]:
        return [self.vocab[token] for token in tokens]

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        return [self.inv_vocab[piece_id] for piece_id in ids]

    @property
    def mask_id(self) -> int:
        return self.vocabulary.special_id(MASK)

    def special_count(self, is_pair: bool) -> int:
        """The tokens that a sequence has beside its texts' pieces."""
        return 2 + self.template.separators if is_pair else 2

    def wrap(self, first: Sequence[int], second: Sequence[int] | None = None) -> list[int]:
        """The pieces of a text or pair, with the special tokens."""
        template, ids = self.template, [*first, self.sep_id]
        if second is not None:
            ids += [*[self.sep_id] * (template.separators - 1), *second, self.sep_id]
        return [*ids, self.cls_id] if template.cls_last else [self.cls_id, *ids]

    def cuts_like(self, other: "Tokenizer") -> bool:
        """Whether both give the same ids and segment ids for every text and pair."""
        return (self.identity, self._model_settings) == (other.identity, other._model_settings)

    @property
    def _model_settings(self) -> dict[str, Any]:
        """The attributes that a model sets."""
        return {"template": self.template, "truncates_left": self.truncates_left}

    def warn_of_unknown(self, ids: np.ndarray) -> None:
        """Warns once if many pieces of a model's input are `[UNK]`. Short inputs add up."""
        if (tally := self._tally) is None:
            return
        unknown = tally[0] + int(np.count_nonzero(ids == self.unk_id))
        pieces = tally[1] + int(np.count_nonzero((ids != self.cls_id) & (ids != self.sep_id)))
        self._tally = (unknown, pieces) if pieces < _PIECES_TO_JUDGE else (0, 0)
        if unknown > _UNKNOWN_SHARE_TO_WARN * max(pieces, _PIECES_TO_JUDGE):
            self._tally = None
            log.warning(
                f"{unknown:,} of {pieces:,} pieces ({unknown / pieces:.0%}) are "
                f"{self.inv_vocab[self.unk_id]}: the model cannot read them. For other languages, "
                "use a multilingual model, such as google-bert/bert-base-multilingual-cased."
            )

    def encode_spaced(self, text: str) -> list[int]:
        """As the text is tokenized where it follows a space."""
        return self.encode(text)

    def encode_as_words(self, text: str) -> Encoding:
        """Running text, as if it had come split into words like a tagger's training text."""
        return self.encode_with_offsets(text)

    @functools.cached_property
    def continuations(self) -> np.ndarray:
        """[vocabulary]: whether a piece continues a word."""
        return np.array([token.startswith(CONTINUATION) for token in self.vocabulary.tokens])

    def continues_word(self, ids: np.ndarray) -> np.ndarray:
        """Whether each piece continues the word before it, along the last axis."""
        return self.continuations[ids]

    def word_starts(self, ids: Sequence[int]) -> list[int]:
        """The pieces that start a word, where each punctuation mark and ideograph is a word."""
        return np.flatnonzero(~self.continuations[np.asarray(ids, np.int64)]).tolist()

    def decode(self, ids: Sequence[int]) -> str:
        """Pieces to text. WordPiece keeps no spaces, so those around punctuation are a guess."""
        tokens = " ".join(self.convert_ids_to_tokens(ids))
        return with_usual_spaces(tokens.replace(f" {CONTINUATION}", "").removeprefix(CONTINUATION))

    def readable(self, piece_id: int) -> str:
        """A piece as people write it."""
        return self.inv_vocab[piece_id]
