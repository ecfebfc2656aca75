"""Reads a Hub encoder that `export_model.py` wrote. Its graph is never opened, let alone run."""

import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping

import numpy as np
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from official_bert import files
from official_bert.checkpoints import hub_encoder_archive
from official_bert.checkpoints.bundle import Bundle
from official_bert.errors import BertError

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
    hub_encoder_archive.unpack(name, folder)
    return weights


def find_encoder(name: str) -> HubWeights | None:
    """None unless `name` is a SavedModel's folder, an archive or a web address."""
    if hub_encoder_archive.is_archive(name):
        weights = _unpacked(name)
    elif files.is_dir(name) and files.exists(os.path.join(name, "saved_model.pb")):
        weights = HubWeights(name, name)
    else:
        return None
    if not weights.shapes:
        raise BertError(f"{name} holds no weights. Export it again.")
    return weights
