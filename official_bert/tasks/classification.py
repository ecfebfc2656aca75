"""A label or a score for a whole text or pair."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from official_bert.batch import Batch
from official_bert.modeling import BertModel, ops
from official_bert.modeling.heads import Projection
from official_bert.training.task import Task, Tensors

# The 2018 classifier used this rate whatever the config said.
_POOLED_DROPOUT = 0.1


class Classification(Task):
    """Target `labels`: [B] int. Output `logits`: [B, labels]."""

    def __init__(self, bert: BertModel, max_seq_length: int, num_labels: int) -> None:
        super().__init__(bert, max_seq_length)
        self.head = Projection(bert.config.hidden_size, num_labels, name="classifier")

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "": self.head}

    def call(self, batch: Batch, *, seed: ops.Seed = None) -> Tensors:
        encoder_seed, head_seed = ops.split_seed(seed, 2)
        layout = self.bert.lay_out(batch.tokens)
        first_tokens = self.bert.encode(layout, encoder_seed, only=layout.first_tokens())[-1]
        pooled = ops.dropout(self.bert.pool(first_tokens), _POOLED_DROPOUT, head_seed)
        return {"logits": self.head(pooled)}

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        return {"loss": ops.cross_entropy(batch.targets["labels"], outputs["logits"])}


class Regression(Classification):
    """Target `labels`: [B] float. Output `logits`: [B, 1], the score. The loss is squared error."""

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length, num_labels=1)

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        return {"loss": tf.square(outputs["logits"][:, 0] - batch.targets["labels"])}
