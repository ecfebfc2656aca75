"""Beam search in the graph, with a cache, a length penalty and trigram blocking.

It ranks and stops as transformers' `generate` does. B sources are still open, each with K beams.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from official_bert.modeling.decoder import Decoder, Source

_NEVER = -1e9


class Search(NamedTuple):
    """The numbers may be scalar tensors, so that one trace serves any choice of them."""

    start_id: int
    end_id: int
    never_ids: Sequence[int]
    beams: Any
    most_tokens: Any  # with the one that ends the text
    length_penalty: Any  # a text's log-probability is divided by its length to this power
    blocks_trigrams: Any


def _candidates(logits: tf.Tensor, texts: tf.Tensor, search: Search) -> tuple[tf.Tensor, tf.Tensor]:
    """Log-probabilities and ids of each beam's 2K best next tokens. `texts`: [B * K, length]."""
    repeats = tf.equal(texts[:, :-2], texts[:, -2:-1]) & tf.equal(texts[:, 1:-1], texts[:, -1:])
    repeats &= search.blocks_trigrams
    blocked = tf.where(repeats, texts[:, 2:], -1)
    # Taking a few more and striking some out is cheaper than masking the whole vocabulary.
    spare = len(search.never_ids) + tf.reduce_max(tf.reduce_sum(tf.cast(repeats, tf.int32), 1))
    count = tf.minimum(2 * search.beams + spare, tf.shape(logits)[1])
    values, ids = tf.math.top_k(logits, count)
    values -= values[:, :1] + tf.math.log(tf.reduce_sum(tf.exp(logits - values[:, :1]), 1, True))
    is_out = tf.reduce_any(tf.equal(ids[:, :, None], blocked[:, None]), 2)
    is_out |= tf.reduce_any(tf.equal(ids[:, :, None], tf.constant(search.never_ids, tf.int32)), 2)
    return tf.where(is_out, _NEVER, values), ids


def _best(scores: tf.Tensor, count: Any, *others: tf.Tensor) -> list[tf.Tensor]:
    """The `count` highest of each row, and the same entries of `others`."""
    values, places = tf.math.top_k(scores, count)
    return [values, *(tf.gather(other, places, batch_dims=1) for other in others)]


def beam_search(decoder: Decoder, source: Source, search: Search, width: int) -> tf.Tensor:
    """Each source's best text, [sources, width], without its start and padded with `end_id`."""
    count, beams = tf.shape(source.bias)[0], search.beams

    def advance(length: Any, result: Any, state: dict[str, Any]) -> tuple[Any, ...]:
        texts, open_count = state["texts"], tf.size(state["rows"])
        logits, cache = decoder.step(texts[:, -1], length - 1, state["cache"], state["source"])
        values, ids = _candidates(logits, texts, search)
        parents = tf.broadcast_to(tf.range(open_count * beams)[:, None], tf.shape(ids))
        totals = values + tf.reshape(state["scores"], [-1, 1])
        totals, ids, parents = (
            tf.reshape(each, [open_count, -1]) for each in (totals, ids, parents)
        )
        totals, ids, parents = _best(totals, 2 * beams, ids, parents)  # [B, 2K]

        # Of the texts that end, only those among the K best count. K go on, whatever ends.
        ends = tf.equal(ids, search.end_id) | (length >= search.most_tokens)
        divisor = tf.cast(length, tf.float32) ** search.length_penalty
        ended = tf.where(ends, totals / divisor, _NEVER)[:, :beams]
        best, parent, last = (each[:, 0] for each in _best(ended, 1, parents, ids))
        is_best = best > state["ended"][:, 0]
        text = tf.concat([tf.gather(texts, parent)[:, 1:], last[:, None]], 1)
        text = tf.pad(text, [[0, 0], [0, width - length]], constant_values=search.end_id)
        rows = tf.boolean_mask(state["rows"], is_best)[:, None]
        result = tf.tensor_scatter_nd_update(result, rows, tf.boolean_mask(text, is_best))
        (ended,) = _best(tf.concat([state["ended"], ended], 1), beams)
        scores, ids, parents = _best(tf.where(ends, _NEVER, totals), beams, ids, parents)

        # A source leaves the batch once its best open text is no better than K ended ones.
        goes_on = (scores[:, 0] / divisor > ended[:, -1]) & (length < search.most_tokens)
        kept = tf.where(goes_on)[:, 0]
        ids, parents = (tf.reshape(tf.gather(each, kept), [-1]) for each in (ids, parents))
        source = tf.cond(
            tf.reduce_all(goes_on), lambda: state["source"], lambda: _rows(state["source"], kept)
        )
        state = _rows({"rows": state["rows"], "scores": scores, "ended": ended}, kept)
        texts = tf.concat([tf.gather(texts, parents), ids[:, None]], 1)
        state |= {"texts": texts, "cache": _rows(cache, parents), "source": source}
        return length + 1, result, state

    first = {
        "rows": tf.range(count),  # of the result, for each source that is open
        "texts": tf.fill([count * beams, 1], search.start_id),
        "scores": tf.tile(tf.one_hot([0], beams, 0.0, _NEVER), [count, 1]),  # one beam at first
        "ended": tf.fill([count, beams], _NEVER),  # the K best scores of texts that have ended
        "cache": decoder.empty_cache(count * beams),
        "source": source,
    }
    start = tf.constant(1), tf.fill([count, width], search.end_id), first
    shapes = tf.nest.map_structure(lambda each: tf.TensorShape([None] * each.shape.rank), start)
    return tf.while_loop(lambda *both: tf.size(both[2]["rows"]) > 0, advance, start, shapes)[1]


def _rows(tensors: Any, indices: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, indices), tensors)
