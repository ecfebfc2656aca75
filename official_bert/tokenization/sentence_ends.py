"""Splits text into sentences with TensorFlow's core ops, so that a served model splits alike."""

import tensorflow as tf

_TEXTS_PER_CALL = 1024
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


def split_sentences(texts: tf.Tensor) -> tf.RaggedTensor:
    """[B] strings of valid UTF-8 to [B, sentences]. A part with no letter or digit is dropped."""
    for pattern, rewrite in _RULES:
        texts = tf.strings.regex_replace(texts, pattern, rewrite)
    parts = tf.strings.split(texts, _BREAK)
    has_words = tf.strings.regex_full_match(parts, r"(?s).*[\p{L}\p{N}].*")
    return tf.ragged.boolean_mask(parts, has_words)


def sentences_of(texts: list[str]) -> list[list[str]]:
    sentences: list[list[str]] = []
    for first in range(0, len(texts), _TEXTS_PER_CALL):
        encoded = [text.encode(errors="replace") for text in texts[first : first + _TEXTS_PER_CALL]]
        split = split_sentences(tf.constant(encoded)).to_list()
        sentences += ([each.decode() for each in own] for own in split)
    return sentences
