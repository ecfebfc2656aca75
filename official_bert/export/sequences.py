"""Text to BERT's three padded inputs, in the graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from official_bert.batching.layouts import TokenBatch
from official_bert.errors import log
from official_bert.tokenization import Tokenizer
from official_bert.tokenization.in_graph import InGraphTokenizer, Pieces, valid_utf8
from official_bert.tokenization.library import PlainWordPiece

# In the order of `TokenBatch.from_padded`.
INPUT_NAMES = ("input_word_ids", "input_mask", "input_type_ids")
# The length of a segment that is left out together with its `[SEP]`.
_ABSENT = -1

Tensors = dict[str, tf.Tensor]
_TOKENS_PER_PATTERN = 1000  # RE2 limits a pattern's size


def input_specs(rank: int = 2) -> list[tf.TensorSpec]:
    return [tf.TensorSpec([None] * rank, tf.int32, name) for name in INPUT_NAMES]


def require(condition: tf.Tensor, message: str) -> Any:
    """A context whose ops run only once the request has passed this check."""
    return tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])])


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

    def absent_if_empty(self) -> "Segment":
        """For the second of a pair. As in 2018, a text of no pieces makes a single text."""
        return self._replace(lengths=tf.where(self.lengths > 0, self.lengths, _ABSENT))

    def truncated(self, limit: tf.Tensor | int) -> "Segment":
        return self._replace(lengths=tf.minimum(self.lengths, limit))


def truncate(
    segments: Sequence[Segment], max_seq_length: tf.Tensor | int, left: bool = False
) -> list[Segment]:
    """Fits one or two segments, as if the longer lost a token at a time. That is the 2018 rule."""
    if left:
        pairs = zip(segments, truncate(segments, max_seq_length), strict=True)
        return [kept._replace(firsts=kept.firsts + s.lengths - kept.lengths) for s, kept in pairs]
    if len(segments) == 1:
        return [segments[0].truncated(max_seq_length - 2)]
    first, second = segments
    room = max_seq_length - 3  # an absent second segment gives its [SEP]'s place to the first
    first = first.truncated(tf.maximum(room - second.lengths, (room + 1) // 2))
    return [first, second.truncated(room - first.lengths)]


def pack(
    segments: Sequence[Segment], tokenizer: Tokenizer, width: tf.Tensor | int | None = None
) -> Tensors:
    """`[CLS] A [SEP] B [SEP]`, padded to `width` or else to the longest row. Each is [B, S]."""
    lengths = 1 + tf.add_n([segment.lengths + 1 for segment in segments])
    positions = tf.range(tf.reduce_max(lengths) if width is None else width)[None]
    ids = tf.where(positions > 0, tokenizer.pad_id, tokenizer.cls_id)
    offsets = positions - 1
    for segment in segments:
        length = segment.lengths[:, None]
        inside = (offsets >= 0) & (offsets < length)
        pieces = tf.gather(segment.ids, tf.where(inside, segment.firsts[:, None] + offsets, 0))
        ids = tf.where(tf.equal(offsets, length), tokenizer.sep_id, ids)
        ids = tf.where(inside, pieces, ids)
        offsets -= length + 1
    real = positions < lengths[:, None]
    second = real & (positions >= segments[0].lengths[:, None] + 2)
    values = ids, tf.cast(real, tf.int32), tf.where(second, tokenizer.pair.second_segment, 0)
    return dict(zip(INPUT_NAMES, values, strict=True))


def _pattern(tokens: list[str], ignore_case: bool) -> str:
    literals = ("".join(f"\\x{{{ord(character):x}}}" for character in token) for token in tokens)
    return f"(?s{'i' * ignore_case}).*(?:{'|'.join(literals)}).*"


class TextInput:
    """The tokenizer inside an export. It gives the model's own ids, or refuses the text."""

    def __init__(self, plain: PlainWordPiece) -> None:
        self._tokenize, added = InGraphTokenizer(plain.tokenizer), plain.added_tokens
        self._refused = [
            _pattern(added[first : first + _TOKENS_PER_PATTERN], plain.tokenizer.do_lower_case)
            for first in range(0, len(added), _TOKENS_PER_PATTERN)
        ]
        if added:
            log.warning(
                f"The export cannot match the model's {len(added):,} added tokens, such as "
                f"{added[0]}, and refuses a text that has one. Send such a text as ids."
            )

    def __call__(self, texts: tf.Tensor) -> Pieces:
        for pattern in self._refused:
            found = tf.reduce_any(tf.strings.regex_full_match(valid_utf8(texts), pattern))
            with require(~found, "A text has one of the model's added tokens. Send it as ids."):
                texts = tf.identity(texts)
        return self._tokenize(texts)
