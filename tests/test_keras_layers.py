import keras
import numpy as np
import pytest
import tensorflow as tf

from official_bert import BertError
from official_bert.keras_layers import HubEncoder, HubPreprocessor
from official_bert.settings import HardwareSettings
from official_bert.training.hardware import Hardware
from tests.export_support.models import exported, hub_models
from tests.export_support.web import hosting

TEXTS = ["the people of the city", "a long time", "it was not", "who said so"]
TARGETS = np.array([1, -1, 1, -1], np.float32)


def text_model(encoder):
    text = keras.Input((), dtype="string")
    outputs = encoder(HubPreprocessor(hub_models() / "preprocess", seq_length=12)(text))
    assert outputs["sequence_output"].shape == (None, 12, 32)
    return keras.Model(text, keras.layers.Dense(1)(outputs["pooled_output"]))


def fit(model, inputs):
    model.compile(keras.optimizers.Adam(2e-3), "mse")
    data = tf.data.Dataset.from_tensors((inputs, TARGETS)).repeat(8)
    # With replicas, the end of each epoch waits about a second for its iterator to close.
    return model.fit(data, epochs=2, verbose=0).history["loss"]


def moved_by_training(encoder, model, inputs=TEXTS):
    """Looks at the SavedModel's own variables, which are what its graph reads."""
    variables = encoder.resolved_object.trainable_variables
    before, losses = [variable.numpy() for variable in variables], fit(model, inputs)
    return [np.any(a != b.numpy()) for a, b in zip(before, variables, strict=True)], losses


def test_fine_tuning_moves_every_weight_and_survives_saving(tmp_path):
    keras.utils.set_random_seed(0)
    model = text_model(encoder := HubEncoder(hub_models() / "encoder"))
    moved, losses = moved_by_training(encoder, model)
    assert moved == [True] * 39 and losses[-1] < losses[0] / 2
    model.save(path := tmp_path / "model.keras")
    with pytest.raises(TypeError, match="Hub(Encoder|Preprocessor)"):
        keras.saving.load_model(path)  # a file alone must not get a SavedModel run
    layers = {"HubEncoder": HubEncoder, "HubPreprocessor": HubPreprocessor}
    again = keras.saving.load_model(path, custom_objects=layers)
    np.testing.assert_allclose(again(tf.constant(TEXTS)), model(tf.constant(TEXTS)), atol=1e-6)


def test_two_replicas_fine_tune():
    inputs = HubPreprocessor(hub_models() / "preprocess", seq_length=12)(TEXTS)
    with Hardware(HardwareSettings.of({"distribution_strategy": "mirrored"})).strategy.scope():
        keras.utils.set_random_seed(0)
        ids = {name: keras.Input((None,), dtype="int32", name=name) for name in inputs}
        encoder = HubEncoder(hub_models() / "encoder")
        model = keras.Model(ids, keras.layers.Dense(1)(encoder(ids)["pooled_output"]))
        moved, losses = moved_by_training(encoder, model, inputs)
    assert all(moved) and losses[-1] < losses[0]


def test_a_frozen_encoder_has_no_dropout_and_nothing_to_train():
    inputs = HubPreprocessor(hub_models() / "preprocess")(TEXTS)
    encoder = HubEncoder(exported("regressor", "hub") / "encoder", trainable=False)
    for trainable in (False, True):
        assert len(encoder.trainable_weights) == 39 * trainable
        first, second = (encoder(inputs, training=True)["default"] for _ in range(2))
        assert np.allclose(first, second) != trainable
        encoder.trainable = True


def test_pairs_through_a_preprocessor_on_the_web(tmp_path, monkeypatch):
    monkeypatch.setenv("TFHUB_CACHE_DIR", str(tmp_path))
    with hosting(hub_models()) as address:
        layer = HubPreprocessor(f"{address}/preprocess", seq_length=7)
    for pair in ([tf.constant(["the city"]), tf.constant(["it"])], [["the city"], ["it"]]):
        assert layer(pair)["input_type_ids"].numpy().tolist() == [[0, 0, 0, 0, 1, 1, 0]]
    assert layer(np.array(TEXTS))["input_mask"].shape == (4, 7)


def test_an_encoder_from_elsewhere_keeps_its_frozen_weights_and_its_penalty(tmp_path):
    table, scale = tf.Variable(tf.ones([9, 2])), tf.Variable(2.0, trainable=False)

    @tf.function(autograph=False)
    def call(inputs, training=False):
        return {"pooled_output": scale * tf.gather(table, inputs["input_word_ids"][:, 0])}

    call.get_concrete_function({"input_word_ids": tf.TensorSpec([None, None], tf.int32)}, False)
    penalty = tf.function(lambda: tf.reduce_sum(table), input_signature=[], autograph=False)
    lists = {"variables": [table, scale], "trainable_variables": [table]}
    root = tf.train.Checkpoint(__call__=call, regularization_losses=[penalty], **lists)
    tf.saved_model.save(root, str(tmp_path))
    encoder = HubEncoder(tmp_path)
    assert encoder({"input_word_ids": np.array([[1]])})["pooled_output"].numpy().sum() == 4
    assert (len(encoder.trainable_weights), len(encoder.non_trainable_weights)) == (1, 1)
    assert [float(loss) for loss in encoder.losses] == [18]


def test_wrong_folders_are_refused():
    with pytest.raises(BertError, match="has no saved_model.pb"):
        HubEncoder(hub_models())
    with pytest.raises(BertError, match="--format=hub"):
        HubPreprocessor(exported("regressor", "serving") / "1")
