"""Where an answer starts and ends in a context: BERT's head, BigBird's and XLNet's."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE, Batch, GridLayout, LayoutType
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.heads import Network, Tensors
from official_bert.modeling.layers import (
    Dense,
    LayerNorm,
    Projection,
    ResidualOutput,
    Seed,
    activation,
    cross_entropy,
    dropout,
    fold_seed,
    split_seed,
)
from official_bert.modeling.packed import Sequences

_BEAM = 5  # the starts for which XLNet's head looks for an end


def _span_loss(starts: tf.Tensor, ends: tf.Tensor, targets: Tensors) -> tf.Tensor:
    start = cross_entropy(targets["start_positions"], starts)
    return (start + cross_entropy(targets["end_positions"], ends)) / 2


def _at_full_width(logits: tf.Tensor, layout: GridLayout) -> tf.Tensor:
    """A layout may leave out the batch's last columns, if they hold only padding."""
    missing = tf.shape(layout.tokens.token_ids)[1] - tf.shape(logits)[1]
    return tf.pad(logits, [[0, 0], [0, missing]], constant_values=MASKED_SCORE)


class _LinearSpans(Projection):
    def __init__(self, config: BertConfig, outputs: int = 2) -> None:
        super().__init__(config.hidden_size, outputs, name="span")
        self.config = config

    def outputs(self, hidden: Any, layout: GridLayout, targets: Tensors, seed: Seed) -> Tensors:
        logits = layout.per_sequence(self(hidden), MASKED_SCORE)
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}


class _FeedForwardSpans(_LinearSpans):
    """BigBird's: one more feed-forward layer, and no answer in the question."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config)
        inner = config.intermediate_size
        self.intermediate = Dense(config.hidden_size, inner, config, name="intermediate")
        self.feed_forward_output = ResidualOutput(inner, config, name="feed_forward_output")

    def parts(self) -> Mapping[str, Any]:
        own = {"intermediate/dense": self.intermediate, "output": self.feed_forward_output}
        return {**super().parts(), **own}

    def outputs(self, hidden: Any, layout: GridLayout, targets: Tensors, seed: Seed) -> Tensors:
        seeds, sequences = split_seed(seed, 2), Sequences(layout)
        inner = self.intermediate(dropout(hidden, self.config.hidden_dropout_prob, seeds[0]))
        hidden = self.feed_forward_output(activation(self.config)(inner), hidden, seed=seeds[1])
        columns = sequences.columns
        allowed = sequences.texts()[1] | (columns == 0) | (columns == sequences.lengths - 1)
        bias = _at_full_width(tf.where(allowed, 0.0, MASKED_SCORE), layout)
        logits = super().outputs(hidden, layout, targets, seed)
        return {name: values + bias for name, values in logits.items()}


class _JointSpans(_LinearSpans):
    """XLNet's: the end depends on the start, and a classifier says whether there is an answer.

    A span's score is its log-probability, that of there being an answer included. A token's logit
    is half the score of the best span that starts, or ends, there. So the usual sum of two logits
    finds the best span with its score, and gives the log-probability of no answer at `[CLS]`.
    """

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, outputs=1)
        size = config.hidden_size
        self.end_dense = Dense(2 * size, size, config, name="end_dense")
        self.end_norm, self.end = (
            LayerNorm(config, name="end_norm"),
            Projection(size, 1, name="end"),
        )
        self.no_answer_dense = Dense(2 * size, size, config, name="no_answer_dense")
        self.no_answer = Dense(size, 1, config, use_bias=False, name="no_answer")

    def parts(self) -> Mapping[str, Any]:
        return {
            **super().parts(),
            "end/dense": self.end_dense,
            "end/LayerNorm": self.end_norm,
            "end": self.end,
            "no_answer/dense": self.no_answer_dense,
            "no_answer/logit": self.no_answer,
        }

    def _end_logits(self, states: tf.Tensor, starts: tf.Tensor) -> tf.Tensor:
        """[B, S, hidden], and [B, K, hidden] at the starts, to [B, K, S]."""
        size, (count, width, _) = self.config.hidden_size, tf.unstack(tf.shape(states))
        for_ends, for_starts = tf.split(tf.convert_to_tensor(self.end_dense.kernel), 2)
        mixed = tf.expand_dims(states @ for_ends, 1) + tf.expand_dims(starts @ for_starts, 2)
        inner = self.end_norm(tf.tanh(tf.reshape(mixed, [-1, size]) + self.end_dense.bias))
        return tf.reshape(self.end(inner), [count, -1, width])

    def outputs(self, hidden: Any, layout: GridLayout, targets: Tensors, seed: Seed) -> Tensors:
        sequences, cls_last = Sequences(layout), self.config.cls_last
        hidden, columns = tf.cast(hidden, tf.float32), sequences.columns

        def states_at(positions: tf.Tensor) -> tf.Tensor:
            return tf.gather(hidden, layout.index(positions))

        cls = tf.maximum(sequences.lengths - 1, 0) * int(cls_last)  # [B, 1]
        context, states = sequences.texts(cls_last)[0 if cls_last else 1], states_at(columns)
        bias = tf.where(context | (columns == cls), 0.0, MASKED_SCORE)
        starts = tf.gather(self(hidden)[:, 0], layout.index(columns)) + bias
        likely_start = tf.matmul(tf.expand_dims(tf.nn.softmax(starts), 1), states)
        both = tf.reshape(tf.concat([likely_start, states_at(cls)], -1), [-1, 2 * hidden.shape[-1]])
        no_answer = self.no_answer(tf.tanh(self.no_answer_dense(both)))  # [B, 1]
        if seed is not None:
            start = tf.expand_dims(targets["start_positions"], 1)
            ends = self._end_logits(states, states_at(start))[:, 0] + bias
            is_absent = tf.cast(start == cls, tf.float32)
            absence = tf.nn.sigmoid_cross_entropy_with_logits(is_absent, no_answer)[:, 0]
            return {"loss": _span_loss(starts, ends, targets) + absence / 2}

        null, answered = tf.split(tf.nn.log_softmax(tf.pad(no_answer, [[0, 0], [0, 1]])), 2, -1)
        starts = tf.where(context, tf.nn.log_softmax(starts) + answered, MASKED_SCORE)
        starts, firsts = tf.math.top_k(starts, tf.minimum(_BEAM, sequences.width))  # [B, K]
        ends = self._end_logits(states, states_at(firsts)) + tf.expand_dims(bias, 1)
        starts, firsts, lasts = tf.expand_dims(starts, 2), tf.expand_dims(firsts, 2), columns[None]
        is_span = tf.expand_dims(context, 1) & (lasts >= firsts)
        halves = tf.where(is_span, (starts + tf.nn.log_softmax(ends)) / 2, MASKED_SCORE)
        best = tf.where(lasts == firsts, tf.reduce_max(halves, 2, keepdims=True), MASKED_SCORE)
        return {
            name: _at_full_width(tf.where(columns == cls, null / 2, tf.reduce_max(each, 1)), layout)
            for name, each in (("start_logits", best), ("end_logits", halves))
        }


_HEADS = {"linear": _LinearSpans, "feed_forward": _FeedForwardSpans, "joint": _JointSpans}


class SpanExtraction(Network):
    """Targets `start_positions`, `end_positions`: [B]. Outputs `start_logits`, `end_logits`.

    Padding is left out of the softmax, so the loss does not depend on `max_seq_length`.
    """

    head_name = "cls/squad"
    token_outputs = ("start_logits", "end_logits")

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length)
        bert.prepare_for("question_answering")
        self.idle_weights = bert.token_idle_weights
        self.head = _HEADS[bert.config.span_head](bert.config)

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens, layout_type)
        hidden = self.bert.for_token_heads(self.bert.encode(layout, seed)[-1])
        head_seed = None if seed is None else fold_seed(seed, -1)
        return self.head.outputs(hidden, layout, batch.targets, head_seed)

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        if "loss" in outputs:  # from a head that needs the targets for its logits
            return outputs
        return {"loss": _span_loss(outputs["start_logits"], outputs["end_logits"], batch.targets)}
