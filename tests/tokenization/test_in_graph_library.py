import json
import random

import pytest
import tensorflow as tf

from official_bert.export.sequences import in_graph
from official_bert.tokenization import in_graph_library
from official_bert.tokenization.in_graph import valid_utf8
from official_bert.tokenization.in_graph_library import MAX_WORD_LENGTH, InGraphLibraryTokenizer
from official_bert.tokenization.in_graph_text import Inexact
from official_bert.tokenization.library import make_tokenizer
from official_bert.tokenization.pipeline import Pipeline
from official_bert.tokenization.tokenizer_files import read_tokenizer
from tests.export_support.tokenizer_agreement import disagreements, hard_texts
from tests.fixtures.tokenizers import cases
from tests.support import DATA, hub_file, needs_shared

# One for each distinct set of rules.
CASES = [
    *("roberta", "roberta, spaced", "roberta, markers", "modernbert", "xlm-roberta", "albert"),
    *("deberta-v2, uncased", "big_bird", "xlnet", "mpnet", "bert, added_tokens_decoder"),
    *("bert, accents kept", "bert, ideographs joined"),
]


def tokenizer_in(folder, change=None):
    """`change` edits the content of its tokenizer.json."""
    pipeline = read_tokenizer(str(folder), None)[0]
    if change:
        change(definition := json.loads(pipeline.definition))
        pipeline = Pipeline.of(definition, pipeline.roles, pipeline.path)
    return make_tokenizer(pipeline, pipeline.lower_case)


def assert_agrees(tokenizer, texts):
    twin = InGraphLibraryTokenizer(tokenizer)
    for as_words in (False, True):
        assert disagreements(tokenizer, twin, texts, as_words) == []
    return twin


@pytest.mark.parametrize("name", CASES)
def test_ids_offsets_and_words_are_pythons(name, tmp_path):
    assert_agrees(tokenizer_in(cases.build(name, tmp_path)), [*cases.TEXTS, *hard_texts(400)])


@pytest.mark.parametrize("scheme", ["first", "never"])
def test_other_options_of_sentencepiece(scheme, tmp_path):
    def change(definition):
        metaspace = {"replacement": "▁", "prepend_scheme": scheme, "split": scheme == "first"}
        definition["pre_tokenizer"] = {"type": "Metaspace", **metaspace}
        runs = {"type": "Replace", "pattern": {"Regex": r"\s{2,}|[\n\r\t]"}, "content": " "}
        strip = {"type": "Strip", "strip_left": scheme != "first", "strip_right": scheme == "first"}
        steps = [runs, {"type": "NFKC"}, strip]
        definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
        for piece in definition["model"]["vocab"]:  # sums of these are rounded
            piece[1] /= 3
        first, options = len(definition["model"]["vocab"]), ("single_word", "lstrip", "rstrip")
        for index, (content, option) in enumerate(
            zip(("Covid", "[E1]", "<e2>"), options, strict=True)
        ):
            flags = {name: name == option for name in (*options, "special")}
            token = {"id": first + index, "content": content, "normalized": index == 0, **flags}
            definition["added_tokens"].append(token)

    assert_agrees(tokenizer_in(cases.build("albert", tmp_path), change), hard_texts(400))


def test_merges_in_any_order(tmp_path):
    """A later merge then makes a part of an earlier one."""

    def change(definition):
        vocab = definition["model"]["vocab"]
        for old, new in zip(
            sorted(vocab, key=vocab.get)[-5:-1], ("#~", "#~#", "~~", "~~~"), strict=True
        ):
            vocab[new] = vocab.pop(old)
        definition["model"]["merges"] = [["#~", "#"], ["~~", "~"], ["#", "~"], ["~", "~"]]

    draw = random.Random(0)
    texts = ["".join(draw.choices("#~", k=draw.randint(0, 12))) for _ in range(100)]
    assert_agrees(tokenizer_in(cases.build("roberta", tmp_path), change), texts)


@pytest.mark.parametrize(("name", "unit"), [("roberta", "bytes"), ("albert", "characters")])
def test_awkward_batches(name, unit, tmp_path, monkeypatch):
    def with_runs(definition):
        if name == "albert":
            definition["model"]["vocab"][-2:] = [["~", -5.0], ["~~", -6.0]]

    tokenizer = tokenizer_in(cases.build(name, tmp_path), with_runs)
    twin = assert_agrees(tokenizer, ["", " ", "~" * 101, "東京" * 200])
    assert disagreements(tokenizer, twin, []) == []
    broken = tf.constant([b"a \xff b\xe2\x82", b"\xed\xa0\x80c"])
    repaired = [text.decode() for text in valid_utf8(broken).numpy()]
    assert disagreements(tokenizer, lambda *_: twin(broken), repaired) == []
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"word of over 10,000 {unit}"):
        twin(tf.constant(["~" * (MAX_WORD_LENGTH + 2)]))
    monkeypatch.setattr(in_graph_library, "MAX_NORMALIZED_CHARACTERS", 20)
    with pytest.raises(tf.errors.InvalidArgumentError, match="over 20 characters"):
        twin(tf.constant(["a " * 20]))


@pytest.mark.parametrize(
    ("part", "changes", "reason"),
    [
        ("normalizer", {"type": "Replace", "pattern": {"Regex": "a|b"}, "content": ""}, "pattern"),
        ("normalizer", {"type": "Prepend", "prepend": "▁"}, "normalizer Prepend"),
        ("pre_tokenizer", {"type": "Whitespace"}, "pre-tokenizer Whitespace"),
        ("model", {"ignore_merges": True}, "ignore_merges"),
    ],
)
def test_a_rule_with_no_form_in_the_graph_is_named(part, changes, reason, tmp_path):
    def change(definition):
        definition[part] = {**definition[part], **changes} if part == "model" else changes

    with pytest.raises(Inexact, match=reason):
        in_graph(tokenizer_in(cases.build("roberta", tmp_path), change))


def test_a_library_with_other_rules_is_noticed(tmp_path, monkeypatch):
    tokenizer = tokenizer_in(cases.build("roberta", tmp_path))
    encode = tokenizer.encode_with_offsets
    monkeypatch.setattr(tokenizer, "encode_with_offsets", lambda text: encode(text.lower()))
    with pytest.raises(Inexact, match="trial text"):
        in_graph(tokenizer)


@needs_shared
@pytest.mark.slow
def test_albert_on_real_text_in_four_languages():
    """Only a published tokenizer has SentencePiece's whole table of replacements."""
    for name in ("config.json", "tokenizer.json"):
        path = hub_file("albert/albert-base-v2", name)
    contexts = [
        article["paragraphs"][0]["context"]
        for file in sorted((DATA / "xquad").glob("*.json"))
        for article in json.loads(file.read_text())["data"]
    ]
    assert len(contexts) > 190
    texts = [*contexts, *(f"a{text}" for text in hard_texts(400))]
    tokenizer = tokenizer_in(str(path).removesuffix("tokenizer.json"))
    assert disagreements(tokenizer, InGraphLibraryTokenizer(tokenizer), texts) == []
