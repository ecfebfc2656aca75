"""Makes a batch of finished records from their plans: shuffles, pads, masks and encodes."""

import dataclasses
import functools
import math

import numpy as np

from official_bert.corpus import masking
from official_bert.corpus.objectives import (
    CONTINUES_WORD,
    HEADER,
    NOT_TEXT,
    OPENS_WORD,
    SENTENCE_ORDER,
    WORD_MARKS,
    Header,
    RecordKind,
    vocabulary_checksum,
)
from official_bert.corpus.options import RecordOptions
from official_bert.corpus.pairing import PLAN
from official_bert.corpus.store import ArrayFile, Store
from official_bert.corpus.workspace import Step
from official_bert.io.tfrecord import encode_records
from official_bert.tokenization import Tokenizer

_SHUFFLE_ROUNDS = 8
_SMALLEST_SIDE = 4


@dataclasses.dataclass(frozen=True)
class Batch:
    """Positions in the shuffled order. All are masked, even if the shard takes only the `wanted`
    ones, so that the records do not depend on where the shards end."""

    positions: range
    wanted: slice
    shard_file: str
    order_seed: int
    mask_seed: int


@dataclasses.dataclass(frozen=True)
class Rows:
    """All [records, max_seq_length]."""

    ids: np.ndarray
    is_real: np.ndarray  # not padding
    is_text: np.ndarray  # not padding, [CLS] or [SEP]
    segment_ids: np.ndarray


def make_batch(store: Store, options: RecordOptions, tokenizer: Tokenizer, batch: Batch) -> Step:
    """Appends the records to their shard, and adds their counts for the summary."""
    with store.open("plans", PLAN) as all_plans, store.open("ids", store.id_type) as stored_ids:
        numbers = shuffled(batch.positions, len(all_plans), batch.order_seed)
        plans = all_plans.gather(numbers, np.ones_like(numbers))
        rows = _build_rows(plans, stored_ids, tokenizer, options.max_seq_length)

    labels = plans["is_random"][batch.wanted]
    features = {"input_mask": rows.is_real, "segment_ids": rows.segment_ids}
    counts = {"record_tokens": rows.is_real[batch.wanted].sum(), "random_next": labels.sum()}
    if options.kind == RecordKind.MASKED:
        masked, mask_counts = _masked_features(tokenizer, rows, options, batch)
        features, counts, label = features | masked, counts | mask_counts, "next_sentence_labels"
    else:
        features |= unmasked_features(tokenizer, rows, options)
        label = SENTENCE_ORDER
    if not options.masked_lm_only:
        features[label] = plans["is_random"][:, None]
    content = encode_records({name: values[batch.wanted] for name, values in features.items()})
    return store.step({batch.shard_file: content}, write_steps=1, records=len(labels), **counts)


def _scramble(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser: every bit of the result depends on every bit of the input."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def shuffled(positions: range, count: int, seed: int) -> np.ndarray:
    """The items at `positions` in a seeded permutation of `range(count)`, without the rest.

    A Feistel network permutes the cells of a square that is just large enough. Items that land at
    `count` or above go through it again, until they are back in range.
    """
    side = max(_SMALLEST_SIDE, math.isqrt(count) + 1)
    keys = np.random.SeedSequence(seed).generate_state(_SHUFFLE_ROUNDS, np.uint64)
    items = np.arange(positions.start, positions.stop, dtype=np.uint64)
    pending = np.arange(len(items))
    while len(pending):
        left, right = np.divmod(items[pending], side)
        for key in keys:
            left, right = right, (left + (_scramble(right + key) >> 1)) % side
        items[pending] = left * side + right
        pending = pending[items[pending] >= count]
    return items.astype(np.int64)


def _build_rows(
    plans: np.ndarray, stored_ids: ArrayFile, tokenizer: Tokenizer, max_seq_length: int
) -> Rows:
    """Each plan's one or two texts, in the tokenizer's template."""
    template = tokenizer.template
    lengths = plans["lengths"].astype(np.int64)  # [N, 2]
    present = lengths > 0
    tokens = stored_ids.gather(plans["starts"][present], lengths[present])
    # A text that ends with its document's separator needs no second one.
    last = np.cumsum(lengths[present]) - 1
    doubled = tokens[last] == tokenizer.sep_id
    lengths[present] -= doubled
    tokens = np.delete(tokens, last[doubled])

    index = np.arange(max_seq_length, dtype=np.int32)
    a_end = (1 + lengths[:, :1]).astype(np.int32)  # [N, 1]: the position of each [SEP]
    before_b = (a_end + present[:, 1:] * (template.separators - 1)).astype(np.int32)
    b_end = (before_b + lengths[:, 1:] + present[:, 1:]).astype(np.int32)
    is_real = index <= b_end
    ids = np.zeros(is_real.shape, np.int32)
    ids[(index > 0) & (index < b_end) & (index != a_end) & (index != before_b)] = tokens
    ids[:, 0] = tokenizer.cls_id
    for end in (a_end, before_b, b_end):
        np.put_along_axis(ids, end, tokenizer.sep_id, axis=1)
    is_text = is_real & (index > 0) & (ids != tokenizer.sep_id)
    segment_ids = (is_real & (index > a_end)) * template.second_segment
    if template.cls_last:
        segment_ids[:, 0] = template.cls_segment
        order = np.where(is_real, (index + 1) % (b_end + 1), index)
        ids, is_text, segment_ids = (
            np.take_along_axis(values, order, 1) for values in (ids, is_text, segment_ids)
        )
    return Rows(ids, is_real, is_text, segment_ids)


def _masked_features(
    tokenizer: Tokenizer, rows: Rows, options: RecordOptions, batch: Batch
) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    rng, most = np.random.default_rng(batch.mask_seed), options.max_predictions_per_seq
    quotas = masking.prediction_quotas(rows.is_real.sum(axis=1), options.masked_lm_prob, most)
    whole_words = options.whole_word_mask
    joins = tokenizer.continues_word(rows.ids) if whole_words else np.zeros_like(rows.is_text)
    chosen = masking.choose_tokens(rows.is_text, joins, quotas, rng)
    shown = masking.mask_tokens(rows.ids, chosen, tokenizer.mask_id, len(tokenizer.vocabulary), rng)

    wanted = batch.wanted
    predicted = shown[wanted][chosen[wanted]]
    counts = {
        "predictions": len(predicted),
        "masked": (predicted == tokenizer.mask_id).sum(),
        "unchanged": (predicted == rows.ids[wanted][chosen[wanted]]).sum(),
    }
    return {"input_ids": shown, **masking.prediction_features(rows.ids, chosen, most)}, counts


def unmasked_features(
    tokenizer: Tokenizer, rows: Rows, options: RecordOptions
) -> dict[str, np.ndarray]:
    marks = np.where(rows.is_text, OPENS_WORD, NOT_TEXT)
    joins = tokenizer.continues_word(rows.ids)[:, 1:] & rows.is_text[:, 1:] & rows.is_text[:, :-1]
    marks[:, 1:][joins] = CONTINUES_WORD
    return {
        "input_ids": rows.ids,
        WORD_MARKS: marks,
        HEADER: np.tile(_header(tokenizer, options), (len(marks), 1)),
    }


@functools.lru_cache(maxsize=1)
def _header(tokenizer: Tokenizer, options: RecordOptions) -> list[int]:
    return Header(
        options.kind,
        options.max_predictions_per_seq,
        options.masked_lm_prob,
        options.whole_word_mask,
        tokenizer.mask_id,
        len(tokenizer.vocabulary),
        vocabulary_checksum(tokenizer.vocabulary.tokens),
    ).to_integers()
