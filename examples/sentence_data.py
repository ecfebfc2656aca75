"""What the two fine-tuning examples share."""

import sys
from typing import Any

import tensorflow as tf


def read_batches(path: str) -> tf.data.Dataset:
    """A header, then a sentence, a tab and 0 or 1 on each line, as in SST-2."""
    with open(path, encoding="utf-8") as file:
        rows = [line.rstrip("\n").split("\t") for line in file][1:]
    columns = [text for text, _ in rows], [int(label) for _, label in rows]
    return tf.data.Dataset.from_tensor_slices(columns).shuffle(len(rows), seed=0).batch(32)


def fine_tune(model: Any, encoder: Any, train_file: str, dev_file: str) -> None:
    before = [weight.numpy() for weight in encoder.trainable_weights]
    model.fit(read_batches(train_file), verbose=int(sys.stdout.isatty()))
    after = [weight.numpy() for weight in encoder.trainable_weights]
    moved = sum((old != new).any() for old, new in zip(before, after, strict=True))
    _, accuracy = model.evaluate(read_batches(dev_file), verbose=0)
    print(f"{moved} of {len(before)} encoder weights moved. Dev accuracy: {accuracy:.3f}")
