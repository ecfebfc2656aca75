"""BERT's own objective, masked tokens and a label for the pair; and filling in one mask."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch, CompactLayout, GridLayout, LayoutType
from official_bert.modeling import BertModel
from official_bert.modeling.heads import MaskedLMHead, Network, Tensors
from official_bert.modeling.layers import Projection, Seed, cross_entropy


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

    def __init__(self, bert: BertModel, max_seq_length: int, next_sentence: bool = True) -> None:
        super().__init__(bert, max_seq_length)
        config = bert.config
        self.next_sentence = next_sentence
        self.masked_lm_head = MaskedLMHead(config, name="masked_lm")
        self.next_sentence_head = Projection(
            config.hidden_size, 2, config.initializer_range, name="next_sentence"
        )
        self.idle_weights = () if next_sentence else ("bert/pooler/", "cls/seq_relationship/")

    def parts(self) -> Mapping[str, Any]:
        return {
            **super().parts(),
            "cls/predictions": self.masked_lm_head,
            "cls/seq_relationship": self.next_sentence_head,
        }

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens, layout_type)
        slots, first_tokens = Slots(layout, batch.targets), layout.first_tokens()
        hidden = self.bert.encode(layout, seed, only=tf.concat([first_tokens, slots.tokens], 0))[-1]
        first, masked = tf.split(hidden, [tf.size(first_tokens), tf.size(slots.tokens)], num=2)
        logits = self.masked_lm_head(masked, word_embeddings=self.bert.embeddings.words)
        outputs = slots.outputs("masked_lm", logits, training=seed is not None)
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


class MaskFilling(Network):
    """Target `positions`: [B]. Outputs `logits` and `probabilities`: [B, vocabulary]."""

    head_name = "cls/predictions"
    idle_weights = ("bert/pooler/",)

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length)
        self.head = MaskedLMHead(bert.config, name="masked_lm")

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens, layout_type)
        wanted = layout.index(batch.targets["positions"][:, None])[:, 0]
        hidden = self.bert.encode(layout, seed, only=wanted)[-1]
        logits = self.head(hidden, word_embeddings=self.bert.embeddings.words)
        return {"logits": logits, "probabilities": tf.nn.softmax(logits)}
