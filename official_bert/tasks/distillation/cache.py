"""The teacher's logits on disk, so that each distinct sequence is predicted once, ever.

A folder holds any number of `.npz` files. They are only ever added, each under a new name, so
several runs can share a folder.
"""

import dataclasses
import hashlib
import io
import itertools
import os
import uuid
import zipfile

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.errors import StorageFault, log
from official_bert.io import files
from official_bert.modeling.heads import Network
from official_bert.progress import Progress
from official_bert.settings import TrainingSettings
from official_bert.training.hardware import Hardware
from official_bert.training.predictor import Predictor

FORMAT_VERSION = 1
CACHE_FOLDER = "teacher_cache"

_KEY_BYTES = 16
_TOKENS_PER_FILE = 1 << 16  # of each replica: the most work that an interruption can lose


def cache_root(settings: TrainingSettings) -> str:
    return settings.given("teacher_cache_dir") or os.path.join(settings.output_dir, CACHE_FOLDER)


def keys_of(examples: Examples) -> list[bytes]:
    """A hash of each sequence's token ids and segment ids."""
    pairs = np.stack([examples.token_ids, examples.segment_ids], axis=1).astype("<i4")
    parts = (pairs[a:b].tobytes() for a, b in itertools.pairwise(examples.offsets.tolist()))
    return [hashlib.blake2b(part, digest_size=_KEY_BYTES).digest() for part in parts]


class LogitCache:
    """`model_key` tells the model from all others, and `size` is the number of its logits."""

    def __init__(self, root: str, model_key: str, size: int) -> None:
        # With the version in the name, releases that share `root` never read each other's files.
        self.path = os.path.join(root, f"v{FORMAT_VERSION}-{model_key}")
        self.size = size

    def look_up(self, keys: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """For N distinct keys: [N, size] logits, and whether each row was found."""
        rows = {key: row for row, key in enumerate(keys)}
        logits, found = np.zeros((len(keys), self.size), np.float32), np.zeros(len(keys), bool)
        for name in files.list_dir(self.path):
            if not name.endswith(".npz"):
                continue
            stored_keys, stored = self._read(os.path.join(self.path, name))
            indices = np.array([rows.get(key.tobytes(), -1) for key in stored_keys], np.int64)
            wanted = indices >= 0
            logits[indices[wanted]], found[indices[wanted]] = stored[wanted], True
        return logits, found

    def _read(self, path: str) -> tuple[np.ndarray, np.ndarray]:
        try:
            with files.open_binary(path) as stream, np.lib.npyio.NpzFile(stream) as content:
                keys, logits = content["keys"], content["logits"]
            if keys.shape[1:] == (_KEY_BYTES,) and logits.shape == (len(keys), self.size):
                return keys, logits
        except StorageFault:
            raise
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, OSError, RuntimeError):
            pass
        log.warning(f"{path} is damaged, and is not used. You can delete it.")
        return np.zeros((0, _KEY_BYTES), np.uint8), np.zeros((0, self.size), np.float32)

    def add(self, keys: list[bytes], logits: np.ndarray) -> None:
        key_bytes = np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), _KEY_BYTES)
        np.savez(content := io.BytesIO(), keys=key_bytes, logits=logits)
        with files.replacing(os.path.join(self.path, f"{uuid.uuid4().hex}.npz")) as scratch:
            opener = tf.io.gfile.GFile if files.is_url(scratch) else open
            with opener(scratch, "wb") as stream:
                stream.write(content.getvalue())


class CachedPredictor(Predictor):
    """Its one output is `logits`, with the network's `columns` in that order.

    `inputs` names the targets that the network reads. They must follow from the tokens.
    """

    def __init__(
        self,
        network: Network,
        hardware: Hardware,
        batch_size: int | None,
        cache: LogitCache,
        columns: list[int],
        inputs: tuple[str, ...] = (),
    ) -> None:
        super().__init__(network, hardware, batch_size)
        self._cache, self._columns, self._inputs, self.size = cache, columns, inputs, cache.size

    def __call__(self, examples: Examples, title: str | None = None) -> dict[str, np.ndarray]:
        keys = keys_of(examples)
        example_of = dict(zip(keys, range(len(keys)), strict=True))
        distinct, indices = list(example_of), np.array(list(example_of.values()))
        logits, found = self._cache.look_up(distinct)
        mark = int.from_bytes(hashlib.sha256(found.tobytes()).digest()[:7])
        if not self._hardware.workers_agree(mark):  # they must all run the same batches
            found[:] = False
        if title and found.any():
            log.info(f"{title}: {found.sum():,} of {len(found):,} are in {self._cache.path}.")
        if len(missing := np.flatnonzero(~found)):
            targets = {name: examples.targets[name] for name in self._inputs}
            inputs = dataclasses.replace(examples, targets=targets)
            keys_wanted = [distinct[row] for row in missing]
            logits[missing] = self._compute(inputs.take(indices[missing]), keys_wanted, title)
        row_of = dict(zip(distinct, range(len(distinct)), strict=True))
        return {"logits": logits[[row_of[key] for key in keys]][:, self._columns]}

    def _compute(self, examples: Examples, keys: list[bytes], title: str | None) -> np.ndarray:
        """Saves as it goes. The longest come first, so each file's texts are alike in length."""
        logits = np.empty((len(examples), self._cache.size), np.float32)
        order = np.argsort(-examples.lengths, kind="stable")
        tokens_per_file = _TOKENS_PER_FILE * self._hardware.replicas
        file_numbers = np.cumsum(examples.lengths[order]) // tokens_per_file
        with Progress(title or "Predicting", len(examples), "examples") as progress:
            for rows in np.split(order, np.flatnonzero(np.diff(file_numbers)) + 1):
                logits[rows] = self.predict(examples.take(rows), progress.update)["logits"]
                if self._hardware.is_chief:
                    self._cache.add([keys[row] for row in rows], logits[rows])
        return logits
