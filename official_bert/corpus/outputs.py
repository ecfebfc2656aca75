"""Names a job's shards, and puts them in place once all are complete."""

import collections
import contextlib
import dataclasses
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence

from official_bert.errors import BertError, log, require
from official_bert.io import files

MAX_SHARDS = 10_000

_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})")


def shard_paths(output_file: str, num_shards: int | None) -> tuple[str, ...]:
    """The comma-separated names, or `num_shards` numbered ones made from a single name."""
    paths = tuple(
        os.path.expanduser(name.strip()) for name in output_file.split(",") if name.strip()
    )
    require(paths, f"--output_file={output_file} names no file. Give a path.")
    if num_shards is None:
        return paths
    if len(paths) > 1:
        raise BertError("--num_shards numbers one name. Give one --output_file, or drop the flag.")
    if not os.path.basename(paths[0]):
        raise BertError(f"{paths[0]} is a folder. Add the start of the names: {paths[0]}train")
    return tuple(f"{paths[0]}-{index:05}-of-{num_shards:05}" for index in range(num_shards))


def prepare_targets(targets: Sequence[str], sources: Sequence[str]) -> None:
    """Makes their folders. Refuses to write a file twice, over an input, or as a folder."""

    def resolved(path: str) -> str:
        return path if files.is_url(path) else os.path.realpath(path)

    read, written = set(map(resolved, sources)), collections.Counter(map(resolved, targets))
    for path in targets:
        if files.is_dir(path) or not os.path.basename(path):
            raise BertError(f"{path} is a folder, but a file is to be written. Name a file in it.")
        if resolved(path) in read:
            raise BertError(f"{path} is both an input and an output. Write to another path.")
        if written[resolved(path)] > 1:
            raise BertError(f"{path} is named twice as an output. Give each file its own name.")
    for folder in {os.path.dirname(path) for path in targets if _is_local_file(path)}:
        files.make_dirs(folder)
        if not os.access(folder or ".", os.W_OK):
            raise BertError(f"{folder or '.'} cannot be written to. Choose another folder.")


@dataclasses.dataclass(frozen=True)
class Outputs:
    """Job `job_index` writes every `num_jobs`-th training file; job 0 also the held-out one."""

    training: tuple[str, ...]
    held_out: str | None = None
    num_jobs: int = 1
    job_index: int = 0
    work_dir: str | None = None

    def own_shards(self) -> range:
        return range(self.job_index, len(self.training), self.num_jobs)

    def prepare(self, sources: Sequence[str]) -> None:
        """Finds what would stop the files from being written, before the work starts."""
        remedy = f"Give --num_shards={self.num_jobs} or more."
        require(self.num_jobs <= len(self.training), f"Each job needs a file of its own. {remedy}")
        if self.work_dir and files.is_url(self.work_dir):
            raise BertError(f"--work_dir={self.work_dir} must be on a local disk.")
        prepare_targets([*self.training, *filter(None, [self.held_out])], sources)
        self._warn_of_other_shards()

    def _warn_of_other_shards(self) -> None:
        folder, name = os.path.split(self.training[0])
        if ours := _SHARD.fullmatch(name):
            for other in filter(None, map(_SHARD.fullmatch, files.list_dir(folder or "."))):
                if other[1] == ours[1] and other[2] != ours[2]:
                    old = os.path.join(folder, f"{other[1]}-*-of-{other[2]}")
                    log.warning(f"{old} is from another run. Remove it, or a glob takes both.")
                    return

    def work_folder(self) -> str:
        """Hidden, so that no glob for the records finds it."""
        first = self.training[self.job_index]
        folder, name = os.path.split(first)
        if self.work_dir or not _is_local_file(first):
            folder = os.path.expanduser(self.work_dir or tempfile.gettempdir())
            whole_path = first if files.is_url(first) else os.path.abspath(first)
            name += "-" + hashlib.sha256(os.fsencode(whole_path)).hexdigest()[:8]
        return os.path.abspath(os.path.join(folder, f".{name}.work"))


def _is_local_file(path: str) -> bool:
    """Not a URL, a device or a pipe."""
    return not files.is_url(path) and (os.path.isfile(path) or not os.path.exists(path))


def publish(finished: Mapping[str, str]) -> None:
    """Takes {target: finished file}. No target is replaced until all the files are ready."""
    with contextlib.ExitStack() as renames:
        for target, source in finished.items():
            scratch = renames.enter_context(files.replacing(target))
            if files.is_url(scratch):
                files.upload(source, scratch)
                continue
            if _is_local_file(scratch):
                files.remove(scratch)
            try:
                os.link(source, scratch)
            except OSError:  # another disk, or one without links
                with open(source, "rb") as reader, open(scratch, "wb") as writer:
                    shutil.copyfileobj(reader, writer)
