"""Reads a Hub encoder that `export_model.py` wrote. Its graph is never opened, let alone run."""

import functools
import gzip
import http.client
import os
import re
import shutil
import tarfile
import tempfile
import urllib.parse
import urllib.request
import weakref
import zlib
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.errors import BertError
from official_bert.io import files

# The attribute of the encoder that holds every weight under its 2018 name.
NAMED_WEIGHTS = "weights_by_2018_name"

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class HubWeights:
    """The variables of the encoder in `folder`. Its config and vocabulary are in `assets`."""

    def __init__(self, folder: str, path: str) -> None:
        self.path = path
        self.assets = os.path.join(folder, "assets")
        self._bundle = Bundle(os.path.join(folder, "variables", "variables"))

    @functools.cached_property
    def _keys(self) -> dict[str, str]:
        """The checkpoint's key for each 2018 name."""
        try:
            serialized = self._bundle.read(_OBJECT_GRAPH).tobytes()  # item() drops final zeros
            nodes = TrackableObjectGraph.FromString(serialized).nodes
            (holder,) = (c.node_id for c in nodes[0].children if c.local_name == NAMED_WEIGHTS)
            keys = {
                child.local_name: nodes[child.node_id].attributes[0].checkpoint_key
                for child in nodes[holder].children
            }
        except BertError:
            raise BertError(f"{self.path}: its variables are missing or damaged.") from None
        except (DecodeError, IndexError, TypeError, ValueError):
            raise BertError(
                f"{self.path} is a SavedModel, but not an encoder from export_model.py "
                "--format=hub. Name such an encoder, or the model that it was made from."
            ) from None
        return {name: key for name, key in keys.items() if key in self._bundle.shapes}

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {name: self._bundle.shapes[key] for name, key in self._keys.items()}

    def read(self, name: str) -> np.ndarray:
        return self._bundle.read(self._keys[name])

    def fingerprint(self) -> str:
        return self._bundle.fingerprint()


def _unpacked(name: str) -> HubWeights:
    """In a temporary folder that lasts as long as the weights do."""
    weights = HubWeights(folder := tempfile.mkdtemp(prefix="official_bert-"), name)
    weakref.finalize(weights, shutil.rmtree, folder, ignore_errors=True)
    unpack(name, folder)
    return weights


def find_encoder(name: str) -> HubWeights | None:
    """None unless `name` is a SavedModel's folder, an archive or a web address."""
    if is_archive(name):
        weights = _unpacked(name)
    elif files.is_dir(name) and files.exists(os.path.join(name, "saved_model.pb")):
        weights = HubWeights(name, name)
    else:
        return None
    if not weights.shapes:
        raise BertError(f"{name} holds no weights. Export it again.")
    return weights


# MERGED Takes the variables and assets out of a Hub `.tar.gz`, on disk or on the web.
#
# Only regular files with a few known names are written, so an archive cannot choose where they go.
#

MAX_UNPACKED_BYTES = 8 << 30
MAX_ASSET_BYTES = 64 << 20
MAX_ENTRIES = 1000

_MAX_HEADER_BYTES = 4 << 20
_TIMEOUT_SECONDS = 60
_WANTED = re.compile(
    r"(?:\./)?(variables/variables\.(index|data-\d{5}-of-\d{5})|assets/\w[\w.-]{0,99})", re.ASCII
)


def _is_web_address(name: str) -> bool:
    return name.startswith(("http://", "https://"))


def is_archive(name: str) -> bool:
    return _is_web_address(name) or (name.endswith((".tar.gz", ".tgz")) and not files.is_dir(name))


def _open(name: str) -> IO[bytes]:
    if not _is_web_address(name):
        return files.open_binary(name)
    url = urllib.parse.urlsplit(name)
    query = "&".join(filter(None, (url.query, "tf-hub-format=compressed")))
    return urllib.request.urlopen(url._replace(query=query).geturl(), timeout=_TIMEOUT_SECONDS)


class _Metered:
    """Lets no more be read than `allowance`. tarfile keeps a header in memory, however long."""

    def __init__(self, stream: gzip.GzipFile) -> None:
        self._stream = stream
        self.allowance = _MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.allowance -= len(data)
        if self.allowance < 0:
            raise tarfile.ReadError(f"over {_MAX_HEADER_BYTES >> 20} MiB outside its files")
        return data


def _check_limits(name: str, member: tarfile.TarInfo, count: int, total: int) -> None:
    fault = None
    if count > MAX_ENTRIES:
        fault = f"has more than the limit of {MAX_ENTRIES:,} entries"
    elif total > MAX_UNPACKED_BYTES or member.size < 0:
        fault = f"unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB"
    elif "assets/" in member.name and member.size > MAX_ASSET_BYTES:
        fault = f"has an asset over the limit of {MAX_ASSET_BYTES >> 20} MiB"
    if fault:
        raise BertError(f"{name} {fault}. If you trust it, unpack it and name the folder.")


def _extract(name: str, stream: Any, folder: str) -> None:
    total = 0
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for count, member in enumerate(archive, start=1):
            total += member.size
            _check_limits(name, member, count, total)
            stream.allowance += member.size
            wanted = _WANTED.fullmatch(member.name)
            if wanted and member.isfile() and (content := archive.extractfile(member)):
                os.makedirs(os.path.dirname(path := os.path.join(folder, wanted[1])), exist_ok=True)
                with open(path, "wb") as file:
                    shutil.copyfileobj(content, file)
    while stream.read(1 << 16):  # gzip's checksum comes last
        pass


def unpack(name: str, folder: str) -> None:
    try:
        with _open(name) as packed, gzip.GzipFile(fileobj=packed) as stream:
            _extract(name, _Metered(stream), folder)
    except BertError:
        raise
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, RecursionError) as error:
        raise BertError(
            f"{name} is not a whole .tar.gz ({error}). Check the name, or copy it again."
        ) from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise BertError(f"{name} could not be fetched and unpacked: {error}.") from error
