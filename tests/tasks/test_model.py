"""`official_bert.load`. Each task's own tests compare it with that task's script."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import official_bert
from official_bert import BertError
from tests.samples import WORDS
from tests.support import FIXTURES, MINI_BERT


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
