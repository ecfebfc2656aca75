"""The four losses of an embedder. Each compares a whole batch's vectors by cosine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE, Batch, LayoutType
from official_bert.modeling.heads import SentenceVectors, Tensors, WholeBatchNetwork
from official_bert.modeling.layers import Seed
from official_bert.tasks.embedding.data import Kind

# Each loss takes unit vectors [rows, width, size], whether each is there [rows, width], each row's
# score or label [rows], and the factor from a cosine to a logit.
Loss = Callable[[tf.Tensor, tf.Tensor, tf.Tensor, float], tf.Tensor]


def _mean(values: tf.Tensor, counted: tf.Tensor) -> tf.Tensor:
    weights = tf.cast(counted, tf.float32)
    return tf.math.divide_no_nan(tf.reduce_sum(values * weights), tf.reduce_sum(weights))


def in_batch_negatives(vectors: Any, present: Any, values: Any, scale: float) -> tf.Tensor:
    """Each anchor picks its positive from all the positives and negatives of the batch."""
    candidates = tf.reshape(vectors[:, 1:], [-1, vectors.shape[-1]])
    logits = scale * tf.matmul(vectors[:, 0], candidates, transpose_b=True)
    logits = tf.where(tf.reshape(present[:, 1:], [1, -1]), logits, MASKED_SCORE)
    right = tf.range(vectors.shape[0]) * (vectors.shape[1] - 1)
    return _mean(tf.nn.sparse_softmax_cross_entropy_with_logits(right, logits), present[:, 0])


def cosent(vectors: Any, present: Any, values: Any, scale: float) -> tf.Tensor:
    """A pair with a lower score must have a lower cosine (Su, 2022)."""
    logits = scale * tf.reduce_sum(vectors[:, 0] * vectors[:, 1], -1)
    is_lower = (values[:, None] < values) & present[:, :1] & present[:, 0]
    excess = tf.where(is_lower, logits[:, None] - logits, MASKED_SCORE)
    return tf.reduce_logsumexp(tf.concat([[0.0], tf.reshape(excess, [-1])], 0))


def supervised_contrastive(vectors: Any, present: Any, values: Any, scale: float) -> tf.Tensor:
    """Each text picks those of its own label from all the others (Khosla et al., 2020)."""
    others = present & present[:, 0] & ~tf.eye(vectors.shape[0], dtype=tf.bool)
    logits = scale * tf.matmul(vectors[:, 0], vectors[:, 0], transpose_b=True)
    log_probabilities = tf.nn.log_softmax(tf.where(others, logits, MASKED_SCORE))
    positives = tf.cast(others & tf.equal(values[:, None], values), tf.float32)
    counts = tf.reduce_sum(positives, 1)
    return _mean(
        -tf.reduce_sum(log_probabilities * positives, 1) / tf.maximum(counts, 1), counts > 0
    )


# In SimCSE (Gao et al., 2021), a text's positive is the same text under other dropout.
LOSSES: dict[Kind, Loss] = {
    Kind.PAIRS: in_batch_negatives,
    Kind.BARE: in_batch_negatives,
    Kind.SCORED: cosent,
    Kind.LABELLED: supervised_contrastive,
}


class Embedder(WholeBatchNetwork):
    """Takes the examples of `Batches`. The loss is summed over the first `sizes` of each vector."""

    idle_weights = SentenceVectors.idle_weights

    def __init__(
        self,
        vectors: SentenceVectors,
        kind: Kind,
        grid: tuple[int, int],
        scale: float,
        sizes: Sequence[int],
    ) -> None:
        super().__init__(vectors.bert, vectors.max_seq_length)
        self.vectors, self.loss, self.scale = vectors, LOSSES[kind], scale
        self.rows, self.width = grid
        self.sizes = tuple(sizes)

    def parts(self) -> Mapping[str, Any]:
        return self.vectors.parts()

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        return self.vectors(batch, layout_type=layout_type, seed=seed)

    def placed(self, outputs: Tensors, batch: Batch) -> Tensors:
        def on_grid(values: tf.Tensor) -> tf.Tensor:
            slots, cells = batch.targets["slot"], self.rows * self.width
            placed = tf.math.unsorted_segment_sum(values, slots, cells + 1)[1:]  # 0 is a filler's
            return tf.reshape(placed, [self.rows, self.width, *values.shape[1:]])

        values = batch.targets["value"]
        found = {"vectors": outputs["vectors"], "values": values, "present": tf.ones_like(values)}
        return {name: on_grid(each) for name, each in found.items()}

    def batch_loss(self, whole: Tensors) -> tf.Tensor:
        shortened = (tf.math.l2_normalize(whole["vectors"][..., :n], -1) for n in self.sizes)
        rest = whole["present"] > 0, whole["values"][:, 0], self.scale
        return tf.add_n([self.loss(vectors, *rest) for vectors in shortened])
