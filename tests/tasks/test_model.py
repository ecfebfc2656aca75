"""`official_bert.load`. Each task's own tests compare it with that task's script."""

import functools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import official_bert
from official_bert import BertError
from official_bert.checkpoints.formats.bundle import write_bundle
from official_bert.checkpoints.source import open_model
from official_bert.export.settings import FORMATS
from tests.samples import WORDS
from tests.support import FIXTURES, MINI_BERT, refusal

STORED = FIXTURES / "formats" / "every_task"
# A model of each task, and how to ask it about a text.
QUESTIONS = {
    "classification": lambda model, text: model(text, "hen"),
    "regression": lambda model, text: model(text),
    "question_answering": lambda model, text: model("Who?", text),
    "tagging": lambda model, text: model(text),
    "multiple_choice": lambda model, text: model(text, ["fox", "hen"]),
    "summarization": lambda model, text: model(text),
    "pretraining": lambda model, text: model(text + " [MASK]" if type(text) is str else text),
    "electra": lambda model, text: model.embed(text),
}
every_task = pytest.mark.parametrize("name", QUESTIONS)


@functools.cache
def stored(name):
    return official_bert.load(STORED / name)


@pytest.fixture(scope="module")
def pretrained():
    return official_bert.load(MINI_BERT, max_seq_length=16)


@pytest.fixture(scope="module")
def classifier():
    return official_bert.load(FIXTURES / "transformers" / "classifier")


def test_a_string_gives_one_result_and_a_list_gives_a_list(classifier):
    texts = ["a b", "", "c d e f g h i j k l m n o p q r s t u", "a b"]
    results = classifier(texts)
    assert classifier.labels == list(results[0]["probabilities"])
    for text, result in zip(texts, results, strict=True):
        alone = classifier.classify(text)
        assert alone["probabilities"] == pytest.approx(result["probabilities"], abs=1e-6)
        assert alone["label"] == max(alone["probabilities"], key=alone["probabilities"].get)
    assert classifier([]) == []
    assert len(classifier(iter(["a"] * 1100))) == 1100
    assert classifier("a", ["b", "c"]) == classifier(["a", "a"], ["b", "c"])


def test_threads_get_the_results_of_one():
    model, texts = official_bert.load(MINI_BERT), [" ".join(WORDS[:n]) for n in range(1, 25)]
    with ThreadPoolExecutor(8) as pool:
        vectors = list(pool.map(model.embed, texts))
    np.testing.assert_allclose(vectors, model.embed(texts), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None,), "text is a NoneType"),
        ((b"a",), "text is a bytes"),
        ((["a", float("nan")],), r"text\[1\] is nan"),
        ((["a"], ["b", "c"]), "text has 1 and text_b has 2"),
    ],
)
def test_what_is_not_text_is_refused(classifier, arguments, message):
    with pytest.raises(BertError, match=message):
        classifier(*arguments)


def test_a_typed_mask_is_the_mask_token_in_a_query_only(pretrained):
    first, second = pretrained("the [MASK] of[MASK].", top_k=3)
    assert list(first["probabilities"])[0] == first["token"] and len(first["probabilities"]) == 3
    assert first != second
    assert "[MASK]" not in pretrained.tokenizer.tokenize("the [MASK]")
    with pytest.raises(BertError, match=r"no \[MASK\]"):
        pretrained("no mask")


def test_a_mask_beyond_the_length_is_filled_from_the_text_around_it(pretrained):
    near = " ".join(WORDS[:13]) + " [MASK]"
    (far,), (expected,) = pretrained([" ".join(WORDS) + " " + near, near])
    assert far["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-6)


def test_a_vector_is_the_mean_over_tokens(pretrained):
    tokenizer = pretrained.tokenizer
    ids = [tokenizer.cls_id, *tokenizer.encode("the first year"), tokenizer.sep_id]
    states = pretrained.encoder({"input_word_ids": np.array([ids])})["sequence_output"]
    vectors = pretrained.embed(["the first year", " ".join(WORDS)])
    np.testing.assert_allclose(vectors[0], np.mean(states[0], axis=0), atol=1e-5)
    assert pretrained.embed([]).shape == (0, 32) and pretrained.embed("").shape == (32,)


@every_task
@pytest.mark.parametrize("table", [pd.DataFrame({"a": ["x"], "b": ["y"]}), {"a": "x", "b": "y"}])
def test_the_names_of_a_table_are_never_taken_for_texts(name, table):
    with pytest.raises(BertError, match="is a (table|dict)"):
        QUESTIONS[name](stored(name), table)
    if name == "multiple_choice":
        with pytest.raises(BertError, match="is a (table|dict)"):
            stored(name)("Which?", table)


@every_task
def test_text_that_the_vocabulary_lacks_gets_one_warning(name, caplog, eager_steps):
    model = official_bert.load(STORED / name)
    for _ in range(2):
        QUESTIONS[name](model, "水壶质量很棒" * 3)
    assert caplog.text.count("%) are [UNK]") == caplog.text.count("multilingual model") == 1


def test_the_warning_gives_the_share_of_unknown_pieces(caplog, eager_steps):
    official_bert.load(MINI_BERT).embed(["\U0001f375 " * 19 + "the"] * 6)
    assert "114 of 120 pieces (95%) are [UNK]" in caplog.text


def diverged(tmp_path, name, changed="bert/", value=1e30):
    """As one step at a huge rate leaves a model: every weight is finite, but no output is."""
    weights = open_model(folder := shutil.copytree(STORED / name, tmp_path / name)).weights
    tensors = {name: weights.read(name) for name in weights.shapes}
    for name in tensors:
        if name.startswith(changed):
            tensors[name] = np.float32(np.where(tensors[name] < 0, -value, value))
    write_bundle(weights.path, tensors)
    return folder


@every_task
def test_outputs_that_are_not_finite_are_an_error(name, tmp_path, eager_steps):
    model = official_bert.load(diverged(tmp_path, name))
    with pytest.raises(BertError, match="not finite"):
        QUESTIONS[name](model, "The fox hides boats.")
    with pytest.raises(BertError, match="not finite"):
        model.attention("The fox hides boats.") if name == "pretraining" else model.embed("fox")


def test_a_diverged_model_gets_no_scores(tmp_path, eager_steps):
    rows = [{"text": "fox", "label": 1.0}, {"text": "hen", "label": 2.5}]
    with pytest.raises(BertError, match="not finite"):
        official_bert.evaluate(diverged(tmp_path, "regression"), rows)


@pytest.mark.parametrize(
    ("format", "weights"), [*((name, ()) for name in FORMATS), ("tf1", ("output_bias", np.nan))]
)
def test_a_diverged_model_is_not_exported(tmp_path, format, weights):
    flags = {"init_checkpoint": diverged(tmp_path, "regression", *weights), "format": format}
    assert "not finite" in refusal("export_model", export_dir=tmp_path / "out", **flags)
    assert not (tmp_path / "out").exists()


def test_a_forked_child_is_told_to_spawn(pretrained, monkeypatch):
    child = os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child)
    calls = pretrained, pretrained.embed, pretrained.attention, official_bert.load
    for call in (*calls, lambda text: official_bert.predict(pretrained, [text])):
        with pytest.raises(BertError, match="forked.*spawn"):
            call("the [MASK]")
