"""The normalizers, added tokens and pre-tokenizers of the `tokenizers` library, as TensorFlow ops.

Each rule turns a `Text` into another, with the library's offsets. Pre-tokenizers put a mark between
words. What a rule does to one character is asked of the library, whose parts differ in their
versions of Unicode.
"""

import base64
import functools
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tokenizers import Regex, normalizers, pre_tokenizers

from official_bert.tokenization.in_graph import sort_marks, true_at
from official_bert.tokenization.in_graph_text import (
    ADDED,
    BREAK,
    CHARACTERS,
    DELETE,
    FIRST_REPLACEMENT,
    KEEP,
    SAME,
    CharacterTable,
    Inexact,
    PairTable,
    Replacements,
    Text,
    Trie,
    count_up,
    earliest,
    integers,
    is_in,
    latest,
    loop,
    places_of,
    repeat,
    shifted,
    tally,
    updated,
)

Rule = Callable[[Text], Text]
Part = Mapping[str, Any]  # of a tokenizer.json

_WORD_CHARACTER = r"[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200c}\x{200d}]"
# The patterns of Replace: what a run consists of, its least length, and what also matches alone.
_RUN_PATTERNS = {
    " {2,}": (" ", 2, ""),
    " +": (" ", 1, ""),
    r"\s+": (r"\s", 1, ""),
    r"\s{2,}": (r"\s", 2, ""),
    r"\s{2,}|[\n\r\t]": (r"\s", 2, "\n\r\t"),
}
# The library looks a grapheme cluster up as a whole only if it has at most this many bytes.
_SHORT_CLUSTER = 5
# Byte-level BPE spells a byte as itself if that is visible, and the others from U+0100 on.
_VISIBLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_INVISIBLE = [byte for byte in range(256) if byte not in _VISIBLE]
BYTE_SPELLINGS = [b if b in _VISIBLE else 256 + _INVISIBLE.index(b) for b in range(256)]


def _codes(text: str) -> list[int]:
    return list(map(ord, text))


@functools.cache
def _matching(pattern: str) -> frozenset[str]:
    """The characters of a class."""
    return frozenset(normalizers.Replace(Regex(f"[^{pattern}]+"), "").normalize_str(CHARACTERS))


@functools.cache
def _in_class(pattern: str) -> CharacterTable:
    return CharacterTable(map(_matching(pattern).__contains__, CHARACTERS))


def _byte_counts(codes: tf.Tensor) -> tf.Tensor:
    return tf.searchsorted([0, 0x80, 0x800, 0x10000], codes, side="right")


class _EachCharacter:
    """A normalizer that looks at one character at a time."""

    def __init__(self, normalizer: Any) -> None:
        numbers: dict[tuple[int, ...], int] = {}

        def entry(old: str, new: str) -> int:
            codes = tuple(SAME if character == old else ord(character) for character in new)
            return numbers.setdefault(codes, FIRST_REPLACEMENT + len(numbers))

        pairs = zip(CHARACTERS, map(normalizer.normalize_str, CHARACTERS), strict=True)
        self.entries = CharacterTable([KEEP if a == b else entry(a, b) for a, b in pairs], KEEP)
        self.replacements = Replacements(*numbers)

    def __call__(self, text: Text) -> Text:
        return self.replacements(text, self.entries(text.codes))


@functools.cache
def _each_character(kind: str, **settings: Any) -> _EachCharacter:
    return _EachCharacter(getattr(normalizers, kind)(**settings))


@functools.cache
def _combining_classes() -> CharacterTable:
    """Python's, for the marks that the library knows: it sorts around those."""
    decomposed = normalizers.NFD().normalize_str

    def known(character: str) -> int:
        order = unicodedata.combining(character)
        return order if order and decomposed(f"\u0345{character}\u0334")[-1] != "\u0334" else 0

    return CharacterTable(map(known, CHARACTERS), 0)


@functools.cache
def _compositions() -> PairTable:
    decomposed, composed = normalizers.NFD().normalize_str, normalizers.NFC().normalize_str
    table = {}
    for whole in CHARACTERS:
        if not unicodedata.is_normalized("NFD", whole):
            parts = decomposed(whole)
            if parts != whole and composed(whole) == whole:
                table[ord(composed(parts[:-1])), ord(parts[-1])] = ord(whole)
    return PairTable(table, default=0)


class _NormalForm:
    """The library gives offsets by count: each new character uses up some of the old ones."""

    def __init__(self, form: str) -> None:
        self._decomposition = _each_character(form.replace("C", "D"))
        self._classes = _combining_classes()
        self._composite = _compositions() if form.endswith("C") else None

    def __call__(self, text: Text) -> Text:
        entries = self._decomposition.entries(text.codes)
        codes, _, ranks = self._decomposition.replacements.expand(text.codes, entries)
        order = sort_marks(places := places_of(codes), self._classes(codes), places)
        codes, used = tf.gather(codes, order), tf.cast(tf.gather(ranks, order) < 1, tf.int32)
        if self._composite:
            _, codes, used = loop(self._compose, codes, codes, used)
        sources = tf.cumsum(used, exclusive=True) - tf.cast(used < 1, tf.int32)
        return Text(codes, tf.gather(text.spans, sources))

    def _compose(self, _: tf.Tensor, codes: tf.Tensor, used: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Each starter takes in the first character that it can reach and combine with."""
        assert self._composite
        classes = self._classes(codes)
        starters, before = shifted(latest(classes < 1)), shifted(classes)
        composites = self._composite(tf.gather(codes, starters), codes)
        taken = true_at((composites > 0) & ((before < 1) | (before < classes)))
        takers = tf.gather(starters, taken)
        taken = tf.gather(taken, true_at(takers > shifted(takers)))
        takers = tf.gather(starters, taken)
        codes = updated(codes, takers, tf.gather(composites, taken))
        used = updated(used, takers, tf.gather(used, takers) + tf.gather(used, taken))
        kept = true_at(tally(taken, tf.size(codes)) < 1)
        return taken, tf.gather(codes, kept), tf.gather(used, kept)


def _short_keys(charsmap: bytes) -> Iterator[tuple[str, str]]:
    """SentencePiece's table: a double-array trie of bytes, with its size, then the replacements."""
    size = int.from_bytes(charsmap[:4], "little")
    units = np.frombuffer(charsmap, "<u4", size // 4, offset=4).astype(np.int64)
    offsets = (units >> 10) << ((units & 0x200) >> 6)
    keys, nodes, labels = [b""], offsets[:1], np.arange(1, 256)
    for _ in range(_SHORT_CLUSTER):
        children = np.minimum(nodes[:, None] ^ labels, len(units) - 1)
        rows, columns = np.nonzero(units[children] & 0x800000FF == labels)
        keys = [keys[row] + bytes([b]) for row, b in zip(rows, labels[columns], strict=True)]
        children = children[rows, columns]
        nodes = children ^ offsets[children]
        for row in np.flatnonzero(units[children] & 0x100):
            first = 4 + size + int(units[nodes[row]] & 0x7FFFFFFF)
            yield keys[row].decode(), charsmap[first : charsmap.index(0, first)].decode()


@functools.cache
def _cluster_classes() -> tuple[CharacterTable, ...]:
    """The characters that join the one before, those that join the next, and those that never join.

    A table that deletes "a" shows them, since the library then deletes its whole cluster.
    """
    units = np.zeros(1024, "<u4")
    units[[0, 256 ^ 97, 512]] = 256 << 10, (256 ^ 97 ^ 512) << 10 | 0x100 | 97, 1 << 31
    charsmap = units.nbytes.to_bytes(4, "little") + units.tobytes() + b"\0"
    without_a = normalizers.Precompiled(charsmap).normalize_str
    tried = _matching(r"\P{Han}") - {"a"}
    extending = {c for c in tried if not without_a(f"a{c}")}
    prepended = {c for c in tried - extending if without_a(f"{c}a\u0301") != c}
    extending |= _matching(r"[\p{Han}&&\p{M}]")
    control = _matching(r"\p{Cc}\p{Cf}\p{Zl}\p{Zp}") - extending - prepended
    classes = extending, prepended, control
    return tuple(CharacterTable(map(c.__contains__, CHARACTERS), c is control) for c in classes)


class _Precompiled:
    """SentencePiece's table as the library applies it, which is not as SentencePiece does.

    The shortest key that starts a short grapheme cluster replaces the whole cluster. Elsewhere each
    character is looked up alone. The rules that join emoji, jamo and conjuncts are left out, since
    they only make long clusters longer unless an accent of two bytes follows.
    """

    def __init__(self, charsmap: str) -> None:
        table = dict(_short_keys(base64.b64decode(charsmap)))
        self._trie = Trie(enumerate(map(_codes, table), start=FIRST_REPLACEMENT))
        self._replacements = Replacements(*map(_codes, table.values()))
        self._classes = _cluster_classes()

    def __call__(self, text: Text) -> Text:
        codes, (extending, prepended, control) = text.codes, (c(text.codes) for c in self._classes)
        joins = (extending & ~shifted(control)) | (shifted(prepended) & ~control)
        joins |= is_in(codes, "\n") & shifted(is_in(codes, "\r"))
        clusters = count_up(~joins) - 1
        lengths, sizes = (
            tf.gather(tf.math.segment_sum(each, clusters), clusters)
            for each in (tf.ones_like(codes), _byte_counts(codes))
        )
        places, stops, keys = self._trie.at_each_place(codes, shortest=True)
        whole = ~joins & (sizes <= _SHORT_CLUSTER) & (stops > 0) & (stops <= places + lengths)
        entries = tf.where(whole | tf.equal(stops, places + 1), keys, KEEP)
        entries = tf.where(joins & tf.gather(whole, latest(~joins)), DELETE, entries)
        codes, places, ranks = self._replacements.expand(codes, entries)

        # New characters take the old ones' offsets in turn, and any further ones take the last.
        # If the next character is deleted, the library gives that one's to the last further one.
        counts = tf.gather(self._replacements.lengths, entries)
        old = tf.gather(tf.where(whole, lengths, 1), places)
        takes_next = tf.equal(ranks + 1, tf.gather(counts, places))
        takes_next &= tf.gather(tf.pad(counts < 1, [[0, 1]]), places + old)
        sources = places + tf.minimum(ranks, tf.where(takes_next, old, old - 1))
        return Text(codes, tf.gather(text.spans, sources))


def _replace(step: Part) -> Rule:
    """The new characters get the offsets of the last one that they replace."""
    ((kind, pattern),) = step["pattern"].items()
    replacements = Replacements(_codes(step["content"]))

    def replaced(text: Text, inside: tf.Tensor, lasts: tf.Tensor) -> Text:
        entries = tf.where(inside, tf.where(lasts, FIRST_REPLACEMENT, DELETE), KEEP)
        return replacements(text, entries)

    if kind == "String" and pattern:
        trie = Trie([(0, _codes(pattern))])

        def replace_strings(text: Text) -> Text:
            found, size = trie.from_the_left(text.codes), tf.size(text.codes)
            return replaced(text, found.cover(size), tally(found.stops - 1, size) > 0)

        return replace_strings
    run = pattern if "|" in pattern else pattern.removesuffix(r"\z")  # only at the end of a text
    if run not in _RUN_PATTERNS:
        raise Inexact(f"it replaces the pattern {pattern!r}")
    members, least, alone = _RUN_PATTERNS[run]
    is_member = _in_class(members)

    def replace_runs(text: Text) -> Text:
        inside = is_member(text.codes)
        if least > 1:
            inside &= shifted(inside) | shifted(inside, -1)
        if run != pattern:
            inside &= tf.gather(text.marks, earliest(~inside))
        if alone:
            inside |= is_in(text.codes, alone)
        return replaced(text, inside, ~shifted(inside, -1))

    return replace_runs


def _stripped(text: Text, spaces: tf.Tensor, before: Any, after: Any) -> Text:
    """Without the white space that stands before, or after, a place whose flag is true."""
    dropped = tf.gather(before, earliest(~spaces)) | tf.gather(after, latest(~spaces))
    return text.where(~(spaces & dropped))


def _strip(step: Part) -> Rule:
    is_space, left, right = _in_class(r"\s"), step["strip_left"], step["strip_right"]
    return lambda text: _stripped(text, is_space(text.codes), text.marks & right, text.marks & left)


def normalizer_rules(step: Part | None) -> list[Rule]:
    if step is None:
        return []
    match kind := step["type"]:
        case "Sequence":
            return [rule for each in step["normalizers"] for rule in normalizer_rules(each)]
        case "NFC" | "NFD" | "NFKC" | "NFKD":
            return [_NormalForm(kind)]
        case "Lowercase" | "StripAccents" | "Nmt":
            return [_each_character(kind)]
        case "Precompiled":
            return [_Precompiled(step["precompiled_charsmap"])]
        case "Replace":
            return [_replace(step)]
        case "Strip":
            return [_strip(step)]
        case "BertNormalizer":
            first = {name: step[name] for name in ("clean_text", "handle_chinese_chars")}
            lower, strips = step["lowercase"], step["strip_accents"]
            if not (lower if strips is None else strips):
                return [_each_character(kind, **first, strip_accents=False, lowercase=lower)]
            return [
                _each_character(kind, **first, strip_accents=False, lowercase=False),
                _NormalForm("NFD"),
                _each_character(
                    kind, **dict.fromkeys(first, False), strip_accents=True, lowercase=lower
                ),
            ]
    raise Inexact(f"it has the normalizer {kind}")


class AddedTokens:
    """Turns each into a mark. A special one stays text, but hides any token that it overlaps."""

    def __init__(self, tokens: Sequence[Part], spellings: Sequence[str]) -> None:
        self._trie = Trie(reversed(list(enumerate(map(_codes, spellings)))))
        self._ids = integers(token["id"] for token in tokens)
        self._options = {
            name: tf.constant([token[name] for token in tokens])
            for name in ("special", "single_word", "lstrip", "rstrip")
        }
        self._is_space, self._is_word = _in_class(r"\s"), _in_class(_WORD_CHARACTER)

    def __call__(self, text: Text) -> Text:
        found, size = self._trie.from_the_left(text.codes), tf.size(text.codes)

        def option(name: str) -> tf.Tensor:
            return tf.gather(self._options[name], found.keys)

        def in_word(places: tf.Tensor) -> tf.Tensor:
            return self._is_word(tf.gather(text.codes, places))

        inside_word = option("single_word") & (in_word(found.firsts - 1) | in_word(found.stops))
        found = found.where(~option("special") & ~inside_word)
        codes = updated(text.codes, found.firsts, ADDED + tf.gather(self._ids, found.keys))
        text = Text(
            codes, updated(text.spans, found.firsts, text.span(found.firsts, found.stops - 1))
        )
        kept = text.marks | ~found.cover(size)
        flags = (tally(found.where(option(side)).firsts, size) > 0 for side in ("lstrip", "rstrip"))
        before, after = (tf.gather(each, true_at(kept)) for each in flags)
        text = text.where(kept)
        return _stripped(text, self._is_space(text.codes), before, after)


def _split_at_spaces() -> Rule:
    is_space = _in_class(r"\s")
    return lambda text: text._replace(codes=tf.where(is_space(text.codes), BREAK, text.codes))


@functools.cache
def _isolate_punctuation() -> Rule:
    parts = pre_tokenizers.Punctuation("removed").pre_tokenize_str(CHARACTERS)
    others = set("".join(part for part, _ in parts))
    is_punctuation = CharacterTable(character not in others for character in CHARACTERS)
    isolated = Replacements([BREAK, SAME, BREAK])
    return lambda text: isolated(text, is_punctuation(text.codes))


def _metaspace(step: Part) -> Rule:
    mark, scheme = step["replacement"], step["prepend_scheme"]
    prefixed, split = Replacements([ord(mark), SAME]), Replacements([BREAK, SAME])

    def metaspace(text: Text) -> Text:
        text = text._replace(codes=tf.where(is_in(text.codes, " "), ord(mark), text.codes))
        if scheme != "never":
            lacks = text.firsts & ~is_in(text.codes, mark)
            text = prefixed(text, lacks & (text.spans[:, 0] < 1) if scheme == "first" else lacks)
        return split(text, is_in(text.codes, mark)) if step["split"] else text

    return metaspace


class _ByteLevel:
    """Splits words as GPT-2's regular expression does, and spells their bytes."""

    _MARK, _SPACE, _LETTER, _NUMBER, _OTHER = range(5)

    def __init__(self, step: Part) -> None:
        self._step = step
        classes = {r"\s": self._SPACE, r"\p{L}": self._LETTER, r"\p{N}": self._NUMBER}
        kinds = {c: kind for pattern, kind in classes.items() for c in _matching(pattern)}
        self._kinds = CharacterTable((kinds.get(c, self._OTHER) for c in CHARACTERS), self._MARK)
        self._prefixed, self._split = Replacements([ord(" "), SAME]), Replacements([BREAK, SAME])

    def __call__(self, text: Text) -> Text:
        if self._step["add_prefix_space"]:
            text = self._prefixed(text, text.firsts & ~is_in(text.codes, " "))
        if self._step["use_regex"]:
            text = self._split(text, self._word_starts(text.codes))
        counts = tf.where(text.marks, 1, _byte_counts(text.codes))
        places, ranks = repeat(counts)
        codes, counts = tf.gather(text.codes, places), tf.gather(counts, places)
        bits = codes // tf.gather([1, 1 << 6, 1 << 12, 1 << 18], counts - 1 - ranks)
        leads = tf.gather([0, 0, 0xC0, 0xE0, 0xF0], counts) + bits
        spelt = tf.gather(BYTE_SPELLINGS, tf.where(ranks > 0, 0x80 + bits % 64, leads % 256))
        return Text(tf.where(codes >= BREAK, codes, spelt), tf.gather(text.spans, places))

    def _word_starts(self, codes: tf.Tensor) -> tf.Tensor:
        """A word is a run of one kind, with one space before it, or an ending such as 's or 'll."""
        kinds = self._kinds(codes)
        starts = tf.not_equal(kinds, shifted(kinds)) & ~shifted(is_in(codes, " "))
        starts |= tf.equal(kinds, self._SPACE) & (shifted(kinds, -1) > self._SPACE)
        after_apostrophe, following = shifted(starts & is_in(codes, "'")), shifted(codes, -1)
        short = after_apostrophe & is_in(codes, "stmd")
        long = after_apostrophe & (
            (is_in(codes, "rv") & is_in(following, "e"))
            | (is_in(codes, "l") & is_in(following, "l"))
        )
        return (starts & ~short & ~long) | shifted(short) | shifted(long, 2)


def pre_tokenizer_rules(step: Part | None) -> list[Rule]:
    if step is None:
        return []
    match kind := step["type"]:
        case "Sequence":
            return [rule for each in step["pretokenizers"] for rule in pre_tokenizer_rules(each)]
        case "WhitespaceSplit":
            return [_split_at_spaces()]
        case "Punctuation" if step["behavior"] == "Isolated":
            return [_isolate_punctuation()]
        case "BertPreTokenizer":
            return [_split_at_spaces(), _isolate_punctuation()]
        case "Metaspace":
            return [_metaspace(step)]
        case "ByteLevel":
            return [_ByteLevel(step)]
    raise Inexact(f"it has the pre-tokenizer {kind}")
