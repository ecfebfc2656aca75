"""Attention in chunks of queries, against the whole matrix at once."""

import numpy as np
import pytest
import tensorflow as tf

from official_bert.modeling import BertModel, long_attention
from official_bert.modeling.families.modernbert import ModernBertConfig

IDS = np.int32([[1] * 9 + [2] * 14, [3] * 17 + [0] * 6])
QUERY, KEY, VALUE, UPSTREAM = np.float32(np.random.default_rng(0).normal(size=(4, 2, 3, 23, 4)))
REAL = np.float32(IDS > 0)[:, None, :, None]


def whole(query, key, value, reach):
    columns = np.arange(IDS.shape[1])
    seen = (IDS[:, :, None] == IDS[:, None]) & (abs(columns[:, None] - columns) <= (reach or 99))
    return (
        tf.nn.softmax(tf.where(seen[:, None], tf.matmul(query, key, transpose_b=True), -1e9))
        @ value
    )


def with_gradients(function):
    inputs = [tf.constant(values) for values in (QUERY, KEY, VALUE)]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = function(*inputs) * REAL
    return [result, *tape.gradient(result, inputs, tf.constant(UPSTREAM))]


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr(long_attention, "_QUERIES_PER_CHUNK", 5)


@pytest.mark.parametrize(("reach", "xla"), [(None, False), (3, False), (30, False), (3, True)])
def test_chunks_give_the_values_and_gradients_of_the_whole(short_chunks, reach, xla):
    def in_chunks():
        return with_gradients(lambda *x: long_attention.attend(*x, IDS, reach, 0.0, None))

    found = tf.function(in_chunks, jit_compile=True)() if xla else in_chunks()
    np.testing.assert_allclose(found, with_gradients(lambda *x: whole(*x, reach)), atol=1e-5)


def test_the_gradient_uses_the_dropout_masks_of_the_way_forward(short_chunks):
    def attend(rate):
        return with_gradients(
            lambda *x: long_attention.attend(*x, IDS, 3, rate, tf.constant([1, 2]))
        )

    result, _, _, of_value = attend(0.5)
    assert not np.allclose(result, attend(0.0)[0])
    # The result is linear in the values, so these two sums are one and the same.
    assert np.sum(result * UPSTREAM) == pytest.approx(np.sum(of_value * VALUE), abs=1e-3)


def test_no_tensor_of_a_training_step_grows_with_the_square_of_the_length(monkeypatch):
    sizes, length = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}, 1024
    model = BertModel(ModernBertConfig(9, num_hidden_layers=2, **sizes))
    largest, softmax = [], tf.nn.softmax
    monkeypatch.setattr(tf.nn, "softmax", lambda x: largest.append(int(tf.size(x))) or softmax(x))
    monkeypatch.delattr("official_bert.batching.layouts.GridLayout.attention_bias")
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model({"input_ids": np.ones((1, length))})["pooled_output"])
    forward = len(largest)
    tape.gradient(loss, model.trainable_weights)
    assert max(largest) == long_attention._QUERIES_PER_CHUNK * length
    assert len(largest) == 2 * forward  # computed again, not kept
