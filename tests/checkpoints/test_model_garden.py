"""The samples were written by the Model Garden's own code: see `record.py` beside them."""

import json
import shutil
import tarfile

import numpy as np
import pytest
import tensorflow as tf

import official_bert
from official_bert import BertError, tf_private
from official_bert.checkpoints.formats.bundle import write_bundle
from official_bert.checkpoints.source import open_model
from official_bert.modeling import BertModel
from official_bert.modeling.heads import MaskedLMHead
from official_bert.modeling.layers import named_weights
from tests.support import FIXTURES

SAMPLES = FIXTURES / "model_garden"
RECORDED = np.load(SAMPLES / "outputs.npz")


def unpacked(name, folder):
    with tarfile.open(SAMPLES / f"{name}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def replace(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def rename_op(folder, old, new):
    graph = tf_private.parse_saved_model((folder / "saved_model.pb").read_bytes())
    for function in graph.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            node.op = new if node.op == old else node.op
    (folder / "saved_model.pb").write_bytes(graph.SerializeToString())


@pytest.mark.parametrize("file", ["hub.tar.gz", "hub_relu.tar.gz", "pretraining", "classifier"])
def test_outputs_are_the_model_gardens(file):
    model, name = open_model(SAMPLES / file), file.removesuffix(".tar.gz")
    bert = BertModel.for_loading(model.config)
    for key, weight in named_weights(bert).items():
        weight.assign(model.weights.read(f"bert/{key}"))
    found = bert({key: RECORDED[key] for key in RECORDED if key.startswith("input")})
    real, close = RECORDED["input_mask"] > 0, {"atol": 1e-5, "rtol": 0}
    hidden = found["sequence_output"].numpy()
    np.testing.assert_allclose(hidden[real], RECORDED[f"{name}/sequence_output"][real], **close)
    np.testing.assert_allclose(found["pooled_output"], RECORDED[f"{name}/pooled_output"], **close)
    assert model.has_masked_lm_head == (f"{name}/mlm_logits" in RECORDED)
    if model.has_masked_lm_head:
        head = MaskedLMHead(model.config)
        for key, weight in named_weights(head).items():
            weight.assign(model.weights.read(f"cls/predictions/{key}"))
        masked = tf.gather(hidden, RECORDED["masked_lm_positions"], batch_dims=1)
        logits = head(tf.reshape(masked, [4, -1]), word_embeddings=bert.embeddings.words)
        np.testing.assert_allclose(logits, RECORDED[f"{name}/mlm_logits"].reshape(4, -1), **close)


@pytest.mark.slow
def test_an_encoder_brings_its_vocabulary_and_casing(tmp_path, caplog):
    model = official_bert.load(unpacked("hub", tmp_path))
    assert model.tokenizer.tokenize("a A") == ["a", "[UNK]"]
    assert len(model.fill_mask("a [MASK] c")) > 0
    assert "taken for BERT" not in caplog.text


def test_a_checkpoint_takes_the_files_beside_it(tmp_path, caplog):
    shutil.copytree(SAMPLES / "classifier", tmp_path, dirs_exist_ok=True)
    assert open_model(tmp_path).vocabulary is None and "taken for BERT" in caplog.text
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\na\n")
    config = {"hidden_act": "relu", "hidden_dropout_prob": 0.2, "embedding_size": None}
    (tmp_path / "bert_config.json").write_text(json.dumps(config))
    model = open_model(tmp_path / "ckpt-1")
    assert (model.config.hidden_act, model.config.hidden_dropout_prob) == ("relu", 0.2)
    assert len(model.vocabulary) == 4 and model.classifier_outputs == 0


def test_the_form_of_gelu_comes_from_the_graph(tmp_path):
    rename_op(unpacked("hub", tmp_path), "Pow", "Erf")
    assert open_model(tmp_path).config.gelu_form == "erf"


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        ("hub_norm_first.tar.gz", "norm_first is true"),
        ("albert", "variable transformer/"),
        ("narrow", "variable embedding_projection/"),
    ],
)
def test_other_arithmetic_is_refused(file, reason):
    with pytest.raises(BertError, match=f"not a plain BERT: .*{reason}"):
        open_model(SAMPLES / file)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"norm_first: false", b"norm_first: true", "norm_first is true"),
        (b"type: bert", b"type: funnel", "type is funnel"),
        (b"relu", b"swish", "activation is swish"),
        (b" dropout_rate: 0.1", b" dropout_rate: some", "not a number"),
    ],
)
def test_the_trainers_settings_are_checked(tmp_path, old, new, reason):
    shutil.copytree(SAMPLES / "pretraining", tmp_path, dirs_exist_ok=True)
    replace(tmp_path / "params.yaml", old, new)
    with pytest.raises(BertError, match=reason):
        open_model(tmp_path)


def test_an_encoders_graph_is_checked(tmp_path):
    def refusal():
        with pytest.raises(BertError) as caught:
            open_model(tmp_path)
        unpacked("hub_relu", tmp_path)
        return str(caught.value)

    rename_op(unpacked("hub_relu", tmp_path), "Relu", "Sigmoid")
    assert "the op Sigmoid" in refusal()
    replace(tmp_path / "keras_metadata.pb", b"MultiHeadAttention", b"KernelAttention")
    assert "the class KernelAttention" in refusal()
    replace(tmp_path / "keras_metadata.pb", b'"norm_epsilon": 1e-12', b'"norm_epsilon": 1e-05')
    assert "epsilon is both" in refusal()
    (tmp_path / "saved_model.pb").write_text("not a graph")
    assert "saved_model.pb is damaged" in refusal()
    write_bundle(str(tmp_path / "variables" / "variables"), {"as in TensorFlow 1": 1.0})
    assert "not an encoder" in refusal()
