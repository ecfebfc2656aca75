"""The heads that predict tokens: BERT's, XLM's, XLNet's, SpanBERT's, and one that fills a mask."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch, CompactLayout, GridLayout, LayoutType
from official_bert.corpus import objectives
from official_bert.modeling import BertConfig, BertModel, layers
from official_bert.modeling.heads import MaskedLMHead, Network, Tensors
from official_bert.modeling.layers import Part, Projection, Seed, cross_entropy
from official_bert.modeling.packed import LANGUAGES, POSITIONS, RANKS, Sequences
from official_bert.tasks.pretraining.masking import (
    LEFT_BOUNDARIES,
    RIGHT_BOUNDARIES,
    SAMPLING_DRAWS,
)
from official_bert.tasks.pretraining.sampled_softmax import SampledSoftmax

_SPAN_POSITION_SIZE = 200
_SPAN_POSITIONS = 64  # any later token of a span shares the last one's vector


class Slots:
    """The N predictions among a batch's [B, P]. Empty ones are skipped whenever padding is."""

    def __init__(self, layout: GridLayout, targets: Mapping[str, tf.Tensor]) -> None:
        self._weights = targets["masked_lm_weights"]
        self._slots = tf.range(tf.size(self._weights))
        if isinstance(layout, CompactLayout):
            self._slots = tf.boolean_mask(self._slots, tf.reshape(self._weights, [-1]) > 0)
        self.tokens = self.take(layout.index(targets["masked_lm_positions"]))  # among the T
        self.labels = self.take(targets["masked_lm_ids"])

    def take(self, values: tf.Tensor) -> tf.Tensor:
        """[B, P] to [N]."""
        return tf.gather(tf.reshape(values, [-1]), self._slots)

    def spread(self, values: tf.Tensor) -> tf.Tensor:
        """[N] to [B, P]."""
        flat = tf.scatter_nd(self._slots[:, None], values, [tf.size(self._weights)])
        return tf.reshape(flat, tf.shape(self._weights))

    def outputs(self, name: str, logits: tf.Tensor, training: bool) -> Tensors:
        """[N, vocabulary] to the losses and, in evaluation, the best guesses. Each is [B, P]."""
        outputs = {f"{name}_loss": self.spread(cross_entropy(self.labels, logits))}
        if not training:
            outputs[f"{name}_guess"] = self.spread(tf.argmax(logits, -1, tf.int32))
        return outputs


class Pretraining(Network):
    """The targets are a pretraining record's. Outputs are losses and best guesses, not logits."""

    sampled_softmax: SampledSoftmax | None = None  # for training only

    def __init__(
        self,
        bert: BertModel,
        max_seq_length: int,
        next_sentence: bool = True,
        head_type: Any = MaskedLMHead,
    ) -> None:
        super().__init__(bert, max_seq_length)
        size, stddev = bert.config.hidden_size, bert.config.initializer_range
        self.next_sentence = next_sentence
        self.masked_lm_head = head_type(bert.config, name="masked_lm")
        self.next_sentence_head = Projection(size, 2, stddev, name="next_sentence")
        self.idle_weights = () if next_sentence else ("bert/pooler/", "cls/seq_relationship/")

    def parts(self) -> Mapping[str, Any]:
        return {
            **super().parts(),
            "cls/predictions": self.masked_lm_head,
            "cls/seq_relationship": self.next_sentence_head,
        }

    def _predict(
        self, name: str, head: MaskedLMHead, hidden: tf.Tensor, slots: Slots, seed: Seed
    ) -> Tensors:
        words = self.bert.embeddings.words
        if seed is None or self.sampled_softmax is None:
            return slots.outputs(name, head(hidden, word_embeddings=words), seed is not None)
        losses = self.sampled_softmax.losses(head, hidden, words, slots.labels, seed)
        return {f"{name}_loss": slots.spread(losses)}

    def _lay_out(self, batch: Batch, layout_type: LayoutType) -> GridLayout:
        return self.bert.lay_out(batch.tokens, layout_type)

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self._lay_out(batch, layout_type)
        slots, first_tokens = Slots(layout, batch.targets), layout.first_tokens()
        hidden = self.bert.encode(layout, seed, only=tf.concat([first_tokens, slots.tokens], 0))[-1]
        first, masked = tf.split(hidden, [tf.size(first_tokens), tf.size(slots.tokens)], num=2)
        outputs = self._predict("masked_lm", self.masked_lm_head, masked, slots, seed)
        if self.next_sentence:
            logits = self.next_sentence_head(self.bert.pool(first))
            labels = batch.targets["next_sentence_labels"]
            outputs["next_sentence_loss"] = cross_entropy(labels, logits)
            outputs["next_sentence_guess"] = tf.argmax(logits, -1, tf.int32)
        return outputs

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        return {name: outputs[name] for name in batch.loss_weights}

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        weights = {"masked_lm_loss": examples.targets["masked_lm_weights"]}
        if self.next_sentence:
            weights["next_sentence_loss"] = np.ones(len(examples), np.float32)
        return weights


class TranslationPretraining(Pretraining):
    """XLM (Lample and Conneau, 2019): a masked token can also be found in the translation.

    Each text has its language, and its positions count from the start.
    """

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length, next_sentence=False)

    def _lay_out(self, batch: Batch, layout_type: LayoutType) -> GridLayout:
        layout: Any = super()._lay_out(batch, layout_type)
        sequences, codes = Sequences(layout), batch.targets[objectives.LANGUAGES]
        columns, second = sequences.columns, batch.targets[objectives.SECOND_START]
        is_second = columns >= second
        features = {
            LANGUAGES: tf.where(is_second, codes[:, 1:], codes[:, :1]),
            POSITIONS: tf.where(is_second, columns - tf.maximum(second - 1, 0), columns),
        }
        layout.features = {name: sequences.to_grid(values) for name, values in features.items()}
        return layout


class PermutationPretraining(Pretraining):
    """XLNet (Yang et al., 2019): the targets are predicted in a random order, each from the other
    tokens and from the targets before it in that order."""

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length, next_sentence=False)

    def predicting(self, batch: Batch, layout: Any, seed: Seed) -> tf.Tensor:
        """The head's input for each of the [B, P] targets, [B * P, hidden]."""
        sequences, places = Sequences(layout), batch.targets["masked_lm_positions"]
        ranks = (1 + batch.targets[SAMPLING_DRAWS]) * batch.targets["masked_lm_weights"]
        at_places = tf.one_hot(places, sequences.width) * ranks[..., None]  # [B, P, S]
        layout.features = {RANKS: sequences.to_grid(tf.reduce_max(at_places, 1))}
        return self.bert.query_stream(layout, places, seed)

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self._lay_out(batch, layout_type)
        slots, hidden = Slots(layout, batch.targets), self.predicting(batch, layout, seed)
        hidden = tf.gather(hidden, slots.take(tf.range(tf.shape(hidden)[0])))
        return self._predict("masked_lm", self.masked_lm_head, hidden, slots, seed)


class _SpanBoundaryHead(Part):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        size, shape = config.hidden_size, (_SPAN_POSITIONS, _SPAN_POSITION_SIZE)
        self.positions = self.add_matrix("positions", shape, config.initializer_range)
        self.dense = layers.Dense(2 * size + _SPAN_POSITION_SIZE, size, config, name="dense")
        self.activation = layers.activation(config)
        self.norm = layers.LayerNorm(config, name="layer_norm")
        self.second_layer = MaskedLMHead(config, name="second_layer")

    def parts(self) -> Mapping[str, Any]:
        return {
            "position_embeddings": self.positions,
            "dense": self.dense,
            "LayerNorm": self.norm,
            "": self.second_layer,
        }

    def call(self, left: tf.Tensor, right: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
        """Two of [N, hidden], and [N] offsets in the span from 0, to `second_layer`'s input."""
        rows = tf.clip_by_value(offsets, 0, _SPAN_POSITIONS - 1)
        vectors = tf.cast(tf.gather(tf.convert_to_tensor(self.positions), rows), left.dtype)
        return self.norm(self.activation(self.dense(tf.concat([left, right, vectors], -1))))


class SpanPretraining(Pretraining):
    """SpanBERT (Joshi et al., 2020): a masked token is also predicted from around its span."""

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length, next_sentence=False)
        self.boundary_head = _SpanBoundaryHead(bert.config, name="span_boundary")

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "cls/span_boundary": self.boundary_head}

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout, targets = self.bert.lay_out(batch.tokens, layout_type), batch.targets
        slots, head = Slots(layout, targets), self.boundary_head
        around = [slots.take(layout.index(targets[n])) for n in (LEFT_BOUNDARIES, RIGHT_BOUNDARIES)]
        hidden = self.bert.encode(layout, seed, only=tf.concat([slots.tokens, *around], 0))[-1]
        masked, left, right = tf.split(hidden, 3)
        offsets = slots.take(targets["masked_lm_positions"] - targets[LEFT_BOUNDARIES] - 1)
        outputs = self._predict("masked_lm", self.masked_lm_head, masked, slots, seed)
        from_around = head(left, right, offsets)
        return outputs | self._predict("span_boundary", head.second_layer, from_around, slots, seed)

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        weights = examples.targets["masked_lm_weights"]
        return {"masked_lm_loss": weights, "span_boundary_loss": weights}


class MaskFilling(Network):
    """Target `positions`: [B]. Outputs `logits` and `probabilities`: [B, vocabulary]."""

    head_name = "cls/predictions"
    head_type: Any = MaskedLMHead
    idle_weights = ("bert/pooler/",)

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length)
        self.head = self.head_type(bert.config, name="masked_lm")

    def _hidden(self, layout: Any, positions: tf.Tensor, seed: Seed) -> tf.Tensor:
        """[B, 1] to the head's input."""
        if not self.bert.config.has_query_stream:
            return self.bert.encode(layout, seed, only=layout.index(positions)[:, 0])[-1]
        # That stream was trained without masks, and is kept from seeing any.
        sequences, ids = Sequences(layout), layout.tokens.token_ids
        is_mask = sequences.at(ids, sequences.columns) == sequences.at(ids, positions)
        layout.features = {RANKS: sequences.to_grid(tf.cast(is_mask, tf.int32))}
        return self.bert.query_stream(layout, positions, seed)

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens, layout_type)
        hidden = self._hidden(layout, batch.targets["positions"][:, None], seed)
        logits = self.head(hidden, word_embeddings=self.bert.embeddings.words)
        return {"logits": logits, "probabilities": tf.nn.softmax(logits)}
