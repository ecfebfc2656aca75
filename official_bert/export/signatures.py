"""What every task's served signatures are built from: input checks, batching and windows."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from official_bert.batching.layouts import Batch, CompactLayout
from official_bert.batching.windows import CONTEXT_WEIGHT
from official_bert.checkpoints.source import ModelSource
from official_bert.export import saved_model, sequences
from official_bert.export.sequences import INPUT_NAMES, Segment, Tensors
from official_bert.modeling.heads import Network
from official_bert.tokenization.in_graph import Pieces, require
from official_bert.tokenization.in_graph_text import Inexact
from official_bert.tokenization.library import plain_wordpiece

# Traced functions, by the name that a request gives.
Signatures = dict[str, Any]
Shapes = dict[str, list[Any]]

TEXT_SIGNATURE, IDS_SIGNATURE = "text", "ids"
# Of one input, over the whole batch. The tokenizer's memory grows with it.
MAX_TEXT_BYTES = 8 << 20
# The model sees this many tokens at a time at most, however large the request.
_TOKENS_PER_STEP = 4096


def of_bounded_size(texts: tf.Tensor) -> tf.Tensor:
    size = tf.reduce_sum(tf.cast(tf.strings.length(texts), tf.int64))
    message = f"An input has over {MAX_TEXT_BYTES >> 20} MiB of text. Split the request."
    with require(size <= MAX_TEXT_BYTES, message):
        return tf.identity(texts)


def take_rows(inputs: Tensors, rows: tf.Tensor) -> Tensors:
    return {name: tf.gather(tensor, rows) for name, tensor in inputs.items()}


def _of_one_shape(inputs: Tensors) -> Tensors:
    if len(inputs) == 1:
        return inputs
    shapes = tf.stack([tf.shape(tensor) for tensor in inputs.values()])
    agree = tf.reduce_all(tf.equal(shapes, shapes[0]))
    with require(agree, f"{' and '.join(inputs)} must have the same shape."):
        return {name: tf.identity(tensor) for name, tensor in inputs.items()}


def trailing(flags: tf.Tensor) -> tf.Tensor:
    """Along the last axis: whether this flag and all after it are true."""
    return tf.equal(tf.cumsum(tf.cast(~flags, tf.int32), axis=-1, reverse=True), 0)


def _without_server_padding(inputs: Tensors, cls_id: int) -> Tensors:
    """TF Serving's `pad_variable_length_inputs` pads a tensor with its first element.

    For ids that is `[CLS]` with a mask of 1. No real sequence ends in `[CLS]`, so such an end is
    masked. Of [B, S] ids, each row keeps its first token. Of [B, C, S], a whole row can be padding.
    """
    ids, mask = (inputs[name] for name in INPUT_NAMES[:2])
    padding = trailing(tf.equal(ids, cls_id))
    if ids.shape.rank == 2:
        padding &= tf.range(tf.shape(ids)[1]) > 0
    return {**inputs, INPUT_NAMES[1]: tf.where(padding, 0, mask)}


class Served:
    """A task's network inside a graph. `metadata` has every setting filled in."""

    def __init__(self, network: Network, model: ModelSource) -> None:
        self.network, self.max_seq_length = network, network.max_seq_length
        self.metadata: Any = model.metadata
        self.tokenizer = model.tokenizer()
        self.inexact: str | None = None  # why the graph cannot tokenize
        try:
            self._tokenize = sequences.in_graph(self.tokenizer)
        except Inexact as reason:
            self.inexact = str(reason)
        self.takes_text = self.inexact is None

    def tokenize(self, texts: tf.Tensor, as_words: bool = False) -> Pieces:
        return self._tokenize(of_bounded_size(texts), as_words)

    def segment(self, texts: tf.Tensor) -> Segment:
        pieces = self.tokenize(texts)
        return Segment.from_splits(pieces.ids, pieces.text_splits)

    def second_segment(self, texts: tf.Tensor) -> Segment:
        return self.segment(texts).absent_if_empty(self.tokenizer)

    def room(self, is_pair: bool) -> int:
        """For the pieces of a sequence's texts."""
        return self.max_seq_length - self.tokenizer.special_count(is_pair)

    def truncate(self, segments: Sequence[Segment]) -> list[Segment]:
        return sequences.fit(segments, self.tokenizer, self.max_seq_length)

    def pack(self, segments: Sequence[Segment]) -> Tensors:
        """Only as wide as the longest row."""
        return sequences.pack(segments, self.tokenizer)

    def outputs(self, inputs: Tensors) -> Tensors:
        """The network's outputs for at least one row of padded ids."""
        return self.network(Batch(sequences.tokens_of(inputs), {}, {}), layout_type=CompactLayout)

    def in_steps(
        self, step: Callable[[tf.Tensor], Tensors], count: tf.Tensor, empty: Tensors
    ) -> Tensors:
        """Joins `step(rows)` over chunks of the row numbers below `count`, in bounded memory.

        `empty` is the result for no rows, and so gives the outputs' names, types and shapes.
        """
        rows_per_step = max(1, _TOKENS_PER_STEP // self.max_seq_length)

        def advance(first: tf.Tensor, done: Tensors) -> tuple[tf.Tensor, Tensors]:
            last = tf.minimum(first + rows_per_step, count)
            new = step(tf.range(first, last))
            return last, {name: tf.concat([done[name], new[name]], 0) for name in done}

        shapes = {name: tf.TensorShape([None, *rows.shape[1:]]) for name, rows in empty.items()}
        return tf.while_loop(
            lambda first, _: first < count,
            advance,
            (0, empty),
            shape_invariants=(tf.TensorShape([]), shapes),
            parallel_iterations=1,
        )[1]

    def segment_outputs(self, segments: Sequence[Segment], shapes: Shapes) -> Tensors:
        """The network's outputs for any number of texts that fit. `shapes` are of one row."""
        empty = {name: tf.zeros([0, *shape]) for name, shape in shapes.items()}

        def step(rows: tf.Tensor) -> Tensors:
            return self.outputs(self.pack([segment.take(rows) for segment in segments]))

        return self.in_steps(step, tf.size(segments[0].lengths), empty)

    def row_outputs(self, inputs: Tensors, shapes: Shapes) -> Tensors:
        """The same for padded ids."""
        empty = {name: tf.zeros([0, *shape]) for name, shape in shapes.items()}
        count = tf.shape(inputs[INPUT_NAMES[0]])[0]
        return self.in_steps(lambda rows: self.outputs(take_rows(inputs, rows)), count, empty)

    def token_outputs(self, inputs: Tensors, shapes: Shapes) -> Tensors:
        """For outputs that are [B, S], and then their shape."""
        width = tf.shape(inputs[INPUT_NAMES[0]])[1]
        return self.row_outputs(inputs, {name: [width, *shape] for name, shape in shapes.items()})

    def signatures(self, trace_text: Callable[[], Any], ids: Any) -> Signatures:
        """The default takes text with the 2018 WordPiece, and ids with any other tokenizer."""
        found = {TEXT_SIGNATURE: trace_text()} if self.takes_text else {}
        default = found[TEXT_SIGNATURE] if found and plain_wordpiece(self.tokenizer) else ids
        return {saved_model.DEFAULT_SIGNATURE: default, **found, IDS_SIGNATURE: ids}

    def text_signature(self, function: Callable[..., Tensors], *names: str) -> Any:
        """`function` takes a [B] tensor of strings for each name, as a keyword."""
        specs = [tf.TensorSpec([None], tf.string, name) for name in names]
        return saved_model.signature(lambda **texts: function(**_of_one_shape(texts)), specs)

    def ids_signature(self, function: Callable[[Tensors], Tensors], rank: int = 2) -> Any:
        """`function` takes the three padded inputs, checked to fit the model."""
        config = self.network.bert.config
        limits = config.vocab_size, 2, config.segment_limit

        def serve(**inputs: tf.Tensor) -> Tensors:
            inputs = _of_one_shape(inputs)
            width, most = tf.shape(inputs[INPUT_NAMES[0]])[-1], config.max_position_embeddings
            for name, limit in zip(INPUT_NAMES, limits, strict=True):
                in_range = tf.reduce_all((inputs[name] >= 0) & (inputs[name] < limit))
                with (
                    require(in_range, f"{name} must be from 0 to {limit - 1}."),
                    require((width > 0) & (width <= most), f"A row must have 1 to {most} ids."),
                ):
                    inputs[name] = tf.identity(inputs[name])
            if self.tokenizer.template.cls_last:  # padding then looks like text
                return function(inputs)
            return function(_without_server_padding(inputs, self.tokenizer.cls_id))

        return saved_model.signature(serve, sequences.input_specs(rank))


class Windows:
    """The W windows of B texts, text by text. A text of no pieces has one, which is empty."""

    def __init__(self, texts: Segment, rooms: tf.Tensor, stride: int, most_room: int) -> None:
        """`rooms`, [B], is how many pieces of each text fit in a window."""
        steps = tf.minimum(rooms, stride)
        counts = (tf.maximum(texts.lengths - rooms, 0) + steps - 1) // steps + 1
        stops = tf.cumsum(counts)
        self.count = tf.reduce_sum(counts)
        self.texts = tf.searchsorted(stops, tf.range(self.count), side="right")  # [W]
        whole = texts.take(self.texts)
        skipped = (tf.range(self.count) - self._of_text(stops - counts)) * self._of_text(steps)
        sizes = tf.minimum(self._of_text(rooms), whole.lengths - skipped)
        self.parts = Segment(texts.ids, whole.firsts + skipped, sizes)  # W rows
        self._reach = (most_room - 1) // stride  # windows further apart share no piece

    def _of_text(self, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, self.texts)

    def owns(self, windows: tf.Tensor, pieces: tf.Tensor) -> tf.Tensor:
        """For [N] windows and [N, K] of their pieces: does no other give the piece more context?

        Pieces are numbered through the whole batch, so no window holds another text's piece.
        """
        near = windows[:, None] + tf.range(-self._reach, self._reach + 1)
        near = tf.clip_by_value(near, 0, self.count - 1)  # [N, near]
        others = self.parts.take(near[:, None])
        left = pieces[..., None] - others.firsts  # [N, K, near]
        context = tf.minimum(left, others.lengths - 1 - left)
        scores = tf.where(context >= 0, CONTEXT_WEIGHT * context + others.lengths, -1)
        owners = tf.gather(near, first_largest(scores), batch_dims=1)
        return tf.equal(owners, windows[:, None])

    def best_of_each_text(self, scores: tf.Tensor) -> tf.Tensor:
        """The first window with the highest of [W] scores, [B]."""
        highest = self._of_text(tf.math.segment_max(scores, self.texts))
        candidates = tf.where(scores < highest, self.count, tf.range(self.count))
        return tf.math.segment_min(candidates, self.texts)


def first_largest(values: tf.Tensor) -> tf.Tensor:
    """Along the last axis. Unlike `argmax`, `top_k` promises the first of equals."""
    return tf.math.top_k(values, 1).indices[..., 0]
