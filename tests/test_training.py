"""An update is the same however it is computed."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from official_bert import optimization
from official_bert.batching.examples import ShuffledStream
from official_bert.batching.layouts import CompactLayout
from official_bert.modeling.layers import named_weights
from official_bert.report.content import History
from official_bert.settings import HardwareSettings
from official_bert.tasks.pretraining.head import Pretraining
from official_bert.training import loop
from official_bert.training.hardware import Hardware
from official_bert.training.loop import Trainer, TrainingOptions
from official_bert.training.predictor import Predictor
from tests.samples import MINI, mini_bert, random_examples

EXAMPLES = random_examples(23)
OPTIONS = TrainingOptions(num_steps=4, batch_size=7, learning_rate=1e-3)
DROPOUT = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}


def make_trainer(hardware=None, model=None, **options):
    hardware = Hardware(
        HardwareSettings.of({"distribution_strategy": "one_device", **(hardware or {})})
    )
    with hardware.scope():
        task = Pretraining(mini_bert(**(model or {})), 24)
    MINI.load_into(task)
    return Trainer(task, dataclasses.replace(OPTIONS, **options), hardware)


def train(trainer):
    history = History()
    loop.train(trainer, ShuffledStream.in_memory(EXAMPLES, 0), lambda: None, history)
    return history


def trained_weights(**settings):
    train(trainer := make_trainer(**settings))
    return {name: weight.numpy() for name, weight in named_weights(trainer.network).items()}


def largest_difference(first, second):
    return max(np.abs(first[name] - second[name]).max() for name in first)


@pytest.fixture(scope="module")
def plain():
    weights = trained_weights()
    assert largest_difference(weights, {name: MINI.weights.read(name) for name in weights}) > 1e-3
    return weights


@pytest.mark.parametrize(
    "settings",
    [
        {"hardware": {"distribution_strategy": "mirrored"}},
        {"accumulation_steps": 3},
        {"model": {"recompute": True}},
        {"hardware": {"xla": True}},
        {"steps_per_call": 3},
        {
            "hardware": {"distribution_strategy": "mirrored", "xla": True},
            "model": {"recompute": True},
            "accumulation_steps": 4,  # eight shares of seven examples, so one is empty
            "steps_per_call": 2,
        },
    ],
    ids=["two devices", "accumulation", "recomputation", "xla", "steps per call", "all at once"],
)
def test_the_weights_do_not_depend_on_how_a_step_is_run(plain, settings):
    assert largest_difference(trained_weights(**settings), plain) < 1e-5


def test_recomputation_draws_the_same_dropout_masks(plain):
    stored = trained_weights(model=DROPOUT)
    assert largest_difference(stored, plain) > 1e-3
    assert largest_difference(trained_weights(model={**DROPOUT, "recompute": True}), stored) < 1e-5


def test_replicas_draw_different_dropout_masks():
    trainer = make_trainer({"distribution_strategy": "mirrored"}, DROPOUT)
    hardware, twins = trainer.hardware, trainer.split(EXAMPLES.take(np.array([0, 0])))

    @tf.function(autograph=False)
    def losses(batches):
        def with_and_without_dropout(batch):
            seeds = trainer._seed(0), None
            return [
                trainer.network(batch, layout_type=CompactLayout, seed=seed)["next_sentence_loss"]
                for seed in seeds
            ]

        per_replica = hardware.strategy.run(
            with_and_without_dropout, (hardware.distribute(batches, 0),)
        )
        return [hardware.strategy.gather(values, axis=0) for values in per_replica]

    dropped, whole = np.array(losses(twins))
    assert whole[0] == whole[1] and dropped[0] != dropped[1]


def test_the_whole_step_compiles_under_xla_as_on_a_tpu(plain):
    trainer = make_trainer({"xla": True})
    step = tf.function(trainer._steps, jit_compile=True, autograph=False)
    stream = ShuffledStream.in_memory(EXAMPLES, 0)
    for index in range(4):
        batch = trainer.split(stream.read(7 * index, 7))
        assert batch.tokens.token_ids.shape[2] == 24
        step(batch, tf.constant(1), tf.constant(0))
    weights = {name: weight.numpy() for name, weight in named_weights(trainer.network).items()}
    assert largest_difference(weights, plain) < 1e-5


@pytest.mark.parametrize(
    "settings",
    [
        {"hardware": {"dtype": "bf16"}},
        {"hardware": {"dtype": "fp16", "distribution_strategy": "mirrored"}},
        {"optimizer": "lamb", "learning_rate": 0.05},
    ],
    ids=["bf16", "fp16", "lamb"],
)
def test_other_precisions_and_optimizers_learn(settings):
    trainer = make_trainer(**{"num_steps": 60, "learning_rate": 5e-3, "model": DROPOUT, **settings})
    losses = train(trainer).losses
    assert losses[60] < 0.7 * losses[1]
    assert {weight.dtype for weight in named_weights(trainer.network).values()} == {"float32"}


def test_an_fp16_overflow_halves_the_scale_and_changes_no_weight():
    trainer = make_trainer({"dtype": "fp16"})
    state = trainer.state()
    state["loss_scale/scale"].assign(2.0**40)
    assert not trainer.run([trainer.split(EXAMPLES)]).diverged
    assert state["loss_scale/scale"].numpy() == 2.0**39
    for name, weight in named_weights(trainer.network).items():
        np.testing.assert_array_equal(weight.numpy(), MINI.weights.read(name))


@pytest.mark.parametrize(
    "hardware",
    [{}, {"distribution_strategy": "mirrored"}, {"distribution_strategy": "mirrored", "xla": True}],
)
def test_prediction_answers_each_example_once_and_in_order(hardware):
    examples = EXAMPLES.take(np.arange(9))  # the last batch is smaller than the replica count
    trainer, alone = make_trainer(hardware), Predictor(make_trainer().network, batch_size=1)
    outputs = Predictor(trainer.network, trainer.hardware, batch_size=4)(examples)
    expected = [alone(examples.take(np.array([i])))["next_sentence_loss"][0] for i in range(9)]
    np.testing.assert_allclose(outputs["next_sentence_loss"], expected, atol=1e-5)


def test_the_step_is_traced_once_whatever_the_lengths(monkeypatch):
    traces = []
    original = Trainer._steps
    monkeypatch.setattr(Trainer, "_steps", lambda *a: traces.append(1) or original(*a))
    train(make_trainer(num_steps=12))
    assert len(traces) == 1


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


def test_the_stream_shuffles_the_whole_set_and_finds_any_position_without_replay():
    examples = dataclasses.replace(random_examples(100), targets={"index": np.arange(100)})
    loads = []

    def load(blocks):
        loads.append(blocks)
        return examples.take(np.concatenate([np.arange(10 * b, 10 * b + 10) for b in blocks]))

    def read(position, count):
        return ShuffledStream([10] * 10, load, 1, 3).read(position, count).targets["index"].tolist()

    two_epochs = read(0, 200)
    assert sorted(two_epochs[:100]) == sorted(two_epochs[100:]) == list(range(100))
    assert two_epochs[:100] != two_epochs[100:]
    assert read(95, 12) == two_epochs[95:107]
    loads.clear()
    read(10**12, 1)
    assert len(loads) == 1
    firsts = [ShuffledStream.in_memory(examples, s).read(0, 10).targets["index"] for s in range(50)]
    assert np.mean(firsts) == pytest.approx(49.5, abs=4)
