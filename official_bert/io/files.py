"""File operations on local paths and on URLs such as `gs://`.

URLs go through `tf.io.gfile`. Local paths do not, so that reading text needs no TensorFlow.
"""

import contextlib
import glob
import hashlib
import io
import os
import secrets
from collections.abc import Iterable, Iterator
from typing import IO, Any, cast

from etils.epath import backend

from official_bert.errors import BertError, StorageFault, require, storage_faults

PARTIAL_SUFFIX = ".partial"
LOCK_FILE = "lock"


def is_url(path: str) -> bool:
    return "://" in path


def _backend(path: str) -> backend.Backend:
    """`epath.Path` would choose one too, but it knows only a few URL schemes."""
    return backend.tf_backend if is_url(path) else backend.os_backend


def exists(path: str) -> bool:
    return _backend(path).exists(path)


def is_dir(path: str) -> bool:
    if _backend(path).isdir(path):
        return True
    # TensorFlow also says no when the storage fails. These two raise instead.
    return is_url(path) and exists(path) and _backend(path).stat(path).is_directory


def is_pipe(path: str) -> bool:
    """Or a device: it exists, but as neither a file nor a folder."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def size(path: str) -> int:
    # The local backend's `stat` fails if the file's owner has no account, as in a container.
    return _backend(path).stat(path).length if is_url(path) else os.path.getsize(path)


def list_dir(path: str) -> list[str]:
    """The sorted names in a folder, without local backups (`name~`); none if it does not exist."""
    return sorted(name.rstrip("/") for name in _backend(path).listdir(path)) if is_dir(path) else []


def make_dirs(path: str) -> None:
    try:
        _backend(path).makedirs(path or ".", exist_ok=True)
    except FileExistsError as error:
        raise BertError(
            f"{path} is a file, but a folder is needed there. Choose another path."
        ) from error


def remove(path: str) -> None:
    """Removes a file or a whole folder, if it is there."""
    if is_dir(path):
        _backend(path).rmtree(path)
    elif exists(path):
        _backend(path).remove(path)


def lock(folder: str, refusal: str) -> contextlib.AbstractContextManager[Any]:
    """Keeps other writers out of a local folder. The system frees it however the process ends."""
    import filelock

    make_dirs(folder)
    if is_url(folder):
        return contextlib.nullcontext()
    try:
        return filelock.FileLock(os.path.join(folder, LOCK_FILE)).acquire(timeout=0)
    except filelock.Timeout:
        raise BertError(refusal) from None


def upload(source: str, url: str) -> None:
    _backend(url).copy(source, url, overwrite=True)


def same_path(first: str, second: str) -> bool:
    if is_url(first) or is_url(second):
        return first.rstrip("/") == second.rstrip("/")
    return os.path.realpath(first) == os.path.realpath(second)


def expand(patterns: str) -> list[str]:
    """The files named by comma-separated paths and globs. Each must match something."""
    paths: list[str] = []
    for pattern in filter(None, map(str.strip, patterns.split(","))):
        if is_url(pattern):
            matches = _backend(pattern).glob(pattern)
        else:
            pattern = os.path.expanduser(pattern)
            matches = [pattern] if exists(pattern) else glob.glob(pattern, recursive=True)
        if matches == [pattern] and is_dir(pattern):
            raise BertError(f"{pattern} is a folder. Name its files: {os.path.join(pattern, '*')}")
        found = sorted(m for m in matches if not is_dir(m) and not m.endswith(PARTIAL_SUFFIX))
        require(found, f"{pattern} matches no file. Check the path.")
        paths += found
    require(paths, f"{patterns!r} names no file. Give paths or globs, separated by commas.")
    return paths


class _UrlReader(io.RawIOBase):
    """Gives a `GFile` the standard interface that gzip and the text decoders need."""

    def __init__(self, path: str) -> None:
        self._path, self._file = path, backend.tf_backend.gfile.GFile(path, "rb")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with storage_faults(self._path):
            self._file.seek(offset, whence)
            return self._file.tell()

    def readinto(self, buffer: Any) -> int:
        with storage_faults(self._path):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def open_binary(path: str) -> io.BufferedReader:
    require(exists(path), f"{path} does not exist. Check the path.")
    require(not is_dir(path), f"{path} is a folder, but a file is needed. Name a file in it.")
    raw = _UrlReader(path) if is_url(path) else io.FileIO(path)
    return io.BufferedReader(raw, buffer_size=1 << 16)


def digest(path: str) -> str:
    with open_binary(path) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yields a new scratch path, which becomes `path` only if the block succeeds."""
    if is_dir(path):
        raise BertError(f"{path} is a folder, but a file is to be written. Name a file in it.")
    if not is_url(path):
        if is_pipe(path):
            yield path
            return
        path = os.path.realpath(path)
    folder, name = os.path.split(path)
    make_dirs(folder)
    scratch = os.path.join(folder, f".{name[:50]}.{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        _backend(path).replace(scratch, path)
    except StorageFault:
        raise
    except OSError as error:
        raise BertError(f"{path} could not be written: {error.strerror or error}.") from error
    finally:
        remove(scratch)


def remove_scratch(folder: str, names: Iterable[str]) -> None:
    """Removes what `replacing` left for these files, in a process that was killed."""
    prefixes = tuple(f".{name[:50]}." for name in names)
    for entry in list_dir(folder):
        if entry.startswith(prefixes) and entry.endswith(PARTIAL_SUFFIX):
            remove(os.path.join(folder, entry))


@contextlib.contextmanager
def writing(path: str, binary: bool = False) -> Iterator[IO[Any]]:
    """Opens a file that appears whole or not at all. Text is UTF-8."""
    with replacing(path) as scratch, _backend(path).open(scratch, "wb" if binary else "w") as file:
        stream = cast(IO[Any], file)
        stream.write(b"" if binary else "")  # a GFile is only created by its first write
        yield stream
