"""An edit for each word, read at its first piece."""

import numpy as np
import tensorflow as tf

from official_bert.batching.layouts import Batch, LayoutType
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Tensors, TokenNetwork
from official_bert.modeling.layers import Projection, Seed, cross_entropy, dropout, split_seed


class EditTagging(TokenNetwork):
    """Output `logits`: [B, S, tags]. Tag 0 keeps the word."""

    head_name = "cls/edits"

    def __init__(self, bert: BertModel, length: int, num_tags: int, rate_factor: float) -> None:
        super().__init__(bert, length)
        self.rate_factors = ((self.head_name, rate_factor),)
        self.head = Projection(bert.config.hidden_size, num_tags, name="edits")
        # A new model starts by keeping nine words in ten, as the text does.
        self.head.bias.assign(np.eye(1, num_tags)[0] * np.log(9 * num_tags))

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        encoder_seed, head_seed = split_seed(seed, 2)
        layout = self.bert.lay_out(batch.tokens, layout_type)
        hidden = self.bert.encode(layout, encoder_seed)[-1]
        logits = self.head(dropout(hidden, self.bert.config.head_dropout(), head_seed))
        if "tags" not in batch.targets:
            return {"logits": layout.per_sequence(logits)}
        # With thousands of tags, padding the logits would cost more than the encoder does.
        tags = tf.cast(batch.targets["tags"], tf.int32)
        tokens = layout.index(tf.range(self.max_seq_length)[None])
        flat = tf.math.unsorted_segment_max(tags, tokens, tf.shape(logits)[0])
        return {"losses": tf.gather(cross_entropy(tf.maximum(flat, 0), logits), tokens)}

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        return {"loss": outputs["losses"]}
