"""The learning-rate schedule and the optimizers, against their formulas."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from official_bert import optimization


def test_the_schedule_rises_from_zero_and_joins_the_falling_line():
    schedule = optimization.WarmupLinearDecay(1.0, 10, 4)
    rates = [float(schedule(step)) for step in (0, 3, 4, 9, 10, 11)]
    assert rates == pytest.approx([0, 0.75, 0.6, 0.1, 0, 0])


@pytest.mark.parametrize(("kind", "rows"), [("adamw", 3), ("adamw", 1 << 18), ("lamb", 3)])
def test_the_optimizers_follow_their_formulas(kind, rows):  # a large matrix's update is compiled

    draw = np.random.default_rng(0)
    expected = {"kernel": draw.normal(size=(rows, 4)), "gamma": draw.normal(size=4)}
    variables = [keras.Variable(np.float32(v), name=name) for name, v in expected.items()]
    optimizer = optimization.create_optimizer(0.1, 10, 0, kind)
    m, v = dict.fromkeys(expected, 0), dict.fromkeys(expected, 0)
    for step, size in enumerate([5, 0.01, 1]):
        gradients = {name: size * draw.normal(size=w.shape) for name, w in expected.items()}
        optimizer.apply([tf.constant(g, tf.float32) for g in gradients.values()], variables)
        norm = np.sqrt(sum((g**2).sum() for g in gradients.values()))
        for name, weight in expected.items():
            gradient = gradients[name] / max(norm, 1)
            m[name], v[name] = 0.9 * m[name] + 0.1 * gradient, 0.999 * v[name] + 0.001 * gradient**2
            bias = [1 - beta ** (step + 1) if kind == "lamb" else 1 for beta in (0.9, 0.999)]
            move = m[name] / bias[0] / (np.sqrt(v[name] / bias[1]) + 1e-6)
            if name == "kernel":
                move += 0.01 * weight
                move *= np.linalg.norm(weight) / np.linalg.norm(move) if kind == "lamb" else 1
            weight -= 0.1 * (1 - step / 10) * move
    optimizer.apply([tf.fill(variable.shape, np.nan) for variable in variables], variables)
    for variable in variables:
        np.testing.assert_allclose(variable.numpy(), expected[variable.name], atol=2e-5)
