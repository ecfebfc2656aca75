import pytest

import official_bert
from tests.support import MINI_BERT, refusal
from tests.task_support import (
    read_predictions,
    write_json_lines,
)
from tests.tasks.sample import assert_xla_changes_nothing
from tests.tasks.summarization.sample import DEV, Summarization


@pytest.fixture
def sample(trained):
    return trained(Summarization)


def test_the_report_has_the_oracles_scores(sample):
    assert "oracle_rougeL" in (sample.output_dir / "report.html").read_text()


def test_each_article_gets_a_line_with_as_many_sentences_as_in_training(sample):
    rows = read_predictions(sample.output_dir)
    assert [row["line"] for row in rows] == list(range(1, len(sample.test) + 1))
    assert all(
        list(row) == ["line", "summary", "sentences", "scores", "id", "article"] for row in rows
    )
    assert [row["id"] for row in rows] == list(range(len(rows)))
    assert all(len(row["sentences"]) == 2 for row in rows[: len(DEV)])


def test_a_call_may_ask_for_any_number_of_sentences(sample):
    model = sample.model
    assert model(DEV[0]["article"], num_sentences=99)["summary"] == DEV[0]["article"]
    assert model("") == {"summary": "", "sentences": [], "scores": []}
    with pytest.raises(official_bert.BertError, match="num_sentences"):
        model("a", num_sentences=0)


def test_xla_changes_nothing(sample):
    results = assert_xla_changes_nothing(sample, "bert/embeddings/token_type_embeddings")
    for compiled, split in zip(*results, strict=True):
        assert split["scores"] == pytest.approx(compiled["scores"], abs=1e-4)


def test_faults_are_named(tmp_path):
    flags = {"init_checkpoint": MINI_BERT, "output_dir": tmp_path / "m", "max_seq_length": 40}
    path = write_json_lines(tmp_path / "a.jsonl", [DEV[0], {"article": "Hi.", "highlights": " "}])
    message = refusal("run_summarizer", "--do_train", train_file=path, **flags)
    assert f"{path}, line 2: the summary is empty" in message
    write_json_lines(path, [{"article": "Hi.", "gist": "Hi."}])
    assert "--label_column" in refusal("run_summarizer", "--do_train", train_file=path, **flags)
    flags |= {"eval_file": path, "label_column": "gist"}
    assert "no trained head" in refusal("run_summarizer", "--do_eval", **flags)
    assert not flags["output_dir"].exists()
