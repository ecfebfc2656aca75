"""`train`, `evaluate`, `predict` and `export` as a notebook uses them.

`tasks/test_contract.py` compares each task with its script.
"""

import gc
import json
import logging
import os
import pydoc
import random
import runpy
import shutil
import signal
import subprocess
import sys
import weakref

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

import official_bert
from official_bert import BertError
from official_bert.io.frames import to_table
from official_bert.training.loop import Trainer
from tests import stub
from tests.samples import WORDS, write_config
from tests.support import FIXTURES, MINI_BERT, ROOT, read_results, run

GOOD, BAD, *FILLER = WORDS[:10]
ROWS = [
    {"id": index, "text": f"{FILLER[index % 8]} {word}", "label": label}
    for index, (word, label) in enumerate([(GOOD, "good"), (BAD, "bad")] * 16)
]
KINDS = {
    "dicts": list,
    "iterator": iter,
    "pandas": lambda rows: pd.DataFrame(rows, index=range(len(rows), 0, -1)),
    "arrow": pa.Table.from_pylist,
    "dataset": datasets.Dataset.from_list,
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    config = tmp_path_factory.mktemp("api") / "config.json"
    return {
        "bert_config_file": write_config(config, num_hidden_layers=1, initializer_range=0.1),
        "vocab_file": MINI_BERT / "vocab.txt",
        "learning_rate": 5e-3,
        "train_batch_size": 8,
        "num_train_epochs": 6,
    }


@pytest.fixture(scope="module")
def folder(small, tmp_path_factory):
    """The script's model, from a CSV file of `ROWS`."""
    path = tmp_path_factory.mktemp("script")
    pd.DataFrame(ROWS).to_csv(rows := path / "rows.csv", index=False)
    run("run_classifier", "--do_train", "--do_eval", **small, train_file=rows, output_dir=path)
    return path


@pytest.fixture(scope="module")
def model(folder):
    return official_bert.load(folder)


def weights(path):
    reader = tf.train.load_checkpoint(str(path))
    return {name: reader.get_tensor(name).tolist() for name in reader.get_variable_to_shape_map()}


def process_state():
    logger = logging.getLogger("official_bert")
    return {
        "stderr": (sys.stderr, os.fstat(2).st_ino),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "seeds": (random.getstate(), np.random.get_state()[1].tolist(), tf.compat.v1.get_seed(1)),
        "logger": (list(logger.handlers), logger.level, logger.propagate),
    }


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_data_is_the_same_table(kind):
    rows = [
        {"text": "é", "number": 1.5, "list": ["a", "b"], "object": {"start": [3]}},
        {"text": None, "number": None, "list": [], "object": {"start": []}},
    ]
    table = to_table(KINDS[kind](rows), "data")
    assert table.columns == list(rows[0])
    assert [row.cells for row in table] == [
        ["é", "1.5", '["a", "b"]', '{"start": [3]}'],
        ["", "", "[]", '{"start": []}'],
    ]


def test_a_datasets_class_labels_are_read_by_name():
    names = datasets.ClassLabel(names=["O", "B-X"])
    features = datasets.Features({"label": names, "tags": datasets.List(names)})
    data = datasets.Dataset.from_dict({"label": [1, -1], "tags": [[0, 1], [1]]}, features)
    assert [row.cells for row in to_table(data.select([1, 0]), "data")] == [
        ["", '["B-X"]'],
        ["B-X", '["O", "B-X"]'],
    ]


@pytest.mark.slow
def test_a_frame_gives_the_scripts_model_and_the_process_is_left_as_it_was(
    small, folder, tmp_path, capsys
):
    before, frame = process_state(), pd.DataFrame(ROWS)
    model = official_bert.train("classification", frame, do_eval=True, **small, output_dir=tmp_path)
    assert "Training: 21/21 steps" in capsys.readouterr().out
    assert weights(tmp_path) == weights(folder)
    assert official_bert.evaluate(model) == pytest.approx(read_results(folder))
    official_bert.predict(model, frame)
    assert not capsys.readouterr().out
    model.export(tmp_path / "theirs", format="huggingface")
    assert process_state() == before
    encoder = weakref.ref(model.encoder)
    del model
    gc.collect()
    assert encoder() is None


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_same_call_resumes(small, folder, tmp_path, monkeypatch, number):
    step, received = Trainer.run, []

    def step_and_signal(trainer, *arguments, **keywords):
        if trainer.step == 4:
            os.kill(os.getpid(), number)
        return step(trainer, *arguments, **keywords)

    def train():
        official_bert.train("classification", ROWS, do_eval=True, **small, output_dir=tmp_path)

    monkeypatch.setattr(Trainer, "run", step_and_signal)
    previous = signal.signal(signal.SIGTERM, lambda caught, _: received.append(caught))
    try:
        with pytest.raises(KeyboardInterrupt, match="saved at step 6. Run the same call"):
            train()
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert received == [number] * (number == signal.SIGTERM)
    train()
    assert weights(tmp_path) == weights(folder)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_predictions_stand_beside_the_users_columns(model, kind):
    rows = [{"text": text, "prediction": 7} for text in (BAD, None, GOOD)]
    given = KINDS[kind](rows)
    result = official_bert.predict(model, given)
    assert isinstance(result, list if kind == "iterator" else type(given))
    if kind == "pandas":
        assert list(result.index) == [3, 2, 1] and list(given) == ["text", "prediction"]
    table = to_table(result, "result")
    assert table.columns == ["text", "prediction", "prediction_2", "confidence"]
    for row, text, answer in zip(table, (BAD, "", GOOD), model([BAD, "", GOOD]), strict=True):
        assert row.cells[:3] == [text, "7", answer["label"]]
        assert float(row.cells[3]) == pytest.approx(max(answer["probabilities"].values()))


@pytest.mark.slow
def test_a_file_and_a_list_of_texts_are_predicted_too(model, folder, tmp_path):
    texts = [f"{FILLER[0]} {GOOD}", f"{FILLER[1]} {BAD} Привет"]
    (path := tmp_path / "new.csv").write_text("\n".join(["text", *texts]), "cp1251")
    from_file = official_bert.predict(folder, path, encoding="cp1251")
    assert from_file == official_bert.predict(model, texts)
    assert [(row["text"], row["prediction"]) for row in from_file] == [
        (texts[0], "good"),
        (texts[1], "bad"),
    ]


@pytest.mark.slow
def test_an_export_has_the_weights_that_are_in_memory(folder, tmp_path):
    model = official_bert.load(folder)
    model.encoder.pooler.bias.assign(np.ones(32))
    assert str(tmp_path / "config.json") in model.export(tmp_path, format="huggingface")
    assert official_bert.load(tmp_path).encoder.pooler.bias.numpy().tolist() == [1] * 32


def test_an_encoder_gives_vectors():
    model = official_bert.load(FIXTURES / "peer_heads" / "embedder")
    vectors = official_bert.predict(model, pd.DataFrame({"sentence": ["a b", "c"]}))["vector"]
    np.testing.assert_allclose(np.stack(vectors), model.embed(["a b", "c"]), atol=1e-6)
    with pytest.raises(BertError, match="is a table"):
        model(pd.DataFrame(ROWS))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "parsing"}, "no task 'parsing' to train. Use one of classification"),
        ({"learning_rat": 1}, r"no setting learning_rat. Did you mean learning_rate\?"),
        ({"learning_rate": "fast"}, "^learning_rate is 'fast', but must be a number"),
        ({"train_batch_size": True}, "^train_batch_size is True, but must be a whole number"),
        ({"seed": np.int64(-1)}, "^seed is -1, but must be at least 0"),
        ({"optimizer": "sgd"}, "must be one of adamw, lamb"),
        ({"encoding": "hex"}, "^encoding='hex' is no text encoding"),
        ({"output_dir": None}, r"^Missing output_dir. See help\(official_bert.train\)"),
        ({"data": None}, "needs data, or task_name and data_dir"),
        ({"data": {"text": ["a"]}}, "^data is a dict. Give a path, a DataFrame"),
        ({"data": []}, "^data has no rows"),
        ({"data": [*ROWS[:3], 5]}, "^data, row 3: 5 is neither"),
        ({"data": [*ROWS, {"text": "a"}]}, "^data, row 32: the label is empty"),
        ({"eval_data": [{"text": "a", "label": "odd"}]}, "^eval_data, row 0: the label 'odd'"),
        ({"eval_file": [{"text": "a", "label": "odd"}]}, "^eval_file, row 0: the label 'odd'"),
        ({"train_file": "rows.csv"}, "^Give data or train_file, but not both"),
        ({"text_column": "body"}, "no column 'body'.* Check text_column. This task takes"),
        ({"class_weights": {"odd": 2}}, "^class_weights names 'odd'"),
        ({"max_seq_length": 9999}, "Use max_seq_length=160 or less"),
        ({"task": "regression"}, "^data, row 0: the score 'good' is not a number"),
        ({"task": "tagging"}, "^data has no column called tags"),
        ({"task": "question_answering", "max_seq_length": 99}, "^data has no column 'question'"),
    ],
)
def test_errors_name_a_setting_as_the_caller_wrote_it(small, tmp_path, changes, message):
    call = {"task": "classification", "data": ROWS, "output_dir": tmp_path / "out", **small}
    with pytest.raises(BertError, match=message) as caught:
        official_bert.train(**call | changes)
    assert "--" not in str(caught.value).replace(str(tmp_path), "")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_other_calls_refuse_in_the_callers_words_too(small, model, folder):
    with pytest.raises(BertError, match="learning_rate was 0.005.*\n.*overwrite_output_dir=True"):
        settings = small | {"learning_rate": 1, "output_dir": folder}
        official_bert.train("classification", ROWS, do_eval=True, **settings)
    with pytest.raises(BertError, match="takes no seed here. It takes text_column"):
        official_bert.evaluate(model, ROWS, seed=1)
    with pytest.raises(BertError, match="^int8=True needs format='litert'"):
        model.export("nowhere", int8=True)


def test_help_shows_every_setting():
    text = pydoc.render_doc(official_bert.train)
    assert "learning_rate=5e-05" in text and "The peak of the learning-rate schedule" in text
    assert "doc_stride=128" in text and "teacher_checkpoint (required)" in text
    assert "--" not in text


@pytest.mark.slow
def test_the_stub_has_todays_settings():
    assert stub.STUB.read_text() == stub.stub(), "Run python -m tests.stub"


@pytest.mark.slow
def test_a_type_checker_sees_the_settings(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "import pathlib, official_bert\n"
        "official_bert.train('tagging', 'a', output_dir=pathlib.Path(), freeze_encoder=True)\n"
        "official_bert.train('tagging', 'a', learning_rate='fast')\n"
        "official_bert.train('summarization', 'a', freeze_encoder=True)\n"
    )
    command = [sys.executable, "-m", "mypy", "--output=json", program]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert {json.loads(line)["line"] for line in found.splitlines()} == {3, 4}


@pytest.mark.slow
def test_the_banking77_example(folder, tmp_path, monkeypatch, capsys):
    for part in ("train", "test"):
        frame = pd.DataFrame(ROWS).rename(columns={"label": "category"})
        frame.to_csv(tmp_path / f"{part}.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), str(tmp_path / "m"), str(folder), "1"])
    runpy.run_path(str(ROOT / "examples" / "train_banking77.py"), run_name="__main__")
    assert "Test accuracy: 1.000" in capsys.readouterr().out
    assert (tmp_path / "m" / "served" / "1" / "saved_model.pb").exists()


@pytest.mark.slow
def test_an_unknown_key_is_refused_in_the_folder_of_another_task(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    stored = json.loads((copy / "official_bert.json").read_text())
    (copy / "official_bert.json").write_text(json.dumps(stored | {"do_lower_cas": False}))
    rows = [{"tokens": ["a"], "tags": ["O"]}]
    with pytest.raises(official_bert.BertError, match="do_lower_cas is unknown"):
        official_bert.train("tagging", rows, init_checkpoint=copy, output_dir=tmp_path / "out")
