"""Makes one batch of finished records from the plans: shuffle, rows, masking, encoding."""

import dataclasses
import functools

import numpy as np

from official_bert.corpus import masking
from official_bert.corpus.objectives import RecordKind
from official_bert.corpus.options import RecordOptions
from official_bert.corpus.pairing import PLAN
from official_bert.corpus.rows import Rows, build_rows
from official_bert.corpus.shuffle import shuffled
from official_bert.corpus.store import Store
from official_bert.corpus.unmasked_records import (
    CONTINUES_WORD,
    HEADER,
    NOT_TEXT,
    OPENS_WORD,
    SENTENCE_ORDER,
    WORD_MARKS,
    Header,
    vocabulary_checksum,
)
from official_bert.io.tfrecord import encode_records
from official_bert.tokenization import Tokenizer


@dataclasses.dataclass(frozen=True)
class Batch:
    """Places in the shuffled order. All are masked, even if a file takes only the `wanted` ones,
    so that the records do not depend on where the files end."""

    places: range
    wanted: slice
    order_seed: int
    mask_seed: int


def make_batch(
    tokenizer: Tokenizer, batch: Batch, store: Store, options: RecordOptions
) -> tuple[bytes, dict[str, int]]:
    """The records' bytes, and their counts for the summary."""
    with store.open("plans", PLAN) as all_plans, store.open("ids", store.id_type) as stored_ids:
        numbers = shuffled(batch.places, len(all_plans), batch.order_seed)
        plans = all_plans.gather(numbers, np.ones_like(numbers))
        rows = build_rows(plans, stored_ids, tokenizer, options.max_seq_length)

    wanted = batch.wanted
    features = {"input_mask": rows.is_real, "segment_ids": rows.segment_ids}
    counts = {
        "records": len(plans[wanted]),
        "record_tokens": rows.is_real[wanted].sum(),
        "random_next": plans["is_random"][wanted].sum(),
    }
    if options.kind == RecordKind.MASKED:
        masked, of_masks = _masked_features(tokenizer, rows, options, batch)
        features, counts, label = features | masked, counts | of_masks, "next_sentence_labels"
    else:
        features, label = features | _unmasked_features(tokenizer, rows, options), SENTENCE_ORDER
    if not options.masked_lm_only:
        features[label] = plans["is_random"][:, None]
    content = encode_records({name: values[wanted] for name, values in features.items()})
    return content, {store.name(key): int(count) for key, count in counts.items()}


def _masked_features(
    tokenizer: Tokenizer, rows: Rows, options: RecordOptions, batch: Batch
) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    rng, most = np.random.default_rng(batch.mask_seed), options.max_predictions_per_seq
    quotas = masking.prediction_quotas(rows.is_real.sum(axis=1), options.masked_lm_prob, most)
    whole_words = options.whole_word_mask
    joins = tokenizer.continuations[rows.ids] if whole_words else np.zeros_like(rows.is_text)
    chosen = masking.choose_tokens(rows.is_text, joins, quotas, rng)
    shown = masking.hide_tokens(rows.ids, chosen, tokenizer.mask_id, len(tokenizer.vocabulary), rng)

    wanted = batch.wanted
    predicted = shown[wanted][chosen[wanted]]
    counts = {
        "predictions": len(predicted),
        "masked": (predicted == tokenizer.mask_id).sum(),
        "unchanged": (predicted == rows.ids[wanted][chosen[wanted]]).sum(),
    }
    return {"input_ids": shown, **masking.prediction_features(rows.ids, chosen, most)}, counts


def _unmasked_features(
    tokenizer: Tokenizer, rows: Rows, options: RecordOptions
) -> dict[str, np.ndarray]:
    marks = np.where(rows.is_text, OPENS_WORD, NOT_TEXT)
    joins = tokenizer.continuations[rows.ids[:, 1:]] & rows.is_text[:, 1:] & rows.is_text[:, :-1]
    marks[:, 1:][joins] = CONTINUES_WORD
    header = np.tile(_header(tokenizer, options).to_integers(), (len(marks), 1))
    return {"input_ids": rows.ids, WORD_MARKS: marks, HEADER: header}


@functools.lru_cache(maxsize=1)
def _header(tokenizer: Tokenizer, options: RecordOptions) -> Header:
    return Header(
        options.kind,
        options.max_predictions_per_seq,
        options.masked_lm_prob,
        options.whole_word_mask,
        tokenizer.mask_id,
        len(tokenizer.vocabulary),
        vocabulary_checksum(tokenizer.vocabulary.tokens),
    )
