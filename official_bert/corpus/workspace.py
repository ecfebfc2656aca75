"""The folder in which a job keeps its unfinished work, so that the same command can resume.

Every stage is a fixed series of steps, each of which appends to files. The saved state is thus
only the length of each file and some counts.
"""

import collections
import contextlib
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from official_bert.errors import BertError, Interrupted, log
from official_bert.io import files, text_files
from official_bert.process import on_stop_signals

FORMAT_VERSION = 1  # raise it whenever a stage would append other bytes for the same step
STATE_FILE = "state.json"
SECONDS_BETWEEN_SAVES = 5.0

_HOW_TO_RESUME = "run the same command to resume."


class Step(NamedTuple):
    appended: dict[str, bytes]  # by file name
    added: dict[str, int]  # by the name of the count


class _State(NamedTuple):
    sizes: dict[str, int]
    counts: collections.Counter[str]


class Workspace:
    def __init__(self, folder: str, fingerprint: str) -> None:
        self._folder, self._fingerprint = folder, fingerprint
        self._state = _State({}, collections.Counter())
        self._unsynced: set[str] = set()
        self._saved_at = time.monotonic()

    @property
    def counts(self) -> collections.Counter[str]:
        return self._state.counts

    def path(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def size(self, name: str) -> int:
        return self._state.sizes.get(name, 0)

    def commit(self, *steps: Step) -> None:
        """Appends to files and adds to counts. The steps all take effect, or none does."""
        state = _State(dict(self._state.sizes), self.counts.copy())
        for appended, added in steps:
            for name, content in appended.items():
                self._unsynced.add(name)
                with open(self.path(name), "ab") as stream:
                    stream.write(content)
                state.sizes[name] = state.sizes.get(name, 0) + len(content)
            state.counts.update(added)
        self._state = state
        if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            self.save()

    def start_syncing(self, step: Step) -> None:
        """Sends bytes that will not be read again to disk now, so that `save` need not wait."""
        if not hasattr(os, "posix_fadvise"):
            return
        for name, content in step.appended.items():
            with open(self.path(name), "rb") as stream:
                start = self.size(name) - len(content)
                os.posix_fadvise(stream.fileno(), start, len(content), os.POSIX_FADV_DONTNEED)

    def save(self) -> None:
        for name in self._unsynced:  # or a power cut could leave the state ahead of the files
            with open(self.path(name), "ab") as stream:
                os.fsync(stream.fileno())
        self._unsynced.clear()
        identity = {"format_version": FORMAT_VERSION, "fingerprint": self._fingerprint}
        text_files.write_json(self.path(STATE_FILE), identity | self._state._asdict())
        self._saved_at = time.monotonic()

    def _saved_state(self) -> _State | None:
        """None if it is damaged, of another version, or from other input or settings."""
        try:
            saved = text_files.read_json_object(self.path(STATE_FILE))
            state = _State(dict(saved["sizes"]), collections.Counter(saved["counts"]))
            usable = (
                (saved["format_version"], saved["fingerprint"])
                == (FORMAT_VERSION, self._fingerprint)
                and all(type(count) is int for count in state.counts.values())
                and all(files.size(self.path(name)) >= n for name, n in state.sizes.items())
            )
        except (ValueError, KeyError, TypeError, OSError):
            return None
        return state if usable else None

    def restore(self) -> None:
        kept = {files.LOCK_FILE}
        if state := self._saved_state():
            log.info(f"Resuming the unfinished work in {self._folder}.")
            self._state = state
            kept.add(STATE_FILE)
        elif files.exists(self.path(STATE_FILE)):
            log.warning(
                f"The work in {self._folder} is damaged, or is from other input, other flags or "
                "another release. Starting over."
            )
        for name in files.list_dir(self._folder):
            if name in self._state.sizes:
                os.truncate(self.path(name), self.size(name))
            elif name not in kept:
                files.remove(self.path(name))


class UnusableCorpus(BertError):
    """A fault that only other input or flags can fix, so the work so far is of no use."""


@contextlib.contextmanager
def open_workspace(folder: str, fingerprint: str) -> Iterator[Workspace]:
    """The folder is removed on success, and kept if running again could finish the job."""

    def stop(number: int) -> None:
        raise Interrupted(f"Interrupted. The work so far is in {folder}: {_HOW_TO_RESUME}", number)

    workspace = Workspace(folder, fingerprint)
    busy = f"Another run is working in {folder}. Wait for it, or use another --output_file."
    try:
        with files.lock(folder, busy):
            workspace.restore()
            try:
                with on_stop_signals(stop):
                    yield workspace
            except UnusableCorpus:
                files.remove(folder)
                raise
            except BaseException:
                with contextlib.suppress(OSError, BertError):  # a full disk keeps the last save
                    workspace.save()
                raise
            files.remove(folder)
    except OSError as error:
        cause = f"{error.filename or folder}: {error.strerror or error}"
        raise BertError(f"{cause}. Fix that, then {_HOW_TO_RESUME}") from error
