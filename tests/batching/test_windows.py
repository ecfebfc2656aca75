"""Long texts in overlapping windows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from official_bert.batching.windows import encode_texts, encode_windows
from tests.samples import MINI, WORDS

TOKENIZER = MINI.tokenizer()


@given(st.integers(0, 29), st.integers(0, 29), st.integers(5, 20), st.integers(1, 25))
def test_windows_cover_the_longer_text(size_a, size_b, length, stride):
    pair = " ".join(WORDS[:size_a]), " ".join(WORDS[30 : 30 + size_b])
    windows = encode_windows(TOKENIZER, [("", None), pair], length, stride)
    assert windows.bounds.tolist() == [0, 1, len(windows.examples)]
    assert windows.examples.lengths.max() <= length
    assert set(TOKENIZER.encode(pair[size_b > size_a])) <= set(windows.examples.token_ids)
    truncated = encode_texts(TOKENIZER, [pair], length)[0]
    assert windows.examples.take(np.array([1])).digest() == truncated.digest()
