"""What every format starts from, and how it is put in place.

An export is written to a scratch folder and renamed last, so that none is seen half written.
"""

import contextlib
import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from official_bert.checkpoints.formats import bundle, huggingface
from official_bert.checkpoints.formats.onnx_folder import MANIFEST_FILE
from official_bert.checkpoints.source import ModelSource
from official_bert.checkpoints.source import StoredTask as StoredTask
from official_bert.checkpoints.weights import require_finite
from official_bert.errors import BertError, log
from official_bert.export.sequences import INPUT_NAMES
from official_bert.io import files

# Fills an empty local folder.
Write = Callable[[str], None]

# Readers take a folder that has one of these for whole, so an upload ends with them.
_UPLOADED_LAST = ("saved_model.pb", "config.json", "bert_model.ckpt.index", MANIFEST_FILE)


def check_finite(network: Any) -> None:
    """Before an export. Finite weights can still overflow, so the encoder is tried as well."""
    config = network.bert.config
    ids = np.arange(min(8, config.max_position_embeddings))[None] % config.vocab_size
    outputs = network.bert({INPUT_NAMES[0]: ids})
    values = [outputs["pooled_output"], outputs["sequence_output"], *network.weights]
    require_finite(value.numpy() for value in values)


def warn_of_abstaining(model: ModelSource) -> None:
    """For the formats that hold a network alone."""
    if threshold := model.metadata.settings.get("abstain_below"):
        log.warning(
            f"This format cannot abstain. Compare its top probability with the model's "
            f"abstain_below, {threshold:g}, yourself, or use --format=serving."
        )


def require_no_model(export_dir: str, other_export: str = MANIFEST_FILE) -> None:
    """The model there may be the only copy, and its leftover files would mix with the new ones.

    `other_export` marks one in another format, whose labels and tokenizer would be replaced.
    """
    marks = (*huggingface.FOLDER_MARKS, other_export)
    is_marked = any(files.exists(os.path.join(export_dir, mark)) for mark in marks)
    if is_marked or (files.is_dir(export_dir) and bundle.find_prefix(export_dir)):
        raise BertError(f"{export_dir} already holds a model. Remove it, or choose another folder.")


@contextlib.contextmanager
def _written(export_dir: str, write: Write) -> Iterator[str]:
    """The finished export in a scratch folder, on the same disk as a local `export_dir`."""
    is_new = not files.exists(export_dir)
    files.make_dirs(export_dir)
    parent = None if files.is_url(export_dir) else export_dir
    try:
        with tempfile.TemporaryDirectory(files.PARTIAL_SUFFIX, ".export-", parent) as scratch:
            os.mkdir(folder := os.path.join(scratch, "new"))  # with the usual permissions
            write(folder)
            yield folder
    except (OSError, tf.errors.OpError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().splitlines()[-1]
        raise BertError(
            f"{export_dir} could not be written: {cause}. Earlier exports are kept."
        ) from error
    finally:
        if is_new and parent and not files.list_dir(export_dir):
            os.rmdir(export_dir)


def _upload(source: str, target: str) -> None:
    """Object stores cannot rename a folder in one step."""
    if not os.path.isdir(source):
        with files.replacing(target) as scratch:
            files.upload(source, scratch)
        return
    files.make_dirs(target)
    for name in sorted(os.listdir(source), key=_UPLOADED_LAST.__contains__):
        _upload(os.path.join(source, name), os.path.join(target, name))


def publish_version(export_dir: str, write: Write) -> str:
    """Adds the numbered folder after the highest one there, and returns it."""
    with _written(export_dir, write) as folder:
        while True:
            taken = [int(name) for name in files.list_dir(export_dir) if name.isdecimal()]
            target = os.path.join(export_dir, str(max(taken, default=0) + 1))
            if files.is_url(export_dir):
                try:
                    _upload(folder, target)
                except BaseException:
                    files.remove(target)
                    raise
                return target
            try:
                os.rename(folder, target)
                return target
            except OSError as error:  # another export may just have taken the number
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise


def publish(export_dir: str, write: Write) -> list[str]:
    """Puts what `write` makes into `export_dir`, in place of entries of the same names."""
    with _written(export_dir, write) as folder:
        names = sorted(os.listdir(folder))
        if not files.is_url(export_dir):
            _swap_in(folder, names, export_dir)
        elif taken := set(names).intersection(files.list_dir(export_dir)):
            raise BertError(
                f"{os.path.join(export_dir, min(taken))} exists, and remote storage cannot "
                "replace it in one step. Choose a new --export_dir."
            )
        else:
            _upload(folder, export_dir)
    return [os.path.join(export_dir, name) for name in names]


def _swap_in(folder: str, names: list[str], export_dir: str) -> None:
    """All of the entries, or none."""
    os.mkdir(retired := os.path.join(os.path.dirname(folder), "old"))
    moves = []
    for name in names:
        target = os.path.join(export_dir, name)
        if os.path.lexists(target):
            moves.append((target, os.path.join(retired, name)))
        moves.append((os.path.join(folder, name), target))
    try:
        for source, target in moves:
            os.rename(source, target)
    except BaseException:
        for source, target in reversed(moves):
            if os.path.lexists(target) and not os.path.lexists(source):
                os.rename(target, source)
        raise
