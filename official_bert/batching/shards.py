"""Reads blocks of records from TFRecord files, in any order, without fetching any byte twice.

Training takes blocks from all over the corpus. TensorFlow's reader of `gs://` fetches 64 MiB for
each read that misses its buffer, even in a file that stays open. So the records of a URL are copied
to a temporary file while they are checked, and training reads that.
"""

import contextlib
import shutil
import struct
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from official_bert.errors import log, require, storage_faults
from official_bert.io import files

# A record is its length (8 bytes), a checksum (4), its content and another checksum (4).
_FRAME = struct.Struct("<Q4x")
FRAMING_BYTES = _FRAME.size + 4

_SHARE_OF_FREE_DISK = 0.5  # the rest is left for checkpoints
_MOST_OPEN_FILES, _MOST_OPEN_URLS = 128, 16  # each open URL holds its buffer


class Shards:
    """Files are known by their number in `paths`. Readers stay open for as long as this lives."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths, self._readers = paths, dict[int, IO[bytes]]()
        self._copied: dict[int, int] = {}  # where each file starts in the copy
        self._open = contextlib.ExitStack()
        self._open.callback(_close, self._readers.values())
        weakref.finalize(self, self._open.close)
        if urls := [path for path in paths if files.is_url(path)]:
            self._copy = self._open.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._room = shutil.disk_usage(tempfile.gettempdir()).free * _SHARE_OF_FREE_DISK
            self._has_warned = False
        self._most_open = _MOST_OPEN_URLS if urls else _MOST_OPEN_FILES

    def start_copy(self, number: int) -> bool:
        """Whether `copy` is now to be given all the records of this file."""
        if not files.is_url(path := self._paths[number]):
            return False
        if self._copy.tell() + files.size(path) <= self._room:
            self._copied[number] = self._copy.tell()
        elif not self._has_warned:
            self._has_warned = True
            log.warning(
                f"{tempfile.gettempdir()} has no room for a copy of the records from {path} on, so "
                "training will fetch far more than it uses. Set TMPDIR to a larger disk, or set "
                "GCS_READ_CACHE_BLOCK_SIZE_MB=1."
            )
        return number in self._copied

    def copy(self, records: Iterable[bytes]) -> None:
        """Offsets stay as in the file. Checksums have been checked, and are left blank."""
        self._copy.writelines(_FRAME.pack(len(record)) + record + bytes(4) for record in records)

    def _reader(self, number: int) -> IO[bytes]:
        if number not in self._readers:
            # The newest goes: files are read in a cycle, so the oldest is the next to be needed.
            if len(self._readers) == self._most_open:
                self._readers.popitem()[1].close()
            self._readers[number] = files.open_binary(self._paths[number])
        return self._readers[number]

    def read(self, number: int, offset: int, size: int) -> Iterator[bytes]:
        """The records in these bytes of a file."""
        path, start = self._paths[number], self._copied.get(number)
        with storage_faults(path if start is None else tempfile.gettempdir()):
            stream = self._reader(number) if start is None else self._copy
            stream.seek(offset + (start or 0))
            block = stream.read(size)
        require(
            len(block) == size,
            f"{path} was cut short since the run began. Put it back, then run the same command.",
        )
        end = 0
        while end < size:
            (length,) = _FRAME.unpack_from(block, end)
            yield block[end + _FRAME.size : end + _FRAME.size + length]
            end += length + FRAMING_BYTES


def _close(streams: Iterable[IO[bytes]]) -> None:
    for stream in streams:
        stream.close()
