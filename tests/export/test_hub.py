import functools
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_hub as hub
import tensorflow_text  # noqa: F401

import official_bert
from official_bert.batching.windows import truncated_lengths
from official_bert.checkpoints.source import open_model
from tests.export_support.models import exported, hub_models
from tests.export_support.web import hosting
from tests.support import MINI_BERT, refusal

TEXTS = ["The people of the city.", "", "Unheard-of " * 100]
CLS, SEP, PAD, MASK = 1499, 7, 311, 58


@functools.cache
def loaded(name):
    return hub.load(str(hub_models() / name))


@functools.cache
def in_python():
    return official_bert.load(MINI_BERT)


def test_preprocess_pads_and_truncates_to_128():
    inputs = loaded("preprocess")(TEXTS)
    for row, text in enumerate(TEXTS):
        ids = [CLS, *in_python().tokenizer.encode(text)[:126], SEP]
        spare = 128 - len(ids)
        assert inputs["input_word_ids"][row].numpy().tolist() == ids + [PAD] * spare
        assert inputs["input_mask"][row].numpy().tolist() == [1] * len(ids) + [0] * spare
    assert not inputs["input_type_ids"].numpy().any()
    assert {tensor.dtype for tensor in inputs.values()} == {tf.int32}


def test_special_tokens():
    special = loaded("preprocess").tokenize.get_special_tokens_dict()
    assert {name: int(value) for name, value in special.items()} == {
        "vocab_size": 1500,
        "padding_id": PAD,
        "start_of_sequence_id": CLS,
        "end_of_segment_id": SEP,
        "mask_id": MASK,
    }


@pytest.mark.parametrize("length", [3, 8, 9])
def test_pairs_of_either_rank_are_truncated_in_turns(length):
    sizes = [(a, b) for a in range(8) for b in range(8)]
    first = tf.ragged.constant([[[1]] * a for a, _ in sizes], tf.int32)
    second = tf.ragged.constant([[2] * b for _, b in sizes], tf.int32)
    packed = loaded("preprocess").bert_pack_inputs([first, second], seq_length=length)
    for row, (a, b) in enumerate(truncated_lengths(*size, length - 3) for size in sizes):
        ids = [CLS, *[1] * a, SEP, *[2] * b, SEP]
        spare = length - len(ids)
        assert packed["input_word_ids"][row].numpy().tolist() == ids + [PAD] * spare
        types = [0] * (a + 2) + [1] * (b + 1) + [0] * spare
        assert packed["input_type_ids"][row].numpy().tolist() == types


def test_a_length_without_room_for_the_special_tokens_is_refused():
    words = loaded("preprocess").tokenize(TEXTS)
    with pytest.raises(tf.errors.InvalidArgumentError, match="at least 3"):
        loaded("preprocess").bert_pack_inputs([words, words], seq_length=2)


def test_static_shapes_propagate():
    preprocess, encoder = loaded("preprocess"), loaded("encoder")

    @tf.function(input_signature=[tf.TensorSpec([7], tf.string)], autograph=False)
    def pipeline(texts):
        words = preprocess.tokenize(texts)
        packed = preprocess.bert_pack_inputs([words, words], seq_length=20)
        outputs = encoder(packed)
        masked = encoder.mlm({**packed, "masked_lm_positions": tf.ones([7, 2], tf.int32)})
        assert words.shape.as_list() == [7, None, None]
        assert [tensor.shape.as_list() for tensor in preprocess(texts).values()] == [[7, 128]] * 3
        assert [tensor.shape.as_list() for tensor in packed.values()] == [[7, 20]] * 3
        assert outputs["sequence_output"].shape.as_list() == [7, 20, 32]
        assert outputs["pooled_output"].shape.as_list() == [7, 32]
        assert masked["mlm_logits"].shape.as_list() == [7, 2, 1500]
        return outputs["default"]

    pipeline.get_concrete_function()


@pytest.mark.parametrize("xla", [False, True])
def test_the_encoder_gives_the_models_outputs(xla):
    inputs = loaded("preprocess")(TEXTS)
    found = tf.function(lambda x: loaded("encoder")(x), jit_compile=xla, autograph=False)(inputs)
    expected, real = in_python().encoder(inputs), inputs["input_mask"].numpy() > 0
    assert found.keys() == {"default", *expected}
    for name in ("default", "pooled_output"):
        np.testing.assert_allclose(found[name], expected["pooled_output"], atol=1e-5)
    layers = [[*each["encoder_outputs"], each["sequence_output"]] for each in (found, expected)]
    np.testing.assert_allclose(*np.array(layers)[:, :, real], atol=1e-5)


def test_the_encoder_takes_the_arguments_of_googles():
    encoder, inputs = loaded("encoder"), loaded("preprocess")(TEXTS[:1])
    expected = encoder(inputs)["default"]
    for found in (encoder(inputs, False, None), encoder(inputs, training=False, mask=None)):
        np.testing.assert_array_equal(found["default"], expected)


def test_masked_lm_logits():
    encoder, (the,) = loaded("encoder"), in_python().tokenizer.encode("the")
    ids = tf.constant([[CLS, the, MASK, SEP]])
    inputs = {"input_word_ids": ids, "input_mask": ids * 0 + 1, "input_type_ids": ids * 0}
    outputs = encoder.mlm({**inputs, "masked_lm_positions": tf.constant([[1, 2]])})
    assert outputs.keys() == {"mlm_logits", "pooled_output", "sequence_output", "encoder_outputs"}
    found = tf.nn.softmax(outputs["mlm_logits"][0, 1]).numpy()
    for token, probability in in_python()("the [MASK]")[0]["probabilities"].items():
        assert found[in_python().tokenizer.vocab[token]] == pytest.approx(probability, abs=1e-5)


def test_attributes():
    encoder = loaded("encoder")
    names = {name for name in open_model(MINI_BERT).weights.shapes if "relationship" not in name}
    assert {v.name for v in encoder.mlm.trainable_variables} == {f"{name}:0" for name in names}
    assert len(encoder.variables) == len(encoder.trainable_variables) == len(names) - 5
    assert list(encoder.regularization_losses) == []
    assert encoder.do_lower_case.numpy() and not encoder.do_lower_case.trainable
    with open(encoder.vocab_file.asset_path.numpy(), "rb") as file:
        assert file.read() == (MINI_BERT / "vocab.txt").read_bytes()


def test_a_fine_tuned_encoder_has_live_dropout_and_no_mlm():
    encoder = hub.load(str(exported("regressor", "hub") / "encoder"))
    inputs = loaded("preprocess")(TEXTS)
    for training in (False, True):
        first, second = (encoder(inputs, training=training)["default"] for _ in range(2))
        assert np.allclose(first, second) != training
    assert not hasattr(encoder, "mlm")


def test_a_persistent_tape_gives_the_models_own_gradients():
    inputs = loaded("preprocess")(TEXTS)
    encoder, own = loaded("encoder"), in_python().encoder
    with tf.GradientTape(persistent=True) as tape:
        found, expected = (tf.reduce_sum(m(inputs)["pooled_output"]) for m in (encoder, own))
    assert all(g is not None for g in tape.gradient(found, encoder.trainable_variables))
    (gamma,) = (v for v in encoder.variables if v.name == "bert/embeddings/LayerNorm/gamma:0")
    np.testing.assert_allclose(
        tape.gradient(found, gamma), tape.gradient(expected, own.embeddings.norm.gamma), atol=1e-4
    )


def test_a_keras_2_layer_takes_the_whole_preprocessor():
    found = hub.KerasLayer(loaded("preprocess"))(tf.constant(TEXTS), training=True)
    np.testing.assert_array_equal(found["input_mask"], loaded("preprocess")(TEXTS)["input_mask"])


def test_an_export_of_an_export_stands_alone(tmp_path):
    shutil.copytree(hub_models(), tmp_path / "first")
    for name in ("encoder", "preprocess"):
        tf.saved_model.save(hub.load(str(tmp_path / "first" / name)), str(tmp_path / name))
    shutil.rmtree(tmp_path / "first")
    encoder, preprocess = (hub.load(str(tmp_path / name)) for name in ("encoder", "preprocess"))
    expected = loaded("encoder")(loaded("preprocess")(TEXTS))["default"]
    np.testing.assert_allclose(encoder(preprocess(TEXTS))["default"], expected, atol=1e-6)
    assert open_model(tmp_path / "encoder").vocabulary == open_model(MINI_BERT).vocabulary


def test_hub_load_takes_the_archives_from_a_web_server(tmp_path, monkeypatch):
    monkeypatch.setenv("TFHUB_CACHE_DIR", str(tmp_path))
    with hosting(hub_models()) as address:
        encoder, preprocess = hub.load(f"{address}/encoder"), hub.load(f"{address}/preprocess")
    expected = loaded("encoder")(loaded("preprocess")(TEXTS))["default"]
    np.testing.assert_allclose(encoder(preprocess(TEXTS))["default"], expected, atol=1e-6)


def test_a_length_above_the_models_positions_is_refused(tmp_path):
    flags = {"init_checkpoint": MINI_BERT, "export_dir": tmp_path, "max_seq_length": 161}
    assert "160 positions" in refusal("export_model", format="hub", **flags)
