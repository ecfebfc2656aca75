"""Encodes many `tf.train.Example` records at once, as the bytes of a TFRecord file.

Filling one protocol buffer a record would take longer than all the other stages together, and
its classes come with TensorFlow, which each worker would have to load. The tests hold these bytes
equal to the ones TensorFlow writes.
"""

import functools
import itertools
import struct
from collections.abc import Mapping
from typing import NamedTuple

import google_crc32c
import numpy as np

# Field numbers, from example.proto and feature.proto.
_FEATURES = _ENTRY = _KEY = _LIST_VALUES = 1
_VALUE = _FLOAT_LIST = 2
_INT64_LIST = 3
_LENGTH_DELIMITED = 2


class _Bytes(NamedTuple):
    """One byte string a record. They differ in length, so some cells of the columns are unused."""

    cells: list[np.ndarray]  # each [N, width], uint8
    used: list[np.ndarray]  # the same shapes, bool
    sizes: np.ndarray  # [N]


def _fixed(cells: np.ndarray) -> _Bytes:
    return _Bytes([cells], [np.ones(cells.shape, bool)], np.full(len(cells), cells.shape[1]))


def _constant(content: bytes, count: int) -> _Bytes:
    return _fixed(np.broadcast_to(np.frombuffer(content, np.uint8), (count, len(content))))


def _joined(*parts: _Bytes) -> _Bytes:
    return _Bytes(
        [cells for part in parts for cells in part.cells],
        [used for part in parts for used in part.used],
        np.sum([part.sizes for part in parts], axis=0),
    )


def _varints(values: np.ndarray) -> _Bytes:
    """[N, K] integers from 0 up: seven bits a byte, low bits first, the top bit for "more"."""
    width = (int(values.max()).bit_length() + 6) // 7
    if width <= 1:
        return _fixed(values.astype(np.uint8))
    cells, used = np.empty((*values.shape, width), np.uint8), np.ones((*values.shape, width), bool)
    for index in range(width):
        more = values > 0x7F
        cells[..., index] = (values.astype(np.uint8) & 0x7F) | (more.view(np.uint8) << 7)
        if index + 1 < width:
            used[..., index + 1] = more
            values = values >> 7
    used = used.reshape(len(values), -1)
    return _Bytes([cells.reshape(used.shape)], [used], used.sum(axis=1, dtype=np.int32))


def _field(number: int, *parts: _Bytes) -> _Bytes:
    content = _joined(*parts)
    tag = _constant(bytes([number << 3 | _LENGTH_DELIMITED]), len(content.sizes))
    return _joined(tag, _varints(content.sizes[:, None]), content)


def _entry(name: str, values: np.ndarray) -> _Bytes:
    if values.dtype.kind == "f":
        kind, packed = _FLOAT_LIST, _fixed(values.astype("<f4").view(np.uint8))
    else:
        kind, packed = _INT64_LIST, _varints(values)
    key = _field(_KEY, _constant(name.encode(), len(values)))
    return _field(_ENTRY, key, _field(_VALUE, _field(kind, _field(_LIST_VALUES, packed))))


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.lru_cache(maxsize=1 << 12)
def _header(size: int) -> bytes:
    packed = struct.pack("<Q", size)
    return packed + _checksum(packed)


def encode_records(features: Mapping[str, np.ndarray]) -> bytes:
    """Each feature is [N, K] with N and K above 0: floats, or integers that are not negative."""
    examples = _field(_FEATURES, *(_entry(name, features[name]) for name in sorted(features)))
    content = np.hstack(examples.cells)[np.hstack(examples.used)].tobytes()
    parts: list[bytes] = []
    for start, end in itertools.pairwise([0, *np.cumsum(examples.sizes).tolist()]):
        record = content[start:end]
        parts += _header(end - start), record, _checksum(record)
    return b"".join(parts)
