"""Compares the in-graph tokenizer with the Python one."""

import itertools

import tensorflow as tf

from official_bert.tokenization.vocabulary import CLS, SEP, UNK, Vocabulary


def spelling_vocabulary(characters):
    """Every character is a piece, so that no difference can hide behind [UNK]."""
    kept = [character for character in characters if not character.isspace()]
    return Vocabulary((UNK, CLS, SEP, *kept, *(f"##{character}" for character in kept)))


def in_contexts(character):
    """Alone, inside a word, before an accent, and on either side of a capital sigma."""
    return f"{character} a{character}b {character}\u0301 {character}Σ aΣ{character}b"


def disagreements(tokenizer, in_graph, texts):
    """The texts whose ids or offsets differ."""
    pieces = in_graph(tf.constant(texts, tf.string))
    fields = [field.numpy().tolist() for field in (pieces.ids, pieces.starts, pieces.ends)]
    bounds = itertools.pairwise(pieces.text_splits.numpy().tolist())
    return [
        text
        for text, (first, last) in zip(texts, bounds, strict=True)
        if tuple(field[first:last] for field in fields) != tokenizer.encode_with_offsets(text)
    ]
