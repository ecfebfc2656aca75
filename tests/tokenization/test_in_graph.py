import functools
import json
import sys
import unicodedata

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from official_bert.tokenization import FullTokenizer, words
from official_bert.tokenization.in_graph import InGraphTokenizer, valid_utf8
from official_bert.tokenization.vocabulary import CLS, SEP, UNK, Vocabulary
from tests.export_support.tokenizer_agreement import disagreements, in_contexts, spelling_vocabulary
from tests.support import DATA, MINI_BERT, hub_file, needs_shared

both_casings = pytest.mark.parametrize("lower_case", [True, False], ids=["uncased", "cased"])

# Sigmas and what bears on them, accents, deleted characters, spaces, expanding and reordered ones.
HARD = (
    "aAbΣσς'.:#\u00ad\u200b\0\ufffd\uffff\u0301\u0345\u034f\u0e31 \t\x85\x1c\u2028\u00a0"
    "İßǅ한中\uf900≠\u1fef\u302e\u1b44\U0001d165\U0001d16d\U0001d160😀"
)


def twins(vocabulary, lower_case):
    tokenizer = FullTokenizer(vocabulary, lower_case)
    signature = [tf.TensorSpec([None], tf.string)]
    return tokenizer, tf.function(InGraphTokenizer(tokenizer), signature, autograph=False)


@functools.cache
def hard_twins(lower_case):
    return twins(spelling_vocabulary(sorted({*HARD, *words.fold(HARD)})), lower_case)


@functools.cache
def mini_twins():
    return twins(MINI_BERT / "vocab.txt", True)


@both_casings
@pytest.mark.slow
def test_every_code_point_with_a_rule_and_its_neighbours(lower_case):
    """`python -m benchmarks in_graph_tokenizer` tries the other million too."""

    def has_rule(character):
        if words.IDEOGRAPH.match(character):
            return unicodedata.decomposition(character) or words.fold(character) != character
        return unicodedata.category(character) not in ("Cn", "Co", "Cs", "Lo", "So") or (
            unicodedata.normalize("NFD", character) != character
        )

    chosen = {c for c in range(sys.maxunicode) if has_rule(chr(c))}
    chosen |= {0xFDD0, 0xFFFE, 0x10FFFE, *(end for ends in words.IDEOGRAPH_RANGES for end in ends)}
    nearby = {c + step for c in chosen for step in (-1, 0, 1)} - {-1, *range(0xD800, 0xE000)}
    characters = [chr(c) for c in sorted(nearby)]
    vocabulary = spelling_vocabulary(sorted({*characters, *words.fold(" ".join(characters))}))
    assert disagreements(*twins(vocabulary, lower_case), list(map(in_contexts, characters))) == []


@both_casings
@given(texts=st.lists(st.text(HARD, max_size=12), max_size=30))
def test_mixtures_of_hard_characters(lower_case, texts):
    assert disagreements(*hard_twins(lower_case), texts) == []


def test_marks_are_put_in_canonical_order():
    texts = ["a\U0001d16d\U0001d165", "a\u302e\u0301\u200b\u1b44", "a\u302e\u034f\u1b44"]
    assert disagreements(*hard_twins(True), texts) == []


@given(st.lists(st.binary(max_size=12), max_size=5))
def test_broken_utf8_is_read_as_its_repaired_text(texts):
    tokenizer, in_graph = mini_twins()
    raw = tf.constant([b"the " + text + b" end" + text for text in texts], tf.string)
    repaired = [text.decode() for text in valid_utf8(raw).numpy()]
    assert disagreements(tokenizer, lambda _: in_graph(raw), repaired) == []


def test_the_longest_word_is_counted_in_characters():
    texts = [letter * count + " a" for letter in "a😀" for count in (200, 201)]
    tokenizer, in_graph = hard_twins(True)
    assert [len(tokenizer.encode(text)) for text in texts] == [201, 2, 201, 2]
    assert disagreements(tokenizer, in_graph, texts) == []


def test_a_vocabulary_with_blank_and_repeated_lines():
    tokens = ("ab", "", UNK, "##", "#", "##c", CLS, "ab", SEP, "", "a b", "\ufffd", "##c", "##.")
    texts = ["ab abc abd ## #c a b 0 1 ab. \uffff"]
    assert disagreements(*twins(Vocabulary(tokens), True), texts) == []


def test_pieces_are_grouped_by_word():
    tokenizer, in_graph = mini_twins()
    grouped = in_graph(["Unheard-of 中文", "", "\u200b"]).by_word().to_list()
    assert grouped == [[tokenizer.encode(w) for w in ("unheard", "-", "of", "中", "文")], [], []]


@needs_shared
@pytest.mark.parametrize("name", ["bert-base-uncased", "bert-base-multilingual-cased"])
def test_real_text_in_four_languages(name):
    contexts = [
        paragraph["context"]
        for path in sorted((DATA / "xquad").glob("*.json"))
        for article in json.loads(path.read_text())["data"]
        for paragraph in article["paragraphs"]
    ]
    assert len(contexts) > 900
    pair = twins(hub_file(f"google-bert/{name}", "vocab.txt"), name.endswith("uncased"))
    assert disagreements(*pair, contexts) == []
