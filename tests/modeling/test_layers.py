"""The dropout that saves memory gives the values and gradients of the plain one."""

import numpy as np
import tensorflow as tf

from official_bert.modeling import layers

SEED = tf.constant([1, 2])


def plain(scores):
    return layers.dropout(tf.nn.softmax(scores), 0.3, SEED)


def lean(scores):
    return layers._lean_dropout(tf.nn.softmax(scores), 0.3, SEED)


def test_it_equals_plain_dropout():
    scores, upstream = tf.random.stateless_normal([2, 3, 5, 7], SEED)
    results = []
    for function in (plain, lean):
        with tf.GradientTape() as tape:
            tape.watch(scores)
            outputs = function(scores)
        results.append([outputs, tape.gradient(outputs, scores, upstream)])
    np.testing.assert_allclose(*results, atol=1e-6)
