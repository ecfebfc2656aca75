"""The learning-rate schedule and the optimizers, against their formulas."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from official_bert import BertError, optimization
from official_bert.settings import OptimizerSettings


def test_the_schedule_rises_from_zero_and_joins_the_falling_line():
    schedule = optimization.WarmupLinearDecay(1.0, 10, 4)
    rates = [float(schedule(step)) for step in (0, 3, 4, 9, 10, 11)]
    assert rates == pytest.approx([0, 0.75, 0.6, 0.1, 0, 0])


def built(peak, steps, warmup, matrices=(), **flags):
    return optimization.from_settings(OptimizerSettings.of(flags), peak, steps, warmup, matrices)


@pytest.mark.parametrize(
    ("share", "expected"),
    [
        (0.4, [0, 0.5, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25, 0, 0]),
        (0, [0, 0.5, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0]),
        (1, [0, 0.5, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0, 0]),
    ],
)
def test_wsd_rises_stays_and_falls(share, expected):
    optimizer, rates = built(1.0, 10, 2, lr_schedule="wsd", decay_proportion=share), []
    for step in range(12):
        optimizer.iterations.assign(step)
        rates.append(float(optimizer.learning_rate))
    assert rates == pytest.approx(expected)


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


@pytest.mark.parametrize(("limit", "factor"), [(2.0, 0.4), (0.0, 1.0)])
def test_each_flag_reaches_the_update(limit, factor):
    weight, gradient = keras.Variable([1.0, 2.0], name="kernel"), np.float32([3, 4])
    flags = {"adam_beta1": 0.5, "adam_beta2": 0.75, "adam_epsilon": 0.25, "weight_decay": 0.5}
    built(0.1, 10, 0, **flags, max_grad_norm=limit).apply([gradient], [weight])
    move = 0.5 * factor * gradient / (0.5 * factor * gradient + 0.25) + [0.5, 1.0]
    np.testing.assert_allclose(weight.numpy(), [1, 2] - 0.1 * move, rtol=1e-6)


def test_lamb_without_decay_still_scales_its_step_to_the_weight():
    weight = keras.Variable([30.0, 40.0], name="kernel")
    built(0.1, 10, 0, optimizer="lamb", weight_decay=0).apply([tf.ones(2)], [weight])
    assert np.linalg.norm(weight.numpy() - [30, 40]) == pytest.approx(5, 1e-5)


def test_muon_moves_matrices_along_their_singular_vectors_and_the_rest_as_adamw():
    draw = np.random.default_rng(0)
    expected = [draw.normal(size=shape) for shape in [(4, 9), (9, 4), (4, 9), (5, 5), (6, 4)]]
    *matrices, table = variables = [keras.Variable(np.float32(w), name="kernel") for w in expected]
    twin, momenta = keras.Variable(table.numpy(), name="kernel"), [0] * 4
    muon = built(0.1, 10, 0, matrices, optimizer="muon", max_grad_norm=0)
    adamw = built(0.1, 10, 0, max_grad_norm=0)
    for step in range(3):
        gradients = [np.float32(draw.normal(size=weight.shape)) for weight in expected]
        muon.apply(gradients, variables)
        adamw.apply(gradients[-1:], [twin])
        for index, weight in enumerate(expected[:4]):
            momenta[index] = 0.95 * momenta[index] + gradients[index]
            left, values, right = np.linalg.svd(gradients[index] + 0.95 * momenta[index], False)
            values /= np.linalg.norm(values)
            for _ in range(5):
                values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
            move = 0.2 * max(weight.shape) ** 0.5 * (left * values) @ right
            weight -= 0.1 * (1 - step / 10) * (move + 0.01 * weight)
    before = [muon.state_of(matrix)["muon_m"].numpy() for matrix in matrices]
    muon.apply([tf.fill(variable.shape, np.nan) for variable in variables], variables)
    for matrix, weight, momentum in zip(matrices, expected, before, strict=False):
        np.testing.assert_allclose(matrix.numpy(), weight, atol=2e-5)
        np.testing.assert_array_equal(muon.state_of(matrix)["muon_m"].numpy(), momentum)
    np.testing.assert_array_equal(table.numpy(), twin.numpy())


def test_every_changed_value_changes_the_one_key_that_released_states_record():
    def identity(**flags):
        return OptimizerSettings.of(flags).optimizer_identity()

    assert identity() == identity(adam_beta2=0.999) == {"optimizer": "adamw"}
    changes = {"optimizer": "muon", "lr_schedule": "wsd"}
    names = {identity(**{n: changes.get(n, 0.5)})["optimizer"] for n in OptimizerSettings.fields()}
    assert len(names - {"adamw"}) == len(OptimizerSettings.fields())


def test_a_decay_proportion_needs_its_schedule():
    with pytest.raises(BertError, match="--lr_schedule=wsd"):
        OptimizerSettings.of({"decay_proportion": 0.5}).check()
