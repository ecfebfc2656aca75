"""The signatures of any task that gives one row of logits for a text or a pair."""

import logging
from collections.abc import Callable, Sequence

import tensorflow as tf

from official_bert.checkpoints import metadata
from official_bert.export import sequences
from official_bert.export.sequences import INPUT_NAMES, Segment, Tensors
from official_bert.export.signatures import Served, Signatures, Windows, take_rows

log = logging.getLogger(__name__)


def _signatures(served: Served, size: int, respond: Callable[[tf.Tensor], Tensors]) -> Signatures:
    """`respond` turns logits, [B, size], into the response."""
    if served.takes_text and served.known.text_pair is None:
        log.warning(
            "The model does not record whether it takes pairs, so the export takes single texts. "
            "Say which with export_model.py --text_pair or --task_name."
        )

    def serve(inputs_of: Callable[[tf.Tensor], Tensors], count: tf.Tensor) -> Tensors:
        empty = {"logits": tf.zeros([0, size])}
        outputs = served.in_steps(lambda rows: served.outputs(inputs_of(rows)), count, empty)
        return respond(outputs["logits"])

    def from_text(text: tf.Tensor, text_b: tf.Tensor | None = None) -> Tensors:
        segments = [served.segment(text)]
        if text_b is not None:
            segments.append(served.segment(text_b).absent_if_empty())
        if served.known.doc_stride:
            return respond(logits(served, segments, size))
        segments = sequences.truncate(segments, served.max_seq_length)
        return serve(lambda rows: served.pack([s.take(rows) for s in segments]), tf.size(text))

    def from_ids(inputs: Tensors) -> Tensors:
        return serve(lambda rows: take_rows(inputs, rows), tf.shape(inputs[INPUT_NAMES[0]])[0])

    names = ("text", "text_b") if served.known.text_pair else ("text",)
    return served.signatures(
        lambda: served.text_signature(from_text, *names), served.ids_signature(from_ids)
    )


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
