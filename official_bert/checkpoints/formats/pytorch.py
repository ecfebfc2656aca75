"""Reads `pytorch_model.bin` without PyTorch, and without running anything that the file names.

A pickle describes each tensor as a strided view of a flat storage. Since PyTorch 1.6 the file is a
zip archive of that pickle and one member for each storage. Before, it was five pickles in a row and
then the storages, each after its length.
"""

import contextlib
import dataclasses
import io
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from official_bert.checkpoints.formats import plain_pickle
from official_bert.checkpoints.formats.plain_pickle import Damaged
from official_bert.errors import BertError

MAX_PICKLE_BYTES = 2 << 20  # about 10,000 tensors. BERT-Large has 400

_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_LFS_POINTER = b"version https://git-lfs"
_CHUNK_BYTES = 1 << 24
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


def _counts(values: Any) -> tuple[int, ...]:
    if len(values) > _MAX_RANK or not all(type(n) is int and 0 <= n < 1 << 63 for n in values):
        raise Damaged
    return tuple(values)


def _view(storage: Any, offset: Any, shape: Any, strides: Any, *_: Any) -> View:
    if not isinstance(storage, Storage) or len(shape) != len(strides):
        raise Damaged
    shape = _counts(shape)
    # The stride of an axis of one value is arbitrary.
    strides = tuple(s if n > 1 else 0 for n, s in zip(shape, _counts(strides), strict=True))
    return View(storage, storage.start + _counts([offset])[0], shape, strides)


_STAND_INS = {
    "torch._utils._rebuild_tensor": _view,
    "torch._utils._rebuild_tensor_v2": _view,
    "torch._utils._rebuild_parameter": lambda view, *_: view,
    "torch._utils._rebuild_parameter_with_state": lambda view, *_: view,
    **{
        f"{module}.{name}Storage": np.dtype(dtype)
        for name, dtype in _STORAGE_TYPES.items()
        for module in ("torch", "torch.cuda")
    },
}


def _read_pickle(stream: IO[bytes]) -> tuple[dict[str, View], dict[str, Storage]]:
    """The tensors of a pickled state dict by name, and every storage it mentions by key."""
    storages: dict[str, Storage] = {}

    def resolve(reference: Any) -> Storage:
        kind, dtype, key, _device, count, *part = reference
        if kind != "storage" or not isinstance(dtype, np.dtype) or not isinstance(key, str):
            raise Damaged
        storage = Storage(key, dtype, *_counts([count]))
        if storages.setdefault(key, storage).num_bytes != storage.num_bytes:
            raise Damaged
        if part and part[0]:
            return dataclasses.replace(storage, start=_counts([part[0][1]])[0])
        return storage

    state = plain_pickle.load(stream, _STAND_INS, resolve)
    entries = state.items() if isinstance(state, dict) else ()
    return {str(name): value for name, value in entries if isinstance(value, View)}, storages


def _check_view(name: str, view: View) -> None:
    tensor = f"the tensor {name[:100]!r}"
    if view.span and view.offset + view.span > view.storage.count:
        raise Damaged(f"{tensor} reaches past the end of its data")
    if math.prod(n or 1 for n in view.shape) > max(view.span, _MAX_REPEATED_VALUES):
        raise Damaged(f"{tensor} claims the shape {view.shape} for {view.span} stored values")


class _Place(NamedTuple):
    start: int
    checksum: int = 0  # 0 where the file records none


_Index = tuple[dict[str, View], dict[str, _Place]]  # tensors by name, and storages by key


class PytorchFile:
    """The tensors of a saved state dict. Opening reads their description, not their values."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._verified: set[str] = set()
        with self._opened() as file:
            self._views, self._places = self._read_index(file)
            for name, view in self._views.items():
                _check_view(name, view)
        if not self._views:
            raise BertError(
                f"{path} is not a state dict: it has no named tensors at its top level. "
                "Save the model with torch.save(model.state_dict(), path)."
            )
        self.shapes = {name: view.shape for name, view in self._views.items()}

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
                raise Damaged("it is cut short")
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
            raise Damaged(f"the tensor {name[:100]!r} fails its checksum")
        self._verified.add(storage.key)

    def _read_index(self, file: IO[bytes]) -> _Index:
        head = file.read(64)
        file.seek(0)
        if head.startswith(_ZIP_MAGIC):
            try:
                with zipfile.ZipFile(file) as archive:
                    return self._zip_index(file, archive)
            except BertError:
                raise
            except (zipfile.BadZipFile, EOFError, RuntimeError, ValueError) as error:
                raise Damaged("it is cut short, or its zip directory is broken") from error
        if _LEGACY_MAGIC in head:
            return _legacy_index(file)
        if head.startswith(_LFS_POINTER):
            raise BertError(
                f"{self.path} is a Git LFS pointer, not the weights. "
                "Run `git lfs pull` in its repository."
            )
        cause = "was not written by torch.save" if head else "is empty"
        raise BertError(f"{self.path} {cause}. Download it again.")

    def _zip_index(self, file: IO[bytes], archive: zipfile.ZipFile) -> _Index:
        # Every member is in one folder, whose name varies.
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}

        def head(name: str) -> bytes:
            member: Any = members[name]
            member.CRC = member.CRC or None  # torch.save can leave checksums out
            with archive.open(member) as content:
                return content.read(MAX_PICKLE_BYTES)

        if "data.pkl" not in members or any(m.compress_type for m in members.values()):
            raise BertError(
                f"{self.path} is a zip archive, but not as torch.save writes one. "
                "If it holds the model's files, unpack it."
            )
        if "byteorder" in members and head("byteorder") != b"little":
            raise BertError(f"{self.path} is big-endian. Save it as safetensors where it was made.")
        views, storages = _read_pickle(io.BytesIO(head("data.pkl")))
        places = {}
        for key, storage in storages.items():
            member = members.get(f"data/{key}")
            if member is None or member.file_size != storage.num_bytes:
                raise Damaged(f"the storage {key[:100]!r} is missing or has the wrong size")
            # Opening skips the header. Nothing is compressed, so values are read where they lie.
            with archive.open(member):
                places[key] = _Place(file.tell(), member.CRC)
            _require_bytes(file, places[key].start + storage.num_bytes)
        return views, places

    @contextlib.contextmanager
    def _opened(self) -> Iterator[io.BufferedReader]:
        """The file, with every fault in reading it turned into a message."""
        try:
            with open(self.path, "rb") as file:
                yield file
        except OSError as error:
            raise BertError(f"{self.path} cannot be read: {error.strerror}.") from error
        except plain_pickle.Forbidden as error:
            raise BertError(
                f"{self.path} holds {error}. Only plain tensors are read, because anything else "
                "could run code. If you trust the file, save its weights as safetensors."
            ) from error
        except Damaged as error:
            cause = str(error) or (
                f"its list of tensors is broken, cut short or over {MAX_PICKLE_BYTES >> 20} MB"
            )
            raise BertError(f"{self.path} is damaged: {cause}. Download it again.") from error


def _require_bytes(file: IO[bytes], end: int) -> None:
    if end > os.fstat(file.fileno()).st_size:
        raise Damaged("it is cut short")


def _legacy_index(file: IO[bytes]) -> _Index:
    head = io.BytesIO(file.read(MAX_PICKLE_BYTES))
    for _ in ("magic number", "format version", "sizes of C types"):
        plain_pickle.load(head, {})
    views, storages = _read_pickle(head)
    keys = plain_pickle.load(head, {})
    if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
        raise Damaged
    if sorted(keys) != sorted(storages):
        raise Damaged
    places, position = {}, head.tell()
    for key in keys:
        _require_bytes(file, start := position + 8)
        file.seek(position)
        if int.from_bytes(file.read(8), "little") != storages[key].count:
            raise Damaged(f"the storage {key[:100]!r} has the wrong size")
        places[key], position = _Place(start), start + storages[key].num_bytes
    _require_bytes(file, position)
    return views, places
