"""The input and output files of `extract_features.py`."""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from official_bert import text_files
from official_bert.data.texts import TextPair

_PAIR_SEPARATOR = " ||| "


def read_texts(path: str) -> Iterator[TextPair]:
    """A text a line, or a pair parted by the last ` ||| `. An empty line is an empty text."""
    for line in text_files.read_lines(path):
        first, separator, second = line.strip().rpartition(_PAIR_SEPARATOR)
        yield (first, second) if separator else (second, None)


def feature_line(
    index: int, tokens: Sequence[str], layers: Sequence[int], states: np.ndarray
) -> str:
    """`states` is [tokens, layers, hidden]."""
    features = [
        {
            "token": token,
            "layers": [{"index": i, "values": v} for i, v in zip(layers, vectors, strict=True)],
        }
        for token, vectors in zip(tokens, states.astype(np.float64).round(6).tolist(), strict=True)
    ]
    return json.dumps({"linex_index": index, "features": features})  # the 2018 spelling
