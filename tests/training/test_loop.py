"""An update is the same however it is computed."""

import dataclasses
import logging
import types

import numpy as np
import pytest
import tensorflow as tf

from official_bert.batching.examples import ShuffledStream
from official_bert.batching.layouts import CompactLayout
from official_bert.errors import BertError, log
from official_bert.modeling.layers import named_weights
from official_bert.report.content import History
from official_bert.settings import HardwareSettings, OptimizerSettings
from official_bert.tasks.pretraining.head import Pretraining
from official_bert.training import loop
from official_bert.training.hardware import Hardware
from official_bert.training.loop import Trainer, TrainingOptions
from official_bert.training.predictor import Predictor
from tests.samples import MINI, mini_bert, random_examples
from tests.support import untraced

EXAMPLES = random_examples(23)
OPTIONS = TrainingOptions(num_steps=4, batch_size=7, learning_rate=1e-3)
DROPOUT = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}


def make_trainer(hardware=None, model=None, **options):
    hardware = Hardware(
        HardwareSettings.of({"distribution_strategy": "one_device", **(hardware or {})})
    )
    with hardware.scope():
        task = Pretraining(mini_bert(**{"num_hidden_layers": 1, **(model or {})}), 24)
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


@pytest.mark.slow
def test_muon_resumes_and_agrees_across_replicas_and_accumulation(plain):
    muon = {"optimizer": OptimizerSettings(optimizer="muon")}
    trainer, halfway = make_trainer(**muon, save_every=2), {}

    def save():
        if not halfway:
            halfway.update({name: variable.numpy() for name, variable in trainer.state().items()})

    stream = ShuffledStream.in_memory(EXAMPLES, 0)
    loop.train(trainer, stream, save, History())
    unbroken = {name: weight.numpy() for name, weight in named_weights(trainer.network).items()}
    assert largest_difference(unbroken, plain) > 1e-3
    matrices = [name for name in halfway if name.endswith("/muon_m")]
    assert len(matrices) == 6 and all(name.startswith("bert/encoder/") for name in matrices)

    for variable in trainer.optimizer.variables:
        variable.assign(tf.zeros_like(variable))
    for name, variable in trainer.state().items():
        variable.assign(halfway[name])
    train(trainer)
    assert largest_difference(unbroken, named_weights(trainer.network)) == 0

    two = {"hardware": {"distribution_strategy": "mirrored"}, "accumulation_steps": 2}
    assert largest_difference(trained_weights(**muon, **two), unbroken) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_steps": 1}, "After step 1, .* have overflowed. No checkpoint was saved"),
        ({"num_steps": 2}, "not finite at step 2. No checkpoint was saved"),
        ({"num_warmup_steps": 1, "save_every": 1}, "After step 2, .* up to step 1 are kept"),
    ],
)
def test_overflowing_weights_are_never_saved(eager_steps, options, message):
    trainer, saved = make_trainer(learning_rate=1e30, **options), []
    with pytest.raises(BertError, match=message):
        stream = ShuffledStream.in_memory(EXAMPLES, 0)
        loop.train(trainer, stream, lambda: saved.append(trainer.step), History())
    assert saved == ([1] if "kept" in message else [])


@pytest.mark.slow
def test_progress_shows_real_tokens_a_second(eager_steps, monkeypatch, caplog):
    monkeypatch.setattr(loop, "time", types.SimpleNamespace(perf_counter=iter([1, 3]).__next__))
    with caplog.at_level(logging.INFO, log.name):
        train(make_trainer(num_steps=2))
    tokens = ShuffledStream.in_memory(EXAMPLES, 0).read(7, 7).lengths.sum()
    assert f", {tokens / 2:.0f} tokens/s" in caplog.text


@pytest.mark.slow
def test_recomputation_draws_the_same_dropout_masks():
    deep = {"num_hidden_layers": 2}  # each layer has a seed of its own
    with untraced():
        undropped = trained_weights(model=deep)
    stored = trained_weights(model=deep | DROPOUT)
    assert largest_difference(stored, undropped) > 1e-3
    recomputed = trained_weights(model=deep | DROPOUT | {"recompute": True})
    assert largest_difference(recomputed, stored) < 1e-5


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


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"hardware": {"dtype": "bf16"}},
        {"hardware": {"dtype": "fp16", "distribution_strategy": "mirrored"}},
        {"optimizer": OptimizerSettings(optimizer="lamb"), "learning_rate": 0.05},
    ],
    ids=["bf16", "fp16", "lamb"],
)
def test_other_precisions_and_optimizers_learn(settings):
    trainer = make_trainer(**{"num_steps": 60, "learning_rate": 5e-3, "model": DROPOUT, **settings})
    losses = train(trainer).losses
    assert losses[60] < 0.7 * losses[1]
    assert {weight.dtype for weight in named_weights(trainer.network).values()} == {"float32"}


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_step_is_traced_once_whatever_the_lengths(monkeypatch):
    traces = []
    original = Trainer._steps
    monkeypatch.setattr(Trainer, "_steps", lambda *a: traces.append(1) or original(*a))
    train(make_trainer(num_steps=12))
    assert len(traces) == 1
