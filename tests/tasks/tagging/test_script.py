import random

import numpy as np
import pytest

import official_bert
from official_bert.batching.windows import encode_texts
from official_bert.checkpoints.source import open_model
from tests.export_support.portability import ALLOWED_OPS, ops_in
from tests.export_support.session_loader import Session
from tests.samples import MINI, WORDS
from tests.support import MINI_BERT, read_results, refusal, run
from tests.task_support import (
    PEERS,
    RECORDED,
    assert_hardware_changes_nothing,
    read_predictions,
    text_of,
)

PERSON, CITY, CITY_END, *PLAIN = WORDS[:9]
TRAINING = {
    "init_checkpoint": MINI_BERT,
    "learning_rate": 5e-3,
    "train_batch_size": 16,
    "max_seq_length": 16,
}
SOME_WEIGHT = "bert/encoder/layer_0/output/dense/kernel"


def sentence(draw, parts):
    """In IOB1: a person is one word and a city two."""
    choices = [
        [(PERSON, "I-PER"), (PLAIN[0], "O")],
        [(CITY, "I-LOC"), (CITY_END, "I-LOC"), (",", "O")],
    ]
    choices += [[(word, "O")] for word in PLAIN]
    return [pair for part in draw.choices(choices, k=parts) for pair in part]


def write_conll(path, sentences):
    blocks = ("".join(f"{word} {tag}\n" for word, tag in pairs) for pairs in sentences)
    path.write_text("-DOCSTART- O\n\n" + " \n".join(blocks))
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("tags"), random.Random(0)
    write_conll(folder / "train", [sentence(draw, draw.randint(1, 12)) for _ in range(160)])
    awkward = [[("\u200b", "O"), (PERSON, "I-PER")], sentence(draw, 700)[:700]]
    mislabelled = [[("<script>", "O"), (PLAIN[1], "I-PER")]]
    write_conll(folder / "dev", [sentence(draw, 5) for _ in range(20)] + awkward + mislabelled)
    return folder


@pytest.fixture(scope="module")
def trained(data):
    files = {"train_file": data / "train", "eval_file": data / "dev", "predict_file": data / "dev"}
    steps = ["--do_train", "--do_eval", "--do_predict", "--keep_best", "--num_train_epochs=12"]
    run(
        "run_tagger", *steps, **TRAINING, **files, output_dir=data / "m", export_dir=data / "served"
    )
    return data / "m"


@pytest.fixture(scope="module")
def model(trained):
    return official_bert.load(trained)


def test_it_learns_entities_and_reports_them(trained):
    assert read_results(trained)["eval_f1"] > 0.95
    page = (trained / "report.html").read_text()
    assert "Scores by class" in page and "Learning curves" in page
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_every_word_gets_one_tag(data, trained):
    given = (data / "dev").read_text().splitlines()
    written = (trained / "predictions.conll").read_text().splitlines()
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
def test_a_file_of_raw_text(trained, model, tmp_path, name, header, first):
    texts = [f"{PERSON} {PLAIN[0]} {PLAIN[1]}", PLAIN[2]]
    (tmp_path / name).write_text(header + "\n".join(texts))
    flags = {"init_checkpoint": trained, "predict_file": tmp_path / name, "output_dir": tmp_path}
    run("run_tagger", "--do_predict", **flags)
    person = {"text": PERSON, "label": "PER", "start": 0, "end": len(PERSON)}
    person["score"] = pytest.approx(model(texts[0])[0]["score"], abs=1e-5)
    assert read_predictions(tmp_path) == [
        {"line": first, "text": texts[0], "spans": [person]},
        {"line": first + 1, "text": texts[1], "spans": []},
    ]


def assert_served_alike(folder, model):
    draw, session = random.Random(1), Session(folder / "1")
    texts = ["", f"é😀 {PERSON}", f"{CITY_END} zqxjk{PERSON}", CITY, CITY_END, " "]
    texts += [" ".join(word for word, _ in sentence(draw, parts)) for parts in (3, 10, 90)]
    served = session(text=texts)
    served |= {name: text_of(served[name]) for name in ("text", "label")}
    for row, expected in enumerate(model(texts)):
        assert served["count"][row] == len(expected)
        for name in ("text", "label", "start", "end", "score"):
            values = [span[name] for span in expected]
            assert list(served[name][row][: len(values)]) == pytest.approx(values, abs=1e-4)
            assert not any(served[name][row][len(values) :])
    assert served["count"].sum() > 20
    assert ops_in(folder / "1") <= ALLOWED_OPS
    assert session(text=[""])["count"].tolist() == [0]
    assert session(text=np.array([], object))["count"].tolist() == []


def test_the_server_finds_the_same_entities(data, model):
    assert_served_alike(data / "served", model)


def test_a_frozen_encoder_tags_parts_of_speech(data, tmp_path):
    lines = (data / "train").read_text().replace(" O\n", " X\n").replace("I-", "")
    (path := tmp_path / "train").write_text(lines)
    flags = {**TRAINING, "learning_rate": 2e-2, "train_file": path, "eval_file": path}
    steps = ["--do_train", "--do_eval", "--freeze_encoder", "--num_train_epochs=10"]
    run("run_tagger", *steps, **flags, output_dir=tmp_path / "m", export_dir=tmp_path / "served")
    assert read_results(tmp_path / "m")["eval_accuracy"] > 0.9
    stored = open_model(tmp_path / "m").weights
    assert np.array_equal(stored.read(SOME_WEIGHT), MINI.weights.read(SOME_WEIGHT))
    model = official_bert.load(tmp_path / "m")
    assert [word["text"] for word in model("zqxjk, the")] == ["zqxjk", ",", "the"]
    assert_served_alike(tmp_path / "served", model)


def test_document_context_reaches_the_sentence_before(tmp_path):
    """Alone, the second sentence of each document is the same word, with either tag."""
    documents = (f"-DOCSTART- O\n\n{PLAIN[i % 2]} O\n\n{PERSON} B-{i % 2}\n\n" for i in range(64))
    (path := tmp_path / "train").write_text("".join(documents))
    flags = {**TRAINING, "train_file": path, "eval_file": path, "output_dir": tmp_path / "m"}
    run("run_tagger", "--do_train", "--do_eval", "--document_context", num_train_epochs=25, **flags)
    assert read_results(tmp_path / "m")["eval_f1"] == 1
    run("run_tagger", "--do_eval", "--nodocument_context", **flags)
    assert read_results(tmp_path / "m")["eval_f1"] <= 2 / 3


def test_replicas_accumulation_and_xla_change_nothing(data, trained, tmp_path):
    (text := tmp_path / "a.txt").write_text(f"{PLAIN[1]} {PERSON} {PLAIN[0]} " * 9)
    flags = {"init_checkpoint": trained, "train_file": data / "train", "predict_file": text}
    flags |= {"train_batch_size": 7, "num_train_epochs": 0.05, "learning_rate": 5e-4}
    plain, spread = assert_hardware_changes_nothing("run_tagger", tmp_path, SOME_WEIGHT, **flags)
    assert spread[0]["spans"] == [pytest.approx(span, abs=1e-4) for span in plain[0]["spans"]] != []


def test_a_transformers_head_gives_the_same_logits():
    model = official_bert.load(PEERS / "tagger")
    assert model.labels == ["O", "B-X", "I-X", "B-Y", "I-Y"]
    examples, _ = encode_texts(model.tokenizer, [(text, None) for text in RECORDED["texts"]], 16)
    logits = model._predictor(examples)["logits"]
    np.testing.assert_allclose(logits, np.concatenate(RECORDED["tagger"]), atol=1e-5)


def test_refusals_leave_nothing_behind(data, trained, tmp_path):
    out = {"output_dir": tmp_path / "out"}
    untrained = {"init_checkpoint": MINI_BERT, "eval_file": data / "dev", **out}
    assert "no trained head" in refusal("run_tagger", "--do_eval", **untrained)
    (path := tmp_path / "dev").write_text("a O\nb B-DATE\n")
    message = refusal("run_tagger", "--do_eval", init_checkpoint=trained, eval_file=path, **out)
    assert f"{path}, line 2" in message and "B-DATE" in message
    training = {**TRAINING, "train_file": data / "train", **out}
    assert "--eval_file" in refusal("run_tagger", "--do_train", "--keep_best", **training)
    assert not out["output_dir"].exists()
