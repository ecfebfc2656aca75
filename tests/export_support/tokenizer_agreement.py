"""Compares the in-graph tokenizer with the Python one."""

import itertools
import random

import tensorflow as tf

from official_bert.tokenization.vocabulary import CLS, SEP, UNK, Vocabulary

# White space, controls, marks, characters that normalize or join, endings, and added tokens.
_HARD = [
    *"aAsStlred1 .,'’`-\t\r\n\0\x01\x1c\x85\xa0ª©ßİΣ▁ﬁ…Ａｶﾞ中東한😀",
    *"\u0301\u0302\u0323\u0344\u0345\u0600\u0958\u1112\u1161\u11ab\u200b\u200d\u2028",
    *"\u212b\u3000\ufffd\uffff\U0001d165",
    *("  ", "   ", "\r\n", "the", "The ", "parcel", "'s", "'ll", "''", "``", "Covid", "covid"),
    *("[E1]", "<e2>", "[SEP]", "</s>", "<mask>", "[MASK]", "<unk>", "|||EMAIL_ADDRESS|||"),
]


def hard_texts(count):
    draw = random.Random(0)
    return ["".join(draw.choices(_HARD, k=draw.randint(0, 9))) for _ in range(count)]


def spelling_vocabulary(characters):
    """Every character is a piece, so that no difference can hide behind [UNK]."""
    kept = [character for character in characters if not character.isspace()]
    return Vocabulary((UNK, CLS, SEP, *kept, *(f"##{character}" for character in kept)))


def in_contexts(character):
    """Alone, inside a word, before an accent, and on either side of a capital sigma."""
    return f"{character} a{character}b {character}\u0301 {character}Σ aΣ{character}b"


def disagreements(tokenizer, in_graph, texts, as_words=False):
    """The texts whose ids, offsets or starts of words differ."""
    pieces = in_graph(tf.constant(texts, tf.string), *[True] * as_words)
    fields = [field.numpy().tolist() for field in (pieces.ids, pieces.starts, pieces.ends)]
    bounds = itertools.pairwise(pieces.text_splits.numpy().tolist())
    words = itertools.pairwise(pieces.text_words.numpy().tolist())
    word_splits, wrong = pieces.word_splits.numpy(), []
    for text, (first, last), (a, b) in zip(texts, bounds, words, strict=True):
        expected = (tokenizer.encode_as_words if as_words else tokenizer.encode_with_offsets)(text)
        if tuple(field[first:last] for field in fields) != expected or (
            as_words and (word_splits[a:b] - first).tolist() != tokenizer.word_starts(expected.ids)
        ):
            wrong.append(text)
    return wrong
