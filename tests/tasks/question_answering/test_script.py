import json
import re

import numpy as np
import pytest

from tests.samples import MINI, WORDS, marked_questions, question, write_squad
from tests.support import FIXTURES, MINI_BERT, read_records, read_results, refusal, run, untraced
from tests.task_support import read_predictions, write_json_lines
from tests.tasks.question_answering.sample import WINDOWS, QuestionAnswering

TRAIN = {"init_checkpoint": MINI_BERT, "do_train": True, "train_batch_size": 8, **WINDOWS}


@pytest.fixture
def folder(trained):
    return trained(QuestionAnswering).output_dir


def predict(model, folder, paragraphs, **flags):
    path = write_squad(folder / "ask.json", paragraphs)
    output = folder / "answers"
    run(
        "run_squad",
        "--do_predict",
        init_checkpoint=model,
        predict_file=path,
        output_dir=output,
        **flags,
    )
    return [json.loads((output / f"{n}predictions.json").read_text()) for n in ("", "nbest_")]


def test_the_best_threshold_is_reported(folder):
    results = read_results(folder)
    assert results["best_f1"] >= results["f1"] and "best_f1_threshold" in results
    assert "no answer" in (folder / "report.html").read_text()


def test_a_question_is_answered_alone_as_in_a_list(trained):
    sample = trained(QuestionAnswering)
    contexts = sample.asked["context"]
    answers = sample.model("what", contexts)
    assert answers == sample.loaded(sample.model)
    assert sample.model.answer("what", contexts[0]) == pytest.approx(answers[0], abs=1e-4)


def test_an_eval_file_is_scored_while_another_file_is_answered(folder, tmp_path):
    flags = {"init_checkpoint": folder, "eval_file": folder.parent / "dev.json"}
    run("run_squad", "--do_eval", **flags, output_dir=tmp_path)
    assert read_results(tmp_path) == read_results(folder) | {"global_step": 0}
    assert not (tmp_path / "predictions.json").exists()

    asked = write_squad(tmp_path / "ask.json", marked_questions(3, 2))
    run("run_squad", "--do_eval", "--do_predict", **flags, predict_file=asked, output_dir=tmp_path)
    assert read_results(tmp_path)["questions"] == 25
    assert len(json.loads((tmp_path / "predictions.json").read_text())) == 3


def test_answers_are_slices_whatever_the_context(folder, tmp_path):
    contexts = {
        "spaces": f"{WORDS[3]}  \n {WORDS[0].upper()}\t{WORDS[4]}",
        "no spaces": f"中文{WORDS[0]}中文",
        "unknown": "ᚠᚢ ᚦᚨ",
        "long": " ".join(WORDS[5:] * 3 + [WORDS[0]] + WORDS[5:15]),
        "empty": "",
    }
    paragraphs = [question(key, context) for key, context in contexts.items()]
    answers, n_best = predict(folder, tmp_path, paragraphs, null_score_diff_threshold=100)
    assert answers["spaces"] == WORDS[0].upper() and answers["long"] == WORDS[0]
    assert answers["empty"] == "" and answers["unknown"] in ("ᚠᚢ", "ᚦᚨ", "ᚠᚢ ᚦᚨ")
    for key, context in contexts.items():
        assert all(c["text"] == context[c["start"] : c["end"]] for c in n_best[key])
        assert sum(c["probability"] for c in n_best[key]) == pytest.approx(1)


def test_an_ensemble_averages_logits(folder, tmp_path):
    other = tmp_path / "other"
    flags = {**TRAIN, "init_checkpoint": folder, "learning_rate": 2e-3, "num_train_epochs": 1}
    run("run_squad", **flags, train_file=folder.parent / "train.json", output_dir=other)

    def start_logit(model, **flags):
        best = predict(model, tmp_path, marked_questions(1), **flags)[1]["q0"]
        return next(each["start_logit"] for each in best if each["text"] == WORDS[0])

    alone = [start_logit(folder), start_logit(other)]
    assert abs(alone[0] - alone[1]) > 0.01
    assert start_logit(folder, ensemble_checkpoints=other) == pytest.approx(
        np.mean(alone), abs=1e-4
    )


@pytest.mark.slow
def test_steps_are_counted_from_windows_and_offsets_are_repaired(tmp_path):
    paragraphs = marked_questions(4, length=80)
    paragraphs[0]["qas"][0]["answers"][0]["answer_start"] += 3
    paragraphs[1]["qas"][0]["answers"] *= 2
    paragraphs[2]["qas"][0]["answers"][0]["text"] = "nowhere"
    path = write_squad(tmp_path / "train.json", paragraphs)
    result = run("run_squad", **TRAIN, train_file=path, num_train_epochs=2, output_dir=tmp_path)
    assert "repaired 1 " in result.err and "dropped 1 " in result.err and "q2" in result.err
    records = read_records(tmp_path / "train.tf_record")
    assert len(records) > 20 and (tmp_path / f"model.ckpt-{len(records) // 4}.index").exists()
    answers = {r["input_ids"][r["start_positions"][0]] for r in records if r["start_positions"][0]}
    assert answers == {MINI.vocabulary.ids[WORDS[0]]}


@pytest.mark.parametrize(
    ("paragraphs", "message"),
    [
        (
            [question("q7", "text", is_impossible=True)],
            "q7 has no answer.*--version_2_with_negative",
        ),
        ([question("q7", "text", "text")] * 2, "q7: the id is used twice"),
        ([{"qas": []}], "paragraph 1 has no 'context'"),
        ([question("q7", "text", "text", text=None)], "q7: 'question' cannot be None"),
        ([], "has no questions"),
    ],
)
def test_bad_questions_are_refused_before_anything_is_written(tmp_path, paragraphs, message):
    path = write_squad(tmp_path / "bad.json", paragraphs)
    error = refusal("run_squad", **TRAIN, train_file=path, output_dir=tmp_path / "out")
    assert re.search(f"bad.json.*{message}", error)
    assert not (tmp_path / "out").exists()


def test_a_model_without_a_span_head_does_not_predict(tmp_path):
    flags = {**WINDOWS, "predict_file": write_squad(tmp_path / "q.json", marked_questions(1))}
    error = refusal(
        "run_squad", "--do_predict", init_checkpoint=MINI_BERT, output_dir=tmp_path, **flags
    )
    assert "no trained head" in error


def test_held_out_questions_are_scored_again_later(folder, tmp_path):
    flags = {"train_file": write_squad(tmp_path / "a.json", marked_questions(10, length=10))}
    flags |= {**TRAIN, "init_checkpoint": folder, "num_train_epochs": 1}
    with untraced():
        run("run_squad", "--do_eval", **flags, held_out_fraction=0.2, output_dir=tmp_path)
        first = read_results(tmp_path)
        run("run_squad", "--do_eval", encoding="utf-16", output_dir=tmp_path)
    assert read_results(tmp_path) == first and first["questions"] == 2


def test_a_lone_surrogate_is_answered_and_logged(folder, tmp_path):
    flags = {"init_checkpoint": folder, "predict_file": FIXTURES / "cases/lone_surrogate.json"}
    result = run("run_squad", "--do_predict", "--verbose_logging", **flags, output_dir=tmp_path)
    assert b"Who" in (result.out + result.err).encode() and "\x1b" not in result.out + result.err
    assert list(json.loads((tmp_path / "predictions.json").read_text())) == ["\ud83d\x1b[31m"]


def test_a_tables_other_columns_are_kept(folder, tmp_path):
    row = {"question": "what", "context": f"{WORDS[6]} {WORDS[0]}", "score": 7}
    flags = {"init_checkpoint": folder, "predict_file": write_json_lines(tmp_path / "a", [row])}
    run("run_squad", "--do_predict", **flags, null_score_diff_threshold=100, output_dir=tmp_path)
    (found,) = read_predictions(tmp_path)
    assert (found["prediction"], found["context"], found["score_2"]) == (
        WORDS[0],
        row["context"],
        7,
    )
    assert json.loads((tmp_path / "predictions.json").read_text()) == {"1": WORDS[0]}
