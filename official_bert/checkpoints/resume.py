"""Resume state: `resume/state-<step>` holds weights, optimizer, step and the run's settings."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import filelock

from official_bert.checkpoints import metadata
from official_bert.checkpoints.folder import ModelFolder, newest_sound
from official_bert.checkpoints.formats import bundle
from official_bert.errors import BertError, log
from official_bert.io import files
from official_bert.report.content import History

FORMAT_VERSION = 1
START_AFRESH = "Use another --output_dir, or add --overwrite_output_dir to start afresh."

_STATES_KEPT = 2
_RUN_TENSOR = "run"  # JSON, inside the checkpoint so that the two are written as one
_DIGESTS = (
    "training data",
    "dev data",
    "init_checkpoint",
    "teacher_checkpoint",
    "bert_config_file",
)


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """The field names are stored."""

    num_steps: int
    settings: dict[str, Any]  # what must not change
    history: History


def _read_run(saved: bundle.Bundle) -> RunRecord:
    content = json.loads(saved.read(_RUN_TENSOR).item())
    metadata.check_version(saved.path, content.get("format_version"), FORMAT_VERSION)
    return RunRecord(
        content["num_steps"], content["settings"], History.from_json(content["history"])
    )


class ResumeState:
    def __init__(self, folder: ModelFolder) -> None:
        self._folder = folder
        self._path = folder.file("resume")
        self._stem = os.path.join(self._path, "state")

    def states(self) -> dict[int, str]:
        return bundle.numbered_bundles(self._stem)

    @contextlib.contextmanager
    def lock(self, writing: bool) -> Iterator[None]:
        """Keeps other writers out. The system frees the lock however this process ends."""
        with contextlib.ExitStack() as held:
            if writing:
                files.make_dirs(self._path)
            if writing and not files.is_url(self._path):
                try:
                    held.enter_context(filelock.FileLock(f"{self._path}/lock", timeout=0))
                except filelock.Timeout:
                    raise BertError(
                        f"Another run is training in {self._folder.path}. "
                        "Wait for it, or use another --output_dir."
                    ) from None
            yield

    def save(self, state: Mapping[str, Any], step: int, run: RunRecord) -> None:
        content = {"format_version": FORMAT_VERSION, **vars(run), "history": run.history.to_json()}
        bundle.write_bundle(f"{self._stem}-{step}", {**state, _RUN_TENSOR: json.dumps(content)})
        bundle.keep_bundles(self._stem, step, _STATES_KEPT)

    def remove(self) -> None:
        bundle.keep_bundles(self._stem, last_step=-1, count=1)

    def history(self) -> History:
        """Of the newest state. Empty if there is none that can be read."""
        states = self.states()
        try:
            return _read_run(bundle.Bundle(states[max(states)])).history if states else History()
        except BertError:
            return History()

    def check(self, run: RunRecord) -> None:
        """Refuses a changed run ahead of `restore`, for a caller with slow work between the two."""
        if states := self.states():
            try:
                earlier = _read_run(bundle.Bundle(states[max(states)]))
            except BertError:  # `restore` will fall back to an older state
                return
            self._refuse_changes(earlier, run)

    def restore(self, state: Mapping[str, Any], run: RunRecord) -> RunRecord:
        """Fills `state` from the folder, if a run was begun there. Returns the run to go on with.

        A setting of None is not compared, and is taken from the earlier run.
        """
        if states := self.states():
            step, saved = newest_sound(states)
            earlier = _read_run(saved)
            self._refuse_changes(earlier, run)
            run = dataclasses.replace(earlier, num_steps=run.num_steps)
        elif checkpoints := self._folder.checkpoints():
            step, saved = newest_sound(checkpoints)
            if not any(name.endswith("/adam_m") for name in saved.shapes):
                raise BertError(
                    f"{self._folder.path} holds a model but no resume state. To train it further, "
                    f"give it as --init_checkpoint. {START_AFRESH}"
                )
            # A 2018 checkpoint does not say what it was trained on. These two show another run.
            if step > run.num_steps or run.settings["task"] in metadata.TEXT_TASKS:
                raise BertError(
                    f"{self._folder.path} holds another run, from the 2018 release, at step "
                    f"{step}. {START_AFRESH}"
                )
        else:
            return run
        wanted = {
            name: variable
            for name, variable in state.items()
            if name in saved.shapes or not name.startswith("loss_scale/")
        }
        for name, variable in wanted.items():
            if saved.shapes.get(name) != tuple(variable.shape):
                raise BertError(
                    f"{saved.path} is from another kind of run: it has no {name} of shape "
                    f"{list(variable.shape)}. {START_AFRESH}"
                )
        for name, variable in wanted.items():
            variable.assign(saved.read(name))
        log.info(f"Continuing from step {step}, saved in {saved.path}.")
        return run

    def _refuse_changes(self, earlier: RunRecord, run: RunRecord) -> None:
        before = earlier.settings
        changes = [
            f"the {name} differs" if name in _DIGESTS else f"{name} was {before[name]}, now {value}"
            for name, value in run.settings.items()
            if value is not None and name in before and before[name] != value
        ]
        if run.num_steps < earlier.num_steps and not changes:
            changes.append(f"the number of steps was {earlier.num_steps}, now {run.num_steps}")
        if changes:
            listed = "; ".join(changes[:4])
            raise BertError(f"{self._folder.path} holds another run: {listed}.\n{START_AFRESH}")
