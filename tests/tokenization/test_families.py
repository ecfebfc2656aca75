"""The families' tokenizers, against ids recorded from transformers."""

import concurrent.futures
import json
import pickle

import numpy as np
import pytest

from official_bert.batching.examples import Examples
from official_bert.batching.passages import passage_of_words
from official_bert.batching.windows import encode_texts, encode_windows
from official_bert.errors import BertError
from official_bert.tasks.question_answering.data import Question
from official_bert.tasks.question_answering.settings import QuestionAnsweringSettings
from official_bert.tasks.question_answering.windows import make_windows
from official_bert.tasks.summarization.data import encode_documents
from official_bert.tokenization import FullTokenizer, library
from official_bert.tokenization.library import make_tokenizer
from official_bert.tokenization.moses import MosesTokenizer
from official_bert.tokenization.tokenizer_files import (
    read_tokenizer,
    read_vocab_file,
    replaced_vocabulary,
    write_tokenizer,
)
from official_bert.tokenization.vocabulary import resolve_casing
from tests.fixtures.tokenizers.cases import CASES, FAMILIES, HERE, PAIRS, RECORDED, TEXTS, build

EXPECTED = json.loads(RECORDED.read_text())


def read(folder, vocab_size=400):
    vocabulary, recorded = read_tokenizer(str(folder), vocab_size)
    return make_tokenizer(vocabulary, resolve_casing(vocabulary, None, recorded))


def change(path, **keys):
    path.write_text(json.dumps({**json.loads(path.read_text()), **keys}))


@pytest.fixture(params=FAMILIES)
def tokenizer(request, tmp_path):
    return read(build(request.param, tmp_path))


@pytest.mark.parametrize("name", CASES)
def test_ids_are_those_of_transformers_also_once_written_or_pickled(name, tmp_path):
    expected, first = EXPECTED[name], read(build(name, tmp_path / "theirs"))
    (tmp_path / "ours").mkdir()
    write_tokenizer(str(tmp_path / "ours"), first, 64)
    for tokenizer in (first, read(tmp_path / "ours"), pickle.loads(pickle.dumps(first))):
        assert [tokenizer.encode(text) for text in TEXTS] == expected["ids"]
        for pair, (ids, segments) in zip(PAIRS, expected["pairs"], strict=True):
            example = Examples.from_segments(tokenizer, [tuple(map(tokenizer.encode, pair))])
            assert (example.token_ids.tolist(), example.segment_ids.tolist()) == (ids, segments)
        assert [tokenizer.pad_id, tokenizer.unk_id, tokenizer.mask_id] == expected["special"]
        assert len(tokenizer.vocabulary) == expected["size"]
        assert tokenizer.vocabulary == first.vocabulary and tokenizer.cuts_like(first)
    assert isinstance(first, FullTokenizer) == (name == "bert")


def test_only_tokenizers_with_the_same_rules_cut_alike(tmp_path):
    names = ("roberta", "roberta, bare", "roberta, spaced")
    usual, bare, spaced = (read(build(name, tmp_path / name)) for name in names)
    assert usual.cuts_like(bare) and not usual.cuts_like(spaced)


def test_special_tokens_in_a_text_are_ordinary_text(tokenizer):
    special = tokenizer.special_ids - {tokenizer.unk_id}
    text = " ".join(f"{token} a{token}" for token in tokenizer.convert_ids_to_tokens(special))
    assert len(special) == 4 and special.isdisjoint(tokenizer.encode(text))


def test_offsets_rise_and_cover_the_text_without_its_spaces(tokenizer):
    for text in (*TEXTS, "half a pair \ud83d here"):
        ids, starts, ends = tokenizer.encode_with_offsets(text)
        parts = [text[start:end] for start, end in zip(starts, ends, strict=True)]
        assert ids == tokenizer.encode(text) and all(part == part.strip() for part in parts)
        assert starts == sorted(starts) and ends == sorted(ends)
        covered = {i for start, end in zip(starts, ends, strict=True) for i in range(start, end)}
        assert covered >= {i for i, c in enumerate(text) if c.isascii() and c.isalnum()}


def test_an_accent_that_is_typed_apart_stays_with_its_letter(tokenizer):
    for encode in (tokenizer.encode_with_offsets, tokenizer.encode_as_words):
        assert 5 in encode("Cafe\u0301 au lait").ends and encode("a cafe\u0301").ends[-1] == 7


def test_a_long_text_is_cut_in_parts_with_the_same_result(tokenizer, monkeypatch):
    whole = tokenizer.encode_with_offsets(text := " ".join(TEXTS))
    monkeypatch.setattr(library, "_PART_CHARACTERS", 5)
    assert tokenizer.encode_with_offsets(text) == whole and tokenizer.encode(text) == whole.ids


def test_threads_share_a_tokenizer(tokenizer):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tokenizer.encode, TEXTS * 20)) == [*map(tokenizer.encode, TEXTS)] * 20


def test_pairs_and_their_windows_fill_the_length_exactly(tokenizer):
    pair = (TEXTS[0] * 3, TEXTS[0])
    assert encode_texts(tokenizer, [pair], 21)[0].lengths.tolist() == [21]
    assert encode_windows(tokenizer, [pair], 21, 4).examples.lengths.max() == 21


def test_a_length_with_no_room_for_a_pair_is_refused(tmp_path):
    roberta = read(build("roberta", tmp_path))
    with pytest.raises(BertError, match="at least 4"):
        encode_texts(roberta, [("a", "b")], 3)
    with pytest.raises(BertError, match="at least 6"):
        encode_windows(roberta, [("a", "b c d")], 5, 2)


def test_an_answers_targets_are_its_pieces(tokenizer):
    context = "It lay in the  harbour (the old harbour), they said."
    start = context.index("old")
    question = Question("0", "Where?", context, span=(start, start + len("old harbour")))
    sizes = {"max_seq_length": 96, "doc_stride": 8, "max_query_length": 16}
    windows = make_windows(tokenizer, [question], QuestionAnsweringSettings.of(sizes))
    (first,), (last,) = windows.examples.targets.values()
    (pieces,) = windows.contexts
    shift = windows.parts[0][2]
    assert windows.examples.token_ids[shift:][: len(pieces.ids)].tolist() == pieces.ids
    assert windows.examples.token_ids[windows.parts[0][3]] == tokenizer.cls_id
    assert context[pieces.starts[first - shift] : pieces.ends[last - shift]] == "old harbour"


def test_raw_text_is_cut_like_the_words_that_a_tagger_trains_on(tokenizer):
    text = "Mira's boat (the well-known one) left."
    split = ["Mira", "'s", "boat", "(", "the", "well-known", "one", ")", "left", "."]
    passage, raw = passage_of_words(tokenizer, split), tokenizer.encode_as_words(text)
    assert raw.ids == passage.ids
    if not isinstance(tokenizer, MosesTokenizer):  # whose rules look across spaces
        assert raw.ids == tokenizer.encode_spaced(" ".join(split))
    firsts = tokenizer.word_starts(raw.ids)
    stops = [*firsts[1:], len(raw.ids)]
    found = [text[raw.starts[a] : raw.ends[b - 1]] for a, b in zip(firsts, stops, strict=True)]
    assert found == [
        "Mira",
        "'",
        "s",
        "boat",
        "(",
        "the",
        "well",
        "-",
        "known",
        "one",
        ")",
        "left",
        ".",
    ]


def test_only_the_later_pieces_of_a_word_continue_it(tokenizer):
    for word in ("harbourmaster", "unsalted"):
        first, *later = tokenizer.continues_word(np.array(tokenizer.encode_spaced(word)))
        assert not first and later and all(later)


def test_sentences_alternate_only_where_pairs_have_two_segments(tokenizer):
    segments = encode_documents(tokenizer, [["One.", "Two."]], 64).examples.segment_ids
    assert (segments[0], segments[-1]) == (0, tokenizer.template.second_segment)


def test_a_cased_vocabulary_with_added_tokens_and_no_settings_stays_cased(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nGene\ngene\n")
    (tmp_path / "added_tokens.json").write_text('{"p53": 7}')
    assert read(tmp_path).encode("Gene gene p53") == [5, 6, 7]
    own = read(tmp_path).vocabulary
    assert replaced_vocabulary(own, str(tmp_path / "vocab.txt")) is own
    assert make_tokenizer(own, lower_case=True).encode("Gene") == [6]
    # The model has no row for it.
    assert read(tmp_path, vocab_size=7).encode("p53") == [1]


def test_what_would_give_other_ids_is_refused(tmp_path):
    roberta = read_vocab_file(str(HERE / "roberta" / "tokenizer.json"))
    with pytest.raises(BertError, match="fixes the model's casing"):
        make_tokenizer(roberta, lower_case=True)
    with pytest.raises(BertError, match="no space between words"):
        make_tokenizer(roberta, lower_case=False).encode("a" * (library.MAX_PART_CHARACTERS + 1))
    with pytest.raises(BertError, match="another kind of tokenizer"):
        replaced_vocabulary(roberta, str(HERE / "bert" / "vocab.txt"))


@pytest.mark.parametrize(
    ("name", "file", "keys", "message"),
    [
        ("bert", "tokenizer_config.json", {"word_tokenizer_type": "mecab"}, "mecab"),
        ("roberta", "tokenizer_config.json", {"tokenizer_class": "FSMTTokenizer"}, "FSMT"),
        ("xlm", "tokenizer_config.json", {"additional_special_tokens": ["<e>"]}, "added token"),
        ("bert", "tokenizer_config.json", {"tokenizer_class": "KoBertTokenizer"}, "KoBert"),
        ("bert", "tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "Japan"),
        ("bert", "tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["a.Own", None]}}, "Own"),
        ("roberta", "tokenizer.json", {"added_tokens": [3]}, "not as transformers writes"),
        ("roberta, bare", "vocab.json", {"a": 10**9}, "do not count up"),
        ("modernbert", "tokenizer.json", {"normalizer": {"type": "X"}}, "not a usable tokenizer"),
        ("modernbert", "tokenizer.json", {"pre_tokenizer": None}, "only kinds"),
    ],
)
def test_faulty_files_are_refused(tmp_path, name, file, keys, message):
    change(build(name, tmp_path) / file, **keys)
    with pytest.raises(BertError, match=message):
        read(tmp_path, vocab_size=401 if name == "xlm" else 400)


def test_sentencepieces_in_a_vocab_txt_are_refused(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\n▁the\n▁fox\nes\n")
    with pytest.raises(BertError, match="holds SentencePiece's pieces"):
        read_tokenizer(str(tmp_path), None)


def test_too_few_merges_get_a_warning(tmp_path, caplog):
    read(build("roberta, bare", tmp_path))
    assert not caplog.text
    (tmp_path / "merges.txt").write_text("")
    read(tmp_path)
    assert "0 merges for 399 pieces" in caplog.text


def test_a_sentencepiece_file_that_is_cut_short_is_refused(tmp_path):
    path = build("deberta-v2", tmp_path) / "spm.model"
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(BertError, match="spm.model is not a whole"):
        read(tmp_path)
