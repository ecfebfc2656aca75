"""Code that was written for the 2018 `tokenization` module runs on ours."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from official_bert import tokenization
from tests.support import MINI_BERT

VOCAB_FILE = MINI_BERT / "vocab.txt"
FULL = [tokenization.FullTokenizer(VOCAB_FILE, lower_case) for lower_case in (False, True)]


def test_the_basic_tokenizer_gives_words():
    assert tokenization.BasicTokenizer().tokenize("Rain, again!") == ["rain", ",", "again", "!"]
    text = "Né\u200be\u00a0中文$5"
    assert tokenization.BasicTokenizer(True).tokenize(text) == ["nee", "中", "文", "$", "5"]
    assert tokenization.BasicTokenizer(False).tokenize(text.encode())[0] == "Née"


def test_the_wordpiece_tokenizer_takes_any_vocabulary_and_limit():
    vocab = {"rain": 0, "r": 1, "##ed": 2, "##s": 3}
    cut = tokenization.WordpieceTokenizer(vocab, unk_token="?", max_input_chars_per_word=6).tokenize
    assert " ".join(cut(b"rained reds\trainy raineds Rain")) == "rain ##ed r ##ed ##s ? ? ?"
    assert cut(" ") == []


@given(st.sampled_from(FULL), st.text(st.characters() | st.sampled_from("the andİΣ\u0301\x1c中,")))
def test_the_two_steps_make_the_full_tokenizer(full, text):
    words = full.basic_tokenizer.tokenize(text)
    pieces = [piece for word in words for piece in full.wordpiece_tokenizer.tokenize(word)]
    assert pieces == full.tokenize(text)


def test_vocabularies_are_loaded_and_looked_up(tmp_path):
    (tmp_path / "vocab.txt").write_text("a\nb \na\nc\n")
    vocab = tokenization.load_vocab(str(tmp_path / "vocab.txt"))
    assert list(vocab.items()) == [("a", 2), ("b", 1), ("c", 3)]
    assert tokenization.convert_tokens_to_ids(vocab, ["c", "a"]) == [3, 2]
    assert tokenization.convert_ids_to_tokens({3: "c"}, [3]) == ["c"]
    with pytest.raises(KeyError):
        tokenization.convert_by_vocab(vocab, ["d"])


def test_text_may_be_bytes():
    for convert in (tokenization.convert_to_unicode, tokenization.printable_text):
        assert convert("é".encode() + b"\xff") == convert("é") == "é"
        with pytest.raises(ValueError):
            convert(None)
    assert FULL[1].tokenize(b"The") == ["the"]
    assert tokenization.whitespace_tokenize(" a\tb\n") == ["a", "b"]


def test_classes_of_characters():
    characters = " \t\u00a0\u2028\x00\u200b\ufffd$¿€a"
    assert [*filter(tokenization._is_whitespace, characters)] == [*" \t\u00a0"]
    assert [*filter(tokenization._is_control, characters)] == [*"\x00\u200b"]
    assert [*filter(tokenization._is_punctuation, characters)] == [*"$¿"]


@pytest.mark.parametrize(
    ("folder", "lower_case"),
    [("uncased_L-12_H-768_A-12", True), ("multi_cased_L-12_H-768_A-12", False)],
)
def test_the_casing_of_a_released_model_is_checked(folder, lower_case):
    check, path = tokenization.validate_case_matches_checkpoint, f"/a/{folder}/bert_model.ckpt"
    with pytest.raises(ValueError, match=f"Use --do_lower_case={lower_case}"):
        check(not lower_case, path)
    for other in (None, f"/a/my_{folder}/bert_model.ckpt", f"/a/{folder}/model.ckpt-5"):
        check(not lower_case, other)
    check(lower_case, path)
