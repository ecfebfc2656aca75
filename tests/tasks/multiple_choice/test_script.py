import random

import numpy as np
import pytest
import scipy.special

import official_bert
from official_bert import BertError
from official_bert.tasks.multiple_choice.data import Question, encode_questions
from tests.export_support.portability import ALLOWED_OPS, ops_in
from tests.export_support.session_loader import ServerError, Session
from tests.samples import WORDS
from tests.support import MINI_BERT, read_results, refusal, run
from tests.task_support import (
    PEERS,
    RECORDED,
    assert_hardware_changes_nothing,
    read_predictions,
    text_of,
    write_json_lines,
)

MARK, *PLAIN = WORDS[:12]


def questions(count, seed):
    """Of two to five choices, the right one has a certain word."""
    draw = random.Random(seed)
    for _ in range(count):
        choices = [draw.choices(PLAIN, k=draw.randint(1, 4)) for _ in range(draw.randint(2, 5))]
        label = draw.randrange(len(choices))
        choices[label][draw.randrange(len(choices[label]))] = MARK
        context = " ".join(draw.choices(PLAIN, k=draw.randint(1, 6)))
        yield {"context": context, "choices": list(map(" ".join, choices)), "label": label}


DEV = list(questions(40, seed=1))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("choices")
    train = write_json_lines(folder / "train.jsonl", questions(160, seed=0))
    mislabelled = {"context": "<b>", "choices": [MARK, PLAIN[0]], "label": 1}
    dev = write_json_lines(folder / "dev.jsonl", [*DEV, mislabelled])
    flags = {"train_file": train, "eval_file": dev, "predict_file": dev, "max_seq_length": 16}
    flags |= {"learning_rate": 3e-3, "train_batch_size": 16, "num_train_epochs": 10}
    places = {"output_dir": folder / "m", "export_dir": folder / "served"}
    steps = ["--do_train", "--do_eval", "--do_predict"]
    run("run_swag", *steps, init_checkpoint=MINI_BERT, **flags, **places)
    return folder


@pytest.fixture(scope="module")
def model(trained):
    return official_bert.load(trained / "m")


def test_it_learns_and_a_step_counts_questions(trained):
    results = read_results(trained / "m")
    assert results["eval_accuracy"] > 0.9
    assert results["global_step"] == 160 / 16 * 10
    assert "&lt;b&gt;" in (trained / "m" / "report.html").read_text()


def test_the_script_and_the_api_agree(trained, model):
    answers = model([q["context"] for q in DEV], [q["choices"] for q in DEV])
    written = read_predictions(trained / "m")
    assert [row["line"] for row in written] == list(range(1, 42))
    for question, answer, row in zip(DEV, answers, written, strict=False):
        assert len(answer["probabilities"]) == len(question["choices"])
        assert row["probabilities"] == pytest.approx(answer["probabilities"], abs=1e-5)
        assert row["choice"] == answer["choice"] == question["choices"][row["label"]]
    alone = model(DEV[0]["context"], DEV[0]["choices"])
    assert alone["probabilities"] == pytest.approx(answers[0]["probabilities"], abs=1e-5)


@pytest.mark.parametrize(
    ("context", "choices"),
    [("a", "bc"), ("a", ["b"]), (["a"], ["b", "c"]), (["a", "b"], [["b", "c"]]), ("a", None)],
)
def test_the_api_refuses_other_shapes(model, context, choices):
    with pytest.raises(BertError, match="list"):
        model(context, choices)


def test_the_server_chooses_alike(trained, model):
    asked = [*DEV[:8], {"context": "the " * 50, "choices": [f"{MARK} " * 30, "\u200b"]}]
    contexts, choices = ([q[name] for q in asked] for name in ("context", "choices"))
    session = Session(trained / "served" / "1")
    served = session(context=contexts, choices=[own + [""] * (5 - len(own)) for own in choices])
    for row, answer in enumerate(model(contexts, choices)):
        assert (served["label"][row], text_of(served["choice"])[row]) == (
            answer["label"],
            answer["choice"],
        )
        padded = (answer["probabilities"] + [0] * 5)[:5]
        assert served["probabilities"][row] == pytest.approx(padded, abs=1e-5)
    assert ops_in(trained / "served" / "1") <= ALLOWED_OPS
    with pytest.raises(ServerError, match="a row of strings for each context"):
        session(context=["a", "b"], choices=[["c", "d"]])


def test_replicas_accumulation_and_xla_change_nothing(trained, tmp_path):
    asked = write_json_lines(tmp_path / "asked.jsonl", DEV[:5])
    flags = {"train_file": trained / "train.jsonl", "predict_file": asked}
    flags |= {"train_batch_size": 7, "num_train_epochs": 0.05, "learning_rate": 5e-4}
    flags |= {"init_checkpoint": MINI_BERT, "max_seq_length": 16}
    results = assert_hardware_changes_nothing(
        "run_swag", tmp_path, "bert/pooler/dense/kernel", **flags
    )
    for plain, spread in zip(*results, strict=True):
        assert spread["probabilities"] == pytest.approx(plain["probabilities"], abs=1e-4)


def test_a_transformers_head_gives_the_same_logits():
    model = official_bert.load(PEERS / "chooser")
    examples, _ = encode_questions(model.tokenizer, [Question("b a", RECORDED["texts"])], 16)
    np.testing.assert_allclose(
        model._predictor(examples)["logits"][0], RECORDED["chooser"], atol=1e-5
    )
    expected = scipy.special.softmax(RECORDED["chooser"])
    assert model("b a", RECORDED["texts"])["probabilities"] == pytest.approx(expected, abs=1e-5)


def test_a_model_without_the_head_is_refused(trained, tmp_path):
    flags = {"eval_file": trained / "dev.jsonl", "output_dir": tmp_path, "max_seq_length": 16}
    assert "no trained head" in refusal(
        "run_swag", "--do_eval", init_checkpoint=PEERS / "tagger", **flags
    )
