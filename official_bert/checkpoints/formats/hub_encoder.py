"""Finds a Hub encoder in a folder, a `.tar.gz` or the web, and reads those of `export_model.py`.

No graph is ever run. `model_garden.py` reads Google's encoders.
"""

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

from official_bert import tf_private
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.errors import BertError
from official_bert.io import files

# The attribute of the encoder that holds every weight under its 2018 name.
NAMED_WEIGHTS = "weights_by_2018_name"
GRAPH_FILES = ("saved_model.pb", "keras_metadata.pb")

MAX_UNPACKED_BYTES = 8 << 30
MAX_ASSET_BYTES = 64 << 20
MAX_GRAPH_BYTES = 256 << 20
MAX_ENTRIES = 1000

_MAX_HEADER_BYTES = 4 << 20
_TIMEOUT_SECONDS = 60
_WEB = ("http://", "https://")
_WANTED = re.compile(
    r"(\./)?(variables/variables\.(index|data-\d{5}-of-\d{5})|assets/\w[\w.-]{0,99}"
    r"|saved_model\.pb|keras_metadata\.pb)",
    re.ASCII,
)


class HubWeights:
    """The variables of the encoder in `folder`. Its config and vocabulary are in `assets`."""

    def __init__(self, folder: str, path: str) -> None:
        self.path, self.folder = path, folder
        self.assets = os.path.join(folder, "assets")
        self.bundle = Bundle(os.path.join(folder, "variables", "variables"))

    @functools.cached_property
    def _keys(self) -> dict[str, str]:
        """The checkpoint's key for each 2018 name. Others' SavedModels have none."""
        try:
            if tf_private.OBJECT_GRAPH_KEY not in self.bundle.shapes:  # from TensorFlow 1
                return {}
            serialized = self.bundle.read(tf_private.OBJECT_GRAPH_KEY)
            nodes = tf_private.parse_object_graph(serialized.tobytes()).nodes  # item() drops zeros
            (holder,) = (c.node_id for c in nodes[0].children if c.local_name == NAMED_WEIGHTS)
            keys = {
                child.local_name: nodes[child.node_id].attributes[0].checkpoint_key
                for child in nodes[holder].children
            }
        except BertError:
            raise BertError(f"{self.path}: its variables are missing or damaged.") from None
        except (DecodeError, IndexError, TypeError, ValueError):
            return {}
        return {name: key for name, key in keys.items() if key in self.bundle.shapes}

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {name: self.bundle.shapes[key] for name, key in self._keys.items()}

    def read(self, name: str) -> np.ndarray:
        return self.bundle.read(self._keys[name])

    def fingerprint(self) -> str:
        return self.bundle.fingerprint()


def find_encoder(name: str) -> HubWeights | None:
    """None unless `name` is a SavedModel's folder, an archive or a web address."""
    if name.startswith(_WEB) or (name.endswith((".tar.gz", ".tgz")) and not files.is_dir(name)):
        # The folder lasts as long as the variables can be read.
        weights = HubWeights(folder := tempfile.mkdtemp(prefix="official_bert-"), name)
        weakref.finalize(weights.bundle, shutil.rmtree, folder, ignore_errors=True)
        _unpack(name, folder)
        return weights
    if files.is_dir(name) and files.exists(os.path.join(name, GRAPH_FILES[0])):
        return HubWeights(name, name)
    return None


def _open(name: str) -> IO[bytes]:
    if not name.startswith(_WEB):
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


def _extract(name: str, stream: Any, folder: str) -> None:
    def over(limit: str) -> BertError:
        return BertError(f"{name} {limit}. If you trust it, unpack it and name the folder.")

    total = 0
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for count, member in enumerate(archive, start=1):
            total += member.size
            if count > MAX_ENTRIES:
                raise over(f"has more than the limit of {MAX_ENTRIES:,} entries")
            if total > MAX_UNPACKED_BYTES or member.size < 0:
                raise over(f"unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
            if "assets/" in member.name and member.size > MAX_ASSET_BYTES:
                raise over(f"has an asset over the limit of {MAX_ASSET_BYTES >> 20} MiB")
            stream.allowance += member.size
            if member.isfile() and _WANTED.fullmatch(member.name):
                archive.extract(member, folder, set_attrs=False, filter="data")
    while stream.read(1 << 16):  # gzip's checksum comes last
        pass


def _unpack(name: str, folder: str) -> None:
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
