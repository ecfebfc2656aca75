"""The encoder and heads: against transformers' recorded outputs, and as a Keras model."""

import dataclasses
import gc
import json
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import official_bert
from official_bert import BertError, optimization
from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch, CompactLayout, GridLayout, TokenBatch, pack
from official_bert.checkpoints.source import open_model
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling import layers as ops
from official_bert.modeling.families.bert import BERT
from official_bert.modeling.families.family import tensor_names
from official_bert.modeling.layers import named_weights
from official_bert.tasks.attention import attention_maps
from official_bert.tasks.classification.head import Classification
from official_bert.tasks.pretraining.head import MaskFilling, Pretraining
from official_bert.tasks.question_answering.head import SpanExtraction
from tests.samples import MINI, frees_graphs, mini_bert, random_examples, write_config
from tests.support import FIXTURES

RECORDED = dict(np.load(FIXTURES / "transformers" / "outputs.npz"))
INPUTS = {name: RECORDED[name] for name in ("input_ids", "attention_mask", "token_type_ids")}
REAL = INPUTS["attention_mask"] > 0


def recorded_task(name, make_task):
    model = open_model(FIXTURES / "transformers" / name)
    task = make_task(BertModel(model.config))
    model.load_into(task, task.idle_weights)
    return task


def recorded_batch(**targets):
    targets = {name: tf.constant(values, tf.int32) for name, values in targets.items()}
    return Batch(TokenBatch.from_padded(*INPUTS.values()), targets, {})


def assert_close(ours, theirs, tolerance=2e-5):
    np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=0)


def test_hidden_states_and_pretraining_heads_match_transformers():
    task = recorded_task("pretraining", lambda bert: Pretraining(bert, 9))
    outputs = task.bert(INPUTS)
    expected = RECORDED["pretraining/hidden_states"][1:]
    assert_close(np.stack(outputs["encoder_outputs"])[:, REAL], expected[:, REAL])
    logits = task.next_sentence_head(outputs["pooled_output"])
    assert_close(logits, RECORDED["pretraining/seq_relationship_logits"])
    filler = recorded_task("pretraining", lambda bert: MaskFilling(bert, 9))
    logits = filler(recorded_batch(positions=[8, 1, 3]), layout_type=CompactLayout)["logits"]
    assert_close(logits, RECORDED["pretraining/prediction_logits"][[0, 1, 2], [8, 1, 3]])


def test_span_logits_from_sharded_weights_match_transformers():
    outputs = recorded_task("answerer", lambda bert: SpanExtraction(bert, 9))(
        recorded_batch(), layout_type=CompactLayout
    )
    for name in ("start_logits", "end_logits"):
        assert_close(outputs[name].numpy()[REAL], RECORDED[f"answerer/{name}"][REAL])


@pytest.mark.parametrize("xla", [False, True])
def test_classifier_logits_and_gradients_match_transformers(xla, monkeypatch, no_dropout):
    task = recorded_task("classifier", lambda bert: Classification(bert, 9, 3))
    weights = named_weights(task)

    @tf.function(jit_compile=xla, autograph=False)
    def differentiate(batch):
        with tf.GradientTape() as tape:
            layout_type = GridLayout if xla else CompactLayout
            outputs = task(batch, layout_type=layout_type, seed=tf.constant([0, 0]))  # training
            loss = tf.reduce_mean(task.losses_of(outputs, batch)["loss"])
        gradients = tape.gradient(loss, list(weights.values()))
        return outputs["logits"], [tf.convert_to_tensor(gradient) for gradient in gradients]

    logits, gradients = differentiate(recorded_batch(labels=[0, 1, 2]))
    assert_close(logits, RECORDED["classifier/logits"])
    table = BERT.encoder_names(2) | tensor_names(BERT.heads[0].layers)
    for name, gradient in zip(weights, gradients, strict=True):
        expected = RECORDED[f"gradient/{table[name].theirs}"]
        assert_close(gradient, expected.T if table[name].transposed else expected)


def test_attention_maps_match_transformers(tmp_path):
    model = official_bert.load(FIXTURES / "transformers" / "pretraining")
    maps = model.attention("a b", "c")
    assert maps.tokens == ["[CLS]", "a", "b", "[SEP]", "c", "[SEP]"]
    assert "Layer 1" in maps.plot(tmp_path / "maps.png").get_suptitle()
    assert (tmp_path / "maps.png").read_bytes().startswith(b"\x89PNG")
    first = Examples.from_padded(*(values[:1] for values in INPUTS.values()), {})
    weights = attention_maps(model.encoder, model.tokenizer, first).weights
    assert_close(weights, RECORDED["pretraining/attentions"][:, 0])


@pytest.mark.parametrize("static_width", [None, 32])
def test_packed_rows_give_what_each_sequence_gives_alone(static_width):
    task = SpanExtraction(BertModel(MINI.config), 32)
    MINI.load_into(task, may_be_new=("cls/squad",))
    examples = random_examples(9)

    def states(chosen, padded):
        batch = pack(examples.take(chosen), len(chosen), None, static_width)
        tokens = tf.nest.map_structure(tf.constant, batch.tokens)
        layout = task.bert.lay_out(tokens, GridLayout if padded else CompactLayout)
        return layout.per_sequence(task.bert.encode(layout)[-1]), batch.tokens

    packed, tokens = states(np.arange(9), padded=bool(static_width))
    assert len(tokens.token_ids) < 9
    for index, length in enumerate(examples.lengths):
        alone, _ = states(np.array([index]), padded=True)
        assert_close(packed[index, :length], alone[0, :length], 1e-5)


def test_dense_layers_see_real_tokens_only():
    bert = mini_bert()
    assert bert.encode(bert.lay_out(recorded_batch().tokens, CompactLayout))[-1].shape == (
        REAL.sum(),
        32,
    )


def test_the_span_loss_does_not_depend_on_padding():
    task = recorded_task("answerer", lambda bert: SpanExtraction(bert, 16))
    batch = recorded_batch(start_positions=[1, 2, 3], end_positions=[3, 3, 3])
    wider = TokenBatch.from_padded(*(np.pad(v, [(0, 0), (0, 7)]) for v in INPUTS.values()))
    losses = [
        task.losses_of(task(b, layout_type=CompactLayout), b)["loss"]
        for b in (batch, batch._replace(tokens=wider))
    ]
    assert_close(*losses, 1e-6)


@pytest.mark.parametrize("form", ["erf", "tanh"])
def test_hand_written_gelu_gradients_equal_the_automatic_ones(form):
    config, values = dataclasses.replace(MINI.config, gelu_form=form), tf.range(-30, 30, 0.01)
    results = []
    for training in (False, True):
        with tf.GradientTape() as tape:
            tape.watch(values)
            outputs = ops.activation(config, training)(values)
        results.append([outputs, tape.gradient(outputs, values)])
    assert_close(*results, 1e-5)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_is_unbiased_and_decided_by_its_seed(rate):
    ones, seed = tf.ones([401, 499]), tf.constant([1, 2])
    dropped = ops.dropout(ones, rate, seed).numpy()
    assert (dropped == 0).mean() == pytest.approx(rate, abs=0.004)
    assert dropped.mean() == pytest.approx(1, abs=0.008)
    flat = dropped.ravel()
    assert all(abs(np.corrcoef(flat[:-lag], flat[lag:])[0, 1]) < 0.01 for lag in (1, 2, 4, 499))
    np.testing.assert_array_equal(dropped, ops.dropout(ones, rate, seed))
    differing = dropped != ops.dropout(ones, rate, seed + 1).numpy()
    assert differing.mean() == pytest.approx(2 * rate * (1 - rate), abs=0.005)


@pytest.mark.slow
def test_the_model_trains_in_keras_fit_and_survives_a_keras_file(tmp_path):
    keras.utils.set_random_seed(0)
    bert = mini_bert(hidden_dropout_prob=0.1)
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in INPUTS}
    model = keras.Model(inputs, keras.layers.Dense(3)(bert(inputs)["pooled_output"]))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimization.create_optimizer(3e-3, 40, 2), loss)
    before = [weight.numpy() for weight in bert.trainable_weights]
    data = tf.data.Dataset.from_tensors((INPUTS, np.arange(3))).repeat(40)
    model.fit(data, verbose=0, shuffle=False)
    logits = model(INPUTS).numpy()
    assert logits.argmax(axis=1).tolist() == [0, 1, 2]
    assert all(np.any(a != b.numpy()) for a, b in zip(before, bert.trainable_weights, strict=True))
    assert np.any(model(INPUTS, training=True) != model(INPUTS, training=True))
    model.save(tmp_path / "model.keras")
    restored = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(restored(INPUTS), logits, 1e-6)
    assert int(restored.optimizer.iterations) == 40


@pytest.mark.slow
def test_under_xla_the_model_trains_in_static_shapes(monkeypatch):
    keras.utils.set_random_seed(0)
    bert, layouts = mini_bert(hidden_dropout_prob=0.1), []
    lay_out = BertModel.lay_out
    monkeypatch.setattr(BertModel, "lay_out", lambda *a: layouts.append(a[-1]) or lay_out(*a))
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in INPUTS}
    model = keras.Model(inputs, bert(inputs)["pooled_output"])
    model.compile(optimization.create_optimizer(1e-5, 9, 0), "mse", jit_compile=True)
    before = model(INPUTS).numpy()
    assert layouts == [CompactLayout]
    model.fit(INPUTS, np.zeros_like(before), epochs=2, verbose=0)
    assert set(layouts[1:]) == {GridLayout}
    assert np.square(model(INPUTS)).mean() < np.square(before).mean()


# The update of the large table is compiled.
@frees_graphs
@pytest.mark.slow
@pytest.mark.parametrize(("family", "vocab_size"), [("bert", 1 << 17), ("modernbert", 99)])
def test_a_dropped_model_frees_its_weights_and_the_next_one_trains(family, vocab_size):
    def train_a_step():
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        sizes |= {"intermediate_size": 8, "vocab_size": vocab_size}
        bert = BertModel(BertConfig.from_dict({"family": family, **sizes}))
        optimizer = optimization.create_optimizer(1e-2, 9, 0)

        @tf.function(autograph=False)
        def step(inputs):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(bert(inputs, training=True)["pooled_output"])
            optimizer.apply(tape.gradient(loss, bert.trainable_weights), bert.trainable_weights)

        step(INPUTS)
        # A graph holds a variable's handle, and the handle holds the memory.
        return weakref.ref(bert.embeddings.words.value.handle)

    gc.freeze()  # so that the collector does not walk what earlier tests keep
    handle = train_a_step()
    for _ in range(3):  # a graph inside a loop is freed only after the graph around it
        gc.collect()
    assert handle() is None
    train_a_step()


def test_the_optimizer_remembers_the_variables_that_it_was_built_on():
    variables = [keras.Variable(1.0, name="bias"), keras.Variable(1.0, name="bias")]
    optimizer = optimization.AdamWeightDecayOptimizer(0.1)
    optimizer.build(variables)
    optimizer.apply([None, tf.constant(0.5)])
    assert [float(optimizer.moments(v)[0]) for v in variables] == pytest.approx([0, 0.05])
    assert len(optimizer.variables) == 6  # the step, the rate and four moments


def test_config_defaults_and_harmless_keys():
    config = BertConfig.from_dict(
        {"vocab_size": 9, "directionality": "bidi", "pooler_fc_size": 768}
    )
    assert dataclasses.astuple(config)[:6] == (9, 768, 12, 12, 3072, "gelu")
    assert (config.type_vocab_size, config.gelu_form) == (16, "tanh")
    assert BertConfig.from_dict(json.loads(config.to_json_string())) == config
    theirs = {"vocab_size": 9, "model_type": "bert", "use_cache": True, "hidden_act": "gelu"}
    assert BertConfig.from_dict(theirs).gelu_form == "erf"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_layers": 3}, "unknown key 'num_layers'"),
        ({"hidden_size": "32"}, "hidden_size is '32'"),
        ({"num_attention_heads": 5}, "not a multiple"),
        ({"hidden_act": "swish"}, "hidden_act is 'swish'"),
        ({"hidden_dropout_prob": 1}, "below 1"),
        ({"model_type": "gpt2"}, "model_type is 'gpt2'"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, change, message):
    with pytest.raises(BertError, match=f"bad.json: .*{message}"):
        BertConfig.from_json_file(write_config(tmp_path / "bad.json", **change))
