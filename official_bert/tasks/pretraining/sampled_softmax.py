"""`--softmax_samples`: training compares each target with a sample of the vocabulary."""

import keras
import numpy as np
import scipy.optimize
import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE
from official_bert.modeling.heads import MaskedLMHead
from official_bert.modeling.layers import cross_entropy

_FLATTENING = 0.75  # the power of a piece's count, as in word2vec


class SampledSoftmax:
    """Frequent pieces are in every sample. A rarer one stands for 1 / its chance of being drawn.

    The sum under the softmax is then unbiased (Bengio and Senécal, 2008).
    """

    def __init__(self, piece_counts: np.ndarray, size: int) -> None:
        odds, self.size = (piece_counts + 1.0) ** _FLATTENING, size
        scale = scipy.optimize.brentq(lambda s: np.minimum(1, s * odds).sum() - size, 0, 1)
        chances = np.minimum(1, scale * odds)
        self._bounds = np.cumsum(chances)[:-1].astype(np.float32)
        self._corrections = -np.log(chances).astype(np.float32)

    def draw(self, seed: tf.Tensor) -> tf.Tensor:
        """[size] ids, one apart along the summed chances, so that none comes twice."""
        points = tf.range(self.size, dtype=tf.float32) + tf.random.stateless_uniform([], seed)
        return tf.searchsorted(self._bounds, points, side="right")

    def losses(
        self,
        head: MaskedLMHead,
        hidden: tf.Tensor,
        words: keras.Variable,
        labels: tf.Tensor,
        seed: tf.Tensor,
    ) -> tf.Tensor:
        """[N, hidden] and [N] ids to [N] losses."""
        ids, hidden = self.draw(seed), head.transform(hidden)
        table, bias = head.table(words), tf.convert_to_tensor(head.bias)
        wanted, drawn = (tf.cast(tf.gather(table, i), hidden.dtype) for i in (labels, ids))
        right = tf.cast(tf.reduce_sum(hidden * wanted, -1), tf.float32) + tf.gather(bias, labels)
        wrong = tf.cast(tf.matmul(hidden, drawn, transpose_b=True), tf.float32)
        wrong = tf.nn.bias_add(wrong, tf.gather(bias, ids) + tf.gather(self._corrections, ids))
        wrong = tf.where(labels[:, None] == ids, MASKED_SCORE, wrong)
        return cross_entropy(tf.zeros_like(labels), tf.concat([right[:, None], wrong], -1))
