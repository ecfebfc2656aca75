"""Writes fine-tuning examples as the 2018 release's `.tf_record` files."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.io import files


def write_records(
    path: str, examples: Examples, max_seq_length: int, features: Mapping[str, np.ndarray]
) -> None:
    """Each record has the three padded inputs, and its row of each of `features`."""
    record = tf.train.Example()
    feature = record.features.feature
    ids, mask, segments = (
        feature[name].int64_list.value for name in ("input_ids", "input_mask", "segment_ids")
    )
    columns = []
    for name, array in features.items():
        holder = feature[name].float_list if array.dtype.kind == "f" else feature[name].int64_list
        columns.append((holder.value, array.reshape(len(examples), -1).tolist()))
    offsets = examples.offsets.tolist()
    with files.replacing(path) as scratch, tf.io.TFRecordWriter(scratch) as writer:
        for index in range(len(examples)):
            start, end = offsets[index], offsets[index + 1]
            padding = [0] * (max_seq_length - (end - start))
            ids[:] = examples.token_ids[start:end].tolist() + padding
            mask[:] = [1] * (end - start) + padding
            segments[:] = examples.segment_ids[start:end].tolist() + padding
            for field, values in columns:
                field[:] = values[index]
            writer.write(record.SerializeToString(deterministic=True))
