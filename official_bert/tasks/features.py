"""Hidden states, for use outside the model."""

from collections.abc import Sequence

import tensorflow as tf

from official_bert.batch import Batch
from official_bert.modeling import BertModel, ops
from official_bert.training.task import Task, Tensors


class HiddenStates(Task):
    """Output `hidden_states`: [B, S, layers, hidden]. Layer 0 is the first block, -1 the last."""

    token_outputs = ("hidden_states",)
    idle_weights = ("bert/pooler/",)

    def __init__(self, bert: BertModel, max_seq_length: int, layers: Sequence[int]) -> None:
        super().__init__(bert, max_seq_length)
        self.layer_indices = tuple(layers)

    def call(self, batch: Batch, *, seed: ops.Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens)
        outputs = self.bert.encode(layout, seed)
        chosen = [layout.per_sequence(outputs[index]) for index in self.layer_indices]
        return {"hidden_states": tf.cast(tf.stack(chosen, axis=2), tf.float32)}


class SentenceVectors(Task):
    """Output `vectors`: [B, hidden], the mean of the last block's outputs."""

    idle_weights = ("bert/pooler/",)

    def call(self, batch: Batch, *, seed: ops.Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens)
        hidden = layout.per_sequence(tf.cast(self.bert.encode(layout, seed)[-1], tf.float32))
        lengths = tf.cast(tf.maximum(batch.tokens.lengths, 1), tf.float32)
        return {"vectors": tf.reduce_sum(hidden, axis=1) / lengths[:, None]}
