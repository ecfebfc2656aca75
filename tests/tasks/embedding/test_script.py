import io
import json
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf

import official_bert
from official_bert.tasks.embedding import extraction
from tests.support import MINI_BERT, refusal, run
from tests.task_support import PEERS, RECORDED

LINES = ["the first line", "", "a ||| pair", "one more, and the longest of them"]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(LINES) + "\n")
    return {"input_file": tmp_path / "in.txt", "output_file": tmp_path / "out.npy"}


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    """For each line, [tokens, layers, hidden]."""
    folder = tmp_path_factory.mktemp("features")
    (folder / "in.txt").write_text("\n".join(LINES) + "\n")
    files = {"input_file": folder / "in.txt", "output_file": folder / "out.jsonl"}
    run("extract_features", init_checkpoint=MINI_BERT, layers="-1,0", **files)
    lines = list(map(json.loads, files["output_file"].read_text().splitlines()))
    assert [line["linex_index"] for line in lines] == [0, 1, 2, 3]
    return [
        np.array([[layer["values"] for layer in token["layers"]] for token in line["features"]])
        for line in lines
    ]


@pytest.mark.parametrize(
    ("flags", "pool"),
    [
        ({}, lambda tokens: tokens[:, 0].mean(0)),
        (
            {"pooling": "cls", "layers": "-1,0", "distribution_strategy": "mirrored"},
            lambda tokens: tokens[0].ravel(),
        ),
        ({"pooling": "max", "xla": True}, lambda tokens: tokens[:, 0].max(0)),
        ({"pooling": "cls", "normalize": True}, lambda t: t[0, 0] / np.linalg.norm(t[0, 0])),
    ],
)
def test_a_vector_for_each_line(files, states, monkeypatch, flags, pool):
    monkeypatch.setattr(extraction, "_POOLED_LINES_PER_CHUNK", 3)
    run("extract_features", init_checkpoint=MINI_BERT, **files, **flags)
    vectors = np.load(files["output_file"], mmap_mode="r")
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, list(map(pool, states)), atol=2e-5)


def test_embed_is_the_mean_and_not_the_cls_vector(states):
    vector = official_bert.load(MINI_BERT).embed(LINES[0])
    np.testing.assert_allclose(vector, states[0][:, 0].mean(0), atol=2e-5)


def test_a_model_pools_in_its_own_way_unless_told(files):
    files["input_file"].write_text("\n".join(RECORDED["texts"]))
    for flags, expected in [({}, "embedder"), ({"pooling": "mean", "normalize": False}, "mean")]:
        run("extract_features", init_checkpoint=PEERS / "embedder", **files, **flags)
        np.testing.assert_allclose(np.load(files["output_file"]), RECORDED[expected], atol=1e-5)


def test_from_a_pipe_to_a_url(files):
    reader, writer = os.pipe()
    with open(writer, "wb") as sink, open(files["input_file"], "rb") as source:
        shutil.copyfileobj(source, sink)
    places = {"input_file": f"/dev/fd/{reader}", "output_file": "ram://vectors/out.npy"}
    run("extract_features", init_checkpoint=MINI_BERT, **places)
    os.close(reader)
    assert np.load(io.BytesIO(tf.io.read_file(places["output_file"]).numpy())).shape == (4, 32)


def test_an_empty_file_gives_no_rows(files):
    files["input_file"].write_text("")
    run("extract_features", init_checkpoint=MINI_BERT, **files)
    assert np.load(files["output_file"]).shape == (0, 32)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"layers": "-3"}, "from -2 to 1"),
        ({"layers": "last"}, "whole numbers"),
        ({"max_seq_length": 161}, "160 positions"),
        ({"pooling": "mean", "output_file": "out.jsonl"}, "ends in .npy"),
        ({"input_file": "missing.txt"}, "missing.txt does not exist"),
    ],
)
def test_refusals_keep_an_old_output(files, flags, message):
    files["output_file"].write_text("old")
    assert message in refusal("extract_features", init_checkpoint=MINI_BERT, **files | flags)
    assert files["output_file"].read_text() == "old"
