"""BERTSUM (Liu, 2019): a score for each sentence, read from the `[CLS]` before it."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from official_bert.batch import Batch
from official_bert.modeling import BertModel, ops
from official_bert.modeling.heads import Projection
from official_bert.tasks.tokens import TokenTask
from official_bert.training.task import Tensors


class SentenceScoring(TokenTask):
    """Target `tags`: 1 at the `[CLS]` of a summary's sentence, 0 at others. `logits`: [B, S]."""

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length)
        self.head = Projection(bert.config.hidden_size, 1, name="sentences")

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "cls/sentences": self.head}

    def call(self, batch: Batch, *, seed: ops.Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens)
        logits = layout.per_sequence(self.head(self.bert.encode(layout, seed)[-1]))
        return {"logits": logits[..., 0]}

    def token_losses(self, tags: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(tags, tf.float32), logits)
