"""Served, the model gives `answer`, `start`, `end` and `score`, as `decoding.py` finds them.

Shapes: B questions have W windows, of which N are run at a time. K positions are tried in each.
"""

import functools
import math
from typing import Any

import tensorflow as tf

from official_bert.export.sequences import Segment, Tensors
from official_bert.export.signatures import Served, Signatures, Windows, first_largest, take_rows
from official_bert.tokenization.in_graph import valid_utf8


def _best_spans(
    served: Served, settings: Any, questions: Segment, windows: Windows, rows: tf.Tensor
) -> Tensors:
    """Each window's best span, as pieces, with its score: minus infinity if it has none."""
    question, part = questions.take(tf.gather(windows.texts, rows)), windows.parts.take(rows)
    logits = served.outputs(served.pack([question, part]))
    n_best = tf.minimum(settings.n_best_size, tf.shape(logits["start_logits"])[1])

    def likeliest(name: str) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:  # each [N, K]
        values, positions = tf.math.top_k(logits[name], n_best)
        offsets = positions - question.lengths[:, None] - 2
        in_context = (offsets >= 0) & (offsets < part.lengths[:, None])
        return values, part.firsts[:, None] + offsets, in_context

    start_logits, firsts, may_start = likeliest("start_logits")
    end_logits, lasts, may_end = likeliest("end_logits")
    may_start &= windows.owns(rows, firsts)
    lengths = lasts[:, None] - firsts[..., None] + 1  # [N, K, K]
    valid = may_start[..., None] & may_end[:, None]
    valid &= (lengths >= 1) & (lengths <= settings.max_answer_length)
    scores = tf.where(valid, start_logits[..., None] + end_logits[:, None], -math.inf)
    scores = tf.reshape(scores, [-1, n_best * n_best])
    best = first_largest(scores)
    return {
        "score": tf.reduce_max(scores, 1),
        "first": tf.gather(firsts, best // n_best, batch_dims=1),
        "last": tf.gather(lasts, best % n_best, batch_dims=1),
        "null_score": logits["start_logits"][:, 0] + logits["end_logits"][:, 0],
    }


def _answer(served: Served, settings: Any, question: tf.Tensor, context: tf.Tensor) -> Tensors:
    room = served.max_seq_length - 3
    questions = served.segment(question).truncated(settings.max_query_length)
    pieces = served.tokenize(context)
    contexts = Segment.from_splits(pieces.ids, pieces.text_splits)
    windows = Windows(contexts, room - questions.lengths, settings.doc_stride, room)
    floats, integers = tf.zeros([0]), tf.zeros([0], tf.int32)
    spans = served.in_steps(
        lambda rows: _best_spans(served, settings, questions, windows, rows),
        windows.count,
        {"score": floats, "first": integers, "last": integers, "null_score": floats},
    )
    null_score = tf.math.segment_min(spans["null_score"], windows.texts)
    best = take_rows(spans, windows.best_of_each_text(spans["score"]))
    answered = best["score"] > -math.inf
    if settings.version_2_with_negative:
        answered &= null_score - best["score"] <= settings.null_score_diff_threshold

    def offset(of_piece: tf.Tensor, piece: tf.Tensor) -> tf.Tensor:  # 0 where there is no answer
        return tf.gather(tf.pad(of_piece, [[1, 0]]), tf.where(answered, piece + 1, 0))

    start, end = offset(pieces.starts, best["first"]), offset(pieces.ends, best["last"])
    return {
        "answer": tf.strings.substr(valid_utf8(context), start, end - start, unit="UTF8_CHAR"),
        "start": start,
        "end": end,
        "score": tf.where(answered, best["score"], null_score),
    }


def signatures(task: Any, served: Served) -> Signatures:
    answer = functools.partial(_answer, served, task.settings)
    shapes: dict[str, Any] = {"start_logits": [], "end_logits": []}
    return served.signatures(
        lambda: served.text_signature(answer, "question", "context"),
        served.ids_signature(lambda inputs: served.token_outputs(inputs, shapes)),
    )
