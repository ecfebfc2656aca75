"""Attention for long rows, a chunk of queries at a time, so that memory is linear in the length.

No chunk's scores are kept: the gradient computes them again.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE, custom_gradient, visible
from official_bert.modeling.layers import Seed, dropout, fold_seed

_QUERIES_PER_CHUNK = 256


def masked_scores(
    query: tf.Tensor,
    key: tf.Tensor,
    query_ids: tf.Tensor,
    key_ids: tf.Tensor,
    reach: int | None,
    lead: tf.Tensor | int = 0,
) -> tf.Tensor:
    """[R, heads, Q, size], [R, heads, K, size] and their sequence ids to [R, heads, Q, K].

    A query sees keys at most `reach` columns away. The first key is `lead` before the first query.
    """
    seen = visible(query_ids, key_ids)
    if reach is not None:
        queries, keys = tf.range(tf.shape(query)[2]) + lead, tf.range(tf.shape(key)[2])
        seen &= tf.abs(queries[:, None] - keys) <= reach
    products = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32)
    return products + tf.where(seen, 0.0, MASKED_SCORE)


def _columns(per_head: tf.Tensor, first: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    rows, heads, _, size = tf.unstack(tf.shape(per_head))
    return tf.slice(per_head, [0, 0, first, 0], [rows, heads, count, size])


class _Chunks:
    """Splits a grid's width into equal chunks of queries, each with the keys that it can see."""

    def __init__(self, inputs: list[tf.Tensor], ids: tf.Tensor, reach: int | None) -> None:
        self.width, self.reach = tf.shape(ids)[1], reach
        self.count = (self.width + _QUERIES_PER_CHUNK - 1) // _QUERIES_PER_CHUNK
        self.size = (self.width + self.count - 1) // self.count
        self.keys = self.width if reach is None else tf.minimum(self.size + 2 * reach, self.width)
        self._padding = [0, self.count * self.size - self.width]
        self._query, self._key, self._value = inputs
        self._padded_query = self.pad(self._query)
        self._ids, self._padded_ids = ids, tf.pad(ids, [[0, 0], self._padding])

    def pad(self, per_head: tf.Tensor) -> tf.Tensor:
        return tf.pad(per_head, [[0, 0], [0, 0], self._padding, [0, 0]])

    def _first_key(self, chunk: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(chunk * self.size - (self.reach or 0), 0, self.width - self.keys)

    def inputs(self, chunk: tf.Tensor) -> list[tf.Tensor]:
        """The chunk's query, key and value."""
        seen = (_columns(x, self._first_key(chunk), self.keys) for x in (self._key, self._value))
        return [_columns(self._padded_query, chunk * self.size, self.size), *seen]

    def scores(self, query: tf.Tensor, key: tf.Tensor, chunk: tf.Tensor) -> tf.Tensor:
        first, first_key, rows = chunk * self.size, self._first_key(chunk), tf.shape(self._ids)[0]
        query_ids = tf.slice(self._padded_ids, [0, first], [rows, self.size])
        key_ids = tf.slice(self._ids, [0, first_key], [rows, self.keys])
        return masked_scores(query, key, query_ids, key_ids, self.reach, first - first_key)

    def scatter_keys(self, values: tf.Tensor, chunk: tf.Tensor) -> tf.Tensor:
        """A value for each of the chunk's keys, to the whole width, with zeros elsewhere."""
        if self.reach is None:
            return values
        margin = self.width - self.keys
        padded = tf.pad(values, [[0, 0], [0, 0], [margin, margin], [0, 0]])
        return _columns(padded, margin - self._first_key(chunk), self.width)

    def loop(self, step: Callable[..., Any], sums: list[tf.Tensor]) -> list[Any]:
        """`step(chunk)` gives the chunk's part of a result, and then a term for each of `sums`."""

        def advance(chunk: tf.Tensor, parts: tf.TensorArray, sums: list[Any]) -> tuple[Any, ...]:
            part, *terms = step(chunk)
            sums = [tf.ensure_shape(s + term, s.shape) for s, term in zip(sums, terms, strict=True)]
            return chunk + 1, parts.write(chunk, part), sums

        _, parts, sums = tf.while_loop(
            lambda chunk, *_: chunk < self.count,
            advance,
            (0, tf.TensorArray(self._query.dtype, self.count), sums),
            parallel_iterations=1,
            maximum_iterations=self.count,
        )
        rows, heads, _, size = tf.unstack(tf.shape(self._query))
        joined = tf.reshape(tf.transpose(parts.stack(), [1, 2, 0, 3, 4]), [rows, heads, -1, size])
        return [tf.ensure_shape(joined[:, :, : self.width], self._query.shape), *sums]


def attend(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    sequence_ids: tf.Tensor,
    reach: int | None,
    dropout_rate: float,
    seed: Seed,
) -> tf.Tensor:
    """Each of the first three is [R, heads, S, size], and so is the result."""

    # Every tensor is an argument, because a SavedModel's gradient may capture nothing else.
    @custom_gradient
    def in_chunks(query: Any, key: Any, value: Any, ids: Any, *seeds: Any) -> tuple[Any, Any]:
        def context(chunks: _Chunks, chunk: tf.Tensor, inputs: list[tf.Tensor]) -> tf.Tensor:
            query, key, value = inputs
            probabilities = tf.cast(tf.nn.softmax(chunks.scores(query, key, chunk)), value.dtype)
            chunk_seed = fold_seed(seeds[0], chunk) if seeds else None
            return tf.matmul(dropout(probabilities, dropout_rate, chunk_seed), value)

        def gradient(upstream: tf.Tensor) -> list[tf.Tensor | None]:
            chunks = _Chunks([query, key, value], ids, reach)
            upstream = chunks.pad(upstream)

            def step(chunk: tf.Tensor) -> list[tf.Tensor]:
                inputs = chunks.inputs(chunk)
                with tf.GradientTape() as tape:
                    tape.watch(inputs)
                    result = context(chunks, chunk, inputs)
                of_result = _columns(upstream, chunk * chunks.size, chunks.size)
                of_query, *of_key_and_value = tape.gradient(result, inputs, of_result)
                return [of_query, *(chunks.scatter_keys(x, chunk) for x in of_key_and_value)]

            gradients = chunks.loop(step, [tf.zeros_like(key), tf.zeros_like(value)])
            return [*gradients, None, *(None for _ in seeds)]

        chunks = _Chunks([query, key, value], ids, reach)
        (result,) = chunks.loop(lambda chunk: [context(chunks, chunk, chunks.inputs(chunk))], [])
        return result, gradient

    seeds = [] if seed is None or not dropout_rate else [seed]
    return in_chunks(query, key, value, sequence_ids, *seeds)
