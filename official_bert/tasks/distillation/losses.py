"""How far a student's layers and logits are from its teacher's, in `layouts.py`'s shapes."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE, Batch, GridLayout, LayoutType
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.layers import Dense, Part, Seed
from official_bert.tasks.distillation.settings import Recipe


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
        depth = student.num_hidden_layers
        self._layer_pairs = tuple(
            (layer, -(-layer * teacher.num_hidden_layers // depth)) for layer in range(1, depth + 1)
        )

        def projection(name: str, used: float) -> Dense | None:
            if not used or student.hidden_size == teacher.hidden_size:
                return None
            return Dense(student.hidden_size, teacher.hidden_size, student, name=name)

        self.embedding = projection("embedding", recipe.embedding_weight)
        self.hidden = projection("hidden", recipe.hidden_state_weight or recipe.cosine_weight)

    def parts(self) -> Mapping[str, Any]:
        return {"embedding_projection": self.embedding, "hidden_projection": self.hidden}

    def losses(self, student: Pass, teacher: Pass) -> dict[str, tf.Tensor]:
        """Each of the recipe's layer losses, as its mean over each sequence's tokens, [B]."""
        per_token = {
            "cosine_loss": self._cosine,
            "embedding_loss": self._embeddings,
            "hidden_state_loss": self._hidden_states,
            "attention_loss": self._attention,
        }
        layout = student.layout
        lengths = tf.cast(tf.maximum(layout.tokens.lengths, 1), tf.float32)
        padded = {
            n: layout.per_sequence(per_token[n](student, teacher)[:, None]) for n in self._names
        }
        return {name: tf.reduce_sum(values, [1, 2]) / lengths for name, values in padded.items()}

    def _cosine(self, student: Pass, teacher: Pass) -> tf.Tensor:
        ours = tf.math.l2_normalize(_projected(student.states[-1], self.hidden), -1)
        return 1 - tf.reduce_sum(ours * tf.math.l2_normalize(_fixed(teacher.states[-1]), -1), -1)

    def _embeddings(self, student: Pass, teacher: Pass) -> tf.Tensor:
        return _squared_error(student.states[0], teacher.states[0], self.embedding)

    def _hidden_states(self, student: Pass, teacher: Pass) -> tf.Tensor:
        return sum(
            _squared_error(student.states[ours], teacher.states[theirs], self.hidden)
            for ours, theirs in self._layer_pairs
        )

    def _attention(self, student: Pass, teacher: Pass) -> tf.Tensor:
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
