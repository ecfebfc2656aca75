"""What `--init_checkpoint` and `load` accept, and how they say what they found."""

import dataclasses
import json
import logging
import shutil
from unittest import mock

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub.errors import RepositoryNotFoundError

import official_bert
from official_bert import BertError
from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.formats.bundle import write_bundle
from official_bert.checkpoints.source import Overrides, open_model
from official_bert.modeling import BertModel
from official_bert.tasks.classification.head import Classification
from tests.samples import MINI, write_config
from tests.support import FIXTURES, MINI_BERT

KERNEL = "bert/encoder/layer_1/output/dense/kernel"


@pytest.fixture
def mini(tmp_path):
    return shutil.copytree(MINI_BERT, tmp_path / "mini")


@pytest.fixture
def theirs(tmp_path):
    return shutil.copytree(FIXTURES / "transformers" / "classifier", tmp_path / "theirs")


def rewrite(folder, **changes):
    tensors = {name: MINI.weights.read(name) for name in MINI.weights.shapes} | changes
    write_bundle(f"{folder}/bert_model.ckpt", {n: t for n, t in tensors.items() if t is not None})


def load_classifier(folder):
    model = open_model(folder)
    return model.load_into(Classification(BertModel(model.config), 16, 2), may_be_new=("",))


@pytest.mark.parametrize("name", ["", "bert_model.ckpt", "bert_model.ckpt.index"])
def test_a_folder_a_prefix_or_a_file_names_the_checkpoint(name):
    model = open_model(MINI_BERT / name)
    assert model.weights.path == f"{MINI_BERT}/bert_model.ckpt"
    assert model.config.hidden_size == 32 and len(model.vocabulary) == 1500


def test_a_checkpoint_file_with_another_machines_paths_is_followed(mini):
    for step in (5, 20):
        write_bundle(f"{mini}/model.ckpt-{step}", {"global_step": np.int64(step)})
    (mini / "checkpoint").write_text('model_checkpoint_path: "/elsewhere/model.ckpt-5"\n')
    assert open_model(mini).weights.read("global_step") == 5


def test_loaded_new_and_unused_tensors_are_reported(caplog):
    with caplog.at_level(logging.INFO, "official_bert"):
        report = load_classifier(MINI_BERT)
    assert report.new == ["output_weights", "output_bias"] and len(report.loaded) == 39
    assert "Unused: cls/predictions, cls/seq_relationship" in caplog.text


@pytest.mark.parametrize(
    ("tensor", "message"),
    [(None, f"has no {KERNEL}"), (np.zeros((3, 3), np.float32), r"shape \[3, 3\], but \[80, 32\]")],
)
def test_a_missing_or_misshapen_encoder_tensor_is_an_error(mini, tensor, message):
    rewrite(mini, **{KERNEL: tensor})
    with pytest.raises(BertError, match=message):
        load_classifier(mini)


def test_layers_that_the_config_leaves_out_get_a_warning(mini, caplog):
    write_config(mini / "bert_config.json", num_hidden_layers=1)
    load_classifier(mini)
    assert "16 encoder tensors that the config leaves out" in caplog.text


def test_a_cut_data_file_is_named(mini):
    data = mini / "bert_model.ckpt.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:5000])
    with pytest.raises(BertError, match="bert_model.ckpt is damaged"):
        load_classifier(mini)


def test_a_shorter_vocabulary_is_fine(mini):
    write_config(mini / "bert_config.json", vocab_size=1600)
    assert open_model(mini).resolved(Overrides()).config.vocab_size == 1600


def test_casing_travels_with_the_model(theirs):
    (theirs / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert official_bert.load(theirs).tokenizer.tokenize("A a") == ["[UNK]", "a"]
    with pytest.raises(BertError, match="records that it is cased"):
        open_model(theirs).resolved(Overrides(do_lower_case=True))


def test_a_length_above_the_positions_is_refused():
    with pytest.raises(BertError, match="max_seq_length is 161, but the model has 160"):
        official_bert.load(MINI_BERT, max_seq_length=161)


def test_half_precision_and_old_names_load(theirs):
    expected = official_bert.load(theirs)("a b c")["probabilities"]
    renamed = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").removeprefix("bert."): value.astype(
            ml_dtypes.bfloat16
        )
        for name, value in safetensors.numpy.load_file(theirs / "model.safetensors").items()
    }
    (theirs / "model.safetensors").unlink()
    safetensors.numpy.save_file(renamed, theirs / "model.safetensors")
    assert official_bert.load(theirs)("a b c")["probabilities"] == pytest.approx(expected, abs=0.01)


def test_the_vocabulary_can_come_from_tokenizer_json(theirs):
    tokens = (theirs / "vocab.txt").read_text().split()
    (theirs / "vocab.txt").unlink()
    vocab = {token: index for index, token in reversed(list(enumerate(tokens)))}
    content = {"model": {"type": "WordPiece", "vocab": vocab}}
    (theirs / "tokenizer.json").write_text(json.dumps(content))
    assert list(open_model(theirs).vocabulary.tokens) == tokens


def test_a_newer_format_is_refused(mini):
    (mini / "official_bert.json").write_text('{"format_version": 99}')
    with pytest.raises(BertError, match="format version 99.*Upgrade"):
        open_model(mini)


@pytest.mark.parametrize(
    ("name", "message"), [("", "holds no model"), ("model.ckpt-3", "There is no checkpoint")]
)
def test_a_path_without_a_model_is_refused(tmp_path, name, message):
    with pytest.raises(BertError, match=message):
        open_model(tmp_path / name)


@pytest.mark.parametrize("name", ["model.ckpt", "bert_model", "model.ckpt-100.index"])
def test_a_wrong_prefix_names_the_checkpoint_beside_it(mini, name):
    with pytest.raises(BertError, match=f"Did you mean {mini}/bert_model.ckpt"):
        open_model(mini / name)


@pytest.mark.parametrize(
    "answer",
    [
        ConnectionError(),
        RepositoryNotFoundError("", response=mock.MagicMock(headers={})),
    ],
    ids=["offline", "online"],
)
def test_a_missing_folder_is_not_blamed_on_the_network(mini, monkeypatch, answer):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", mock.Mock(side_effect=answer))
    monkeypatch.chdir(mini.parent)
    for name in ("minni", "./minni/"):
        with pytest.raises(BertError, match=r"or folder \S*minni/?. Did you mean \S*mini") as error:
            open_model(name)
        assert "network" not in str(error.value)


def test_a_model_that_pools_the_mean_tells_older_releases_to_upgrade(mini):
    config = dataclasses.replace(MINI.config, classifier_pooling="mean")
    ModelFolder(str(mini)).describe(config, MINI.vocabulary, MINI.metadata)
    assert json.loads((mini / "official_bert.json").read_text())["format_version"] == 3
