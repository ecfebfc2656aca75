"""The order in which training reads examples."""

import dataclasses

import numpy as np
import pytest

from official_bert.batching.examples import ShuffledStream
from tests.samples import random_examples


def test_the_stream_shuffles_the_whole_set_and_finds_any_position_without_replay():
    examples = dataclasses.replace(random_examples(100), targets={"index": np.arange(100)})
    loads = []

    def load(blocks):
        loads.append(blocks)
        return examples.take(np.concatenate([np.arange(10 * b, 10 * b + 10) for b in blocks]))

    def read(position, count):
        return ShuffledStream([10] * 10, load, 1, 3).read(position, count).targets["index"].tolist()

    two_epochs = read(0, 200)
    assert sorted(two_epochs[:100]) == sorted(two_epochs[100:]) == list(range(100))
    assert two_epochs[:100] != two_epochs[100:]
    assert read(95, 12) == two_epochs[95:107]
    loads.clear()
    read(10**12, 1)
    assert len(loads) == 1
    firsts = [ShuffledStream.in_memory(examples, s).read(0, 10).targets["index"] for s in range(50)]
    assert np.mean(firsts) == pytest.approx(49.5, abs=4)
