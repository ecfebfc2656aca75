"""Starts a new head as a logistic regression on the frozen encoder (Kumar et al., 2022).

A random head sends noise into the encoder for its first steps, and a short run has no others.
"""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sklearn.linear_model
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch, LayoutType
from official_bert.modeling.heads import Network, Tensors
from official_bert.modeling.layers import Seed
from official_bert.tasks.classification.head import Classification
from official_bert.training.predictor import Runtime

_MOST_EXAMPLES = 10_000
_INVERSE_PENALTY = 1  # for features whose rows have length 1
_POOLER_GAIN = 0.5  # keeps tanh near its linear range
_NO_EXAMPLES = -10.0  # the bias of a class that has none


class Summaries(Network):
    """Output `summaries`: [B, hidden], the pooler's input."""

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens, layout_type)
        summaries = self.bert.summaries(layout, self.bert.encode(layout)[-1])
        return {"summaries": tf.cast(summaries, tf.float32)}


def names_as_texts(labels: Sequence[str]) -> dict[int, str]:
    """By class id. A name such as `lost_card` is one more example of its class."""
    spaced = (re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", label).strip() for label in labels)
    return {index: text for index, text in enumerate(spaced) if re.search(r"[^\W\d]{3}", text)}


def start_head(
    network: Classification,
    examples: Examples,
    class_weights: Sequence[float] | None,
    runtime_for: Callable[[Network], Runtime],
) -> None:
    chosen = np.random.default_rng(0).permutation(len(examples))[:_MOST_EXAMPLES]
    examples, bert = examples.take(chosen), network.bert
    summaries = runtime_for(Summaries(bert, network.max_seq_length))(examples)["summaries"]
    _reset_pooler(bert, summaries)
    features = np.asarray(tf.cast(bert.pool(tf.cast(summaries, bert.compute_dtype)), tf.float32))
    labels, centre = examples.targets["labels"], features.mean(axis=0)
    length = np.sqrt(np.square(features - centre).sum(axis=1).mean())
    if not length or len(np.unique(labels)) < 2:
        return
    regression = sklearn.linear_model.LogisticRegression(C=_INVERSE_PENALTY)
    weights = None if class_weights is None else np.array(class_weights)[labels]
    with warnings.catch_warnings(action="ignore"):  # a rough fit is enough
        regression.fit((features - centre) / length, labels, weights)
    rows, biases = regression.coef_ / length, regression.intercept_
    if len(regression.classes_) == 2:  # scikit-learn gives one row, of the log odds
        rows, biases = np.r_[-rows, rows] / 2, np.r_[-biases, biases] / 2
    matrix, bias = network.head.matrix.numpy(), np.full(network.head.bias.shape, _NO_EXAMPLES)
    matrix[regression.classes_], bias[regression.classes_] = rows, biases - rows @ centre
    network.head.matrix.assign(matrix)
    network.head.bias.assign(bias.astype(np.float32))


def _reset_pooler(bert: Any, summaries: np.ndarray) -> None:
    """Makes it pass on its input. As pretrained, it is random or saturated, and hides much."""
    centre = summaries.mean(axis=0)
    spread = (summaries - centre).std()
    if not bert.has_pooler or bert.pooler.bias is None or not spread:
        return
    gain = _POOLER_GAIN / spread
    shift = 0 if bert.pooled_act == "tanh" else 3 * _POOLER_GAIN  # clear of ReLU's zero
    bert.pooler.kernel.assign(gain * np.eye(len(centre), dtype=np.float32))
    bert.pooler.bias.assign(shift - gain * centre)
