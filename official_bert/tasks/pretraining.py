"""BERT's own objective: masked tokens and, unless it is left out, the next sentence."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_bert.batch import Batch, CompactLayout
from official_bert.data.examples import Examples
from official_bert.modeling import BertModel, ops
from official_bert.modeling.heads import MaskedLMHead, Projection
from official_bert.training.task import Task, Tensors


class Pretraining(Task):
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

    def call(self, batch: Batch, *, seed: ops.Seed = None) -> Tensors:
        layout, targets = self.bert.lay_out(batch.tokens), batch.targets
        weights = targets["masked_lm_weights"]  # [B, P]
        # The N slots to predict. Empty ones are skipped whenever padding is.
        slots = tf.range(tf.size(weights))
        if isinstance(layout, CompactLayout):
            slots = tf.boolean_mask(slots, tf.reshape(weights, [-1]) > 0)

        def from_slots(values: tf.Tensor) -> tf.Tensor:  # [B, P] to [N]
            return tf.gather(tf.reshape(values, [-1]), slots)

        def to_slots(values: tf.Tensor) -> tf.Tensor:  # [N] to [B, P]
            flat = tf.scatter_nd(slots[:, None], values, [tf.size(weights)])
            return tf.reshape(flat, tf.shape(weights))

        first_tokens = layout.first_tokens()
        wanted = [first_tokens, from_slots(layout.index(targets["masked_lm_positions"]))]
        hidden = self.bert.encode(layout, seed, only=tf.concat(wanted, 0))[-1]
        first, masked = tf.split(hidden, [tf.size(first_tokens), tf.size(slots)], num=2)
        logits = self.masked_lm_head(masked, word_embeddings=self.bert.embeddings.words)
        labels = from_slots(targets["masked_lm_ids"])
        outputs = {"masked_lm_loss": to_slots(ops.cross_entropy(labels, logits))}
        if seed is None:
            outputs["masked_lm_guess"] = to_slots(tf.argmax(logits, -1, tf.int32))
        if self.next_sentence:
            logits = self.next_sentence_head(self.bert.pool(first))
            labels = targets["next_sentence_labels"]
            outputs["next_sentence_loss"] = ops.cross_entropy(labels, logits)
            outputs["next_sentence_guess"] = tf.argmax(logits, -1, tf.int32)
        return outputs

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        return {name: outputs[name] for name in batch.loss_weights}

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        weights = {"masked_lm_loss": examples.targets["masked_lm_weights"]}
        if self.next_sentence:
            weights["next_sentence_loss"] = np.ones(len(examples), np.float32)
        return weights
