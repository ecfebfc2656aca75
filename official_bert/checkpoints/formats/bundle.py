"""TensorFlow checkpoints with plain tensor names, as the 2018 release read and wrote them."""

import functools
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_bert.errors import BertError, NotSaved, log, storage_faults
from official_bert.io import files, text_files

INDEX_SUFFIX = ".index"
STATE_FILE = "checkpoint"

_FILE_SUFFIX = re.compile(r"\.(index|meta|data-\d{5}-of-\d{5})$")
_NEWEST = re.compile(r'model_checkpoint_path:\s*"(.*)"')


class Bundle:
    """The files `<prefix>.index` and `<prefix>.data-*`. Every tensor has a checksum."""

    def __init__(self, prefix: str) -> None:
        self.path = prefix

    def _damaged(self) -> BertError:
        return BertError(
            f"{self.path} is damaged, or its .data file is missing or cut short. Copy it again."
        )

    @functools.cached_property
    def _reader(self) -> Any:
        try:
            with storage_faults(self.path):
                return tf.compat.v1.train.NewCheckpointReader(self.path)
        except (tf.errors.OpError, ValueError, RuntimeError) as error:
            raise self._damaged() from error

    @functools.cached_property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {name: tuple(s) for name, s in self._reader.get_variable_to_shape_map().items()}

    def read(self, name: str) -> np.ndarray:
        try:
            with storage_faults(self.path):
                return np.asarray(self._reader.get_tensor(name))
        except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
            raise self._damaged() from error

    def fingerprint(self) -> str:
        return files.digest(self.path + INDEX_SUFFIX)  # it holds the checksums


def write_bundle(prefix: str, tensors: Mapping[str, Any]) -> None:
    """The index appears last, by a rename, so a checkpoint that has one is whole."""
    names = sorted(tensors)
    remove_bundle(prefix)
    try:
        with storage_faults(prefix), tf.device("CPU:0"):
            values = [tf.convert_to_tensor(tensors[name]) for name in names]
            tf.raw_ops.SaveV2(
                prefix=prefix,
                tensor_names=names,
                shape_and_slices=[""] * len(names),
                tensors=values,
            )
    except tf.errors.OpError as error:
        remove_bundle(prefix)
        cause = error.message.split(";")[-1].split("[Op:")[0].strip()
        raise NotSaved(
            f"{prefix} could not be written: {cause}. Earlier checkpoints are kept. "
            "Make room, then run the same command to go on."
        ) from error


def remove_bundle(prefix: str) -> None:
    folder, name = os.path.split(prefix)
    files.remove(prefix + INDEX_SUFFIX)
    for entry in files.list_dir(folder or "."):
        if entry.startswith(name + "."):
            files.remove(os.path.join(folder, entry))


def numbered_bundles(stem: str) -> dict[int, str]:
    """The prefixes `<stem>-<step>` that exist, by rising step."""
    folder, name = os.path.split(stem)
    pattern = re.compile(rf"{re.escape(name)}-(\d+){re.escape(INDEX_SUFFIX)}")
    matches = filter(None, map(pattern.fullmatch, files.list_dir(folder or ".")))
    return {step: f"{stem}-{step}" for step in sorted(int(match[1]) for match in matches)}


def newest_intact(prefixes: Mapping[int, str]) -> tuple[int, Bundle]:
    """The newest checkpoint whose checksums hold. If none does, the oldest, which will fail."""
    *newer, oldest = sorted(prefixes, reverse=True)
    for step in newer:
        try:
            for name in (checkpoint := Bundle(prefixes[step])).shapes:
                checkpoint.read(name)
            return step, checkpoint
        except BertError:
            log.warning(f"{prefixes[step]} is damaged. Falling back to the checkpoint before it.")
    return oldest, Bundle(prefixes[oldest])


def keep_bundles(stem: str, last_step: int, count: int) -> list[int]:
    """Keeps the newest `count` up to `last_step`. Removes the others, and any half-written ones."""
    kept = [step for step in numbered_bundles(stem) if step <= last_step][-count:]
    folder, name = os.path.split(stem)
    pattern = re.compile(rf"{re.escape(name)}-(\d+)\.(index|meta|data-).*")
    for entry in reversed(files.list_dir(folder)):  # an index goes before its data
        match = pattern.fullmatch(entry)
        if match and (int(match[1]) not in kept or ".tempstate" in entry):
            files.remove(os.path.join(folder, entry))
    return kept


def find_prefix(path: str) -> str | None:
    """The checkpoint that a prefix, one of its files, or a folder stands for."""
    if not files.is_dir(path):
        prefix = _FILE_SUFFIX.sub("", path)
        return prefix if files.exists(prefix + INDEX_SUFFIX) else None
    names = [n.removesuffix(INDEX_SUFFIX) for n in files.list_dir(path) if n.endswith(INDEX_SUFFIX)]
    state = os.path.join(path, STATE_FILE)
    if files.exists(state) and not files.is_dir(state):
        # Only the name counts: the file may hold paths of the machine that wrote it.
        named = _NEWEST.match(next(text_files.read_lines(state), ""))
        if named and (name := re.split(r"[/\\]", named[1])[-1]) in names:
            return os.path.join(path, name)
    by_step = sorted(names, key=lambda name: [int(n) for n in re.findall(r"-(\d+)$", name)])
    return os.path.join(path, by_step[-1]) if by_step else None
