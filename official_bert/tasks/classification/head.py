"""A label or a score for a whole text or pair."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch, LayoutType
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network, Tensors
from official_bert.modeling.layers import Projection, Seed, cross_entropy, dropout, split_seed
from official_bert.tasks.classification.metrics import Problem, Score, SingleLabel

# The 2018 classifier used this rate whatever the config said.
_POOLED_DROPOUT = 0.1

Weights = Sequence[float] | None


class Classification(Network):
    """Target `labels`: [B] int. Output `logits`: [B, labels]."""

    def __init__(
        self, bert: BertModel, max_seq_length: int, num_labels: int, class_weights: Weights = None
    ) -> None:
        super().__init__(bert, max_seq_length)
        bert.prepare_for("classification")
        self._class_weights = None if class_weights is None else np.array(class_weights, np.float32)
        self.head = Projection(bert.config.hidden_size, num_labels, name="classifier")

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        encoder_seed, head_seed = split_seed(seed, 2)
        layout = self.bert.lay_out(batch.tokens, layout_type)
        return self.outputs_of(self.bert.encode_and_pool(layout, encoder_seed), head_seed)

    def outputs_of(self, pooled: tf.Tensor, seed: Seed = None) -> Tensors:
        rate = self.bert.config.head_dropout(_POOLED_DROPOUT)
        return {"logits": self.head(dropout(pooled, rate, seed))}

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        return {"loss": cross_entropy(batch.targets["labels"], outputs["logits"])}

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        weights, labels = self._class_weights, examples.targets["labels"]
        return {"loss": np.ones(len(labels), np.float32) if weights is None else weights[labels]}


class MultiLabelClassification(Classification):
    """Target `labels`: [B, labels] of 0 and 1. A class weight is that of the label's 1s."""

    def start_at_base_rates(self, targets: np.ndarray) -> None:
        """Sets each bias to its label's log odds in [N, labels] targets.

        From zero, the encoder first learns to say no to everything, and long ignores the text.
        """
        ones = targets.sum(axis=0, dtype=np.int64)
        weights = 1.0 if self._class_weights is None else self._class_weights
        odds = weights * (ones + 0.5) / (len(targets) - ones + 0.5)
        self.head.bias.assign(np.log(odds).astype(np.float32))

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        truth = tf.cast(batch.targets["labels"], tf.float32)
        weights = 1.0 if self._class_weights is None else self._class_weights
        losses = tf.nn.weighted_cross_entropy_with_logits(truth, outputs["logits"], weights)
        return {"loss": tf.reduce_mean(losses, axis=1)}

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        return Network.weights_of(self, examples)


class Regression(Classification):
    """Target `labels`: [B] float. Output `logits`: [B, 1], the score. The loss is squared error.

    The head works in units of `scale` from `mean`, since its small steps could not reach a price.
    """

    def __init__(
        self, bert: BertModel, max_seq_length: int, mean: float = 0.0, scale: float = 1.0
    ) -> None:
        super().__init__(bert, max_seq_length, num_labels=1)
        self._mean, self._scale = mean, scale

    def outputs_of(self, pooled: tf.Tensor, seed: Seed = None) -> Tensors:
        return {"logits": super().outputs_of(pooled, seed)["logits"] * self._scale + self._mean}

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        errors = outputs["logits"][:, 0] - batch.targets["labels"]
        return {"loss": tf.square(errors / self._scale)}


def network_for(
    problem: Problem, bert: BertModel, max_seq_length: int, class_weights: Weights = None
) -> Classification:
    if isinstance(problem, Score):
        return Regression(bert, max_seq_length, problem.mean, problem.scale)
    kind = Classification if isinstance(problem, SingleLabel) else MultiLabelClassification
    return kind(bert, max_seq_length, problem.size, class_weights)
