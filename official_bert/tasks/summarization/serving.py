"""A summarizer gives `summary` [B]. Each text is laid out as `data.py` does it.

From ids it gives `logits` [B, S], where a sentence's score stands at its `[CLS]`.
"""

from typing import Any

import tensorflow as tf

from official_bert.export.sequences import INPUT_NAMES, Tensors
from official_bert.export.signatures import Served, Signatures, of_bounded_size
from official_bert.tasks.summarization.data import SHORTEST_SENTENCE
from official_bert.tasks.summarization.head import choose_in_graph
from official_bert.tokenization.in_graph import valid_utf8
from official_bert.tokenization.sentence_ends import split_sentences


def _candidates_logits(served: Served, sentences: tf.Tensor) -> tf.Tensor:
    """For those of at least one sentence that start within `max_seq_length`."""
    length, template = served.max_seq_length, served.tokenizer.template
    pieces = served.segment(sentences[: length // SHORTEST_SENTENCE])
    starts = tf.cumsum(pieces.lengths + 2, exclusive=True)
    kept = tf.range(tf.reduce_sum(tf.cast(starts + SHORTEST_SENTENCE <= length, tf.int32)))
    starts = tf.gather(starts, kept)
    pieces = pieces.take(kept).truncated(length - starts - 2)
    rows = served.pack([pieces])
    # One sentence a row, end to end without the padding.
    real = tf.where(rows[INPUT_NAMES[1]] > 0)
    ids = tf.gather_nd(rows[INPUT_NAMES[0]], real)[None]
    segments = tf.cast(real[None, :, 0], tf.int32) % 2 * template.second_segment
    inputs = ids, tf.ones_like(ids), segments
    logits = served.outputs(dict(zip(INPUT_NAMES, inputs, strict=True)))["logits"]
    return tf.gather(logits[0], starts + template.cls_position(pieces.lengths + 2))


def _summary(served: Served, text: tf.Tensor, count: int) -> tf.Tensor:
    sentences = split_sentences(text[None]).values
    never_empty = tf.concat([sentences, ["."]], 0)[: tf.maximum(tf.size(sentences), 1)]
    logits = _candidates_logits(served, never_empty)[: tf.size(sentences)]
    candidates = sentences[: tf.size(logits)]
    chosen = choose_in_graph(candidates, logits, count)
    return tf.strings.reduce_join(tf.boolean_mask(candidates, chosen), separator=" ")


def signatures(task: Any, served: Served) -> Signatures:
    def summarize(text: tf.Tensor) -> Tensors:
        text, count = valid_utf8(of_bounded_size(text)), task.settings.num_sentences
        summaries = tf.map_fn(lambda one: _summary(served, one, count), text, parallel_iterations=1)
        return {"summary": summaries}

    return served.signatures(
        lambda: served.text_signature(summarize, "text"),
        served.ids_signature(lambda inputs: served.token_outputs(inputs, {"logits": []})),
    )
