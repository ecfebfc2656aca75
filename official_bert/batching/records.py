"""Writes fine-tuning examples as the 2018 release's `.tf_record` files."""

from collections.abc import Mapping

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.io import files
from official_bert.io.tfrecord import encode_records

_RECORDS_PER_CHUNK = 1024


def write_records(
    path: str, examples: Examples, max_seq_length: int, features: Mapping[str, np.ndarray]
) -> None:
    """Each record has the three padded inputs, and its row of each of `features`."""
    with files.writing(path, binary=True) as stream:
        for first in range(0, len(examples), _RECORDS_PER_CHUNK):
            rows = np.arange(first, min(first + _RECORDS_PER_CHUNK, len(examples)))
            chunk = examples.take(rows)
            mask = np.arange(max_seq_length) < chunk.lengths[:, None]
            ids, segments = np.zeros((2, *mask.shape), np.int32)
            ids[mask], segments[mask] = chunk.token_ids, chunk.segment_ids
            inputs = {"input_ids": ids, "input_mask": mask, "segment_ids": segments}
            others = {name: array[rows].reshape(len(rows), -1) for name, array in features.items()}
            stream.write(encode_records(inputs | others))
