"""Splits text into sentences, in Python and in a served graph, by the same RE2 patterns."""

import re
from typing import Any

import re2

_BREAK, _KEPT_STOP = "\x00", "\x01"
_CLOSERS = "[\"'”’»)\\]]*"
_SPACE = r"[\s\p{Z}]"
_ABBREVIATIONS = (
    "Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|Gen|Gov|Sen|Rep|Rev|Col|Capt|Lt|Sgt|Cpl|Det|Insp|Supt|"
    "Inc|Ltd|Corp|Co|Bros|Jan|Feb|Aug|Sept|Sep|Oct|Nov|Dec|vs|cf|al|approx|ca|Fig|Vol"
)
_INITIALS = r"(?:\p{L}\.)+\p{L}|\p{Lu}"
# After an abbreviation, these start a new sentence.
_OPENERS = "The|This|That|These|There|He|She|It|They|We|His|Her|But|And|In"
# Applied in order. RE2 cannot look behind, so a full stop that ends nothing is hidden meanwhile.
_RULES = (
    (f"[{_BREAK}{_KEPT_STOP}]", " "),
    (rf"(^|[\s\p{{Z}}(\"'“‘-])({_INITIALS}|{_ABBREVIATIONS})\.", rf"\1\2{_KEPT_STOP}"),
    (rf"({_KEPT_STOP} \p{{Lu}})\.", rf"\1{_KEPT_STOP}"),  # a second initial
    (rf"{_KEPT_STOP}( +({_OPENERS}) )", r".\1"),
    (r"\b(No|pp?)\.( \d)", rf"\1{_KEPT_STOP}\2"),
    (r"\.\.\.( +\p{Ll})", rf"..{_KEPT_STOP}\1"),
    (rf"([.।؟]{_CLOSERS}){_SPACE}+", rf"\1{_BREAK}"),
    (rf"([!?]{_CLOSERS}){_SPACE}+([^\s\p{{Z}}\p{{Ll}}.])", rf"\1{_BREAK}\2"),
    ("([。！？]+[”’」』）]*)", rf"\1{_BREAK}"),
    (r"[ \t\r]*\n[ \t\r]*(\p{Ll})", r" \1"),  # a wrapped line goes on
    (r"\n", _BREAK),
    (_KEPT_STOP, "."),
    (f"{_SPACE}*{_BREAK}{_SPACE}*|^{_SPACE}+|{_SPACE}+$", _BREAK),
)
_IN_A_WORD = r"[\p{L}\p{N}]"


def split_sentences(texts: Any) -> Any:
    """[B] strings of valid UTF-8 to [B, sentences]. A part with no letter or digit is dropped."""
    import tensorflow as tf

    for pattern, rewrite in _RULES:
        texts = tf.strings.regex_replace(texts, pattern, rewrite)
    parts = tf.strings.split(texts, _BREAK)
    has_words = tf.strings.regex_full_match(parts, f"(?s).*{_IN_A_WORD}.*")
    return tf.ragged.boolean_mask(parts, has_words)


def _sentences(text: str) -> list[str]:
    text = text.encode(errors="replace").decode()
    for pattern, rewrite in _RULES:
        text = re2.sub(pattern, rewrite, text)
    return [part for part in text.split(_BREAK) if re2.search(_IN_A_WORD, part)]


def sentences_of(texts: list[str]) -> list[list[str]]:
    """`split_sentences`, without TensorFlow."""
    return list(map(_sentences, texts))


def sentence_starts(text: str) -> list[int]:
    """The offset at which each of `sentences_of` begins."""
    starts, done = [], 0
    for sentence in _sentences(text):
        places = []
        for word in re.findall(r"[^\s?]+", sentence):  # `?` may stand for half a surrogate pair
            places.append(text.index(word, done))
            done = places[-1] + len(word)
        starts.append(places[0])
    return starts
