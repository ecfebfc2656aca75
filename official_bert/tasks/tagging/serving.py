"""A tagger gives `count` [B], and `text`, `label`, `start`, `end` and `score`, each [B, most].

They are the spans of `TaggingTask.find_spans`. Past a row's `count` they are empty or zero.
Shapes: B texts have P pieces, W words and E spans. N windows are run at a time.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from official_bert.batching.passages import window_stride
from official_bert.export.sequences import Segment, Tensors
from official_bert.export.signatures import Served, Signatures, Windows, first_largest, take_rows
from official_bert.tasks.tagging import entities
from official_bert.tokenization.in_graph import Pieces, require, true_at, valid_utf8

MAX_PADDING = 2_000_000  # entries of one output. Over the five outputs, each takes 64 bytes


def _best_tags(served: Served, pieces: Pieces) -> Tensors:
    """Each word's `tag` and its `probability`, from the window that gives it most context."""
    room, texts = served.room(is_pair=False), Segment.from_splits(pieces.ids, pieces.text_splits)
    rooms = tf.zeros_like(texts.lengths) + room
    windows = Windows(texts, rooms, window_stride(served.max_seq_length), room)

    def step(rows: tf.Tensor) -> Tensors:
        part = windows.parts.take(rows)
        logits = served.outputs(served.pack([part]))["logits"]
        probabilities = tf.nn.softmax(logits[:, served.tokenizer.template.first_start :])
        offsets = tf.range(tf.shape(probabilities)[1])
        numbers = part.firsts[:, None] + offsets  # [N, about S]
        owned = windows.owns(rows, numbers) & (offsets < part.lengths[:, None])
        values = {
            "piece": numbers,
            "tag": first_largest(probabilities),
            "probability": tf.reduce_max(probabilities, -1),
        }
        indices = true_at(tf.reshape(owned, [-1]))
        return {name: tf.gather(tf.reshape(grid, [-1]), indices) for name, grid in values.items()}

    integers = tf.zeros([0], tf.int32)
    empty = {"piece": integers, "tag": integers, "probability": tf.zeros([0])}
    found = served.in_steps(step, windows.count, empty)
    indices = tf.math.invert_permutation(found.pop("piece"))  # [P]
    return take_rows(found, tf.gather(indices, pieces.word_splits[:-1]))


def _spans(labels: Sequence[str], tags: tf.Tensor, texts: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """From each word's tag and text number, [W], to each span's label, first and last word, [E]."""
    roles = [entities.role(label, entities.marks_entities(labels)) for label in labels]
    inside = tf.gather([role.label is not None for role in roles], tags)
    names = tf.gather([role.label or "" for role in roles], tags)
    starts = tf.gather([role.starts for role in roles], tags)
    ends = tf.gather([role.ends for role in roles], tags)
    alike = tf.equal(names[1:], names[:-1]) & tf.equal(texts[1:], texts[:-1])
    breaks = ~alike | starts[1:] | ends[:-1]  # between each word and the next
    firsts = true_at(inside & tf.concat([[True], breaks], 0))
    return tf.gather(names, firsts), firsts, true_at(inside & tf.concat([breaks, [True]], 0))


def _slices(texts: tf.Tensor, owners: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """[B], and each span's text number and character offsets, [E]. Cutting bytes takes no scan."""
    texts = valid_utf8(texts) + " "
    # With int32 splits, this op crashes TensorFlow 2.12.
    rows, _, byte_offsets = tf.raw_ops.UnicodeDecodeWithOffsets(input=texts, input_encoding="UTF-8")
    origins = tf.gather(tf.cumsum(tf.strings.length(texts), exclusive=True), owners)
    characters = tf.gather(tf.cast(rows, tf.int32), owners)
    byte_offsets = tf.cast(byte_offsets, tf.int32)
    first, last = (tf.gather(byte_offsets, characters + side) for side in (starts, ends))
    # Joined, because gathering a text for each of its spans would copy it as often.
    return tf.strings.substr(tf.strings.reduce_join(texts), origins + first, last - first)


def _in_rows(flat: Tensors, splits: tf.Tensor) -> Tensors:
    """[E] to [B, most]. One text with many spans widens every row, so the padding is limited."""
    counts = splits[1:] - splits[:-1]
    most = tf.maximum(tf.reduce_max(counts), 1)
    padding = tf.reduce_sum(tf.cast(most - counts, tf.int64))
    message = (
        f"The answer would be padded with over {MAX_PADDING:,} empty spans, since each text gets "
        "as many as the one with the most. Send long texts in a request of their own."
    )
    with require(padding <= MAX_PADDING, message):
        ranks = tf.range(tf.identity(most))
    indices = tf.where(ranks < counts[:, None], splits[:-1, None] + ranks + 1, 0)
    rows = {
        name: tf.gather(tf.concat([tf.zeros([1], values.dtype), values], 0), indices)
        for name, values in flat.items()
    }
    return {**rows, "count": counts}


def _tag(served: Served, tags: Sequence[str], text: tf.Tensor) -> Tensors:
    pieces = served.tokenize(text, as_words=True)
    words = _best_tags(served, pieces)
    owners = tf.searchsorted(pieces.text_words[1:], tf.range(tf.size(words["tag"])), side="right")
    labels, firsts, lasts = _spans(tags, words["tag"], owners)
    sums = tf.cumsum(tf.pad(tf.cast(words["probability"], tf.float64), [[1, 0]]))
    totals = tf.cast(tf.gather(sums, lasts + 1) - tf.gather(sums, firsts), tf.float32)
    flat = {
        "label": labels,
        "start": tf.gather(pieces.starts, tf.gather(pieces.word_splits, firsts)),
        "end": tf.gather(pieces.ends, tf.gather(pieces.word_splits, lasts + 1) - 1),
        "score": totals / tf.cast(lasts + 1 - firsts, tf.float32),
    }
    flat["text"] = _slices(text, tf.gather(owners, firsts), flat["start"], flat["end"])
    return _in_rows(flat, tf.searchsorted(firsts, pieces.text_words))


def signatures(task: Any, served: Served) -> Signatures:
    shapes = {"logits": [len(task.labels)]}
    return served.signatures(
        lambda: served.text_signature(lambda text: _tag(served, task.labels, text), "text"),
        served.ids_signature(lambda inputs: served.token_outputs(inputs, shapes)),
    )
