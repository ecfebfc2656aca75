"""Each loss against NumPy, a sequence at a time, and the student's first weights."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, log_softmax, rel_entr, softmax

from official_bert.batching.layouts import CompactLayout, GridLayout, pack
from official_bert.checkpoints.source import open_model
from official_bert.checkpoints.weights import load_weights
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.heads import SentenceVectors
from official_bert.modeling.layers import named_weights
from official_bert.tasks.classification.metrics import MultiLabel, Score, SingleLabel
from official_bert.tasks.distillation.head import (
    ClassifierDistillation,
    Distillation,
    MaskedLMDistillation,
    training_set,
)
from official_bert.tasks.distillation.settings import ON_A_TASK, ON_RECORDS, Recipe
from official_bert.tasks.distillation.spaced_layers import SpacedLayers, cut_down, with_depth
from official_bert.tasks.pretraining.head import MaskFilling
from tests.family_support import write_folder
from tests.samples import MINI, mini_bert, random_examples

EXAMPLES = random_examples(5).take(np.array([0, 2, 3, 4]))
SEQUENCES = [EXAMPLES.take(np.array([index])) for index in range(len(EXAMPLES))]
NARROW = {"hidden_size": 12, "num_attention_heads": 2}


def randomised(task):
    """Zeros and ones would hide a missing bias."""
    draw = np.random.default_rng(len(named_weights(task)))
    for weight in named_weights(task).values():
        weight.assign(draw.normal(0, 0.4, weight.shape))
    return task


def packed(examples):
    return tf.nest.map_structure(tf.constant, pack(examples, len(examples)))


def losses(task, examples=EXAMPLES, layout_type=CompactLayout):
    """Each weighted loss as the loop reduces it, on a grid that has padding and shared rows."""
    batch = packed(examples)
    values = task.losses_of(task(batch, layout_type=layout_type), batch)
    weights = task.weights_of(examples)
    assert values.keys() == weights.keys()
    return {name: (values[name].numpy() * w).sum() / w.sum() for name, w in weights.items()}


def states(bert, sequence):
    return [
        state.numpy()
        for state in bert.hidden_states(bert.lay_out(packed(sequence).tokens, CompactLayout))
    ]


def dense(layer, values):
    return values if layer is None else values @ layer.kernel.numpy() + layer.bias.numpy()


def attention_logits(bert, layer, hidden):
    """[heads, S, S], from the weights."""
    attention, heads = bert.blocks[layer].attention, bert.config.num_attention_heads
    query, key = (
        dense(part, hidden).reshape(len(hidden), heads, -1)
        for part in (attention.query, attention.key)
    )
    return np.einsum("qhs,khs->hqk", query, key) / np.sqrt(query.shape[-1])


@pytest.fixture(scope="module")
def teacher():
    return randomised(MaskFilling(mini_bert(num_hidden_layers=4), 24))


@pytest.mark.parametrize("student", [NARROW, {}], ids=["narrow", "as wide"])
def test_tinyberts_layer_losses(teacher, student):
    recipe = Recipe(embedding_weight=2, hidden_state_weight=3, attention_weight=5)
    task = randomised(Distillation(SentenceVectors(mini_bert(**student), 24), teacher.bert, recipe))
    matching, per_token = task.matching, {name: [] for name in recipe.layer_losses}
    assert (matching.hidden is None) == (not student)
    for sequence in SEQUENCES:
        ours, theirs = states(task.bert, sequence), states(teacher.bert, sequence)
        errors = (dense(matching.embedding, ours[0]) - theirs[0]) ** 2
        per_token["embedding_loss"] += [*2 * errors.mean(1)]
        errors = sum((dense(matching.hidden, ours[m]) - theirs[2 * m]) ** 2 for m in (1, 2))
        per_token["hidden_state_loss"] += [*3 * errors.mean(1)]
        errors = 0
        for layer, taught_by in ((0, 1), (1, 3)):
            target = attention_logits(teacher.bert, taught_by, theirs[taught_by])
            if student:  # two heads learn from four
                target = np.stack([target[:2].mean(0), target[2:].mean(0)])
            errors += (attention_logits(task.bert, layer, ours[layer]) - target) ** 2
        per_token["attention_loss"] += [*5 * errors.mean((0, 2))]
    expected = {name: np.mean(values) for name, values in per_token.items()}
    assert len(packed(EXAMPLES).tokens.token_ids) < len(EXAMPLES)  # some share a row
    assert losses(task) == pytest.approx(expected, rel=1e-4)
    assert losses(task, layout_type=GridLayout) == pytest.approx(expected, rel=1e-4)


def test_distilberts_three_losses(teacher):
    task = randomised(MaskedLMDistillation(mini_bert(**NARROW), teacher, ON_RECORDS["distilbert"]))
    soft, hard, cosine = [], [], []
    for sequence in SEQUENCES:
        ours, theirs = (states(bert, sequence)[-1] for bert in (task.bert, teacher.bert))
        wide = dense(task.matching.hidden, ours)
        norms = np.linalg.norm(wide, axis=1) * np.linalg.norm(theirs, axis=1)
        cosine += [*1 - (wide * theirs).sum(1) / norms]
        used = sequence.targets["masked_lm_weights"][0] > 0
        positions, ids = (sequence.targets[f"masked_lm_{n}"][0, used] for n in ("positions", "ids"))
        logits, taught = (
            model.head(hidden[positions], word_embeddings=model.bert.embeddings.words).numpy()
            for model, hidden in ((task.student, ours), (teacher, theirs))
        )
        soft += [*rel_entr(softmax(taught / 2, 1), softmax(logits / 2, 1)).sum(1) * 4]
        hard += [*-log_softmax(logits, 1)[np.arange(len(ids)), ids]]
    expected = {
        "soft_target_loss": 5 * np.mean(soft),
        "label_loss": 2 * np.mean(hard),
        "cosine_loss": np.mean(cosine),
    }
    assert losses(task) == pytest.approx(expected, rel=1e-4)
    outputs = {
        name: values.numpy()
        for name, values in task(packed(EXAMPLES), layout_type=CompactLayout).items()
    }
    assert task.mean_losses(outputs, EXAMPLES)["loss"] == pytest.approx(
        sum(expected.values()), 1e-4
    )


def class_losses(logits, taught, labels):
    soft = rel_entr(softmax(taught / 3, 1), softmax(logits / 3, 1)).sum(1) * 9
    return soft, -log_softmax(logits, 1)[np.arange(len(labels)), labels]


def label_losses(logits, taught, labels):
    ours, theirs, yes = expit(logits / 3), expit(taught / 3), expit(logits[: len(labels)])
    soft = (rel_entr(theirs, ours) + rel_entr(1 - theirs, 1 - ours)).mean(1) * 9
    return soft, -np.log(np.where(labels, yes, 1 - yes)).mean(1)


def score_losses(logits, taught, labels):
    return ((logits - taught)[:, 0] / 4) ** 2, ((logits[: len(labels), 0] - labels) / 4) ** 2


@pytest.mark.parametrize(
    ("problem", "labels", "reference", "name"),
    [
        (SingleLabel("abc"), np.int32([2, 1]), class_losses, "soft_targets"),
        (MultiLabel("abc"), np.uint8([[1, 0, 1], [0, 0, 1]]), label_losses, "soft_targets"),
        (Score(10.0, 4.0), np.float32([3.5, 12]), score_losses, "tinybert"),
    ],
    ids=["classes", "several labels", "scores"],
)
def test_soft_targets_cover_every_text_and_labels_only_theirs(
    teacher, problem, labels, reference, name
):
    recipe = dataclasses.replace(ON_A_TASK[name], label_weight=0.5, temperature=3)
    task = randomised(
        ClassifierDistillation(mini_bert(**NARROW), 24, problem, teacher.bert, recipe)
    )
    labelled = dataclasses.replace(EXAMPLES.take(np.arange(2)), targets={"labels": labels})
    examples = training_set(problem, labelled, EXAMPLES.take(np.arange(2, 4)))
    taught = np.random.default_rng(0).normal(0, 3, (4, problem.size)).astype(np.float32)
    examples = dataclasses.replace(examples, targets={**examples.targets, "teacher_logits": taught})
    logits = task.student(packed(examples), layout_type=CompactLayout)["logits"]
    soft, hard = reference(logits.numpy(), taught, labels)
    found = losses(task, examples)
    assert found["soft_target_loss"] == pytest.approx(soft.mean(), rel=1e-4)
    assert found["label_loss"] == pytest.approx(0.5 * hard.sum() / 4, rel=1e-4)
    assert len(found) == (5 if name == "tinybert" else 2)


@pytest.mark.parametrize(
    "changes",
    [
        {"family": "modernbert", "local_attention": 4, "type_vocab_size": 0},
        {"family": "albert", "embedding_size": 8, "num_hidden_groups": 1},
        {"left_to_right": True},
    ],
    ids=["modernbert", "albert", "left to right"],
)
def test_another_family_teaches_only_the_attention_that_it_has(changes):
    config = BertConfig.from_dict(MINI.config.to_dict() | changes)
    other = randomised(SentenceVectors(BertModel(config), 24)).bert
    student = SentenceVectors(mini_bert(hidden_size=12, num_attention_heads=3), 24)
    task = randomised(Distillation(student, other, ON_RECORDS["tinybert"]))
    halves = [EXAMPLES.take(np.array(half)) for half in ([0, 3], [1, 2])]
    alone, sizes = [losses(task, half) for half in halves], [h.lengths.sum() for h in halves]
    for name, value in losses(task).items():
        each = [one[name] for one in alone]
        assert value == pytest.approx(np.average(each, weights=sizes), rel=1e-4)
        assert 0 < value < 1000  # one masked logit would add millions


class NumberedLayers:
    path = "deep"
    shapes = {"output_bias": (1,), **{f"bert/encoder/layer_{n}/w": (1,) for n in range(12)}}

    def read(self, name):
        return name


@pytest.mark.parametrize(("depth", "layers"), [(6, [0, 2, 4, 6, 8, 10]), (4, [0, 3, 6, 9])])
def test_a_student_takes_evenly_spaced_layers(depth, layers):
    deep = with_depth(MINI.config, 12)
    weights = SpacedLayers(NumberedLayers(), deep, with_depth(deep, depth))
    taken = {f"bert/encoder/layer_{n}/w": f"bert/encoder/layer_{m}/w" for n, m in enumerate(layers)}
    assert {n: weights.read(n) for n in weights.shapes} == {"output_bias": "output_bias", **taken}


@pytest.mark.parametrize("family", ["albert", "deberta-v2", "distilbert", "modernbert"])
def test_half_of_any_family_is_a_whole_model(family, tmp_path):
    deep = open_model(write_folder(tmp_path / family, family))
    config = with_depth(deep.config, max(1, deep.config.num_hidden_layers // 2))
    student = SentenceVectors(BertModel.for_loading(config), 8)
    weights = SpacedLayers(deep.weights, deep.config, config)
    report = load_weights(student, weights, student.idle_weights)
    assert len(student.bert.blocks) < deep.config.num_hidden_layers
    assert not [name for name in report.unused if name.startswith("bert/")]


def test_only_layers_that_fit_are_taken():
    albert = dataclasses.replace(
        MINI.config, family="albert", embedding_size=8, num_hidden_layers=4, num_hidden_groups=1
    )
    wanted = dataclasses.replace(MINI.config, hidden_dropout_prob=0.3)
    expected = dataclasses.replace(albert, num_hidden_layers=2, hidden_dropout_prob=0.3)
    assert cut_down(albert, wanted) == expected
    assert cut_down(albert, dataclasses.replace(wanted, **NARROW)) is None
    assert cut_down(albert, with_depth(wanted, 6)) is None
