"""`FullTokenizer` as TensorFlow ops, with the same ids and character offsets.

The B texts of a batch are laid end to end, each followed by a space, and handled as one vector.
What `words.py` does to each code point is looked up in a table, computed from its own rules. An
export therefore keeps its Unicode version, whichever ICU, regular expressions and locale serve it.
"""

import enum
import functools
import sys
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_text

from official_bert.tokenization import FullTokenizer
from official_bert.tokenization.vocabulary import CONTINUATION, UNK, Vocabulary
from official_bert.tokenization.words import (
    IDEOGRAPH,
    MAX_WORD_CHARACTERS,
    fold,
    is_deleted,
    is_punctuation,
)

_MOST_BYTES_IN_A_CHARACTER = 4
CAPITAL_SIGMA, FINAL_SIGMA = "Σ", "ς"
_NONCHARACTERS = [
    *range(0xFDD0, 0xFDF0),
    *(plane << 16 | last for plane in range(17) for last in (0xFFFE, 0xFFFF)),
]
# TensorFlow cannot encode noncharacters. Tag characters can stand in, since BERT deletes them.
STAND_INS = {code_point: 0xE0020 + index for index, code_point in enumerate(_NONCHARACTERS)}


class Kind(enum.IntEnum):
    NOTHING = 0
    ACCENT = 1  # removed, but its place in the text goes to the character before it
    SPACE = 2
    LETTER = 3
    PUNCTUATION = 4
    IDEOGRAPH = 5


class Case(enum.IntEnum):
    """How a character affects a capital sigma near it, whose lower case depends on neighbours."""

    SKIPPED = 0
    CASELESS = 1
    CASED = 2


class _Entry(NamedTuple):
    kinds: tuple[Kind, ...]
    shifts: tuple[int, ...] = (0,)  # the new code point minus the old
    case: Case = Case.CASELESS
    mark_orders: tuple[int, ...] = (0,)  # Unicode's combining classes, by which NFD sorts


_PLAIN = _Entry((Kind.LETTER,))
_PLAIN_IDEOGRAPH = _Entry((Kind.IDEOGRAPH,))


def _case(character: str) -> Case:
    if (character + CAPITAL_SIGMA).lower().endswith(FINAL_SIGMA):
        return Case.CASED
    skipped = ("a" + character + CAPITAL_SIGMA).lower().endswith(FINAL_SIGMA)
    return Case.SKIPPED if skipped else Case.CASELESS


def _entry(character: str, lower_case: bool) -> _Entry:
    if IDEOGRAPH.match(character):
        if lower_case and unicodedata.decomposition(character):
            return _Entry((Kind.IDEOGRAPH,), (ord(fold(character)) - ord(character),))
        return _PLAIN_IDEOGRAPH
    if stand_in := STAND_INS.get(ord(character)):
        return _Entry((Kind.LETTER,), (stand_in - ord(character),))
    if unicodedata.category(character) in ("Cn", "Co", "Cs"):  # most code points, and no rule
        return _PLAIN
    if is_deleted(character):
        return _Entry((Kind.NOTHING,), case=Case.SKIPPED)
    if character.isspace():
        return _Entry((Kind.SPACE,))
    folded = fold(character) if lower_case else character
    kinds = tuple(Kind.PUNCTUATION if is_punctuation(c) else Kind.LETTER for c in folded)
    shifts = tuple(ord(c) - ord(character) for c in folded)
    if not lower_case:
        return _Entry(kinds)
    orders = tuple(map(unicodedata.combining, folded or unicodedata.normalize("NFD", character)[0]))
    return _Entry(kinds or (Kind.ACCENT,), shifts or (0,), _case(character), orders)


@functools.cache
def _character_table(lower_case: bool) -> dict[str, np.ndarray]:
    """For E ranges of code points: `firsts`, where each starts, and each field of `_Entry`.

    A code point becomes up to W characters, so the fields that are tuples are [E, W].
    """
    ranges: dict[int, _Entry] = {}
    previous = None
    for code_point in range(sys.maxunicode + 1):
        if (entry := _entry(chr(code_point), lower_case)) != previous:
            ranges[code_point] = previous = entry
    width = max(len(entry.kinds) for entry in ranges.values())
    table: dict[str, list[Any]] = {"firsts": list(ranges)}
    for name, rows in zip(_Entry._fields, zip(*ranges.values(), strict=True), strict=True):
        table[name] = [row if name == "case" else row + (0,) * (width - len(row)) for row in rows]
    return {name: np.array(rows, np.int32) for name, rows in table.items()}


class Pieces(NamedTuple):
    """The P pieces of B texts, all int32. Piece `i` came from `text[starts[i]:ends[i]]`.

    Offsets count the code points of `valid_utf8(text)`.
    """

    ids: tf.Tensor  # [P]
    starts: tf.Tensor  # [P]
    ends: tf.Tensor  # [P]
    text_splits: tf.Tensor  # [B + 1]: each text's first piece, then P
    word_splits: tf.Tensor  # [words + 1]: each word's first piece, then P
    text_words: tf.Tensor  # [B + 1]: each text's first word, then the number of words

    def by_word(self) -> tf.RaggedTensor:
        """The ids, [B, words, pieces]."""
        splits = [tf.cast(part, tf.int64) for part in (self.text_words, self.word_splits)]
        return tf.RaggedTensor.from_nested_row_splits(self.ids, splits, validate=False)


class _Words(NamedTuple):
    """The C normalised characters of all words. Offsets count through the whole batch."""

    code_points: tf.Tensor  # [C]
    starts: tf.Tensor  # [C]
    ends: tf.Tensor  # [C]
    splits: tf.Tensor  # [words + 1]


def valid_utf8(texts: tf.Tensor) -> tf.Tensor:
    """With U+FFFD, which the tokenizer deletes, in place of each broken sequence."""
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")


def true_at(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def require(condition: tf.Tensor, message: str) -> Any:
    """A context whose ops run only once the request has passed this check."""
    return tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])])


def _is(values: tf.Tensor, member: int) -> tf.Tensor:
    return tf.equal(values, int(member))


def _distinct_tokens(vocabulary: Vocabulary) -> list[str]:
    """The builder refuses some entries that no word can match, so those get harmless names."""
    return [
        token.translate(STAND_INS)
        if token and vocabulary.ids[token] == index and not any(map(is_deleted, token))
        else f" {index}"
        for index, token in enumerate(vocabulary.tokens)
    ]


def _order_of_marks_matters(vocabulary: Vocabulary) -> bool:
    """A few marks survive folding, and NFD sorts them. Hardly any vocabulary can spell two."""
    marks = filter(unicodedata.combining, set("".join(vocabulary.tokens)))
    return len({unicodedata.combining(mark) for mark in marks if fold(mark)}) > 1


def sort_marks(code_points: tf.Tensor, orders: tf.Tensor, cells: tf.Tensor) -> tf.Tensor:
    """Sorts adjacent marks among `code_points[cells]` by `orders`, which is 0 for others."""
    groups = tf.cumsum(tf.cast(_is(orders, 0), tf.int64))
    marks = true_at(orders > 0)
    keys = tf.gather(groups * 256 + tf.cast(orders, tf.int64), marks)
    places = tf.gather(cells, marks)
    ranked = tf.gather(places, tf.math.top_k(-keys, tf.size(keys)).indices)
    return tf.tensor_scatter_nd_update(code_points, places[:, None], tf.gather(code_points, ranked))


class InGraphTokenizer:
    """Holds constants only, so a SavedModel that uses it needs no assets and no initialiser."""

    def __init__(self, tokenizer: FullTokenizer) -> None:
        self.vocabulary = tokenizer.vocabulary
        self._lower_case = tokenizer.do_lower_case
        table = _character_table(self._lower_case)
        self._width = table["kinds"].shape[1]
        self._later_firsts = tf.constant(table["firsts"][1:])
        self._kinds, self._shifts = tf.constant(table["kinds"]), tf.constant(table["shifts"])
        self._cases = tf.constant(table["case"])
        self._mark_orders = None
        if self._lower_case and _order_of_marks_matters(self.vocabulary):
            self._mark_orders = tf.constant(table["mark_orders"])
        tokens = _distinct_tokens(self.vocabulary)
        lengths = [len(token.removeprefix(CONTINUATION)) for token in tokens]
        self._piece_lengths = tf.constant(np.array(lengths, np.int32))
        self._wordpiece = tensorflow_text.FastWordpieceTokenizer(
            tokens,
            suffix_indicator=CONTINUATION,
            max_bytes_per_word=_MOST_BYTES_IN_A_CHARACTER * MAX_WORD_CHARACTERS + 1,
            token_out_type=tf.int32,
            unknown_token=UNK,
            no_pretokenization=True,
        )

    def __call__(self, texts: tf.Tensor, as_words: bool = False) -> Pieces:
        """Takes [B] strings. A graph drops the work on any field that it does not read.

        `as_words` changes nothing, since WordPiece reads running text as it reads words.
        """
        origins, code_points = tf.raw_ops.UnicodeDecode(
            input=texts + " ", input_encoding="UTF-8", errors="replace", Tsplits=tf.int32
        )
        words = self._split(code_points)
        word_lengths = words.splits[1:] - words.splits[:-1]
        spelt = tf.raw_ops.UnicodeEncode(
            input_values=words.code_points, input_splits=words.splits, output_encoding="UTF-8"
        )
        # No piece is a space, so an over-long word becomes [UNK].
        pieces = self._wordpiece.tokenize(tf.where(word_lengths > MAX_WORD_CHARACTERS, " ", spelt))
        ids, word_splits = pieces.values, tf.cast(pieces.row_splits, tf.int32)
        text_words = tf.searchsorted(tf.gather(words.starts, words.splits[:-1]), origins)
        text_splits = tf.gather(word_splits, text_words)

        piece_numbers = tf.range(tf.size(ids))
        word = tf.searchsorted(word_splits[1:], piece_numbers, side="right")
        text = tf.searchsorted(text_splits[1:], piece_numbers, side="right")
        whole = tf.gather(_is(word_splits[1:] - word_splits[:-1], 1), word)  # as [UNK] is
        lengths = tf.where(
            whole, tf.gather(word_lengths, word), tf.gather(self._piece_lengths, ids)
        )
        stops, origin = tf.cumsum(lengths), tf.gather(origins, text)
        starts = tf.gather(words.starts, stops - lengths) - origin
        ends = tf.gather(words.ends, stops - 1) - origin
        return Pieces(ids, starts, ends, text_splits, word_splits, text_words)

    def _split(self, code_points: tf.Tensor) -> _Words:
        entries = tf.searchsorted(self._later_firsts, code_points, side="right")
        kinds = tf.reshape(tf.gather(self._kinds, entries), [-1])
        folded = self._folded(code_points, entries, kinds)

        # Three filters drop deleted characters, then accents, then spaces.
        present = true_at(kinds > int(Kind.NOTHING))
        solid = true_at(tf.gather(kinds, present) > int(Kind.ACCENT))
        cells = tf.gather(present, solid)
        kinds = tf.gather(kinds, cells)
        in_words = true_at(kinds > int(Kind.SPACE))
        previous = tf.concat([[int(Kind.SPACE)], kinds], 0)[:-1]
        continues = _is(kinds, Kind.LETTER) & _is(previous, Kind.LETTER)
        first_characters = true_at(~tf.gather(continues, in_words))

        cells = tf.gather(cells, in_words)
        # A character reaches up to the next solid one, which at worst is its text's final space.
        last_accents = tf.gather(present, tf.gather(solid, in_words + 1) - 1)
        last_cells = tf.where(_is(tf.gather(kinds, in_words), Kind.IDEOGRAPH), cells, last_accents)
        return _Words(
            code_points=tf.gather(folded, cells),
            starts=cells // self._width,
            ends=last_cells // self._width + 1,
            splits=tf.concat([first_characters, [tf.size(cells)]], 0),
        )

    def _folded(self, code_points: tf.Tensor, entries: tf.Tensor, kinds: tf.Tensor) -> tf.Tensor:
        """A code point for each cell. Every character has `_width` cells, most of them empty."""
        folded = code_points[:, None] + tf.gather(self._shifts, entries)
        if self._lower_case:
            is_final = self._is_final_sigma(code_points, entries)
            folded = tf.where(is_final[:, None], ord(FINAL_SIGMA), folded)
        folded = tf.reshape(folded, [-1])
        if self._mark_orders is None:
            return folded
        orders = tf.reshape(tf.gather(self._mark_orders, entries), [-1])
        # Accents are removed, but one of order 0 still separates the marks around it.
        cells = true_at((kinds > int(Kind.ACCENT)) | (_is(kinds, Kind.ACCENT) & _is(orders, 0)))
        return sort_marks(folded, tf.gather(orders, cells), cells)

    def _is_final_sigma(self, code_points: tf.Tensor, entries: tf.Tensor) -> tf.Tensor:
        """A capital sigma is final if a cased letter comes before it and none after."""
        cases = tf.gather(self._cases, entries)
        counted = cases > int(Case.SKIPPED)
        cased = tf.pad(_is(tf.gather(cases, true_at(counted)), Case.CASED), [[2, 1]])
        is_final = cased[:-2] & ~cased[2:]  # [counted + 1], by rank from 1
        rank = tf.cumsum(tf.cast(counted, tf.int32))
        return _is(code_points, ord(CAPITAL_SIGMA)) & tf.gather(is_final, rank)
