"""The `hub` format: an encoder and its preprocessor, as folders and as archives for hosting."""

import os
import tarfile

from official_bert import files
from official_bert.checkpoints.source import ModelSource
from official_bert.export import publishing
from official_bert.export.hub_encoder import write_encoder
from official_bert.export.hub_preprocess import DEFAULT_LENGTH, write_preprocess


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

    def write(folder: str) -> None:
        write_encoder(encoder := os.path.join(folder, "encoder"), model)
        write_preprocess(
            preprocess := os.path.join(folder, "preprocess"), model.tokenizer(), length
        )
        if archive:
            _write_archive(encoder)
            _write_archive(preprocess)

    return publishing.publish(export_dir, write)
