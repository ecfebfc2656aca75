"""A label for two spans, read where each begins."""

import tensorflow as tf

from official_bert.batching.layouts import Batch, LayoutType
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network, Tensors
from official_bert.modeling.layers import Projection, Seed, cross_entropy, dropout, split_seed


class SpanPairs(Network):
    """Targets `first_positions`, `second_positions` and `labels`: [B]. `logits`: [B, labels]."""

    head_name = "cls/relations"
    idle_weights = ("bert/pooler/",)

    def __init__(self, bert: BertModel, max_seq_length: int, num_labels: int) -> None:
        super().__init__(bert, max_seq_length)
        self.head = Projection(3 * bert.config.hidden_size, num_labels, name="relations")

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        encoder_seed, head_seed = split_seed(seed, 2)
        layout, config = self.bert.lay_out(batch.tokens, layout_type), self.bert.config
        one, other = batch.targets["first_positions"], batch.targets["second_positions"]
        read = layout.index(tf.stack([one, one + 1, other, other + 1], 1))
        hidden = self.bert.encode(layout, encoder_seed, only=tf.reshape(read, [-1]))[-1]
        # A span's vector is the mean of its mark's and its first piece's.
        spans = tf.reduce_mean(tf.reshape(hidden, [-1, 2, 2, config.hidden_size]), 2)
        first, second = tf.unstack(spans, axis=1)
        features = tf.concat([first, second, first * second], -1)
        return {"logits": self.head(dropout(features, config.head_dropout(), head_seed))}

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        return {"loss": cross_entropy(batch.targets["labels"], outputs["logits"])}
