import concurrent.futures
import functools
import json
import random
import sys

import numpy as np
import pytest
import tensorflow as tf

import official_bert
from official_bert.export.serving import WARMUP_FILE
from official_bert.export.signatures import MAX_TEXT_BYTES
from tests.export_support import portability
from tests.export_support.batching import assert_batching_changes_nothing, ids_request
from tests.export_support.models import exported, model, saved_models
from tests.export_support.session_loader import ServerError, Session
from tests.support import MINI_BERT, REFERENCE, needs_shared, refusal, run

WORDS = [
    "the",
    "people",
    "City,",
    "was",
    "não",
    "founded",
    "in",
    "1850.",
    "中文",
    "unheard-of",
    "\n",
]
INPUTS = {
    "classifier": ("text", "text_b"),
    "regressor": ("text",),
    "doubter": ("question", "context"),
}
every_task = pytest.mark.parametrize("name", INPUTS)


@functools.cache
def served(name):
    return Session(exported(name, "serving") / "1")


def texts(count, longest, seed):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(0, longest))) for _ in range(count)]


def request(name, count):
    return {key: texts(count, 8 + 40 * seed, seed) for seed, key in enumerate(INPUTS[name])}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        if value.dtype == np.float32:
            np.testing.assert_allclose(found[key], value, atol=1e-5)
        else:
            assert found[key].tolist() == value.tolist()


def test_a_classifier_truncates_and_answers_as_in_python():
    first, second = texts(200, 20, 0), texts(200, 20, 1)  # more rows than the model takes at once
    assert "" in first and "" in second
    expected = official_bert.load(model("classifier"))(first, second)
    found = served("classifier")(text=first, text_b=second)
    assert found["label"].tolist() == [each["label"] for each in expected]
    probabilities = [list(each["probabilities"].values()) for each in expected]
    np.testing.assert_allclose(found["probabilities"], probabilities, atol=1e-5)


def test_a_regressor_scores_as_in_python():
    expected = official_bert.load(model("regressor"))(some := texts(30, 120, 0))
    np.testing.assert_allclose(served("regressor")(text=some)["score"], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["answerer", "doubter"])
def test_answers_over_many_windows_are_those_of_python(name):
    inputs = request("doubter", 60)
    expected, found = official_bert.load(model(name))(**inputs), served(name)(**inputs)
    for key in ("answer", "start", "end"):
        assert found[key].tolist() == [each[key] for each in expected]
    np.testing.assert_allclose(found["score"], [each["score"] for each in expected], atol=1e-5)
    assert found["start"].max() > 100
    if name == "doubter":
        assert 10 < found["answer"].tolist().count("") < 50


@every_task
def test_results_depend_on_neither_batch_mates_nor_threads(name):
    session, inputs = served(name), request(name, 16)
    together = session(**inputs)

    def alone(row):
        return session(**{key: values[row : row + 1] for key, values in inputs.items()})

    one_thread = list(map(alone, range(16)))
    assert_same({key: np.concatenate([r[key] for r in one_thread]) for key in together}, together)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for found, expected in zip(pool.map(alone, [*range(16)] * 4), one_thread * 4, strict=True):
            np.testing.assert_equal(found, expected)


@every_task
def test_awkward_requests_are_answered(name):
    def ask(*values):
        return served(name)(**dict.fromkeys(INPUTS[name], list(values)))

    assert all(len(output) == 0 for output in ask().values())
    assert_same(ask(" \u200b\0"), ask(""))
    assert_same(ask(b"the \xff city\xe2\x82"), ask("the \ufffd city\ufffd"))
    long_word, short_word = ask("x" * (1 << 20)), ask("x" * 201)  # each is one [UNK]
    key = "probabilities" if name == "classifier" else "score"
    np.testing.assert_allclose(long_word[key], short_word[key], atol=1e-5)
    with pytest.raises(ServerError, match="over 8 MiB of text"):
        ask("x" * MAX_TEXT_BYTES, "x")


def test_inputs_of_different_lengths_are_refused():
    with pytest.raises(ServerError, match="must have the same shape"):
        served("classifier")(text=["a"], text_b=["a", "b"])


def ids_of(*rows):
    ids = np.array(rows)
    return {"input_word_ids": ids, "input_mask": ids * 0 + 1, "input_type_ids": ids * 0}


def test_ids_give_what_their_text_gives():
    tokenizer = official_bert.load(model("regressor")).tokenizer
    inputs = ids_of([tokenizer.cls_id, *tokenizer.encode("the city"), tokenizer.sep_id, 0])
    inputs["input_mask"][0, -1] = 0
    assert_same(served("regressor")("ids", **inputs), served("regressor")(text=["the city"]))


@every_task
def test_the_servers_own_padding_changes_no_result(name):
    tokenizer = official_bert.load(model(name)).tokenizer
    groups = ["the"], ["the city was founded in 1850.", ""], ["the people", "the"]
    requests = [ids_request(tokenizer, texts) for texts in groups]
    assert_batching_changes_nothing(functools.partial(served(name), "ids"), requests)


def test_an_answerer_gives_logits_for_ids():
    found = served("doubter")("ids", **ids_of([1, 2, 3], [4, 5, 6]))
    assert {key: value.shape for key, value in found.items()} == {
        "start_logits": (2, 3),
        "end_logits": (2, 3),
    }


@pytest.mark.parametrize(
    ("row", "message"),
    [([1500], "input_word_ids must be from 0 to 1499"), ([], "1 to 160"), ([1] * 161, "1 to 160")],
)
def test_ids_that_do_not_fit_the_model_are_refused(row, message):
    with pytest.raises(ServerError, match=message):
        served("regressor")("ids", **ids_of(row))


def test_each_signature_has_a_warmup_request():
    """`make check-serving` parses them with the server's own classes, and replays them."""
    path = exported("classifier", "serving") / "1" / "assets.extra" / WARMUP_FILE
    default, text, ids = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    assert b"serving_default" in default and b"text_b" in default and b"input_mask" in ids
    assert b"serving_default" not in text and b"text_b" in text


def test_an_export_holds_the_weights_once():
    def size(folder, pattern):
        return sum(path.stat().st_size for path in folder.rglob(pattern))

    stored = size(model("classifier"), "*.data-*")
    assert stored <= size(exported("classifier", "serving"), "*.data-*") < 1.05 * stored


def test_only_allowed_ops_are_used():
    for folder in saved_models():
        assert portability.ops_in(folder) - portability.ALLOWED_OPS == set()
        assert b"_XlaMustCompile" not in (folder / "saved_model.pb").read_bytes()


def test_every_saved_model_runs_without_this_package():
    assert portability.compare_in_fresh_process(sys.executable, saved_models()) == 24


def test_a_model_without_a_head_cannot_be_served(tmp_path):
    flags = {"init_checkpoint": MINI_BERT, "export_dir": tmp_path / "out"}
    assert "--format=hub" in refusal("export_model", format="serving", **flags)
    assert not (tmp_path / "out").exists()


def export_2018(tmp_path, name, **flags):
    flags |= {"vocab_file": MINI_BERT / "vocab.txt", "export_dir": tmp_path, "format": "serving"}
    config, checkpoint = MINI_BERT / "bert_config.json", REFERENCE / name / "trained"
    run("export_model", init_checkpoint=checkpoint, bert_config_file=config, **flags)
    return Session(tmp_path / "1")


@needs_shared
def test_a_2018_classifier_serves_the_recorded_probabilities(tmp_path):
    session = export_2018(tmp_path, "classifier", task_name="mrpc", max_seq_length=96)
    lines = (REFERENCE / "classifier/data/test.tsv").read_text().splitlines()[1:]
    first, second = zip(*(line.split("\t")[3:5] for line in lines), strict=True)
    expected = np.loadtxt(REFERENCE / "classifier/expected/test_results.tsv")
    found = session(text=first, text_b=second)["probabilities"]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@needs_shared
def test_a_2018_answerer_serves_the_recorded_answers(tmp_path):
    windows = {"max_seq_length": 128, "doc_stride": 48, "max_query_length": 24}
    session = export_2018(tmp_path, "squad_v1", **windows)
    expected = json.loads((REFERENCE / "squad_v1/expected/predictions.json").read_text())
    for article in json.loads((REFERENCE / "squad_v1/dev.json").read_text())["data"]:
        for paragraph in article["paragraphs"]:
            for asked in paragraph["qas"]:
                found = session(question=[asked["question"]], context=[paragraph["context"]])
                assert found["answer"][0].split() == expected.pop(asked["id"]).split()
    assert not expected
