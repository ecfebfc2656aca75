"""Sparse blocks against their whole matrices, and sequences that share a row."""

import numpy as np
import pytest
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import CompactLayout, GridLayout, TokenBatch, pack
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.families.longformer import GLOBAL_MASK
from official_bert.modeling.layers import named_weights
from official_bert.modeling.packed import Sequences

SIZES = {"vocab_size": 50, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 8, "max_position_embeddings": 4096}
OWN = {
    "longformer": {"attention_window": 6},
    "big_bird": {"block_size": 3, "num_random_blocks": 2},
    "convbert": {"conv_kernel_size": 5},
    "mobilebert": {"embedding_size": 4, "intra_bottleneck_size": 4, "num_feedforward_networks": 1},
}
LENGTHS = np.array([70, 28, 27, 1, 2, 37, 5])  # BigBird is sparse from 28 on
IDS = np.random.default_rng(0).integers(5, 50, LENGTHS.sum()).astype(np.int32)
TEXTS = Examples(IDS, np.zeros(len(IDS), np.int8), np.r_[0, LENGTHS.cumsum()])


def model_of(family):
    model, rng = (
        BertModel(BertConfig.from_dict({**SIZES, **OWN[family], "family": family})),
        np.random.default_rng(1),
    )
    for weight in named_weights(model).values():
        weight.assign(rng.normal(0, 0.5, weight.shape))
    return model


def laid_out(model, examples, layout_type=CompactLayout):
    tokens = tf.nest.map_structure(tf.constant, pack(examples, len(examples)).tokens)
    marks = {GLOBAL_MASK: tf.cast(tokens.token_ids % 7 == 0, tf.int32)}
    return model.lay_out(tokens, layout_type, **marks)


@pytest.mark.parametrize("layout_type", [CompactLayout, GridLayout])
@pytest.mark.parametrize("family", ["longformer", "big_bird"])
def test_the_blocks_compute_what_the_attention_maps_show(family, layout_type):
    model = model_of(family)
    layout, attention = laid_out(model, TEXTS, layout_type), model.blocks[0].attention
    hidden = model.embeddings(layout.tokens, layout=layout, seed=None)
    weights = tf.nn.softmax(attention.scores(hidden, layout))
    assert np.mean(weights[0, 0] > 0) < 0.5

    def context(value):
        return layout.merge_heads(weights @ layout.split_heads(value(hidden)))

    expected = context(attention.value)
    if family == "longformer":
        is_global = layout.flatten(layout.features[GLOBAL_MASK])[:, None] > 0
        expected = tf.where(is_global, context(attention.value_global), expected)
    found = attention(hidden, layout=layout, seed=None)
    np.testing.assert_allclose(*map(layout.per_sequence, (found, expected)), atol=1e-5)


@pytest.mark.parametrize("seed", [None, [1, 2]])
@pytest.mark.parametrize("family", OWN)
def test_a_sequence_is_the_same_alone_and_between_others(family, seed, no_dropout):
    model, seed = model_of(family), seed and tf.constant(seed)

    def outputs(examples):
        layout = laid_out(model, examples)
        return layout.per_sequence(model.encode(layout, seed)[-1])

    together = outputs(TEXTS)
    for index in (1, 4, 5):
        alone = outputs(TEXTS.take(np.array([index])))[0]
        np.testing.assert_allclose(together[index, : LENGTHS[index]], alone, atol=1e-5, rtol=1e-5)


def test_bigbirds_random_blocks_are_new_ones_and_differ_between_heads():
    attention = model_of("big_bird").blocks[0].attention
    for last in (9, 10, 40):
        own = np.arange(1, last, dtype=np.int32).reshape(1, -1, 1, 1)
        drawn = attention.drawn_blocks(own, np.full((1, 1, 1, 1), last, np.int32)).numpy()
        assert ((drawn > 0) & (drawn < last) & (abs(drawn - own) > 1)).all()
        assert (drawn[..., 0] != drawn[..., 1]).all() and (drawn[:, :, 0] != drawn[:, :, 1]).any()
    assert len(np.unique(drawn)) > 30


def test_bigbird_reads_its_random_blocks_in_training_only(no_dropout):
    model = model_of("big_bird")
    layout, attention = laid_out(model, TEXTS.take(np.array([0]))), model.blocks[0].attention
    hidden = model.embeddings(layout.tokens, layout=layout, seed=None)
    drawn = attention.drawn_blocks(tf.fill([1, 1, 1, 1], 10), tf.fill([1, 1, 1, 1], 23))
    for seed, more in ((None, ()), (tf.constant([1, 2]), drawn.numpy().ravel())):
        with tf.GradientTape() as tape:
            tape.watch(hidden)
            output = attention(hidden, layout=layout, seed=seed)[31]
        read = np.flatnonzero(np.any(tape.gradient(output, hidden), axis=1))
        assert set(read // 3) == {0, 9, 10, 11, 23, *more}


@pytest.mark.parametrize("family", ["longformer", "big_bird"])
def test_no_tensor_grows_with_the_square_of_the_length(family):
    model = model_of(family)
    model.prepare_for("classification")

    def largest(length):
        def encode(ids):
            return model.encode(model.lay_out(TokenBatch.from_padded(ids), GridLayout))

        traced = tf.function(encode, autograph=False).get_concrete_function(
            tf.ones([1, length], tf.int32)
        )
        tensors = (tensor for op in traced.graph.get_operations() for tensor in op.outputs)
        return max(tensor.shape.num_elements() or 0 for tensor in tensors)

    assert 3 * largest(1024) < largest(4096) < 4.1 * largest(1024)


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("regression", [0]),
        ("question_answering", [0, 1, 2]),
        ("multiple_choice", [5, 6, 7]),
        ("summarization", [0, 5]),
        ("tagging", []),
    ],
)
def test_each_task_has_its_global_tokens(task, expected):
    model = model_of("longformer")
    model.prepare_for(task)
    ids = np.array([[0, 7, 8, 2, 2, 0 if task == "summarization" else 9, 9, 2, 1]])
    layout = model.lay_out(TokenBatch.from_padded(ids, ids != 1), CompactLayout)
    model.encode(layout)
    marks, sequences = getattr(layout, "features", {}).get(GLOBAL_MASK), Sequences(layout)
    found = [] if marks is None else np.flatnonzero(sequences.at(marks, sequences.columns))
    assert list(found) == expected
