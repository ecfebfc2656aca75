"""A sentence model with several poolings, Dense modules and prompts."""

import json
import shutil

import numpy as np
import pytest

import official_bert
from tests.export_support.session_loader import Session
from tests.support import FIXTURES, refusal, run

WHOLE = FIXTURES / "sentence_model" / "whole"
RECORDED = json.loads((WHOLE.parent / "outputs.json").read_text())
TEXTS, VECTORS = RECORDED["texts"], RECORDED["pooled prompt"]


def changed(tmp_path, name, **keys):
    folder = shutil.copytree(WHOLE, tmp_path / "changed")
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | keys))
    return folder


def assert_gives(model, expected):
    for name, vectors in expected.items():
        found = model.embed(TEXTS, None if name == "default" else name)
        np.testing.assert_allclose(found, vectors, atol=1e-5)


@pytest.fixture(scope="module")
def model():
    return official_bert.load(WHOLE)


def test_each_prompt_gives_sentence_transformers_vectors(model):
    assert_gives(model, VECTORS)
    assert model.embed([]).shape == (0, 7)
    np.testing.assert_array_equal(model.embed("b b h"), model.embed("h"))  # it has the prompt
    np.testing.assert_array_equal(model.embed("h", truncate_dim=3), model.embed("h")[:3])
    with pytest.raises(official_bert.BertError, match="no prompt 'title'. Use one of query, doc"):
        model.embed("h", "title")


def test_a_prompt_can_be_left_out_of_the_pooling(tmp_path, eager_steps):
    folder = changed(tmp_path, "1_Pooling/config.json", include_prompt=False)
    assert_gives(official_bert.load(folder), RECORDED["skipped prompt"])
    flags = {"init_checkpoint": folder, "export_dir": tmp_path / "out", "format": "serving"}
    assert "include_prompt is false" in refusal("export_model", **flags)


@pytest.mark.parametrize(
    "keys",
    [{"use_residual": True}, {"activation_function": "os.system"}, {"module_input_name": "x"}],
)
def test_a_dense_module_that_we_lack_is_refused(tmp_path, keys):
    model = official_bert.load(changed(tmp_path, "2_Dense/config.json", **keys))
    with pytest.raises(official_bert.BertError, match="Dense:.*not supported"):
        model.embed("a")


def test_extract_features_takes_a_prompt(tmp_path, eager_steps):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS) + "\n")
    files = {"input_file": tmp_path / "texts.txt", "output_file": tmp_path / "vectors.npy"}
    run("extract_features", init_checkpoint=WHOLE, prompt_name="query", **files)
    np.testing.assert_allclose(np.load(files["output_file"]), VECTORS["query"], atol=1e-5)


def test_the_hugging_face_export_is_the_same_sentence_model(model, tmp_path, eager_steps):
    model.export(tmp_path, "huggingface")
    assert_gives(official_bert.load(tmp_path), VECTORS)
    assert json.loads((tmp_path / "4_Dense/config.json").read_text())["bias"] is False


@pytest.mark.slow
def test_the_server_has_a_signature_for_each_role(model, tmp_path):
    session = Session(model.export(tmp_path)[0])
    for name, vectors in VECTORS.items():
        found = session(name.replace("default", "serving_default"), text=TEXTS)["vector"]
        np.testing.assert_allclose(found, vectors, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "embedding"])
def test_training_keeps_every_module(tmp_path, task, eager_steps):
    rows = [{"text": text, "label": str(i % 2)} for i, text in enumerate("abcd")]
    still = {
        "learning_rate": 1e-12,
        "train_batch_size": 4,
        "num_train_epochs": 1,
        "max_seq_length": 8,
    }
    official_bert.train(task, rows, init_checkpoint=WHOLE, output_dir=tmp_path, **still)
    assert_gives(official_bert.load(tmp_path), VECTORS)
