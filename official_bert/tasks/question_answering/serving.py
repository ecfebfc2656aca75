"""Served, the model gives `answer`, `start`, `end` and `score`, as `decoding.py` finds them.

Shapes: B questions have W windows, of which N are run at a time. K positions are tried in each.
"""

import functools
import math
from typing import Any

import tensorflow as tf

from official_bert.export.sequences import INPUT_NAMES, Segment, Tensors
from official_bert.export.signatures import Served, Signatures, Windows, first_largest, take_rows
from official_bert.tokenization.in_graph import Pieces, valid_utf8
from official_bert.tokenization.in_graph_text import characters_that, earliest, latest


def _answer_bounds(context: tf.Tensor, pieces: Pieces) -> tuple[tf.Tensor, tf.Tensor]:
    """Where an answer starts, or ends, with each piece, once white space is stripped from it.

    Both are [1 + P]. The zeros in front stand for no piece.
    """
    origins, codes = tf.raw_ops.UnicodeDecode(
        input=context, input_encoding="UTF-8", errors="replace", Tsplits=tf.int32
    )
    solid = ~tf.pad(characters_that(str.isspace)(codes), [[1, 1]])
    texts = tf.searchsorted(pieces.text_splits[1:], tf.range(tf.size(pieces.ids)), side="right")
    origin = tf.gather(origins, texts)
    starts = tf.gather(earliest(solid), origin + pieces.starts + 1) - origin - 1
    ends = tf.gather(latest(solid), origin + pieces.ends) - origin
    return tf.pad(starts, [[1, 0]]), tf.pad(ends, [[1, 0]])


def _best_spans(
    served: Served,
    settings: Any,
    questions: Segment,
    windows: Windows,
    bounds: tuple[tf.Tensor, tf.Tensor],
    rows: tf.Tensor,
) -> Tensors:
    """Each window's best span, in characters, with its score: minus infinity if it has none."""
    question, part = questions.take(tf.gather(windows.texts, rows)), windows.parts.take(rows)
    template = served.tokenizer.template
    pair, context_start = [question, part], template.second_start(question.lengths[:, None])
    if template.context_first:
        pair, context_start = [part, question], template.first_start
    logits = served.outputs(inputs := served.pack(pair))
    n_best = tf.minimum(settings.n_best_size, tf.shape(logits["start_logits"])[1])

    def likeliest(name: str) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:  # each [N, K]
        values, positions = tf.math.top_k(logits[name], n_best)
        offsets = positions - context_start
        in_context = (offsets >= 0) & (offsets < part.lengths[:, None])
        return values, part.firsts[:, None] + offsets, in_context

    start_logits, firsts, may_start = likeliest("start_logits")
    end_logits, lasts, may_end = likeliest("end_logits")
    may_start &= windows.owns(rows, firsts)
    lengths = lasts[:, None] - firsts[..., None] + 1  # [N, K, K]
    valid = may_start[..., None] & may_end[:, None]
    valid &= (lengths >= 1) & (lengths <= settings.max_answer_length)
    starts = tf.gather(bounds[0], tf.where(may_start, firsts + 1, 0))
    ends = tf.gather(bounds[1], tf.where(may_end, lasts + 1, 0))
    valid &= starts[..., None] < ends[:, None]  # white space alone is no answer
    scores = tf.where(valid, start_logits[..., None] + end_logits[:, None], -math.inf)
    scores = tf.reshape(scores, [-1, n_best * n_best])
    best = first_largest(scores)
    null = template.cls_position(tf.reduce_sum(inputs[INPUT_NAMES[1]], 1))
    return {
        "score": tf.reduce_max(scores, 1),
        "start": tf.gather(starts, best // n_best, batch_dims=1),
        "end": tf.gather(ends, best % n_best, batch_dims=1),
        "null_score": tf.gather(logits["start_logits"] + logits["end_logits"], null, batch_dims=1),
    }


def _answer(served: Served, settings: Any, question: tf.Tensor, context: tf.Tensor) -> Tensors:
    room = served.room(is_pair=True)
    questions = served.segment(question).truncated(settings.max_query_length)
    pieces = served.tokenize(context)
    contexts = Segment.from_splits(pieces.ids, pieces.text_splits)
    windows = Windows(contexts, room - questions.lengths, settings.doc_stride, room)
    bounds = _answer_bounds(context, pieces)
    floats, integers = tf.zeros([0]), tf.zeros([0], tf.int32)
    spans = served.in_steps(
        functools.partial(_best_spans, served, settings, questions, windows, bounds),
        windows.count,
        {"score": floats, "start": integers, "end": integers, "null_score": floats},
    )
    null_score = tf.math.segment_min(spans["null_score"], windows.texts)
    best = take_rows(spans, windows.best_of_each_text(spans["score"]))
    answered = best["score"] > -math.inf
    if settings.version_2_with_negative:
        answered &= null_score - best["score"] <= settings.null_score_diff_threshold
    start, end = (tf.where(answered, best[side], 0) for side in ("start", "end"))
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
