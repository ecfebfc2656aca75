"""A score for each choice of a question, with a softmax over the choices."""

import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE, Batch, LayoutType, TokenBatch
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network, Tensors
from official_bert.modeling.layers import Projection, Seed, cross_entropy, dropout, split_seed


class MultipleChoice(Network):
    """Takes the examples of `encode_questions`. Target `labels`: [B]. Output `logits`: [B, C].

    Without the target `choice_lengths`, each example is one choice, and `logits` is [B].
    `most_choices` only sets the width of an example where shapes are static.
    """

    head_name = "cls/choices"

    def __init__(self, bert: BertModel, choice_length: int, most_choices: int = 1) -> None:
        super().__init__(bert, choice_length * most_choices)
        bert.prepare_for("multiple_choice")
        self.choice_length = choice_length
        self.head = Projection(bert.config.hidden_size, 1, name="choices")

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        if "choice_lengths" not in batch.targets:
            return {"logits": self.score(batch.tokens, layout_type, seed)}
        lengths = batch.targets["choice_lengths"]
        scores = self.score(batch.tokens.split(lengths, self.choice_length), layout_type, seed)
        scores = tf.reshape(scores, tf.shape(lengths))
        return {"logits": tf.where(lengths > 0, scores, MASKED_SCORE)}

    def score(self, choices: TokenBatch, layout_type: LayoutType, seed: Seed = None) -> tf.Tensor:
        """One logit for each sequence."""
        encoder_seed, head_seed = split_seed(seed, 2)
        pooled = self.bert.encode_and_pool(self.bert.lay_out(choices, layout_type), encoder_seed)
        return self.head(dropout(pooled, self.bert.config.head_dropout(), head_seed))[:, 0]

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        return {"loss": cross_entropy(batch.targets["labels"], outputs["logits"])}
