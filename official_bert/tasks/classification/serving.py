"""Served, a classifier gives `label` [B] and `probabilities` [B, labels], and a regressor `score`.

A multi-label classifier gives `labels`, [B, labels], in place of `label`: the name of each label
that applies, and an empty string for the others. A classifier that abstains gives an empty
`label`. Shapes: B texts or pairs have W windows.
"""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from official_bert.errors import log
from official_bert.export import sequences
from official_bert.export.sequences import Segment, Tensors
from official_bert.export.signatures import Served, Signatures, Windows
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score


def _windows(served: Served, texts: Sequence[Segment]) -> tuple[list[Segment], Windows]:
    """The longer text of a pair slides. The other is in every window, truncated."""
    kept = sequences.truncate(texts, served.tokenizer, served.max_seq_length)
    longest = tf.reduce_max([text.lengths for text in texts], 0)
    first_slides = tf.equal(texts[0].lengths, longest)
    slides = [first_slides, ~first_slides][: len(texts)]
    fixed = tf.add_n([tf.where(s, 0, k.lengths) for s, k in zip(slides, kept, strict=True)])
    room = served.room(is_pair=len(texts) > 1)
    sliding = Segment(texts[0].ids, tf.zeros_like(longest), longest)  # only its lengths are read
    windows = Windows(sliding, room - fixed, served.metadata.doc_stride, room)
    segments = []
    for text, slide in zip(kept, slides, strict=True):
        text, slide = text.take(windows.texts), tf.gather(slide, windows.texts)
        firsts = text.firsts + tf.where(slide, windows.parts.firsts, 0)
        lengths = tf.where(slide, windows.parts.lengths, text.lengths)
        segments.append(Segment(text.ids, firsts, lengths))
    return segments, windows


def _joined(problem: Problem, logits: tf.Tensor, texts: tf.Tensor) -> tf.Tensor:
    """[W, size] to [B, size], as `Problem.join_windows` does."""
    if isinstance(problem, MultiLabel):
        return tf.math.segment_max(logits, texts)
    if isinstance(problem, Score):
        return tf.math.segment_mean(logits, texts)
    best_two = tf.math.top_k(logits, 2).values
    leads = best_two[:, :1] - best_two[:, 1:]
    weights = tf.exp(leads - tf.gather(tf.math.segment_max(leads, texts), texts))
    return tf.math.segment_sum(weights * logits, texts) / tf.math.segment_sum(weights, texts)


def _response(problem: Problem, logits: tf.Tensor, threshold: float | None) -> Tensors:
    if isinstance(problem, Score):
        return {"score": logits[:, 0]}
    if isinstance(problem, MultiLabel):
        chosen = tf.where(logits > 0, tf.constant([problem.labels]), "")
        return {"labels": chosen, "probabilities": tf.sigmoid(logits)}
    label = tf.gather(tf.constant(problem.labels), tf.argmax(logits, 1))
    probabilities = tf.nn.softmax(logits)
    if threshold:
        label = tf.where(tf.reduce_max(probabilities, 1) < threshold, "", label)
    return {"label": label, "probabilities": probabilities}


def signatures(task: Any, served: Served) -> Signatures:
    problem = task.problem
    if served.takes_text and served.metadata.text_pair is None:
        log.warning(
            "The model does not record whether it takes pairs, so the export takes single texts. "
            "Say which with export_model.py --text_pair or --task_name."
        )
    respond = functools.partial(_response, problem, threshold=task.threshold)
    shapes = {"logits": [problem.size]}

    def from_text(text: tf.Tensor, text_b: tf.Tensor | None = None) -> Tensors:
        segments = [served.segment(text)]
        if text_b is not None:
            segments.append(served.second_segment(text_b))
        if not served.metadata.doc_stride:
            segments = served.truncate(segments)
            return respond(served.segment_outputs(segments, shapes)["logits"])
        segments, windows = _windows(served, segments)
        logits = served.segment_outputs(segments, shapes)["logits"]
        return respond(_joined(problem, logits, windows.texts))

    def from_ids(inputs: Tensors) -> Tensors:
        return respond(served.row_outputs(inputs, shapes)["logits"])

    names = ("text", "text_b") if served.metadata.text_pair else ("text",)
    return served.signatures(
        lambda: served.text_signature(from_text, *names), served.ids_signature(from_ids)
    )
