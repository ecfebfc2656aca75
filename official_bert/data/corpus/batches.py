"""Makes one batch of finished records from the plans: shuffle, rows, masking, encoding."""

import dataclasses

import numpy as np

from official_bert.data.corpus import masking
from official_bert.data.corpus.options import RecordOptions
from official_bert.data.corpus.pairing import PLAN
from official_bert.data.corpus.rows import build_rows
from official_bert.data.corpus.sentences import continuations
from official_bert.data.corpus.shuffle import shuffled
from official_bert.data.corpus.store import Store
from official_bert.data.corpus.tfrecord import encode_records
from official_bert.tokenization import FullTokenizer
from official_bert.tokenization.vocabulary import MASK


@dataclasses.dataclass(frozen=True)
class Batch:
    """Places in the shuffled order. All are masked, even if a file takes only the `wanted` ones,
    so that the records do not depend on where the files end."""

    places: range
    wanted: slice
    order_seed: int
    mask_seed: int


def make_batch(
    tokenizer: FullTokenizer, batch: Batch, store: Store, options: RecordOptions
) -> tuple[bytes, dict[str, int]]:
    """The records' bytes, and their counts for the summary."""
    with store.open("plans", PLAN) as all_plans, store.open("ids", store.id_type) as stored_ids:
        numbers = shuffled(batch.places, len(all_plans), batch.order_seed)
        plans = all_plans.gather(numbers, np.ones_like(numbers))
        rows = build_rows(plans, stored_ids, tokenizer, options.max_seq_length)

    rng, most = np.random.default_rng(batch.mask_seed), options.max_predictions_per_seq
    mask_id = tokenizer.vocabulary.special_id(MASK)
    quotas = masking.prediction_quotas(rows.is_real.sum(axis=1), options.masked_lm_prob, most)
    whole_words = options.whole_word_mask
    joins = continuations(tokenizer)[rows.ids] if whole_words else np.zeros_like(rows.is_text)
    chosen = masking.choose_tokens(rows.is_text, joins, quotas, rng)
    shown = masking.hide_tokens(rows.ids, chosen, mask_id, len(tokenizer.vocabulary), rng)

    features = {
        "input_ids": shown,
        "input_mask": rows.is_real,
        "segment_ids": rows.in_b,
        **masking.prediction_features(rows.ids, chosen, most),
    }
    if not options.masked_lm_only:
        features["next_sentence_labels"] = plans["is_random"][:, None]
    wanted = batch.wanted
    predicted = shown[wanted][chosen[wanted]]
    counts = {
        "records": len(plans[wanted]),
        "record_tokens": rows.is_real[wanted].sum(),
        "predictions": len(predicted),
        "masked": (predicted == mask_id).sum(),
        "unchanged": (predicted == rows.ids[wanted][chosen[wanted]]).sum(),
        "random_next": plans["is_random"][wanted].sum(),
    }
    content = encode_records({name: values[wanted] for name, values in features.items()})
    return content, {store.name(key): int(count) for key, count in counts.items()}
