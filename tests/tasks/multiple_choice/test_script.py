import numpy as np
import pytest
import scipy.special

import official_bert
from official_bert import BertError
from official_bert.tasks.multiple_choice.data import Question, encode_questions
from tests.export_support.session_loader import ServerError
from tests.support import read_results, refusal
from tests.task_support import (
    PEERS,
    RECORDED,
    read_predictions,
    write_json_lines,
)
from tests.tasks.multiple_choice.sample import DEV, MultipleChoice
from tests.tasks.sample import assert_xla_changes_nothing


@pytest.fixture
def sample(trained):
    return trained(MultipleChoice)


def test_a_step_counts_questions_and_mistakes_are_escaped(sample):
    assert read_results(sample.output_dir)["global_step"] == 160 / 16 * 10
    assert "&lt;b&gt;" in (sample.output_dir / "report.html").read_text()


def test_each_question_gets_a_line_with_a_probability_for_each_choice(sample):
    written = read_predictions(sample.output_dir)
    assert [row["line"] for row in written] == list(range(1, 42))
    for question, row in zip(sample.test, written, strict=True):
        assert len(row["probabilities"]) == len(question["choices"])
        assert row["choice"] == question["choices"][row["label"]]
        assert (row["choices"], row["label_2"]) == (question["choices"], question.get("label"))


def test_a_question_is_answered_alone_as_in_a_list(sample):
    alone = sample.model(DEV[0]["context"], DEV[0]["choices"])
    listed = sample.loaded(sample.model)[0]
    assert alone["probabilities"] == pytest.approx(listed["probabilities"], abs=1e-5)


def test_the_server_refuses_too_few_rows_of_choices(sample):
    with pytest.raises(ServerError, match="a row of strings for each context"):
        sample.session(context=["a", "b"], choices=[["c", "d"]])


def test_xla_changes_nothing(sample):
    results = assert_xla_changes_nothing(sample, "bert/pooler/dense/kernel")
    for compiled, split in zip(*results, strict=True):
        assert split["probabilities"] == pytest.approx(compiled["probabilities"], abs=1e-4)


@pytest.mark.parametrize(
    ("context", "choices"),
    [("a", "bc"), ("a", ["b"]), (["a"], ["b", "c"]), (["a", "b"], [["b", "c"]]), ("a", None)],
)
def test_the_api_refuses_other_shapes(context, choices):
    model = official_bert.load(PEERS / "chooser")
    with pytest.raises(BertError, match="list"):
        model(context, choices)


def test_a_transformers_head_gives_the_same_logits():
    model = official_bert.load(PEERS / "chooser")
    examples, _ = encode_questions(model.tokenizer, [Question("b a", RECORDED["texts"])], 16)
    np.testing.assert_allclose(
        model._predictor(examples)["logits"][0], RECORDED["chooser"], atol=1e-5
    )
    expected = scipy.special.softmax(RECORDED["chooser"])
    assert model("b a", RECORDED["texts"])["probabilities"] == pytest.approx(expected, abs=1e-5)


def test_a_model_without_the_head_is_refused(tmp_path):
    dev = write_json_lines(tmp_path / "dev.jsonl", DEV)
    flags = {"eval_file": dev, "output_dir": tmp_path, "max_seq_length": 16}
    assert "no trained head" in refusal(
        "run_swag", "--do_eval", init_checkpoint=PEERS / "tagger", **flags
    )
