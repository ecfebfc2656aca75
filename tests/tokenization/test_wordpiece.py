import pickle
import unicodedata
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from official_bert import BertError
from official_bert.tokenization import FullTokenizer, words
from official_bert.tokenization.vocabulary import Vocabulary, resolve_casing
from tests.support import MINI_BERT

PIECES = (
    "the [UNK] [CLS] [SEP] [PAD] [MASK] un ##want ##ed want cafe café Café , [ ] mask 中 文 a ##a"
)
VOCABULARY = Vocabulary(tuple(PIECES.split()))
UNCASED, CASED = FullTokenizer(VOCABULARY), FullTokenizer(VOCABULARY, do_lower_case=False)
MINI = FullTokenizer(MINI_BERT / "vocab.txt")


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("UNwanted,wanted", "un ##want ##ed , want ##ed"),
        ("unwantedx the", "[UNK] the"),
        ("CAFÉ cafe\u0301", "cafe cafe"),
        ("the中文the", "the 中 文 the"),
        ("t\u200bh\x00e\x1c\ufffd\u00a0the\u2028the", "the the the"),
        ("[MASK]", "[ mask ]"),
        ("a" * 200, "a" + " ##a" * 199),
        ("a" * 201, "[UNK]"),
        (" \t\r\n", ""),
    ],
)
def test_uncased_pieces(text, pieces):
    assert UNCASED.tokenize(text) == pieces.split()


def test_cased_text_is_not_normalised():
    assert CASED.tokenize("Café café cafe\u0301 THE") == ["Café", "café", "[UNK]", "[UNK]"]


def test_offsets_point_into_the_original_text():
    text = " UN\u200bWANTED,cafe\u0301 中xyz"
    _, starts, ends = UNCASED.encode_with_offsets(text)
    slices = [text[start:end] for start, end in zip(starts, ends, strict=True)]
    assert slices == ["UN", "WANT", "ED", ",", "cafe\u0301", "中", "xyz"]


@given(st.text(st.characters() | st.sampled_from("the and İΣ\u0301\x1c한,")))
def test_offsets_are_ordered_slices_of_the_same_pieces(text):
    ids, starts, ends = MINI.encode_with_offsets(text)
    assert ids == MINI.encode(text)
    assert starts == sorted(starts) and ends == sorted(ends)
    assert all(0 <= start < end <= len(text) for start, end in zip(starts, ends, strict=True))


def test_ids_are_line_numbers_however_the_file_was_saved(tmp_path):
    path = tmp_path / "vocab.txt"
    path.write_bytes(
        "\ufeffthe\r\n[UNK]\r\nwant\r\n\r\n[CLS]\r\nwant\r\n[SEP]\r\n[PAD]\r\n".encode()
    )
    tokenizer = FullTokenizer(path)
    assert tokenizer.encode("the want x") == [0, 5, 1]
    assert (tokenizer.cls_id, tokenizer.sep_id, tokenizer.vocab["[PAD]"]) == (4, 6, 7)


def test_a_file_that_is_no_vocabulary_is_refused(tmp_path):
    (tmp_path / "words.txt").write_text("just\nwords\n")
    with pytest.raises(BertError, match=r"words.txt has no line \[UNK\]"):
        FullTokenizer(tmp_path / "words.txt")


def test_casing_comes_from_the_record_and_else_from_the_vocabulary():
    assert resolve_casing(VOCABULARY, None) is False
    assert resolve_casing(MINI.vocabulary, None) is True
    assert resolve_casing(VOCABULARY, None, recorded=True) is True
    assert resolve_casing(VOCABULARY, True, allow_mismatch=True) is True
    with pytest.raises(BertError, match="is cased"):
        resolve_casing(VOCABULARY, True)


def test_a_tokenizer_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(CASED)).tokenize("Café") == ["Café"]


@given(st.text("eéΣ한\u0301\u0323\u034f\u0f73\u302e\U0001d165\U0001d16d", max_size=12))
def test_a_long_word_is_folded_as_by_pythons_nfd(end):
    decomposed = unicodedata.normalize("NFD", (text := "a" * 300 + end).lower())
    assert words.fold(text) == "".join(c for c in decomposed if unicodedata.category(c) != "Mn")


def test_a_long_run_of_marks_never_reaches_pythons_quadratic_sort():
    with mock.patch.object(unicodedata, "normalize", wraps=unicodedata.normalize) as normalize:
        assert UNCASED.tokenize("a" + "\u0301\u0323" * 500) == ["a"]
    assert max(len(call.args[1]) for call in normalize.call_args_list) <= 256


def test_short_inputs_add_up_to_a_warning_only_if_many_pieces_are_unknown(caplog):
    tokenizer = FullTokenizer(VOCABULARY)
    for text, warns in (("the " * 19 + "x", False), ("the x x", True)):
        for _ in range(50):
            tokenizer.warn_of_unknown(np.array(tokenizer.encode(text)))
        assert caplog.text.count("are [UNK]") == warns
