"""A student with its losses: with no head, as a classifier, or as a masked language model."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch, LayoutType
from official_bert.modeling import BertModel
from official_bert.modeling.heads import MaskedLMHead, Network, Tensors
from official_bert.modeling.layers import Seed, split_seed
from official_bert.tasks.classification.head import network_for
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score
from official_bert.tasks.distillation.losses import LayerMatching, Pass, divergence
from official_bert.tasks.distillation.settings import Recipe
from official_bert.tasks.pretraining.head import MaskFilling, Slots

PROJECTIONS = "distillation"
TEACHER_LOGITS, IS_LABELLED = "teacher_logits", "is_labelled"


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
    parts = []
    if labelled is not None:
        parts.append(_with_labels(labelled, labelled.targets["labels"], is_labelled=True))
    if unlabelled is not None:
        shape = (len(unlabelled), *[problem.size] * isinstance(problem, MultiLabel))
        dtype = np.float32 if isinstance(problem, Score) else np.uint8
        parts.append(_with_labels(unlabelled, np.zeros(shape, dtype), is_labelled=False))
    return Examples.concatenate(parts)


def _with_labels(examples: Examples, labels: np.ndarray, is_labelled: bool) -> Examples:
    labels = labels.astype(np.int32) if labels.ndim == 1 and labels.dtype.kind != "f" else labels
    targets = {"labels": labels, IS_LABELLED: np.full(len(examples), is_labelled, np.float32)}
    return dataclasses.replace(examples, targets=targets)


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

        def logits_of(work: Pass, head: MaskedLMHead) -> tf.Tensor:
            masked = tf.gather(work.states[-1], slots.tokens)
            return head(masked, word_embeddings=work.bert.embeddings.words)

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
