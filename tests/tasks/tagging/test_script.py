import numpy as np
import pytest

import official_bert
from official_bert.batching.windows import encode_texts
from official_bert.checkpoints.source import open_model
from tests.export_support.portability import ALLOWED_OPS, ops_in
from tests.export_support.session_loader import Session
from tests.samples import MINI
from tests.support import MINI_BERT, read_results, refusal, run, untraced
from tests.task_support import (
    PEERS,
    RECORDED,
    read_predictions,
    write_json_lines,
)
from tests.tasks.sample import assert_xla_changes_nothing
from tests.tasks.tagging.sample import (
    CITY,
    CITY_END,
    PERSON,
    PLAIN,
    SETTINGS,
    Tagging,
    awkward_texts,
    served_spans,
)

TRAINING = {"init_checkpoint": MINI_BERT, **SETTINGS}
SOME_WEIGHT = "bert/encoder/layer_0/output/dense/kernel"


@pytest.fixture
def sample(trained):
    return trained(Tagging)


@pytest.fixture
def model(sample):
    return sample.model


def test_the_report_has_classes_and_curves_and_is_escaped(sample):
    page = (sample.output_dir / "report.html").read_text()
    assert "Scores by class" in page and "Learning curves" in page
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_every_word_gets_one_tag(sample, tmp_path):
    dev = sample.files["eval_file"]
    flags = {"init_checkpoint": sample.output_dir, "predict_file": dev, "output_dir": tmp_path}
    run("run_tagger", "--do_predict", **flags)
    given = dev.read_text().splitlines()
    written = (tmp_path / "predictions.conll").read_text().splitlines()
    assert [line.rpartition(" ")[0] for line in written] == [line.strip() for line in given]
    tags = [line.split()[1:] for line in written if line]
    assert np.mean([truth[1:] == guess[1:] for truth, guess in tags]) > 0.98


def test_raw_text_gives_entities_with_offsets(model):
    text = f"  {PLAIN[1]} {CITY.upper()}\n{CITY_END}, {PERSON[0]}\u0301{PERSON[1:]} {PLAIN[0]}"
    found = model(text)
    assert [(each["label"], each["text"]) for each in found] == [
        ("LOC", f"{CITY.upper()}\n{CITY_END}"),
        ("PER", f"{PERSON[0]}\u0301{PERSON[1:]}"),
    ]
    assert all(text[e["start"] : e["end"]] == e["text"] and 0.5 < e["score"] <= 1 for e in found)
    assert model(["", "\u200b"]) == [[], []]
    assert len(model(f"{PLAIN[1]} {PERSON} {PLAIN[0]} " * 300)) == 300


def test_words_that_are_already_split(model):
    assert model.tag_words([PLAIN[1], CITY, CITY_END, ","]) == ["O", "B-LOC", "I-LOC", "O"]
    assert model.tag_words([]) == []
    with pytest.raises(official_bert.BertError, match="call tag"):
        model.tag_words("raw text")


@pytest.mark.parametrize(("name", "header", "first"), [("a.txt", "", 1), ("a.csv", "Text\n", 2)])
def test_a_file_of_raw_text(sample, model, tmp_path, name, header, first):
    texts = [f"{PERSON} {PLAIN[0]} {PLAIN[1]}", PLAIN[2]]
    (tmp_path / name).write_text(header + "\n".join(texts))
    flags = {"init_checkpoint": sample.output_dir, "predict_file": tmp_path / name}
    run("run_tagger", "--do_predict", **flags, output_dir=tmp_path)
    person = {"text": PERSON, "label": "PER", "start": 0, "end": len(PERSON)}
    person["score"] = pytest.approx(model(texts[0])[0]["score"], abs=1e-5)
    assert [
        {k: row[k] for k in ("line", "text", "spans")} for row in read_predictions(tmp_path)
    ] == [
        {"line": first, "text": texts[0], "spans": [person]},
        {"line": first + 1, "text": texts[1], "spans": []},
    ]


def test_predictions_keep_the_other_columns(sample, tmp_path):
    path = write_json_lines(tmp_path / "a.jsonl", [{"id": 7, "text": PERSON, "spans": []}])
    flags = {"init_checkpoint": sample.output_dir, "predict_file": path, "output_dir": tmp_path}
    run("run_tagger", "--do_predict", **flags)
    (row,) = read_predictions(tmp_path)
    assert row.pop("spans")[0]["label"] == "PER"
    assert row == {"line": 1, "text": PERSON, "id": 7, "spans_2": []}


def test_a_table_with_a_word_in_each_row_gets_a_tag_in_each(sample, model, tmp_path):
    words, tags = [PLAIN[1], CITY, CITY_END, ",", PERSON], ["O", "B-LOC", "I-LOC", "O", "B-PER"]
    rows = [{"sentence": index // 4, "word": word} for index, word in enumerate(words)]
    expected = [{**row, "prediction": tag} for row, tag in zip(rows, tags, strict=True)]
    assert official_bert.predict(model, rows) == expected
    path = write_json_lines(tmp_path / "a.jsonl", rows)
    flags = {"init_checkpoint": sample.output_dir, "predict_file": path, "output_dir": tmp_path}
    run("run_tagger", "--do_predict", **flags)
    assert read_predictions(tmp_path) == [{"line": n, **row} for n, row in enumerate(expected, 1)]


def test_spans_are_scored_on_the_words_that_raw_text_has(model):
    texts = awkward_texts()
    rows = [{"text": text, "spans": spans} for text, spans in zip(texts, model(texts), strict=True)]
    assert official_bert.evaluate(model, rows)["eval_f1"] == 1


def test_the_server_refuses_an_answer_that_is_mostly_padding(sample):
    long = f"{PERSON} {PLAIN[0]} " * 2100
    assert sample.session(text=["", long])["text"].shape == (2, 2100)
    with pytest.raises(Exception, match="over 2,000,000 empty spans"):
        sample.session(text=[""] * 1000 + [long])


def assert_many_spans_and_none_are_served(session):
    assert session(text=awkward_texts())["count"].sum() > 20
    assert session(text=[""])["count"].tolist() == [0]
    assert session(text=np.array([], object))["count"].tolist() == []


def test_the_server_finds_many_entities_and_none(sample):
    assert_many_spans_and_none_are_served(sample.session)


def test_a_frozen_encoder_tags_parts_of_speech(sample, tmp_path):
    lines = sample.files["train_file"].read_text().replace(" O\n", " X\n").replace("I-", "")
    (path := tmp_path / "train").write_text(lines)
    flags = {**TRAINING, "learning_rate": 2e-2, "train_file": path, "eval_file": path}
    steps = ["--do_train", "--do_eval", "--freeze_encoder", "--num_train_epochs=10"]
    run("run_tagger", *steps, **flags, output_dir=tmp_path / "m", export_dir=tmp_path / "served")
    assert read_results(tmp_path / "m")["eval_accuracy"] > 0.9
    stored = open_model(tmp_path / "m").weights
    assert np.array_equal(stored.read(SOME_WEIGHT), MINI.weights.read(SOME_WEIGHT))
    model = official_bert.load(tmp_path / "m")
    assert [word["text"] for word in model("zqxjk, the")] == ["zqxjk", ",", "the"]
    session, texts = Session(tmp_path / "served/1"), awkward_texts()
    for found, expected in zip(served_spans(session, texts), model(texts), strict=True):
        assert found == [pytest.approx(span, abs=1e-4) for span in expected]
    assert_many_spans_and_none_are_served(session)
    assert ops_in(tmp_path / "served/1") <= ALLOWED_OPS


@pytest.mark.slow
def test_document_context_reaches_the_sentence_before(tmp_path):
    """Alone, the second sentence of each document is the same word, with either tag."""
    documents = (f"-DOCSTART- O\n\n{PLAIN[i % 2]} O\n\n{PERSON} B-{i % 2}\n\n" for i in range(64))
    (path := tmp_path / "train").write_text("".join(documents))
    flags = {**TRAINING, "train_file": path, "eval_file": path, "output_dir": tmp_path / "m"}
    run("run_tagger", "--do_train", "--do_eval", "--document_context", num_train_epochs=25, **flags)
    assert read_results(tmp_path / "m")["eval_f1"] == 1
    run("run_tagger", "--do_eval", "--nodocument_context", **flags)
    assert read_results(tmp_path / "m")["eval_f1"] <= 2 / 3


def test_xla_changes_nothing(sample):
    compiled, split = assert_xla_changes_nothing(sample, SOME_WEIGHT)
    assert compiled[0]["spans"]
    for ours, theirs in zip(compiled, split, strict=True):
        assert theirs["spans"] == [pytest.approx(span, abs=1e-4) for span in ours["spans"]]


def test_a_transformers_head_gives_the_same_logits():
    model = official_bert.load(PEERS / "tagger")
    assert model.labels == ["O", "B-X", "I-X", "B-Y", "I-Y"]
    examples, _ = encode_texts(model.tokenizer, [(text, None) for text in RECORDED["texts"]], 16)
    logits = model._predictor(examples)["logits"]
    np.testing.assert_allclose(logits, np.concatenate(RECORDED["tagger"]), atol=1e-5)


def test_texts_are_held_out_while_the_model_keeps_its_other_labels(sample, tmp_path):
    rows = [{"body": f"{PLAIN[n % 6]} {PERSON} {PLAIN[0]}"} for n in range(20)]
    for row in rows:
        row["marks"] = [[start := row["body"].index(" ") + 1, start + len(PERSON), "PER"]]
    flags = {"text_column": "body", "label_column": "marks", "output_dir": tmp_path / "m"}
    training = {"init_checkpoint": sample.output_dir, "num_train_epochs": 1, "train_batch_size": 16}
    training["train_file"] = write_json_lines(tmp_path / "a.jsonl", rows)
    with untraced():
        run("run_tagger", "--do_train", "--do_eval", "--keep_labels", **training, **flags)
        first = read_results(tmp_path / "m")
        run("run_tagger", "--do_eval", **flags)
    assert read_results(tmp_path / "m") == first and first["eval_f1"] == 1
    assert open_model(tmp_path / "m").metadata.labels == sample.model.labels
    assert len((tmp_path / "m/held_out.jsonl").read_text().splitlines()) == 2


def test_refusals_leave_nothing_behind(sample, tmp_path):
    trained, data = sample.output_dir, sample.folder
    out = {"output_dir": tmp_path / "out"}
    untrained = {"init_checkpoint": MINI_BERT, "eval_file": data / "dev", **out}
    assert "no trained head" in refusal("run_tagger", "--do_eval", **untrained)
    (path := tmp_path / "dev").write_text("a O\nb B-DATE\n")
    message = refusal("run_tagger", "--do_eval", init_checkpoint=trained, eval_file=path, **out)
    assert f"{path}, line 2" in message and "B-DATE" in message
    assert "--eval_file" in refusal("run_tagger", "--do_eval", init_checkpoint=trained, **out)
    assert not out["output_dir"].exists()
