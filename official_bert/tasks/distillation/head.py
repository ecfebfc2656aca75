"""A student with its losses: with no head, as a classifier, or as a masked language model.

`batching/layouts.py` explains the shapes.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import MASKED_SCORE, Batch, GridLayout, LayoutType
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.heads import MaskedLMHead, Network, Tensors
from official_bert.modeling.layers import Dense, Part, Seed, split_seed
from official_bert.tasks.classification.head import network_for
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score
from official_bert.tasks.distillation.settings import Recipe
from official_bert.tasks.pretraining.head import MaskFilling, Slots

PROJECTIONS = "distillation"
TEACHER_LOGITS, IS_LABELLED = "teacher_logits", "is_labelled"


class Pass(NamedTuple):
    """One model's forward pass on a batch. Any two models list the T tokens in the same order."""

    bert: BertModel
    layout: GridLayout
    states: list[tf.Tensor]  # the embeddings, then each block's output: [T, hidden]

    @classmethod
    def of(cls, bert: BertModel, batch: Batch, layout_type: LayoutType, seed: Seed = None) -> Self:
        layout = bert.lay_out(batch.tokens, layout_type)
        return cls(bert, layout, bert.hidden_states(layout, seed))

    def attention(self, layer: int, groups: int) -> tf.Tensor:
        """The logits of a layer, from 1, averaged over each group of heads: [R, groups, S, S]."""
        scores = self.bert.blocks[layer - 1].attention_scores(self.states[layer - 1], self.layout)
        rows, _, _, width = tf.unstack(tf.shape(scores), 4)
        heads = self.bert.config.num_attention_heads
        return tf.reduce_mean(tf.reshape(scores, [rows, groups, heads // groups, width, width]), 2)


def _fixed(values: tf.Tensor) -> tf.Tensor:
    return tf.stop_gradient(tf.cast(values, tf.float32))


def _projected(state: tf.Tensor, projection: Dense | None) -> tf.Tensor:
    return tf.cast(state if projection is None else projection(state), tf.float32)


def _squared_error(ours: tf.Tensor, theirs: tf.Tensor, projection: Dense | None) -> tf.Tensor:
    return tf.reduce_mean(tf.square(_projected(ours, projection) - _fixed(theirs)), -1)


class LayerMatching(Part):
    """Where widths differ, a learned projection takes the student's states to the teacher's."""

    def __init__(self, student: BertConfig, teacher: BertConfig, recipe: Recipe) -> None:
        super().__init__(name="layer_matching")
        self._names = tuple(recipe.layer_losses)
        self._head_groups = math.gcd(student.num_attention_heads, teacher.num_attention_heads)
        # Each student layer stands for a group of teacher layers, and learns from the last of them.
        ours, theirs = student.num_hidden_layers, teacher.num_hidden_layers
        self._layer_pairs = tuple((n, math.ceil(n * theirs / ours)) for n in range(1, ours + 1))

        def projection(name: str, used: float) -> Dense | None:
            if not used or student.hidden_size == teacher.hidden_size:
                return None
            return Dense(student.hidden_size, teacher.hidden_size, student, name=name)

        self.embedding = projection("embedding", recipe.embedding_weight)
        self.hidden = projection("hidden", recipe.hidden_state_weight or recipe.cosine_weight)

    def parts(self) -> Mapping[str, Any]:
        return {"embedding_projection": self.embedding, "hidden_projection": self.hidden}

    def losses(self, student: Pass, teacher: Pass) -> dict[str, tf.Tensor]:
        """Each layer loss, by the method of its name, as a mean over a sequence's tokens: [B]."""
        layout = student.layout
        lengths = tf.cast(tf.maximum(layout.tokens.lengths, 1), tf.float32)
        per_token = {name: getattr(self, f"_{name}")(student, teacher) for name in self._names}
        padded = {name: layout.per_sequence(values[:, None]) for name, values in per_token.items()}
        return {name: tf.reduce_sum(values, [1, 2]) / lengths for name, values in padded.items()}

    def _cosine_loss(self, student: Pass, teacher: Pass) -> tf.Tensor:
        ours = tf.math.l2_normalize(_projected(student.states[-1], self.hidden), -1)
        return 1 - tf.reduce_sum(ours * tf.math.l2_normalize(_fixed(teacher.states[-1]), -1), -1)

    def _embedding_loss(self, student: Pass, teacher: Pass) -> tf.Tensor:
        return _squared_error(student.states[0], teacher.states[0], self.embedding)

    def _hidden_state_loss(self, student: Pass, teacher: Pass) -> tf.Tensor:
        return sum(
            _squared_error(student.states[ours], teacher.states[theirs], self.hidden)
            for ours, theirs in self._layer_pairs
        )

    def _attention_loss(self, student: Pass, teacher: Pass) -> tf.Tensor:
        """The squared error of the logits, over the keys that both models let a query see."""
        groups, per_layer = self._head_groups, []
        for our_layer, their_layer in self._layer_pairs:
            ours = student.attention(our_layer, groups)
            theirs = _fixed(teacher.attention(their_layer, groups))
            seen = tf.cast(tf.minimum(ours, theirs) > MASKED_SCORE / 2, tf.float32)
            errors = tf.reduce_sum(tf.square((ours - theirs) * seen), [1, 3])  # [R, S]
            per_layer.append(errors / tf.maximum(tf.reduce_sum(seen, [1, 3]), 1))
        return student.layout.flatten(tf.add_n(per_layer))


def divergence(student: tf.Tensor, teacher: tf.Tensor, temperature: float) -> tf.Tensor:
    """The Kullback-Leibler divergence between two sets of logits, over the last dimension.

    A temperature divides the gradient by its square, so that is undone (Hinton et al., 2015).
    """
    ours, theirs = (tf.nn.log_softmax(logits / temperature) for logits in (student, teacher))
    return tf.reduce_sum(tf.exp(theirs) * (theirs - ours), -1) * temperature**2


class Distillation(Network):
    """The outputs are the recipe's losses, before their weights.

    The teacher is not among the `parts`, so it is neither trained nor saved.
    """

    def __init__(self, student: Network, teacher: BertModel, recipe: Recipe) -> None:
        super().__init__(student.bert, student.max_seq_length)
        self.student, self.teacher, self.recipe = student, teacher, recipe
        self.idle_weights = student.idle_weights
        self.matching = LayerMatching(student.bert.config, teacher.config, recipe)

    def parts(self) -> Mapping[str, Any]:
        return {**self.student.parts(), PROJECTIONS: self.matching}

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        return self.matching.losses(*self._passes(batch, layout_type, seed))

    def _passes(self, batch: Batch, layout_type: LayoutType, seed: Seed) -> tuple[Pass, Pass]:
        """The student's, and the teacher's."""
        ours = Pass.of(self.bert, batch, layout_type, seed)
        return ours, Pass.of(self.teacher, batch, layout_type)

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        return {name: weight * outputs[name] for name, weight in self.recipe.losses.items()}

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        """Every token counts alike."""
        return dict.fromkeys(self.recipe.layer_losses, examples.lengths.astype(np.float32))

    def mean_losses(self, outputs: dict[str, np.ndarray], examples: Examples) -> dict[str, float]:
        """A predictor's outputs to each loss, and to `loss`, the total that training lowers."""
        means = {
            name: float((outputs[name] * counts).sum(dtype=np.float64) / max(counts.sum(), 1e-5))
            for name, counts in self.weights_of(examples).items()
        }
        return {**means, "loss": sum(self.recipe.losses[n] * mean for n, mean in means.items())}


def training_set(
    problem: Problem, labelled: Examples | None, unlabelled: Examples | None
) -> Examples:
    """Both as one, with the target `is_labelled`. An unlabelled text's label is zero."""
    dtype: type = np.float32 if isinstance(problem, Score) else np.int32
    dtype, row = (np.uint8, [problem.size]) if isinstance(problem, MultiLabel) else (dtype, [])
    parts = []
    for part in filter(None, (labelled, unlabelled)):
        labels = part.targets["labels"] if part is labelled else np.zeros((len(part), *row))
        is_labelled = np.full(len(part), part is labelled, np.float32)
        targets: dict[str, Any] = {"labels": labels.astype(dtype), IS_LABELLED: is_labelled}
        parts.append(dataclasses.replace(part, targets=targets))
    return Examples.concatenate(parts)


class ClassifierDistillation(Distillation):
    """The targets are `training_set`'s, and `teacher_logits`: [B, labels], computed beforehand.

    The teacher runs in a step only if the recipe has a layer loss.
    """

    training_only_weights = (f"{PROJECTIONS}/",)

    def __init__(
        self, bert: BertModel, length: int, problem: Problem, teacher: BertModel, recipe: Recipe
    ) -> None:
        super().__init__(network_for(problem, bert, length), teacher, recipe)
        self._problem = problem

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        if self.recipe.layer_losses:
            encoder_seed, head_seed = split_seed(seed, 2)
            ours, theirs = self._passes(batch, layout_type, encoder_seed)
            losses = self.matching.losses(ours, theirs)
            pooled = self.bert.pooled_output(ours.layout, ours.states[-1])
            outputs = self.student.outputs_of(pooled, head_seed)
        else:
            losses, outputs = {}, self.student(batch, layout_type=layout_type, seed=seed)
        label_loss = self.student.losses_of(outputs, batch)["loss"]
        losses["label_loss"] = label_loss * batch.targets[IS_LABELLED]
        if self.recipe.soft_target_weight:
            targets = batch.targets[TEACHER_LOGITS]
            losses["soft_target_loss"] = self._soft_target_loss(outputs["logits"], targets)
        return losses

    def _soft_target_loss(self, ours: tf.Tensor, theirs: tf.Tensor) -> tf.Tensor:
        if isinstance(self._problem, Score):
            return tf.square((ours - theirs)[:, 0] / self._problem.scale)
        if isinstance(self._problem, MultiLabel):  # the mean over labels, each a yes or no
            ours, theirs = (tf.stack([each, tf.zeros_like(each)], -1) for each in (ours, theirs))
            return tf.reduce_mean(divergence(ours, theirs, self.recipe.temperature), -1)
        return divergence(ours, theirs, self.recipe.temperature)

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        """Labels are averaged over all texts, or one among many unlabelled would dominate."""
        each = np.ones(len(examples), np.float32)
        return super().weights_of(examples) | dict.fromkeys(self.recipe.head_losses, each)


class MaskedLMDistillation(Distillation):
    """The targets are a pretraining record's.

    Evaluation adds `Pretraining`'s masked-LM outputs, and the same after `teacher_`.
    """

    def __init__(self, bert: BertModel, teacher: MaskFilling, recipe: Recipe) -> None:
        super().__init__(MaskFilling(bert, teacher.max_seq_length), teacher.bert, recipe)
        self.teacher_head = teacher.head

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        ours, theirs = self._passes(batch, layout_type, seed)
        slots = Slots(ours.layout, batch.targets)
        # Either table may have spare rows after the vocabulary's last.
        size = min(self.bert.config.vocab_size, self.teacher.config.vocab_size)

        def logits_of(forward: Pass, head: MaskedLMHead) -> tf.Tensor:
            masked = tf.gather(forward.states[-1], slots.tokens)
            return head(masked, word_embeddings=forward.bert.embeddings.words)

        logits = logits_of(ours, self.student.head)
        targets = tf.stop_gradient(logits_of(theirs, self.teacher_head))
        outputs = self.matching.losses(ours, theirs)
        outputs |= slots.outputs("masked_lm", logits, training=seed is not None)
        outputs["label_loss"] = outputs["masked_lm_loss"]
        losses = divergence(logits[:, :size], targets[:, :size], self.recipe.temperature)
        outputs["soft_target_loss"] = slots.spread(losses)
        if seed is None:
            outputs |= slots.outputs("teacher_masked_lm", targets, training=False)
        return outputs

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        masked = examples.targets["masked_lm_weights"]
        return super().weights_of(examples) | dict.fromkeys(self.recipe.head_losses, masked)
