"""What can be known of a GPU without one: messages, determinism, and copies to the host."""

import logging

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import config, kernels

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import pack, stack
from official_bert.errors import log
from official_bert.modeling import layers
from official_bert.settings import HardwareSettings
from official_bert.training import hardware
from tests.training.host_copies import copies_to_host

no_gpu = pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="there is a GPU")


@pytest.fixture
def messages(monkeypatch):
    found = []
    monkeypatch.setattr(log, "info", lambda text: found.append((logging.INFO, text)))
    monkeypatch.setattr(log, "warning", lambda text: found.append((logging.WARNING, text)))
    return found


@no_gpu
@pytest.mark.parametrize(("visible", "warnings"), [("0", 1), ("-1", 0), ("", 0)])
def test_devices_are_named_and_an_unused_driver_is_reported_once(
    visible, warnings, messages, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(hardware.shutil, "which", lambda name: f"/usr/bin/{name}")
    hardware._warn_of_unused_driver.cache_clear()
    hardware.Hardware()  # as a loaded model does
    hardware.Hardware(HardwareSettings.of({"distribution_strategy": "mirrored"}))
    assert [text for level, text in messages if level == logging.INFO] == ["Devices: 2 x CPU."]
    assert sum("NVIDIA driver" in text for _, text in messages) == warnings


def test_gpus_are_named_by_their_model(monkeypatch):
    own = hardware.Hardware()
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: [kind])
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["L4", "idle"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda d: {"device_name": d})
    own.replicas = 4
    assert str(own) == "1 x GPU (L4), of 4 on all workers"


@pytest.mark.parametrize("deterministic", [False, True])
def test_determinism_is_on_while_a_step_is_traced_and_run_and_then_off(deterministic):
    def step(batches):
        running = tf.numpy_function(config.is_op_determinism_enabled, [], tf.bool)
        return tf.constant(config.is_op_determinism_enabled()), running

    ids = np.ones((1, 2), np.int32)
    batches = stack([pack(Examples.from_padded(ids, ids, ids, {}), 1)])
    own = hardware.Hardware(HardwareSettings.of({"deterministic": deterministic}))
    assert list(map(bool, own.host_function(step)(batches))) == [deterministic] * 2
    assert not config.is_op_determinism_enabled()


@pytest.mark.skipif(
    "GPU" not in {k.device_type for k in kernels.get_registered_kernels_for_op("Softmax").kernel},
    reason="this build of TensorFlow has no GPU kernels",
)
def test_dropout_copies_nothing_to_the_host_and_keeps_tensorflows_seeds():
    def traced(split, fold):
        def dropped(values, seed):
            return layers.dropout(values, 0.1, split(fold(split(seed, 2)[0], 7), 3)[1])

        specs = tf.TensorSpec([None, 8]), tf.TensorSpec([2], tf.int32)
        return tf.function(dropped, autograph=False).get_concrete_function(*specs)

    ours = traced(layers.split_seed, layers.fold_seed)
    plain = traced(lambda *both: tf.unstack(tf.random.split(*both)), tf.random.fold_in)
    assert copies_to_host(ours.graph) == [] and len(copies_to_host(plain.graph)) == 3
    arguments = tf.ones([50, 8]), tf.constant([1, 2])
    np.testing.assert_array_equal(ours(*arguments), plain(*arguments))
