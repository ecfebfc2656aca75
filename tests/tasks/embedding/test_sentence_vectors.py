import json
import shutil

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants, utils

import official_bert
from official_bert.checkpoints.formats.huggingface import download
from tests.export_support.session_loader import Session
from tests.support import run
from tests.task_support import PEERS, RECORDED

TEXTS = RECORDED["texts"]


def older_layout(tmp_path, switch, *more_modules):
    """The embedder as sentence-transformers 2 saved models, without normalisation."""
    folder = shutil.copytree(PEERS / "embedder", tmp_path / "model")
    modules = [("Transformer", ""), ("Pooling", "1_Pooling"), *more_modules]
    contents = {
        "modules.json": [
            {"type": f"sentence_transformers.models.{m}", "path": p} for m, p in modules
        ],
        "1_Pooling/config.json": {
            "pooling_mode_mean_tokens": False,
            f"pooling_mode_{switch}": True,
        },
        "sentence_bert_config.json": {"max_seq_length": 8},
        "tokenizer_config.json": {"model_max_length": 16},
    }
    for name, content in contents.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def test_pooling_normalisation_and_length_are_the_models_own():
    model = official_bert.load(PEERS / "embedder")
    assert model.max_seq_length == 8 < len(model.tokenizer.encode(TEXTS[2])) + 2
    np.testing.assert_allclose(model(TEXTS), RECORDED["embedder"], atol=1e-5)


@pytest.mark.parametrize(
    ("switch", "mode"),
    [
        ("cls_token", "cls"),
        ("max_tokens", "max"),
        ("mean_tokens", "mean"),
        ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
        ("weightedmean_tokens", "weightedmean"),
        ("lasttoken", "lasttoken"),
    ],
)
def test_each_pooling_matches_sentence_transformers(tmp_path, switch, mode):
    vectors = official_bert.load(older_layout(tmp_path, switch)).embed(TEXTS)
    np.testing.assert_allclose(vectors, RECORDED[mode], atol=1e-5)


def test_a_step_that_we_lack_is_refused_and_not_skipped(tmp_path):
    model = official_bert.load(older_layout(tmp_path, "cls_token", ("LayerNorm", "2_Norm")))
    with pytest.raises(official_bert.BertError, match=r"cls\+LayerNorm"):
        model.embed("a")


@pytest.fixture
def shortened(tmp_path):
    """The embedder, cut to the first five values of each vector."""
    folder = shutil.copytree(PEERS / "embedder", tmp_path / "model")
    (folder / "config_sentence_transformers.json").write_text('{"truncate_dim": 5}')
    return folder, np.array(RECORDED["embedder"])[:, :5]


@pytest.mark.slow
def test_the_server_gives_the_same_vectors(tmp_path, shortened):
    folder, expected = shortened
    run("export_model", init_checkpoint=folder, export_dir=tmp_path / "out", format="serving")
    served = Session(tmp_path / "out" / "1")(text=TEXTS)["vector"]
    np.testing.assert_allclose(served, expected, atol=1e-5)
    predicted = [row["vector"] for row in official_bert.predict(folder, TEXTS)]
    np.testing.assert_allclose(predicted, expected, atol=1e-5)


@pytest.mark.slow
def test_a_fine_tuned_model_makes_vectors_as_it_did(tmp_path, shortened, eager_steps):
    folder, expected = shortened
    rows = [{"text": "a", "label": "no"}, {"text": "b", "label": "yes"}] * 2
    # The weights stay as they are, so that the recorded vectors hold.
    still = {"learning_rate": 1e-12, "train_batch_size": 4, "num_train_epochs": 1}
    for length in (8, 16):  # its own, and then another
        start, folder = folder, tmp_path / str(length)
        settings = still | {"init_checkpoint": start, "max_seq_length": length}
        official_bert.train("classification", rows, output_dir=folder, **settings)
        np.testing.assert_allclose(official_bert.load(folder).embed(TEXTS), expected, atol=1e-5)
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS) + "\n")
    files = {"input_file": tmp_path / "texts.txt", "output_file": tmp_path / "vectors.npy"}
    run("extract_features", init_checkpoint=folder, **files)
    np.testing.assert_allclose(np.load(files["output_file"]), expected, atol=1e-5)
    longer = official_bert.load(folder, max_seq_length=16).embed(TEXTS)
    assert np.abs(longer - expected).max() > 1e-3


@pytest.mark.parametrize("subfolder", ["", "0_Transformer"])
def test_the_oldest_layouts_are_read(tmp_path, subfolder, eager_steps):
    folder = older_layout(tmp_path, "max_tokens")
    (folder / "sentence_bert_config.json").rename(folder / "sentence_distilbert_config.json")
    modules = json.loads((folder / "modules.json").read_text())
    modules[0]["path"] = subfolder
    (folder / subfolder).mkdir(exist_ok=True)
    for path in folder.glob("*.*"):
        path.rename(folder / subfolder / path.name)
    (folder / "modules.json").write_text(json.dumps(modules))
    np.testing.assert_allclose(official_bert.load(folder)(TEXTS), RECORDED["max"], atol=1e-5)


def test_a_cached_model_is_used_in_silence_when_the_hub_fails(tmp_path, monkeypatch):
    def fail(name, allow_patterns):
        assert utils.are_progress_bars_disabled()
        failures.append(name)
        raise ConnectionError

    failures, repository = [], tmp_path / "models--some--model"
    cached = shutil.copytree(PEERS / "tagger", repository / "snapshots" / "abc")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", fail)
    assert download("some/model") == str(cached)
    assert failures == ["some/model"]
    (cached / "model.safetensors").unlink()
    with pytest.raises(official_bert.BertError, match="could not be fetched"):
        download("some/model")
