"""One row of logits for a text of many windows, as `data/texts.py` and `scoring/problems.py` do.

Shapes: B texts or pairs have W windows.
"""

from collections.abc import Sequence

import tensorflow as tf

from official_bert.checkpoints import metadata
from official_bert.export import sequences
from official_bert.export.sequences import Segment
from official_bert.export.serving.served import Served
from official_bert.export.serving.windows import Windows


def _cut(served: Served, texts: Sequence[Segment]) -> tuple[list[Segment], Windows]:
    """The longer text of a pair slides. The other is in every window, truncated."""
    kept = sequences.truncate(texts, served.max_seq_length)
    longest = tf.reduce_max([text.lengths for text in texts], 0)
    first_slides = tf.equal(texts[0].lengths, longest)
    slides = [first_slides, ~first_slides][: len(texts)]
    fixed = tf.add_n([tf.where(s, 0, k.lengths) for s, k in zip(slides, kept, strict=True)])
    room = served.max_seq_length - 1 - len(texts)
    sliding = Segment(texts[0].ids, tf.zeros_like(longest), longest)  # only its lengths are read
    windows = Windows(sliding, room - fixed, served.known.doc_stride, room)
    segments = []
    for text, slide in zip(kept, slides, strict=True):
        text, slide = text.take(windows.texts), tf.gather(slide, windows.texts)
        firsts = text.firsts + tf.where(slide, windows.parts.firsts, 0)
        lengths = tf.where(slide, windows.parts.lengths, text.lengths)
        segments.append(Segment(text.ids, firsts, lengths))
    return segments, windows


def _joined(task: str, logits: tf.Tensor, texts: tf.Tensor) -> tf.Tensor:
    """[W, size] to [B, size]."""
    if task == metadata.MULTI_LABEL:
        return tf.math.segment_max(logits, texts)
    if task == metadata.REGRESSION:
        return tf.math.segment_mean(logits, texts)
    best_two = tf.math.top_k(logits, 2).values
    leads = best_two[:, :1] - best_two[:, 1:]
    weights = tf.exp(leads - tf.gather(tf.math.segment_max(leads, texts), texts))
    return tf.math.segment_sum(weights * logits, texts) / tf.math.segment_sum(weights, texts)


def logits(served: Served, texts: Sequence[Segment], size: int) -> tf.Tensor:
    """`texts` are one or two whole segments. The result is [B, size]."""
    segments, windows = _cut(served, texts)
    outputs = served.in_steps(
        lambda rows: served.outputs(served.pack([segment.take(rows) for segment in segments])),
        windows.count,
        {"logits": tf.zeros([0, size])},
    )
    return _joined(served.known.task, outputs["logits"], windows.texts)
