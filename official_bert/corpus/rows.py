"""Turns plans into padded rows of tokens: `[CLS] A [SEP]`, then `B [SEP]` if there is a B.

Some tokenizers put a second `[SEP]` before B.
"""

import dataclasses

import numpy as np

from official_bert.corpus.store import ArrayFile
from official_bert.tokenization import Tokenizer


@dataclasses.dataclass(frozen=True)
class Rows:
    """All [records, max_seq_length]."""

    ids: np.ndarray
    is_real: np.ndarray  # not padding
    is_text: np.ndarray  # not padding, [CLS] or [SEP]
    segment_ids: np.ndarray


def build_rows(
    plans: np.ndarray, stored_ids: ArrayFile, tokenizer: Tokenizer, max_seq_length: int
) -> Rows:
    lengths = plans["lengths"].astype(np.int64)  # [N, 2]
    present = lengths > 0
    tokens = stored_ids.gather(plans["starts"][present], lengths[present])
    # A text that ends with its document's separator needs no second one.
    last = np.cumsum(lengths[present]) - 1
    doubled = tokens[last] == tokenizer.sep_id
    lengths[present] -= doubled
    tokens = np.delete(tokens, last[doubled])

    place = np.arange(max_seq_length, dtype=np.int32)
    a_end = (1 + lengths[:, :1]).astype(np.int32)  # [N, 1]: the place of each [SEP]
    before_b = (a_end + present[:, 1:] * (tokenizer.pair.separators - 1)).astype(np.int32)
    b_end = (before_b + lengths[:, 1:] + present[:, 1:]).astype(np.int32)
    is_real = place <= b_end
    ids = np.zeros(is_real.shape, np.int32)
    ids[(place > 0) & (place < b_end) & (place != a_end) & (place != before_b)] = tokens
    ids[:, 0] = tokenizer.cls_id
    for end in (a_end, before_b, b_end):
        np.put_along_axis(ids, end, tokenizer.sep_id, axis=1)
    is_text = is_real & (place > 0) & (ids != tokenizer.sep_id)
    in_b = is_real & (place > a_end)
    return Rows(ids, is_real, is_text, in_b & bool(tokenizer.pair.second_segment))
