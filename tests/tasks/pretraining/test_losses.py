"""Each objective's loss against NumPy, on the hidden states of one unpadded sequence at a time."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, softmax

from official_bert.batching.layouts import CompactLayout, GridLayout, pack
from official_bert.corpus import objectives
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.layers import named_weights
from official_bert.tasks.pretraining import electra as replaced_tokens
from official_bert.tasks.pretraining import masking as fresh_masks
from official_bert.tasks.pretraining.metrics import score_pretraining
from official_bert.tasks.pretraining.records import RecordShape
from official_bert.tasks.pretraining.task import network_for
from official_bert.training.hardware import Hardware
from official_bert.training.loop import Trainer, TrainingOptions
from tests.tasks.pretraining.test_masking import masked, texts

VOCAB = 7  # so few that the generator is often right
LENGTH = 16
# Narrow embeddings, so that a head which takes one size for the other fails.
CONFIG = BertConfig(VOCAB, 16, 1, 2, 24, type_vocab_size=2, embedding_size=6)
TEXTS = texts([16, 9, 5, 12, 6], vocab_size=VOCAB)


def prepare(objective):
    """A task with every weight random, and its examples."""
    bert = BertModel(dataclasses.replace(CONFIG, left_to_right=objective.left_to_right))
    task = network_for(bert, objective, RecordShape(LENGTH, 8, True), 0.5)
    rng = np.random.default_rng(0)
    for weight in named_weights(task).values():
        weight.assign(rng.normal(0, 0.6, weight.shape))
    if objective.left_to_right:
        return task, fresh_masks.with_next_tokens(TEXTS, LENGTH)
    settings = {"vocab_size": VOCAB, "masked_lm_prob": 0.3, "max_predictions_per_seq": 8}
    examples = masked(TEXTS, objective, **settings)
    examples.targets["next_sentence_labels"] = np.array([0, 1, 1, 0, 1], np.int32)
    return task, examples


def in_order(examples):
    return tf.nest.map_structure(tf.constant, pack(examples, len(examples)))


def encoded(bert, ids):
    return bert({"input_ids": np.array([ids])})["sequence_output"].numpy()[0].astype(np.float64)


class Reference:
    def __init__(self, task, examples):
        self.task, self.examples = task, examples
        self.weights = {name: weight.numpy() for name, weight in named_weights(task).items()}

    def sequences(self):
        """Each one's ids as shown and as written, and its positions to predict."""
        cuts, targets = TEXTS.offsets[1:-1], self.examples.targets
        slots = zip(targets["masked_lm_positions"], targets["masked_lm_weights"], strict=True)
        chosen = [positions[weights > 0] for positions, weights in slots]
        shown, written = (np.split(e.token_ids, cuts) for e in (self.examples, TEXTS))
        return zip(shown, written, chosen, strict=True)

    def dense(self, x, name):
        return x @ self.weights[f"{name}/dense/kernel"] + self.weights[f"{name}/dense/bias"]

    def gelu(self, x, name):
        x = self.dense(x, name)
        return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))

    def layer(self, x, name):
        x = self.gelu(x, name)
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * self.weights[f"{name}/LayerNorm/gamma"] + self.weights[f"{name}/LayerNorm/beta"]

    def project(self, x, name):
        return x @ self.weights[f"{name}/output_weights"].T + self.weights[f"{name}/output_bias"]

    def log_probabilities(self, x, name):
        logits = (
            self.layer(x, f"{name}/transform") @ self.weights["bert/embeddings/word_embeddings"].T
        )
        return log_softmax(logits + self.weights[f"{name}/output_bias"], axis=-1)

    def roberta(self):
        losses = []
        for shown, written, chosen in self.sequences():
            scores = self.log_probabilities(encoded(self.task.bert, shown), "cls/predictions")
            losses += [-scores[place, written[place]] for place in chosen]
        return {"masked_lm_loss": np.mean(losses)}

    no_next_sentence = roberta

    def albert(self):
        losses, labels = [], self.examples.targets["next_sentence_labels"]
        for (shown, _, _), label in zip(self.sequences(), labels, strict=True):
            pooled = np.tanh(self.dense(encoded(self.task.bert, shown)[0], "bert/pooler"))
            losses.append(-log_softmax(self.project(pooled, "cls/seq_relationship"))[label])
        return self.roberta() | {"next_sentence_loss": np.mean(losses)}

    def spanbert(self):
        losses, name = [], "cls/span_boundary"
        for shown, written, chosen in self.sequences():
            hidden, visible = encoded(self.task.bert, shown), np.setdiff1d(range(LENGTH), chosen)
            for place in chosen:
                left, right = visible[visible < place][-1], visible[visible > place][0]
                vector = self.weights[f"{name}/position_embeddings"][place - left - 1]
                first = self.layer(np.concatenate([hidden[left], hidden[right], vector]), name)
                losses.append(-self.log_probabilities(first, name)[written[place]])
        return self.roberta() | {"span_boundary_loss": np.mean(losses)}

    def electra(self):
        losses, fakes, logits = [], [], []
        all_draws = self.examples.targets[fresh_masks.SAMPLING_DRAWS]
        for (shown, written, chosen), draws in zip(self.sequences(), all_draws, strict=True):
            hidden = encoded(self.task.generator.encoder, shown)
            scores, corrupted = (
                self.log_probabilities(hidden, "generator/predictions"),
                written.copy(),
            )
            for place, draw in zip(chosen, draws, strict=False):
                losses.append(-scores[place, written[place]])
                corrupted[place] = np.searchsorted(np.exp(scores[place]).cumsum(), draw)
            hidden = self.gelu(encoded(self.task.bert, corrupted), "cls/replaced_tokens")
            logits.extend(self.project(hidden, "cls/replaced_tokens")[:, 0])
            fakes.extend(corrupted != written)
        fake, belief = np.array(fakes), 1 / (1 + np.exp(-np.array(logits)))
        assert 0 < fake.sum() < len(losses)
        return {
            "masked_lm_loss": np.mean(losses),
            "replaced_token_loss": -np.log(np.where(fake, belief, 1 - belief)).mean(),
            "replaced_token_accuracy": (fake == (belief > 0.5)).mean(),
            "replaced_token_recall": (belief[fake] > 0.5).mean(),
            "replaced_token_precision": fake[belief > 0.5].mean(),
            "replaced_token_share": fake.mean(),
        }

    def left_to_right(self):
        """From each prefix alone, which gives the same only if later tokens are never seen."""
        losses = []
        for _, written, _ in self.sequences():
            ends = np.arange(1, len(written))
            mask = np.arange(len(written)) < ends[:, None]
            hidden = self.task.bert({"input_ids": written * mask, "input_mask": mask * 1})
            for end in ends:
                last = hidden["sequence_output"].numpy()[end - 1, end - 1]
                losses.append(-self.log_probabilities(last, "cls/predictions")[written[end]])
        return {"masked_lm_loss": np.mean(losses)}


@pytest.mark.parametrize(
    "name", [name for name in objectives.OBJECTIVES if hasattr(Reference, name)]
)
def test_the_trained_and_the_reported_loss_match_numpy(name):
    task, examples = prepare(objectives.OBJECTIVES[name])
    expected = getattr(Reference(task, examples), name)()
    losses = {key: value for key, value in expected.items() if key.endswith("_loss")}
    total = sum(losses.values()) + 49 * losses.get("replaced_token_loss", 0)

    trainer = Trainer(task, TrainingOptions(1), Hardware())
    batch = tf.nest.map_structure(lambda array: tf.constant(array[0]), trainer.split(examples))
    assert len(batch.tokens.token_ids) < len(examples)  # some share a row
    assert float(trainer._compute_gradients(batch, None, 1.0)[0]) == pytest.approx(total, rel=1e-4)
    outputs = {
        key: values.numpy()
        for key, values in task(in_order(examples), layout_type=CompactLayout).items()
    }
    scores = score_pretraining(outputs, examples.targets, len(examples), len(examples))
    assert {key for key in scores if key.endswith("_loss")} == set(losses)
    expected["loss"] = total
    assert {key: scores[key] for key in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", ["spanbert", "electra"])
def test_static_shapes_and_a_filler_give_the_same_losses_under_xla(name):
    task, examples = prepare(objectives.OBJECTIVES[name])
    weights = task.weights_of(examples)
    static = pack(examples, len(examples) + 1, weights, static_width=LENGTH + 3)
    compiled = tf.function(task, jit_compile=True, autograph=False)(static, layout_type=GridLayout)
    eager = task(in_order(examples), layout_type=CompactLayout)
    for key, weight in weights.items():
        assert np.isfinite(compiled[key]).all()
        np.testing.assert_allclose(compiled[key][:-1] * weight, eager[key] * weight, rtol=1e-4)


def test_electras_two_encoders_share_the_embeddings_and_nothing_else():
    task, examples = prepare(objectives.ELECTRA)
    weights = {n: w for n, w in named_weights(task).items() if not n.startswith(task.idle_weights)}
    with tf.GradientTape(persistent=True) as tape:
        outputs = task(in_order(examples), layout_type=CompactLayout, seed=tf.constant([1, 2]))
    generator, discriminator = (
        {
            name
            for name, gradient in tape.gradient(outputs[key], weights).items()
            if gradient is not None
        }
        for key in ("masked_lm_loss", "replaced_token_loss")
    )
    embeddings = {name for name in weights if name.startswith("bert/embeddings/")}
    assert generator - embeddings == {name for name in weights if name.startswith("generator/")}
    assert generator & discriminator == embeddings and generator | discriminator == set(weights)


def test_the_generator_samples_from_its_softmax():
    logits, count = np.float32([2, -1, 0, -30, 1]), 10000
    draws = np.linspace(0, 1, count, dtype=np.float32)  # float32 can round a draw up to 1
    ids = replaced_tokens.sample(tf.tile([logits], [count, 1]), draws)
    assert np.bincount(ids) / count == pytest.approx(softmax(logits), abs=2e-4)


@pytest.mark.parametrize(
    ("sizes", "share", "published"),
    [
        ((256, 12, 4, 1024), 0.25, (64, 1, 256)),
        ((768, 12, 12, 3072), 0.333, (256, 4, 1024)),
        ((1024, 24, 16, 4096), 0.25, (256, 4, 1024)),
    ],
)
def test_generators_have_the_published_sizes(sizes, share, published):
    small = replaced_tokens.generator_config(BertConfig(100, *sizes), share)
    assert (small.hidden_size, small.num_attention_heads, small.intermediate_size) == published
    assert (small.num_hidden_layers, small.word_size) == (sizes[1], sizes[0])
