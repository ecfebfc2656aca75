"""The `hub` format: an encoder and its preprocessor, as folders and as archives for hosting."""

import logging
import os
import tarfile

from official_bert.checkpoints.source import ModelSource
from official_bert.export import publishing
from official_bert.export.hub_encoder import write_encoder
from official_bert.export.hub_preprocess import DEFAULT_LENGTH, write_preprocess
from official_bert.io import files
from official_bert.tokenization.plain_wordpiece import plain_wordpiece

log = logging.getLogger(__name__)


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def _write_archive(folder: str) -> None:
    # Weights hardly compress, so the fastest level loses nothing.
    with tarfile.open(f"{folder}.tar.gz", "w:gz", compresslevel=1) as archive:
        for name in sorted(os.listdir(folder)):
            archive.add(os.path.join(folder, name), name, filter=_without_owner)


def export_hub(
    model: ModelSource, export_dir: str, max_seq_length: int | None = None, archive: bool = False
) -> list[str]:
    """`max_seq_length` is the preprocessor's default. Returns the paths that were written."""
    length = max_seq_length or min(DEFAULT_LENGTH, model.require_config().max_position_embeddings)
    model.check_input(length)
    # An earlier export's archives must not stay beside newer folders.
    archive = archive or files.exists(os.path.join(export_dir, "encoder.tar.gz"))

    plain = plain_wordpiece(model.tokenizer())
    had_encoder = files.exists(os.path.join(export_dir, "encoder"))

    def write(folder: str) -> None:
        write_encoder(os.path.join(folder, "encoder"), model)
        if plain:
            write_preprocess(os.path.join(folder, "preprocess"), plain, length)
        for name in os.listdir(folder) if archive else ():
            _write_archive(os.path.join(folder, name))

    written = publishing.publish(export_dir, write)
    if not plain:
        if had_encoder:  # whose preprocessor would give this one wrong ids
            for name in ("preprocess", "preprocess.tar.gz"):
                files.remove(os.path.join(export_dir, name))
        log.warning(
            "The model's tokenizer has no exact form in TensorFlow ops, so there is no preprocess "
            "model. Make ids with encoder/assets/tokenizer.json."
        )
    return written
