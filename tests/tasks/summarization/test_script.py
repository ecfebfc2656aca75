import random

import pytest

import official_bert
from tests.export_support.portability import ALLOWED_OPS, ops_in
from tests.export_support.session_loader import Session
from tests.samples import WORDS
from tests.support import MINI_BERT, read_results, refusal, run
from tests.task_support import (
    assert_hardware_changes_nothing,
    read_predictions,
    text_of,
    write_json_lines,
)


def articles(count, seed):
    """The summary is always the third and the last of six sentences."""
    draw = random.Random(seed)
    for _ in range(count):
        texts = [" ".join(draw.sample(WORDS, 3)).capitalize() + "." for _ in range(6)]
        yield {"article": " ".join(texts), "highlights": [texts[2], texts[5]]}


DEV = list(articles(20, seed=1))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("summaries")
    train = write_json_lines(folder / "train.jsonl", articles(64, seed=0))
    dev = write_json_lines(folder / "dev.jsonl", DEV)
    flags = {"train_file": train, "eval_file": dev, "predict_file": dev, "max_seq_length": 40}
    flags |= {"learning_rate": 3e-3, "train_batch_size": 16, "num_train_epochs": 15}
    places = {"output_dir": folder / "m", "export_dir": folder / "served"}
    steps = ["--do_train", "--do_eval", "--do_predict", "--num_sentences=2"]
    run("run_summarizer", *steps, init_checkpoint=MINI_BERT, **flags, **places)
    return folder


@pytest.fixture(scope="module")
def model(trained):
    return official_bert.load(trained / "m")


def test_it_learns_to_beat_the_lead(trained):
    results = read_results(trained / "m")
    assert results["oracle_rouge2"] == 1
    assert results["eval_rouge2"] > 0.9 > 0.1 > results["lead2_rouge2"]
    assert "oracle_rougeL" in (trained / "m" / "report.html").read_text()


def test_the_script_and_the_api_agree(trained, model):
    found = model([each["article"] for each in DEV])
    for line, (row, result) in enumerate(
        zip(read_predictions(trained / "m"), found, strict=True), 1
    ):
        assert row == {**result, "line": line, "scores": pytest.approx(result["scores"], abs=1e-5)}
        assert len(row["sentences"]) == 2
    assert model(DEV[0]["article"], num_sentences=99)["summary"] == DEV[0]["article"]
    assert model("") == {"summary": "", "sentences": [], "scores": []}
    with pytest.raises(official_bert.BertError, match="num_sentences"):
        model("a", num_sentences=0)


def test_the_server_summarizes_alike(trained, model):
    texts = [each["article"] for each in DEV[:5]]
    texts += ["", "...", "Née à Paris", "the " * 90, " ".join(texts), "It is so. It is so. No."]
    served = Session(trained / "served" / "1")(text=texts)
    assert text_of(served["summary"]) == [each["summary"] for each in model(texts)]
    assert ops_in(trained / "served" / "1") <= ALLOWED_OPS


def test_replicas_accumulation_and_xla_change_nothing(trained, tmp_path):
    flags = {"train_file": trained / "dev.jsonl", "predict_file": trained / "dev.jsonl"}
    flags |= {"train_batch_size": 7, "num_train_epochs": 0.4, "learning_rate": 5e-4}
    flags |= {"init_checkpoint": MINI_BERT, "max_seq_length": 40}
    weight = "bert/embeddings/token_type_embeddings"
    results = assert_hardware_changes_nothing("run_summarizer", tmp_path, weight, **flags)
    for plain, spread in zip(*results, strict=True):
        assert spread["scores"] == pytest.approx(plain["scores"], abs=1e-4)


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
