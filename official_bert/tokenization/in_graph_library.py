"""`LibraryTokenizer` as TensorFlow ops, with the same ids and character offsets.

tensorflow-text has no byte-level BPE, and its SentencePiece normalizes, rounds and reports offsets
otherwise than the library. So this uses core ops alone, which handle all words of a batch at once.
A model gives [C] ids for a `Text`: a piece's id at its first character, and -1 elsewhere.
"""

import functools
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from official_bert.tokenization import words
from official_bert.tokenization.in_graph import Pieces, require, true_at
from official_bert.tokenization.in_graph_rules import (
    BYTE_SPELLINGS,
    AddedTokens,
    Part,
    Rule,
    normalizer_rules,
    pre_tokenizer_rules,
)
from official_bert.tokenization.in_graph_text import (
    ADDED,
    BREAK,
    DELETE,
    FIRST_REPLACEMENT,
    KEEP,
    SAME,
    START,
    Inexact,
    Matches,
    PairTable,
    Replacements,
    Text,
    Trie,
    characters_that,
    count_up,
    earliest,
    follow,
    integers,
    is_in,
    latest,
    loop,
    places_of,
    shifted,
    tally,
    updated,
)
from official_bert.tokenization.library import LibraryTokenizer, SpaceKeepingTokenizer

# BPE and Unigram may take a step for each byte or character of the longest word.
MAX_WORD_LENGTH = 10_000
# Normalizing can make a text eighteen times as long, and memory grows with the result.
MAX_NORMALIZED_CHARACTERS = 1 << 24

_UNKNOWN_PENALTY = 10.0  # an unknown character scores this much less than the rarest piece
_NO_MERGE = np.iinfo(np.int32).max
_IMPOSSIBLE_BYTES = (0xC0, 0xC1, *range(0xF5, 0x100))
_IS_PUNCTUATION = words.is_punctuation.__wrapped__  # without its cache, which would keep them all
# Guards against a release of the library that changes a rule.
_TRIAL_TEXTS = [
    "It's  a ``fine'' day\tin the U.S.,\r\n isn't it?   1,024.5 ",
    " Cafe\u0301 İ ΟΔΟΣ ﬁ\u00a0Ａ… ｶﾞ 東京 한글 ạ\u0302 🙂\u200b [SEP] </s>",
]


def _of_short_words(cuts: tf.Tensor, unit: str) -> Any:
    """A context that refuses a long stretch with no cut."""
    longest = tf.reduce_max(places_of(cuts) - latest(cuts))
    message = f"A text has a word of over {MAX_WORD_LENGTH:,} {unit}. Split it."
    return require(longest <= MAX_WORD_LENGTH, message)


class _WordPiece:
    """The longest pieces from the left. A word is unknown if any part of it is."""

    def __init__(self, model: Part) -> None:
        prefix, ids = model["continuing_subword_prefix"], model["vocab"]
        keys = [(i, [BREAK, *map(ord, piece)]) for piece, i in ids.items() if piece]
        keys += [(i, [*map(ord, p[len(prefix) :])]) for p, i in ids.items() if p.startswith(prefix)]
        self._trie = Trie(keys)
        self._unknown, self._longest = ids[model["unk_token"]], model["max_input_chars_per_word"]

    def __call__(self, text: Text) -> tf.Tensor:
        marks, firsts = text.marks, text.firsts
        places, *found = self._trie.at_each_place(tf.minimum(text.codes, BREAK))
        stops, ids = (tf.where(firsts, shifted(field), field) for field in found)
        # A stop of 0, for no match, is at a mark too.
        starts = follow(tf.where(tf.gather(marks, stops), tf.size(marks), stops), true_at(firsts))
        word = latest(marks)
        fails = (starts & (stops < 1)) | (places - word > self._longest)
        unknown = tf.gather(tally(tf.gather(word, true_at(fails)), tf.size(marks)) > 0, word)
        return tf.where(unknown, tf.where(firsts, self._unknown, -1), tf.where(starts, ids, -1))


class _BytePairs:
    """Each step merges the pair of lowest rank in every word that still has one."""

    def __init__(self, model: Part) -> None:
        for key in ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges", "dropout"):
            if model.get(key):
                raise Inexact(f"its BPE sets {key}")
        ids, merges = model["vocab"], model["merges"]
        possible = (c for byte, c in enumerate(BYTE_SPELLINGS) if byte not in _IMPOSSIBLE_BYTES)
        if not all(chr(code) in ids for code in possible):
            raise Inexact("its BPE lacks a piece for some bytes")
        self._mark = max(ids.values()) + 1
        spellings = map(chr, range(max(BYTE_SPELLINGS) + 1))
        self._symbols = integers([*(ids.get(c, 0) for c in spellings), self._mark])
        ranks = {(ids[a], ids[b]): rank for rank, (a, b) in enumerate(merges)}
        self._ranks = PairTable(ranks, _NO_MERGE)
        self._merged = integers([*(ids[a + b] for a, b in merges), 0])
        # If no merge makes a part of an earlier one, a pair can be merged all over a word at once.
        made = {a + b: rank for rank, (a, b) in enumerate(merges)}
        self._at_once = all(made.get(p, -1) < r for r, pair in enumerate(merges) for p in pair)

    def __call__(self, text: Text) -> tf.Tensor:
        with _of_short_words(text.marks, "bytes"):
            symbols = tf.gather(self._symbols, tf.minimum(text.codes, tf.size(self._symbols) - 1))
        return loop(self._merge, symbols, places_of(symbols), symbols * 0 - 1)[-1]

    def _merge(self, symbols: tf.Tensor, places: tf.Tensor, ids: tf.Tensor) -> Any:
        """`symbols` are those of the unfinished words, each after its mark."""
        marks, order = tf.equal(symbols, self._mark), places_of(symbols)
        word = count_up(marks) - 1

        def least_in_word(values: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.math.segment_min(values, word), word)

        ranks = self._ranks(symbols, tf.concat([symbols[1:], [self._mark]], 0))
        finished = tf.equal(lowest := least_in_word(ranks), _NO_MERGE)
        merges = tf.equal(ranks, lowest) & ~finished
        if self._at_once:  # of overlapping pairs, every other one
            merges &= (order - latest(~merges)) % 2 > 0
        else:
            merges &= tf.equal(order, least_in_word(tf.where(merges, order, _NO_MERGE)))
        done, kept = true_at(finished & ~marks), true_at(~finished & ~shifted(merges))
        ids = updated(ids, tf.gather(places, done), tf.gather(symbols, done))
        merged = tf.gather(self._merged, tf.where(merges, ranks, 0))
        return tf.gather(tf.where(merges, merged, symbols), kept), tf.gather(places, kept), ids


class _Unigram:
    """The pieces with the highest total score, by Viterbi's search in float64.

    Node `i` lies before character `i`. Every path passes a node that no piece spans, so the search
    starts afresh there. That keeps it short in text without spaces.
    """

    def __init__(self, model: Part) -> None:
        if model["byte_fallback"] or model["unk_id"] is None:
            raise Inexact("its Unigram model has no token for unknown characters, or spells bytes")
        pieces, scores = zip(*model["vocab"], strict=True)
        # Keys count from 1, so that 0 is no piece. The last stands for an unknown character.
        self._trie = Trie(enumerate((map(ord, piece) for piece in pieces), start=1))
        self._scores = tf.constant(np.array([-math.inf, *scores, min(scores) - _UNKNOWN_PENALTY]))
        self._unknown_key, self._unknown = len(pieces) + 1, model["unk_id"]
        # SentencePiece's float32 scores add up exactly. The rounding of others decides ties, and
        # depends on all of the word before.
        self._restarts = not (np.array(scores) * 2**26 % 1).any()

    def __call__(self, text: Text) -> tf.Tensor:
        marks, size, (lattice, spanned) = text.marks, tf.size(text.codes), self._lattice(text)
        cuts = ~spanned if self._restarts else marks | text.firsts
        with _of_short_words(cuts, "characters"):
            width = tf.shape(lattice)[1]

        def step(nodes: tf.Tensor, recent: tf.Tensor, columns: tf.Tensor) -> Any:
            """`recent`, [N, width], holds the best scores of the nodes before each of N."""
            scores = tf.gather(self._scores, tf.gather(lattice, nodes)) + recent
            best, column = tf.math.top_k(scores, 1)  # of equals the first, which is the longest
            going = true_at(~tf.gather(cuts, nodes))
            recent = tf.gather(tf.concat([recent[:, 1:], best], 1), going)
            return tf.gather(nodes, going) + 1, recent, updated(columns, nodes, column[:, 0])

        nodes = true_at(cuts & ~marks) + 1
        recent = tf.zeros([tf.size(nodes), width], tf.float64)
        columns = loop(step, nodes, recent, text.codes * 0 + width - 1)[-1]
        firsts = tf.maximum(places_of(cuts) - width + columns, 0)
        ends = true_at(cuts & shifted(~marks))
        stops = true_at(follow(tf.where(tf.gather(cuts, firsts), size, firsts), ends))
        keys = tf.gather_nd(lattice, tf.stack([stops, tf.gather(columns, stops)], 1))
        ids = tf.where(tf.equal(keys, self._unknown_key), self._unknown, keys - 1)
        ids = updated(text.codes * 0 - 1, tf.gather(firsts, stops), ids)
        unknown = tf.equal(ids, self._unknown)
        return tf.where(unknown & shifted(unknown), -1, ids)  # a run of them is one piece

    def _lattice(self, text: Text) -> tuple[tf.Tensor, tf.Tensor]:
        """The keys of the pieces that end at each node, [C, width], from long to short.

        Also whether a piece spans each node, [C].
        """
        zeros = text.codes * 0

        def record(found: Matches, rows: tf.Tensor, reach: tf.Tensor) -> Any:
            rows = tf.concat([updated(zeros, found.stops, found.keys), rows], 0)
            return rows, updated(reach, found.firsts, found.stops)

        rows, reach = self._trie.walk(text.codes, record, zeros, zeros)
        rows = tf.reshape(rows, [-1, tf.size(zeros)])
        single = tf.where(shifted(~text.marks) & (rows[-2] < 1), self._unknown_key, rows[-2])
        insides = Matches(places_of(reach) + 1, reach, reach).where(reach > 0)
        return tf.transpose(tf.concat([rows[:-2], single[None]], 0)), insides.cover(tf.size(zeros))


def _model(definition: Part) -> Callable[[Text], tf.Tensor]:
    model, step = definition["model"], definition["pre_tokenizer"] or {}
    if model["type"] == "BPE":
        if (step.get("pretokenizers") or [step])[-1].get("type") != "ByteLevel":
            raise Inexact("its BPE is not byte-level")
        return _BytePairs(model)
    if model["type"] in ("Unigram", "WordPiece"):
        return (_Unigram if model["type"] == "Unigram" else _WordPiece)(model)
    raise Inexact(f"its model is a {model['type']}")


def _of_bounded_length(text: Text) -> Text:
    message = f"An input has over {MAX_NORMALIZED_CHARACTERS:,} characters once it is normalized."
    with require(tf.size(text.codes) <= MAX_NORMALIZED_CHARACTERS, message):
        return text._replace(codes=tf.identity(text.codes))


def _rules(tokenizer: LibraryTokenizer, definition: Part) -> list[Rule]:
    def added(normalized: bool) -> list[Rule]:
        tokens = [t for t in definition["added_tokens"] if t["normalized"] == normalized]
        spellings = [token["content"] for token in tokens]
        if normalized and (normalizer := tokenizer.backend.normalizer):
            spellings = list(map(normalizer.normalize_str, spellings))
        return [] if all(t["special"] for t in tokens) else [AddedTokens(tokens, spellings)]

    return [
        *added(normalized=False),
        *normalizer_rules(definition["normalizer"]),
        _of_bounded_length,
        *added(normalized=True),
        *pre_tokenizer_rules(definition["pre_tokenizer"]),
    ]


def _corpus_words(codes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Makes each of `words.corpus_words` a text of its own, with a space before it.

    Gives the new codes, and where each word started in the old.
    """
    in_words = (codes < BREAK) & ~characters_that(str.isspace)(codes)
    punctuation = characters_that(_IS_PUNCTUATION)(codes)
    plain = in_words & ~punctuation & ~characters_that(words.IDEOGRAPH.match)(codes)
    inner = tf.gather(plain, latest(~punctuation)) & tf.gather(plain, earliest(~punctuation))
    possessive = is_in(codes, "'’") & shifted(is_in(codes, "s"), -1) & ~shifted(inner, -2)
    starts = in_words & (possessive | ~(inner & shifted(inner)))
    entries = tf.where(starts, FIRST_REPLACEMENT, tf.where(in_words, KEEP, DELETE))
    new = Replacements([START, ord(" "), SAME]).expand(codes, entries)[0]
    return tf.concat([new, [BREAK]], 0), true_at(starts)


class _WordStarts:
    """`Tokenizer.word_starts`, from tables of pieces."""

    def __init__(self, tokenizer: LibraryTokenizer) -> None:
        if not isinstance(tokenizer, SpaceKeepingTokenizer):
            opens = ~tokenizer.continuations
            self._table = tf.constant(np.stack([opens, *[np.zeros_like(opens)] * 3], 1))
            return

        @functools.cache
        def separates(character: str) -> bool:
            return not character.strip() or words.stands_alone(character)

        texts = list(tokenizer.piece_texts)
        texts[tokenizer.unk_id] = "\ufffd"
        rows = [(separates(t[:1]), separates(t[-1:]), t[:1].isspace(), t.isspace()) for t in texts]
        self._table = tf.constant(np.array(rows))

    def __call__(self, ids: tf.Tensor) -> tf.Tensor:
        opens, closes, spaced, blank = tf.unstack(tf.gather(self._table, ids), axis=1)
        return tf.where(shifted(blank), spaced, opens | shifted(closes))


class InGraphLibraryTokenizer:
    """Raises `Inexact` for a tokenizer that it cannot match."""

    def __init__(self, tokenizer: LibraryTokenizer) -> None:
        definition = json.loads(tokenizer.backend.to_str())
        self._rules, self._model = _rules(tokenizer, definition), _model(definition)
        self._keeps_spaces = isinstance(tokenizer, SpaceKeepingTokenizer)
        self._word_starts = _WordStarts(tokenizer)
        fields = zip(*map(tokenizer.encode_with_offsets, _TRIAL_TEXTS), strict=True)
        found = self(tf.constant(_TRIAL_TEXTS))[:3]
        if [each.numpy().tolist() for each in found] != [sum(field, []) for field in fields]:
            raise Inexact("the graph and the tokenizers library split a trial text differently")

    def __call__(self, texts: tf.Tensor, as_words: bool = False) -> Pieces:
        """Takes [B] strings. `as_words` gives the pieces of `encode_as_words`."""
        as_words &= self._keeps_spaces
        origins, codes = tf.raw_ops.UnicodeDecode(
            input=" " + texts, input_encoding="UTF-8", errors="replace", Tsplits=tf.int32
        )
        codes = tf.concat([updated(codes, origins[:-1], origins[:-1] * 0 + START), [BREAK]], 0)
        # A unit is tokenized by itself. It is a text, or a word that is given a space.
        units, unit_firsts = codes, origins[:-1] + 1
        if as_words:
            units, unit_firsts = _corpus_words(codes)
        ids, spans, unit = self._cut(units)
        firsts = tf.gather(unit_firsts, unit)
        spans = firsts[:, None] + (tf.maximum(spans - 1, 0) if as_words else spans)

        solid, (starts, ends) = ~characters_that(str.isspace)(codes), tf.unstack(spans, 2, axis=1)
        starts = tf.minimum(tf.gather(earliest(solid), starts), ends)
        ends = tf.maximum(tf.gather(latest(solid), ends - 1) + 1, starts)
        # As `words.extend_over_marks`. A text's last piece stops at the next text's START.
        after_marks = tf.gather(earliest(~characters_that(words.is_mark)(codes)), ends)
        following = tf.concat([starts, [tf.size(codes)]], 0)[1:]
        ends = tf.where(starts < ends, tf.maximum(tf.minimum(after_marks, following), ends), ends)
        text_splits = tf.searchsorted(firsts, origins)
        origin = tf.gather(origins, tf.searchsorted(origins, firsts) - 1) + 1

        opens_text = tally(text_splits, tf.size(ids) + 1) > 0
        word_splits = true_at(tf.pad(self._word_starts(ids), [[0, 1]]) | opens_text)
        text_words = tf.searchsorted(word_splits, text_splits)
        return Pieces(ids, starts - origin, ends - origin, text_splits, word_splits, text_words)

    def _cut(self, codes: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Each piece's id, its span within its unit, and that unit's number."""
        codes = tf.concat([codes, [BREAK]], 0)  # with two marks, even an empty batch takes a step
        offsets = places_of(codes) - latest(codes >= BREAK)
        text = Text(codes, tf.stack([offsets - 1, offsets], 1))
        for rule in self._rules:
            text = rule(text)
        ids = tf.where(text.marks, text.codes - ADDED, self._model(text))
        firsts = true_at(ids >= 0)
        lasts = tf.gather(earliest(text.marks | (ids >= 0)), firsts + 1) - 1
        units = tf.gather(count_up(tf.equal(text.codes, START)), firsts) - 1
        return tf.gather(ids, firsts), text.span(firsts, lasts), units
