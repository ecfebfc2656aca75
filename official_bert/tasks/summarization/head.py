"""BERTSUM (Liu, 2019): a score for each sentence, read from the `[CLS]` before it.

A served model then chooses the sentences in its graph, as `selection.py` does in Python.
"""

import tensorflow as tf

from official_bert.batching.layouts import Batch, LayoutType
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Tensors, TokenNetwork
from official_bert.modeling.layers import Projection, Seed
from official_bert.tasks.summarization.selection import CHARACTERS_COMPARED, IDEOGRAPH, NO_WORD


class SentenceScoring(TokenNetwork):
    """Target `tags`: 1 at the `[CLS]` of a summary's sentence, 0 at others. `logits`: [B, S]."""

    head_name = "cls/sentences"

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length)
        bert.prepare_for("summarization")
        self.head = Projection(bert.config.hidden_size, 1, name="sentences")

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens, layout_type)
        logits = layout.per_sequence(self.head(self.bert.encode(layout, seed)[-1]))
        return {"logits": logits[..., 0]}

    def token_losses(self, tags: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(tags, tf.float32), logits)


def _shares_a_trigram(sentences: tf.Tensor) -> tf.Tensor:
    """[N] strings to [N, N]. Case and punctuation do not count, and an ideograph is a word."""
    texts = tf.strings.substr(sentences, 0, CHARACTERS_COMPARED, unit="UTF8_CHAR")
    texts = tf.strings.regex_replace(tf.strings.lower(texts, "utf-8"), NO_WORD, " ")
    words = tf.strings.split(tf.strings.regex_replace(texts, IDEOGRAPH, r" \1 "))
    values, owners = words.values, words.value_rowids()
    within = tf.equal(owners[:-2], owners[2:])
    trigrams = tf.strings.join([values[:-2], values[1:-1], values[2:]], " ")
    distinct, numbers = tf.unique(tf.boolean_mask(trigrams, within))
    owned = tf.one_hot(tf.boolean_mask(owners[2:], within), tf.size(sentences))  # [trigrams, N]
    has = tf.math.unsorted_segment_sum(owned, numbers, tf.size(distinct))
    return tf.matmul(has, has, transpose_a=True) > 0


def choose_in_graph(sentences: tf.Tensor, scores: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """[N] booleans: the best `count`, skipping any that shares a trigram with one chosen."""
    clashes, order = _shares_a_trigram(sentences), tf.math.top_k(scores, tf.size(scores)).indices

    def is_open(rank: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
        return (rank < tf.size(order)) & (tf.reduce_sum(tf.cast(chosen, tf.int32)) < count)

    def consider(rank: tf.Tensor, chosen: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_free = ~tf.reduce_any(clashes[order[rank]] & chosen)
        return rank + 1, chosen | (is_free & tf.equal(tf.range(tf.size(order)), order[rank]))

    return tf.while_loop(is_open, consider, (0, tf.zeros([tf.size(order)], tf.bool)))[1]
