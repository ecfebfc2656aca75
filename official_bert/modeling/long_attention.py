"""Attention for long rows, a run of queries at a time, so that memory grows only with length.

No run's scores are kept: the gradient computes them again.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE, visible
from official_bert.modeling.layers import Seed, dropout

_QUERIES_PER_RUN = 256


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


class _Runs:
    """Cuts a grid's width into equal runs of queries, and finds the keys that each can see."""

    def __init__(self, sequence_ids: tf.Tensor, reach: int | None) -> None:
        self.width, self._reach = tf.shape(sequence_ids)[1], reach
        self.count = (self.width + _QUERIES_PER_RUN - 1) // _QUERIES_PER_RUN
        self.queries = (self.width + self.count - 1) // self.count
        self.keys = self.width
        if reach is not None:
            self.keys = tf.minimum(self.queries + 2 * reach, self.width)
        self._ids = sequence_ids
        self._query_ids = tf.pad(
            sequence_ids, [[0, 0], [0, self.count * self.queries - self.width]]
        )

    def padded(self, per_head: tf.Tensor) -> tf.Tensor:
        return tf.pad(
            per_head, [[0, 0], [0, 0], [0, self.count * self.queries - self.width], [0, 0]]
        )

    def first_key(self, run: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(run * self.queries - (self._reach or 0), 0, self.width - self.keys)

    def take_queries(self, padded: tf.Tensor, run: tf.Tensor) -> tf.Tensor:
        return _columns(padded, run * self.queries, self.queries)

    def take_keys(self, per_head: tf.Tensor, run: tf.Tensor) -> tf.Tensor:
        return _columns(per_head, self.first_key(run), self.keys)

    def scores(self, query: tf.Tensor, key: tf.Tensor, run: tf.Tensor) -> tf.Tensor:
        first, first_key, rows = run * self.queries, self.first_key(run), tf.shape(self._ids)[0]
        query_ids = tf.slice(self._query_ids, [0, first], [rows, self.queries])
        key_ids = tf.slice(self._ids, [0, first_key], [rows, self.keys])
        return masked_scores(query, key, query_ids, key_ids, self._reach, first - first_key)

    def spread_keys(self, values: tf.Tensor, run: tf.Tensor) -> tf.Tensor:
        """The inverse of `take_keys`, with zeros elsewhere."""
        if self._reach is None:
            return values
        margin = self.width - self.keys
        padded = tf.pad(values, [[0, 0], [0, 0], [margin, margin], [0, 0]])
        return _columns(padded, margin - self.first_key(run), self.width)

    def loop(self, step: Callable[..., Any], like: tf.Tensor, sums: list[tf.Tensor]) -> list[Any]:
        """`step(run, *sums)` gives the run's queries' part of a result, and then the new sums."""

        def advance(
            run: tf.Tensor, parts: tf.TensorArray, sums: list[tf.Tensor]
        ) -> tuple[Any, ...]:
            part, *new = step(run, *sums)
            kept = [tf.ensure_shape(total, old.shape) for total, old in zip(new, sums, strict=True)]
            return run + 1, parts.write(run, part), kept

        start = (0, tf.TensorArray(like.dtype, self.count), sums)
        _, parts, sums = tf.while_loop(
            lambda run, *_: run < self.count,
            advance,
            start,
            parallel_iterations=1,
            maximum_iterations=self.count,
        )
        rows, heads, _, size = tf.unstack(tf.shape(like))
        joined = tf.reshape(tf.transpose(parts.stack(), [1, 2, 0, 3, 4]), [rows, heads, -1, size])
        return [tf.ensure_shape(joined[:, :, : self.width], like.shape), *sums]


def _columns(per_head: tf.Tensor, first: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    rows, heads, _, size = tf.unstack(tf.shape(per_head))
    return tf.slice(per_head, [0, 0, first, 0], [rows, heads, count, size])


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

    def context(runs: _Runs, run: tf.Tensor, seed: Seed, *parts: tf.Tensor) -> tf.Tensor:
        query, key, value = parts
        probabilities = tf.cast(tf.nn.softmax(runs.scores(query, key, run)), value.dtype)
        run_seed = None if seed is None else tf.random.fold_in(seed, run)
        return tf.matmul(dropout(probabilities, dropout_rate, run_seed), value)

    # Every tensor is an argument, because a SavedModel's gradient may capture nothing else.
    @tf.custom_gradient
    def in_runs(query: Any, key: Any, value: Any, ids: Any, *seeds: Any) -> tuple[Any, Any]:
        seed = seeds[0] if seeds else None

        def cut() -> tuple[_Runs, Callable[[tf.Tensor], list[tf.Tensor]]]:
            runs = _Runs(ids, reach)
            padded = runs.padded(query)
            return runs, lambda run: [
                runs.take_queries(padded, run),
                runs.take_keys(key, run),
                runs.take_keys(value, run),
            ]

        def gradient(upstream: tf.Tensor) -> list[tf.Tensor | None]:
            runs, parts_of = cut()
            upstream = runs.padded(upstream)

            def step(run: tf.Tensor, key_sum: tf.Tensor, value_sum: tf.Tensor) -> list[tf.Tensor]:
                parts = parts_of(run)
                with tf.GradientTape() as tape:
                    tape.watch(parts)
                    result = context(runs, run, seed, *parts)
                of_query, of_key, of_value = tape.gradient(
                    result, parts, runs.take_queries(upstream, run)
                )
                return [
                    of_query,
                    key_sum + runs.spread_keys(of_key, run),
                    value_sum + runs.spread_keys(of_value, run),
                ]

            sums = [tf.zeros_like(key), tf.zeros_like(value)]
            return [*runs.loop(step, query, sums), None, *(None for _ in seeds)]

        runs, parts_of = cut()
        (result,) = runs.loop(lambda run: [context(runs, run, seed, *parts_of(run))], query, [])
        return result, gradient

    seeds = [] if seed is None or not dropout_rate else [seed]
    return in_runs(query, key, value, sequence_ids, *seeds)
