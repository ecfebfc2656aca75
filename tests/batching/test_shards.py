"""Pretraining records on a fake bucket, which fetches as TensorFlow's reader of gs:// does."""

import collections
import io
import shutil
import uuid

import numpy as np
import pytest
import tensorflow as tf

from official_bert import BertError
from official_bert.batching import shards
from official_bert.batching.examples import ShuffledStream
from official_bert.errors import explain
from official_bert.io import files
from official_bert.io.tfrecord import encode_records
from official_bert.tasks.pretraining import records
from official_bert.tasks.pretraining.records import PretrainingRecords

SHARDS, RECORDS = 10, 1000
BLOCK, WINDOW = 16, 8  # records and blocks: fewer than the real ones, so that there are many
GCS_BUFFER = 64 << 20
RETRIES = "All 10 retry attempts failed. The last failure: HTTP response code 503"


def content(shard, predictions=2):
    """A record's second token is its number."""
    ids = np.ones((RECORDS, 8), np.int64)
    ids[:, 1] = shard * RECORDS + np.arange(RECORDS)
    slots = np.ones((RECORDS, predictions), np.int64)
    inputs = {"input_ids": ids, "input_mask": ids * 0 + 1, "segment_ids": ids * 0}
    targets = {"masked_lm_positions": slots, "masked_lm_ids": slots}
    return encode_records(inputs | targets | {"masked_lm_weights": slots * 1.0})


class Bucket:
    """Files in ram://. An open file has one buffer, which a read outside it fills from there."""

    def __init__(self, monkeypatch):
        self.paths = [f"ram://{uuid.uuid4().hex}/train-{shard}" for shard in range(SHARDS)]
        self.content, self.buffer, self.fetched, self.fault = {}, GCS_BUFFER, 0, None
        self.opened, self._gfile = collections.Counter(), tf.io.gfile.GFile
        for shard, path in enumerate(self.paths):
            self.put(path, content(shard))
        bucket, dataset = self, tf.data.TFRecordDataset

        class File(io.BytesIO):
            def __init__(self, path, mode):
                super().__init__(bucket.content[path])
                bucket.opened[path] += 1
                self.held = range(0)

            def read(self, size=-1):
                if bucket.fault:
                    raise bucket.fault
                start, data = self.tell(), super().read(size)
                while start < self.tell():
                    if start not in self.held:
                        self.held = range(len(self.getbuffer()))[start : start + bucket.buffer]
                        bucket.fetched += len(self.held)
                    start = self.held.stop
                return data

        def scanned(path, **options):
            """Charged as a read of the whole file, even if only one record is taken."""
            File(path, "rb").read()
            return dataset(path, **options)

        monkeypatch.setattr(tf.io.gfile, "GFile", File)
        monkeypatch.setattr(tf.data, "TFRecordDataset", scanned)

    def put(self, path, data):
        if path in self.content:
            tf.io.gfile.remove(path)  # TensorFlow 2.20's ram:// would append
        self.content[path] = data
        with self._gfile(path, "wb") as stream:
            stream.write(data)

    def stream(self):
        opened = PretrainingRecords(self.paths, SHARDS * RECORDS, 2)
        return opened.shuffled(opened.index(), seed=7)


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr(records, "_RECORDS_PER_BLOCK", BLOCK)
    monkeypatch.setattr(records, "_BLOCKS_PER_SCAN", 64)
    monkeypatch.setattr(records, "_BLOCKS_PER_WINDOW", WINDOW)
    return Bucket(monkeypatch)


@pytest.fixture
def small_disk(monkeypatch):
    """With room for the copy of one shard."""
    usage = shutil.disk_usage("/")._replace(free=3 * len(content(SHARDS)))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)


def an_epoch(stream):
    return stream.read(0, SHARDS * RECORDS).token_ids[1::8].tolist()


def released_order():
    """Blocks of each file in turn, shuffled by `ShuffledStream`, with no file read."""
    numbers = np.arange(SHARDS * RECORDS).reshape(SHARDS, RECORDS)
    blocks = [row[start : start + BLOCK] for row in numbers for start in range(0, RECORDS, BLOCK)]

    def load(chosen):
        ids = np.concatenate([blocks[index] for index in chosen])[:, None].repeat(8, axis=1)
        return records.Examples.from_padded(ids, ids * 0 + 1, ids * 0, {})

    return an_epoch(ShuffledStream([*map(len, blocks)], load, 7, WINDOW))


@pytest.mark.parametrize("buffer", [GCS_BUFFER, 1 << 14], ids=["small shards", "large shards"])
def test_bytes_fetched_stay_within_twice_the_bytes_used(bucket, buffer):
    bucket.buffer = buffer
    assert an_epoch(bucket.stream()) == released_order()
    used = sum(map(len, bucket.content.values()))
    assert used <= bucket.fetched <= 2 * used


@pytest.mark.parametrize("most_open", [16, 3])
def test_without_room_for_a_copy_readers_stay_open(
    bucket, small_disk, monkeypatch, caplog, most_open
):
    monkeypatch.setattr(shards, "_MOST_OPEN_URLS", most_open)
    stream = bucket.stream()
    assert caplog.text.count("TMPDIR") == 1
    bucket.opened.clear()
    assert an_epoch(stream) == released_order()
    assert bucket.paths[0] not in bucket.opened
    kept_open = sum(count == 1 for count in bucket.opened.values())
    assert kept_open == (SHARDS - 1 if most_open > SHARDS else most_open - 1)


def test_a_shard_of_another_kind_is_refused(bucket):
    bucket.put(bucket.paths[4], content(4, predictions=3))
    with pytest.raises(BertError, match="train-4 has length 8, 3 predictions.*Use one kind"):
        bucket.stream()


def test_a_fault_in_training_names_the_storage_and_no_worker(bucket, small_disk):
    stream = bucket.stream()
    bucket.fault = tf.errors.AbortedError(None, None, RETRIES)
    with pytest.raises(OSError) as caught:
        an_epoch(stream)
    assert explain(caught.value).startswith("The storage of ram://") and "503" in str(caught.value)


def test_a_local_shard_is_opened_once_and_may_not_shrink(tmp_path, monkeypatch):
    (path := tmp_path / "train").write_bytes(data := content(0))
    opened, open_binary = [], files.open_binary
    monkeypatch.setattr(files, "open_binary", lambda p: opened.append(p) or open_binary(p))
    reader = shards.Shards([str(path)])
    assert [len(list(reader.read(0, 0, len(data)))) for _ in range(3)] == [RECORDS] * 3
    path.write_bytes(data[:100])
    with pytest.raises(BertError, match="cut short since the run began"):
        list(reader.read(0, 0, len(data)))
    assert opened == [str(path)]
