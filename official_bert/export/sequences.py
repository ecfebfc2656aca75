"""Text to BERT's three padded inputs, in the graph."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from official_bert.batching.layouts import TokenBatch
from official_bert.tokenization import FullTokenizer, Tokenizer
from official_bert.tokenization.in_graph import InGraphTokenizer, Pieces
from official_bert.tokenization.in_graph_library import InGraphLibraryTokenizer
from official_bert.tokenization.in_graph_text import Inexact
from official_bert.tokenization.library import LibraryTokenizer

# In the order of `TokenBatch.from_padded`.
INPUT_NAMES = ("input_word_ids", "input_mask", "input_type_ids")

Tensors = dict[str, tf.Tensor]


def input_specs(rank: int = 2) -> list[tf.TensorSpec]:
    return [tf.TensorSpec([None] * rank, tf.int32, name) for name in INPUT_NAMES]


def tokens_of(inputs: Tensors) -> TokenBatch:
    return TokenBatch.from_padded(*(inputs[name] for name in INPUT_NAMES))


class Segment(NamedTuple):
    """Row `i` is `ids[firsts[i]:][:lengths[i]]`."""

    ids: tf.Tensor  # [P + 1]: the spare id keeps a gather from no pieces in bounds
    firsts: tf.Tensor  # [B]
    lengths: tf.Tensor  # [B]

    @classmethod
    def from_splits(cls, ids: tf.Tensor, splits: tf.Tensor) -> "Segment":
        splits = tf.cast(splits, tf.int32)
        return cls(tf.pad(ids, [[0, 1]]), splits[:-1], splits[1:] - splits[:-1])

    def take(self, rows: tf.Tensor) -> "Segment":
        return Segment(self.ids, tf.gather(self.firsts, rows), tf.gather(self.lengths, rows))

    def absent_if_empty(self, tokenizer: Tokenizer) -> "Segment":
        """For the second of a pair. As in 2018, a text of no pieces makes a single text.

        Its length is then negative, and takes back the room of a pair's further separators.
        """
        absent = -tokenizer.template.separators
        return self._replace(lengths=tf.where(self.lengths > 0, self.lengths, absent))

    def truncated(self, limit: tf.Tensor | int) -> "Segment":
        return self._replace(lengths=tf.minimum(self.lengths, limit))


def truncate(
    segments: Sequence[Segment], tokenizer: Tokenizer, max_seq_length: tf.Tensor | int
) -> list[Segment]:
    """Fits one or two segments, as if the longer lost a token at a time. That is the 2018 rule."""
    room = max_seq_length - tokenizer.special_count(is_pair=len(segments) > 1)
    if len(segments) == 1:
        return [segments[0].truncated(room)]
    first, second = segments
    first = first.truncated(tf.maximum(room - second.lengths, (room + 1) // 2))
    return [first, second.truncated(room - first.lengths)]


def fit(
    segments: Sequence[Segment], tokenizer: Tokenizer, max_seq_length: tf.Tensor | int
) -> list[Segment]:
    """Truncates on the tokenizer's side."""
    kept = truncate(segments, tokenizer, max_seq_length)
    if not tokenizer.truncates_left:
        return kept
    pairs = zip(segments, kept, strict=True)
    return [k._replace(firsts=k.firsts + whole.lengths - k.lengths) for whole, k in pairs]


def pack(
    segments: Sequence[Segment], tokenizer: Tokenizer, width: tf.Tensor | int | None = None
) -> Tensors:
    """In the tokenizer's template, padded to `width` or else to the longest row. Each is [B, S]."""
    template, sizes = tokenizer.template, [segment.lengths[:, None] for segment in segments]
    lengths = tf.add_n(sizes) + tokenizer.special_count(is_pair=len(segments) > 1)
    positions = tf.range(tf.reduce_max(lengths) if width is None else width)[None]
    real, is_cls = positions < lengths, tf.equal(positions, template.cls_position(lengths))
    ids = tf.where(is_cls, tokenizer.cls_id, tf.where(real, tokenizer.sep_id, tokenizer.pad_id))
    starts = template.first_start, template.second_start(sizes[0])
    for segment, size, start in zip(segments, sizes, starts, strict=False):
        inside = (positions >= start) & (positions < start + size)
        places = tf.where(inside, segment.firsts[:, None] + positions - start, 0)
        ids = tf.where(inside, tf.gather(segment.ids, places), ids)
    second = real & (positions > template.first_start + sizes[0])
    types = tf.where(is_cls, template.cls_segment, tf.where(second, template.second_segment, 0))
    return dict(zip(INPUT_NAMES, (ids, tf.cast(real, tf.int32), types), strict=True))


def in_graph(tokenizer: Tokenizer) -> Callable[..., Pieces]:
    """A function from [B] strings, and `as_words`, to the tokenizer's own ids and offsets.

    Raises `Inexact` if there is none.
    """
    if isinstance(tokenizer, FullTokenizer):
        return InGraphTokenizer(tokenizer)
    if not isinstance(tokenizer, LibraryTokenizer):
        raise Inexact("its rules run in Python")
    tokenize, strings = InGraphLibraryTokenizer(tokenizer), [tf.TensorSpec([None], tf.string)]

    @functools.cache  # it has many ops, so all inputs and signatures share one trace
    def traced(as_words: bool) -> Callable[[tf.Tensor], Pieces]:
        return tf.function(lambda texts: tokenize(texts, as_words), strings, autograph=False)

    return lambda texts, as_words=False: traced(as_words)(texts)
