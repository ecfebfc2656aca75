"""The forms of dropout that save memory give the values and gradients of the plain one."""

import numpy as np
import pytest
import tensorflow as tf

from official_bert.modeling import layers

SEED = tf.constant([1, 2])


def plain(scores):
    return layers.dropout(tf.nn.softmax(scores), 0.3, SEED)


def fused(scores):
    return layers.softmax_dropout(scores, tf.float32, 0.3, SEED)


def lean(scores):
    return layers._lean_dropout(tf.nn.softmax(scores), 0.3, SEED)


@pytest.mark.parametrize("form", [fused, lean])
def test_it_equals_plain_dropout(form):
    scores, upstream = tf.random.stateless_normal([2, 3, 5, 7], SEED)
    results = []
    for function in (plain, form):
        with tf.GradientTape() as tape:
            tape.watch(scores)
            outputs = function(scores)
        results.append([outputs, tape.gradient(outputs, scores, upstream)])
    np.testing.assert_allclose(*results, atol=1e-6)
