"""What the pickle in a PyTorch file says: each tensor is a strided view of a flat storage."""

import contextlib
import dataclasses
import io
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from official_bert.checkpoints.formats import plain_pickle
from official_bert.checkpoints.formats.plain_pickle import DamagedPickle
from official_bert.errors import BertError

_MAX_RANK = 8
# A stride of 0 repeats values, as in `position_ids`. Weights never do that.
_MAX_REPEATED_VALUES = 1 << 20
_STORAGE_TYPES = {
    "Float": np.float32,
    "Half": np.float16,
    "BFloat16": ml_dtypes.bfloat16,
    "Double": np.float64,
    "Long": np.int64,
    "Int": np.int32,
    "Short": np.int16,
    "Char": np.int8,
    "Byte": np.uint8,
    "Bool": np.bool_,
}


@dataclasses.dataclass(frozen=True)
class Storage:
    key: str
    dtype: np.dtype
    count: int
    start: int = 0  # before PyTorch 0.4.1, a tensor could refer to a part of a storage

    @property
    def num_bytes(self) -> int:
        return self.count * self.dtype.itemsize


@dataclasses.dataclass(frozen=True)
class View:
    """Offset and strides count values, not bytes."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span(self) -> int:
        """How many values lie from the first to the last, both included."""
        if 0 in self.shape:
            return 0
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    def fault(self) -> str | None:
        if self.span and self.offset + self.span > self.storage.count:
            return "reaches past the end of its data"
        if math.prod(n or 1 for n in self.shape) > max(self.span, _MAX_REPEATED_VALUES):
            return f"claims the shape {self.shape} for {self.span} stored values"
        return None


def _counts(values: Any) -> tuple[int, ...]:
    if len(values) > _MAX_RANK or not all(type(n) is int and 0 <= n < 1 << 63 for n in values):
        raise DamagedPickle
    return tuple(values)


def _view(storage: Any, offset: Any, shape: Any, strides: Any, *_: Any) -> View:
    if not isinstance(storage, Storage) or len(shape) != len(strides):
        raise DamagedPickle
    shape = _counts(shape)
    # The stride of an axis of one value is arbitrary.
    strides = tuple(s if n > 1 else 0 for n, s in zip(shape, _counts(strides), strict=True))
    return View(storage, storage.start + _counts([offset])[0], shape, strides)


def _parameter(view: Any, *_: Any) -> Any:
    return view


_STAND_INS = {
    "torch._utils._rebuild_tensor": _view,
    "torch._utils._rebuild_tensor_v2": _view,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    **{
        f"{module}.{name}Storage": np.dtype(dtype)
        for name, dtype in _STORAGE_TYPES.items()
        for module in ("torch", "torch.cuda")
    },
}


def read_pickle(stream: IO[bytes]) -> tuple[dict[str, View], dict[str, Storage]]:
    """The tensors of a pickled state dict by name, and every storage it mentions by key."""
    storages: dict[str, Storage] = {}

    def resolve(reference: Any) -> Storage:
        kind, dtype, key, _device, count, *part = reference
        if kind != "storage" or not isinstance(dtype, np.dtype) or not isinstance(key, str):
            raise DamagedPickle
        storage = Storage(key, dtype, *_counts([count]))
        if storages.setdefault(key, storage).num_bytes != storage.num_bytes:
            raise DamagedPickle
        if part and part[0]:
            return dataclasses.replace(storage, start=_counts([part[0][1]])[0])
        return storage

    state = plain_pickle.load(stream, _STAND_INS, resolve)
    entries = state.items() if isinstance(state, dict) else ()
    return {str(name): value for name, value in entries if isinstance(value, View)}, storages


# Reads `pytorch_model.bin` without PyTorch, and without running anything that the file names.
#
# Since PyTorch 1.6 it is a zip archive of a pickle and one member for each storage. Before, it was
# five pickles in a row and then the storages, each behind its length.
#

MAX_PICKLE_BYTES = 2 << 20  # about 10,000 tensors. BERT-Large has 400
_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_LFS_POINTER = b"version https://git-lfs"
_MEMBER_HEADER = struct.Struct("<4s22xHH")  # magic, ..., lengths of the name and the extra field
_LEGACY_COUNT = struct.Struct("<q")
_CHUNK_BYTES = 1 << 24


class _Damaged(Exception):
    """The message says how."""


class _Place(NamedTuple):
    start: int
    checksum: int = 0  # 0 where the file records none


class PytorchFile:
    """The tensors of a saved state dict. Opening reads their description, not their values."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._verified: set[str] = set()
        with self._opened() as file:
            self._views, self._places = self._read_index(file)
            for name, view in self._views.items():
                if fault := view.fault():
                    raise _Damaged(f"the tensor {name[:100]!r} {fault}")
        if not self._views:
            raise BertError(
                f"{path} is not a state dict: it has no named tensors at its top level. "
                "Save the model with torch.save(model.state_dict(), path)."
            )
        self.shapes: Mapping[str, tuple[int, ...]] = {
            name: view.shape for name, view in self._views.items()
        }

    def read(self, name: str) -> np.ndarray:
        """A new array in the stored type."""
        view = self._views[name]
        dtype, place = view.storage.dtype, self._places[view.storage.key]
        if not view.span:
            return np.empty(view.shape, dtype)
        raw = np.empty(view.span * dtype.itemsize, np.uint8)
        with self._opened() as file:
            self._verify(file, view.storage, name)
            file.seek(place.start + view.offset * dtype.itemsize)
            if file.readinto(raw.data) != raw.size:
                raise _Damaged("it is cut short")
        strides = [step * dtype.itemsize for step in view.strides]
        return np.require(np.ndarray(view.shape, dtype, raw, strides=strides), requirements="C")

    def _verify(self, file: IO[bytes], storage: Storage, name: str) -> None:
        place = self._places[storage.key]
        if not place.checksum or storage.key in self._verified:
            return
        file.seek(place.start)
        checksum = 0
        for left in range(storage.num_bytes, 0, -_CHUNK_BYTES):
            checksum = zlib.crc32(file.read(min(left, _CHUNK_BYTES)), checksum)
        if checksum != place.checksum:
            raise _Damaged(f"the tensor {name[:100]!r} fails its checksum")
        self._verified.add(storage.key)

    def _read_index(self, file: IO[bytes]) -> tuple[dict[str, View], dict[str, _Place]]:
        head = file.read(64)
        file.seek(0)
        if head.startswith(_ZIP_MAGIC):
            return self._zip_index(file)
        if _LEGACY_MAGIC in head:
            return _legacy_index(file)
        if head.startswith(_LFS_POINTER):
            raise BertError(
                f"{self.path} is a Git LFS pointer, not the weights. "
                "Run `git lfs pull` in its repository."
            )
        cause = "was not written by torch.save" if head else "is empty"
        raise BertError(f"{self.path} {cause}. Download it again.")

    def _zip_index(self, file: IO[bytes]) -> tuple[dict[str, View], dict[str, _Place]]:
        try:
            with zipfile.ZipFile(file) as archive:
                # Every member is in one folder, whose name varies.
                members = {m.filename.partition("/")[2]: m for m in archive.infolist()}
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise _Damaged("it is cut short, or its zip directory is broken") from error
        if "data.pkl" not in members or any(m.compress_type for m in members.values()):
            raise BertError(
                f"{self.path} is a zip archive, but not as torch.save writes one. "
                "If it holds the model's files, unpack it."
            )
        if "byteorder" in members and _small_member(file, members["byteorder"]) != b"little":
            raise BertError(f"{self.path} is big-endian. Save it as safetensors where it was made.")
        pickled = _small_member(file, members["data.pkl"])
        views, storages = read_pickle(io.BytesIO(pickled))
        places = {}
        for key, storage in storages.items():
            member = members.get(f"data/{key}")
            if member is None or member.file_size != storage.num_bytes:
                raise _Damaged(f"the storage {key[:100]!r} is missing or has the wrong size")
            places[key] = _member_place(file, member)
        return views, places

    @contextlib.contextmanager
    def _opened(self) -> Iterator[io.BufferedReader]:
        """The file, with every fault in reading it turned into a message."""
        try:
            with open(self.path, "rb") as file:
                yield file
        except OSError as error:
            raise BertError(f"{self.path} cannot be read: {error.strerror}.") from error
        except plain_pickle.ForbiddenPickle as error:
            raise BertError(
                f"{self.path} holds {error}. Only plain tensors are read, because anything else "
                "could run code. If you trust the file, save its weights as safetensors."
            ) from error
        except (plain_pickle.DamagedPickle, _Damaged) as error:
            cause = str(error) or (
                f"its list of tensors is broken, cut short or over {MAX_PICKLE_BYTES >> 20} MB"
            )
            raise BertError(f"{self.path} is damaged: {cause}. Download it again.") from error


def _require_bytes(file: IO[bytes], end: int) -> None:
    if not 0 <= end <= os.fstat(file.fileno()).st_size:
        raise _Damaged("it is cut short")


def _unpack(file: IO[bytes], position: int, layout: struct.Struct) -> tuple:
    _require_bytes(file, position + layout.size)
    file.seek(position)
    return layout.unpack(file.read(layout.size))


def _member_place(file: IO[bytes], member: zipfile.ZipInfo) -> _Place:
    """Members are not compressed, so a part of one can be read where it lies."""
    magic, name_length, extra_length = _unpack(file, member.header_offset, _MEMBER_HEADER)
    if magic != _ZIP_MAGIC:
        raise _Damaged("its zip directory is broken")
    start = member.header_offset + _MEMBER_HEADER.size + name_length + extra_length
    _require_bytes(file, start + member.file_size)
    return _Place(start, member.CRC)


def _small_member(file: IO[bytes], member: zipfile.ZipInfo) -> bytes:
    place = _member_place(file, member)
    file.seek(place.start)
    content = file.read(min(member.file_size, MAX_PICKLE_BYTES))
    if place.checksum and zlib.crc32(content) != place.checksum:
        raise plain_pickle.DamagedPickle
    return content


def _legacy_index(file: IO[bytes]) -> tuple[dict[str, View], dict[str, _Place]]:
    head = io.BytesIO(file.read(MAX_PICKLE_BYTES))
    for _ in ("magic number", "format version", "sizes of C types"):
        plain_pickle.load(head, {})
    views, storages = read_pickle(head)
    keys = plain_pickle.load(head, {})
    if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
        raise plain_pickle.DamagedPickle
    if sorted(keys) != sorted(storages):
        raise plain_pickle.DamagedPickle
    places, position = {}, head.tell()
    for key in keys:
        if _unpack(file, position, _LEGACY_COUNT) != (storages[key].count,):
            raise _Damaged(f"the storage {key[:100]!r} has the wrong size")
        places[key] = _Place(position + _LEGACY_COUNT.size)
        position = places[key].start + storages[key].num_bytes
    _require_bytes(file, position)
    return views, places
