"""What a pretrained model expects at one position of each sequence."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from official_bert.batch import Batch
from official_bert.modeling import BertModel, ops
from official_bert.modeling.heads import MaskedLMHead
from official_bert.training.task import Task, Tensors


class MaskFilling(Task):
    """Target `positions`: [B]. Outputs `logits` and `probabilities`: [B, vocabulary]."""

    idle_weights = ("bert/pooler/",)

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length)
        self.head = MaskedLMHead(bert.config, name="masked_lm")

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "cls/predictions": self.head}

    def call(self, batch: Batch, *, seed: ops.Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens)
        wanted = layout.index(batch.targets["positions"][:, None])[:, 0]
        hidden = self.bert.encode(layout, seed, only=wanted)[-1]
        logits = self.head(hidden, word_embeddings=self.bert.embeddings.words)
        return {"logits": logits, "probabilities": tf.nn.softmax(logits)}
