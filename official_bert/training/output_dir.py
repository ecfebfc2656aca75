"""A run's `output_dir`: which model the run uses, and the state from which it resumes.

`resume/state-<step>` holds the weights, the optimizer, the step and the run's settings.
"""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from official_bert.checkpoints import source
from official_bert.checkpoints.folder import ModelFolder, tokenizer_files
from official_bert.checkpoints.formats import bundle, onnx_folder
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.checkpoints.metadata import METADATA_FILE, TEXT_TASKS, check_version
from official_bert.checkpoints.source import CHECKPOINT_STEM, ModelSource
from official_bert.checkpoints.weights import Weights
from official_bert.errors import BertError, log, require
from official_bert.io import files, text_files
from official_bert.report.content import History
from official_bert.settings import TrainingSettings
from official_bert.tokenization.tokenizer_files import PIPELINE_FILES, VOCAB_FILE, read_vocab_file

FORMAT_VERSION = 1  # of the resume state

_START_AFRESH = "Use another --output_dir, or add --overwrite_output_dir to start afresh."
_STATES_KEPT = 2
_RUN_TENSOR = "run"  # JSON, inside the checkpoint so that the two are written as one
# Settings that are stored as digests, which would mean nothing in a message.
_DIGESTS = "training data", "dev data", "init_checkpoint", "teacher_checkpoint", "bert_config_file"
_LONGEST_SHOWN = 200  # a corrector has thousands of labels


def _change(name: str, before: Any, now: Any) -> str:
    if name in _DIGESTS:
        return f"the {name} differs"
    shown = f"{name} was {before}, now {now}"
    return shown if len(shown) <= _LONGEST_SHOWN else f"{name} changed"


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """The field names are stored."""

    num_steps: int
    settings: dict[str, Any]  # what must not change
    history: History

    @classmethod
    def read(cls, state: Bundle) -> "RunRecord":
        stored = json.loads(state.read(_RUN_TENSOR).item())
        check_version(state.path, stored.get("format_version"), FORMAT_VERSION)
        return cls(stored["num_steps"], stored["settings"], History.from_json(stored["history"]))


class OutputDir(ModelFolder):
    def __init__(self, settings: TrainingSettings) -> None:
        super().__init__(settings.output_dir)
        for name in ("output_dir", "export_dir", "predict_dir"):
            path = settings.given(name, "")
            is_file = files.exists(path) and not files.is_dir(path)
            require(not is_file, f"--{name}={path} is a file. Name a folder.")
        require(
            not (settings.do_train and onnx_folder.find_export(self.path)),
            f"{self.path} holds an ONNX export, whose labels and tokenizer training would replace. "
            "Use another --output_dir.",
        )
        self._settings, self._state_stem = settings, os.path.join(self.path, "resume", "state")
        self._stored = {} if settings.overwrite_output_dir else bundle.numbered_bundles(self._stem)
        self.resuming = settings.do_train and bool(self._stored)
        self.step = 0  # of the weights in use; 0 if they come from init_checkpoint

    @functools.cached_property
    def initial(self) -> ModelSource:
        """What a new run starts from. A task that makes its own sets this."""
        name = self._settings.init_checkpoint
        return source.open_model(name) if name else ModelSource()

    def holds(self, weights: Weights | None, even_released: bool = False) -> bool:
        """A released `bert_model.ckpt` here does not count, since training leaves it as it is."""
        if not isinstance(weights, Bundle):
            return weights is not None and files.same_path(weights.path, self.path)
        parent, name = os.path.split(weights.path)
        is_trained = name.startswith(CHECKPOINT_STEM)
        return files.same_path(parent, self.path) and (is_trained or even_released)

    def _holds_initial(self) -> bool:
        return self.holds(self.initial.weights, even_released=self._settings.grow_embeddings)

    def model(self) -> ModelSource:
        """The one in this folder if there is one, and otherwise the initial one."""
        settings = self._settings
        if not self._stored:
            require(
                settings.do_train or settings.init_checkpoint,
                f"{self.path} holds no model. Give --init_checkpoint, or add --do_train.",
            )
            require(
                not (settings.do_train and self._holds_initial()),
                f"--init_checkpoint lies in {self.path}, where training would overwrite its files. "
                "Use another --output_dir.",
            )
            return self.initial
        if self.resuming:
            found = source.open_bundle(self._stored[max(self._stored)])
        else:
            self.step, checkpoint = bundle.newest_intact(self._stored)
            found = source.open_bundle(checkpoint.path)
            if settings.init_checkpoint:
                log.warning(f"Using {checkpoint.path} from output_dir, not --init_checkpoint.")
        return found if found.config else found.borrowing_from(self.initial)

    def origin(self) -> str | None:
        """Tells the initial weights from others. None if a resumed run does not name them."""
        if self.initial.weights and not self._holds_initial():
            return self.initial.weights.fingerprint()
        return None if self.resuming else "none"

    def refuse_to_overwrite_inputs(self, names: Collection[str]) -> None:
        """`names` are files that the run writes."""
        folders = filter(None, (self.path, self._settings.given("predict_dir")))
        written = [os.path.join(folder, name) for folder in folders for name in names]
        for name in ("train_file", "eval_file", "predict_file", "unlabeled_file"):
            path = self._settings.given(name)
            if isinstance(path, str) and any(files.same_path(path, own) for own in written):
                raise BertError(
                    f"--{name}={path} would be overwritten by this run. Move or rename it."
                )

    def lock(self) -> contextlib.AbstractContextManager[Any]:
        busy = f"Another run is training in {self.path}. Wait for it, or use another --output_dir."
        return files.lock(self.file("resume"), busy)

    def has_weights(self) -> bool:
        """Whether those of `step` are whole, and the folder names them as its newest."""
        try:
            for name in (saved := Bundle(self.prefix(self.step))).shapes:
                saved.read(name)
            return f'-{self.step}"' in next(text_files.read_lines(self.file(bundle.STATE_FILE)), "")
        except BertError:
            return False

    def states(self) -> dict[int, str]:
        return bundle.numbered_bundles(self._state_stem)

    def newest_record(self) -> RunRecord | None:
        """None if there is no state, or if the newest is damaged."""
        if states := self.states():
            with contextlib.suppress(BertError):
                return RunRecord.read(Bundle(states[max(states)]))
        return None

    def refuse_changes(self, earlier: RunRecord, run: RunRecord) -> None:
        """A setting of None is not compared."""
        before = earlier.settings
        changes = [
            _change(name, before[name], value)
            for name, value in run.settings.items()
            if value is not None and name in before and before[name] != value
        ]
        if run.num_steps < earlier.num_steps and not changes:
            changes.append(f"the number of steps was {earlier.num_steps}, now {run.num_steps}")
        listed = "; ".join(changes[:4])
        require(not changes, f"{self.path} holds another run: {listed}.\n{_START_AFRESH}")

    def restore(self, state: Mapping[str, Any], run: RunRecord) -> RunRecord:
        """Fills `state` if a run was begun here. Returns that run's record, or else `run`."""
        if states := self.states():
            step, saved = bundle.newest_intact(states)
            self.refuse_changes(earlier := RunRecord.read(saved), run)
            run = dataclasses.replace(earlier, num_steps=run.num_steps)
        elif self._stored:
            step, saved = bundle.newest_intact(self._stored)
            require(
                any(name.endswith("/adam_m") for name in saved.shapes),
                f"{self.path} holds a model but no resume state. To train it further, "
                f"give it as --init_checkpoint. {_START_AFRESH}",
            )
            # A 2018 checkpoint does not say what it was trained on. These two show another run.
            require(
                step <= run.num_steps and run.settings["task"] not in TEXT_TASKS,
                f"{self.path} holds another run, from the 2018 release, at step {step}. "
                f"{_START_AFRESH}",
            )
        else:
            return run
        for name, variable in state.items():
            if name.startswith("loss_scale/") and name not in saved.shapes:
                continue  # the run has not used float16 so far
            require(
                saved.shapes.get(name) == tuple(variable.shape),
                f"{saved.path} is from another kind of run: it has no {name} of shape "
                f"{list(variable.shape)}. {_START_AFRESH}",
            )
            variable.assign(saved.read(name))
        log.info(f"Continuing from step {step}, saved in {saved.path}.")
        return run

    def prepare(self, model: ModelSource, stale_results: Iterable[str]) -> None:
        """Makes the folder describe `model`, before training saves any weights in it."""
        overwrite, vocabulary = self._settings.overwrite_output_dir, model.vocabulary
        names = tokenizer_files(vocabulary) if vocabulary else ()
        if overwrite:
            self._discard_run(keep=names)
        if overwrite or files.exists(self.file(METADATA_FILE)):
            for name in stale_results:
                files.remove(self.file(name))
        elif names and files.exists(path := self.file(names[0])):
            same = read_vocab_file(path) == vocabulary
            require(same, f"{path} is not this model's vocabulary. {_START_AFRESH}")
        self.describe(model.require_config(), vocabulary, model.metadata)

    def _discard_run(self, keep: Iterable[str]) -> None:
        """Tokenizer files go only if they belong to a model of ours."""
        for stem in (self._state_stem, self._stem):
            bundle.keep_bundles(stem, last_step=-1, count=1)
        tokenizer: tuple[str, ...] = ()
        if files.exists(path := self.file(METADATA_FILE)):
            tokenizer = (VOCAB_FILE,)
            with contextlib.suppress(BertError):  # a damaged model can still be overwritten
                if text_files.read_json_object(path).get("tokenizer"):
                    tokenizer = PIPELINE_FILES
        events = [n for n in files.list_dir(self.path) if n.startswith("events.out.tfevents.")]
        for name in (*set(tokenizer).difference(keep), *events, bundle.STATE_FILE, METADATA_FILE):
            files.remove(self.file(name))

    def save_state(self, state: Mapping[str, Any], step: int, run: RunRecord) -> None:
        record = {"format_version": FORMAT_VERSION, **vars(run), "history": run.history.to_json()}
        tensors = {**state, _RUN_TENSOR: json.dumps(record)}
        bundle.write_bundle(f"{self._state_stem}-{step}", tensors)
        bundle.keep_bundles(self._state_stem, step, _STATES_KEPT)
