"""What the `run_*` scripts have in common: find the model, build the task, train, write results."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import keras
import numpy as np

from official_bert import files, text_files
from official_bert.checkpoints import source
from official_bert.checkpoints.folder import ModelFolder, newest_sound
from official_bert.checkpoints.metadata import METADATA_FILE, Metadata
from official_bert.checkpoints.resume import START_AFRESH, ResumeState
from official_bert.cli import settings
from official_bert.cli.flags import Flags, given
from official_bert.data.examples import Examples
from official_bert.data.order import ShuffledStream, Stream
from official_bert.errors import BertError
from official_bert.modeling import BertModel
from official_bert.modeling.layers import named_weights
from official_bert.tokenization.vocabulary import Vocabulary
from official_bert.training import loop
from official_bert.training.hardware import Hardware
from official_bert.training.predictor import Predictor
from official_bert.training.task import Task
from official_bert.training.trainer import Trainer

log = logging.getLogger(__name__)

SomeTask = TypeVar("SomeTask", bound=Task)

_RESULT_FILES = (
    "eval_results.txt",
    "test_results.tsv",
    "test_results_mismatched.tsv",
    "predictions.json",
    "nbest_predictions.json",
    "null_odds.json",
)


class Job:
    """One run of a script. Nothing is written until training starts or a result is ready."""

    def __init__(self, flags: Flags) -> None:
        self.flags = flags
        self.hardware = Hardware(settings.hardware(flags))
        self.folder = ModelFolder(os.path.expanduser(flags.output_dir))
        if files.exists(self.folder.path) and not files.is_dir(self.folder.path):
            raise BertError(f"--output_dir={self.folder.path} is a file. Name a folder.")
        self._resume = ResumeState(self.folder)
        checkpoints = {} if flags.overwrite_output_dir else self.folder.checkpoints()
        self._continuing = flags.do_train and bool(checkpoints)
        self.step = 0  # of the weights in use; 0 if they come from init_checkpoint
        self.model = self._find_model(checkpoints).settled(settings.overrides(flags))

    @functools.cached_property
    def _initial(self) -> source.ModelSource:
        name = self.flags.init_checkpoint
        return source.open_model(name) if name else source.ModelSource()

    def _starts_from_output_dir(self) -> bool:
        weights = self._initial.weights
        places = (weights.path, os.path.dirname(weights.path)) if weights else ()
        return any(files.same_path(place, self.folder.path) for place in places)

    def _find_model(self, checkpoints: Mapping[int, str]) -> source.ModelSource:
        flags = self.flags
        if not checkpoints:
            if not flags.do_train and not flags.init_checkpoint:
                raise BertError(
                    f"{self.folder.path} holds no model. Give --init_checkpoint, or add --do_train."
                )
            if flags.do_train and self._starts_from_output_dir():
                raise BertError(
                    f"--init_checkpoint lies in {self.folder.path}, where training would overwrite "
                    "its files. Use another --output_dir."
                )
            return self._initial
        if self._continuing:
            found = source.open_bundle(checkpoints[max(checkpoints)])
        else:
            self.step, checkpoint = newest_sound(checkpoints)
            found = source.open_bundle(checkpoint.path)
            if flags.init_checkpoint:
                log.warning(f"Using {checkpoint.path} from output_dir, not --init_checkpoint.")
        if found.config:
            return found
        # A 2018 output_dir has weights only.
        initial = self._initial
        return dataclasses.replace(found, config=initial.config, vocabulary=initial.vocabulary)

    def setting(self, name: str, tasks: tuple[str, ...]) -> Any:
        """The flag if it is given; else what a model of these tasks records; else the default."""
        known = self.model.metadata
        recorded = getattr(known, name) if known.task in tasks else None
        return given(self.flags, name, self.flags[name].value if recorded is None else recorded)

    def build(self, make_task: Callable[[BertModel], SomeTask]) -> SomeTask:
        """The task, with the model's weights. Without training, none of them may be new."""
        flags = self.flags
        keras.utils.set_random_seed(flags.seed)
        with self.hardware.scope():
            config = self.model.require_config()
            task = make_task(BertModel(config, recompute_activations=flags.recompute_activations))
        if self.model.weights is None:
            log.info("No --init_checkpoint: starting from random weights.")
        elif not self._continuing:
            may_be_new = ("",) if flags.do_train else task.idle_weights
            self.model.load_into(task, may_be_new, flags.do_train and flags.grow_embeddings)
        return task

    def predictor(self, task: Task, batch_size_flag: str) -> Predictor:
        return Predictor(task, self.hardware, given(self.flags, batch_size_flag))

    def fine_tune(
        self,
        task: Task,
        examples: Examples,
        known: Metadata,
        on_start: Callable[[], None],
        evaluate: loop.Evaluate | None = None,
    ) -> None:
        """Trains for `num_train_epochs`."""
        flags = self.flags
        num_steps = int(len(examples) / flags.train_batch_size * flags.num_train_epochs)
        if not num_steps:
            raise BertError(
                f"{len(examples)} examples make no step of {flags.train_batch_size} in "
                f"{flags.num_train_epochs:g} epochs. Lower --train_batch_size or add epochs."
            )
        stream = ShuffledStream.in_memory(examples, flags.seed)
        identity = {
            "training data": examples.digest(),
            "warmup_proportion": flags.warmup_proportion,
        }
        steps = num_steps, int(num_steps * flags.warmup_proportion)
        self.train(task, stream, steps, known, identity, evaluate, on_start)

    def train(
        self,
        task: Task,
        stream: Stream,
        steps: tuple[int, int],
        known: Metadata,
        identity: Mapping[str, Any],
        evaluate: loop.Evaluate | None = None,
        on_start: Callable[[], None] = lambda: None,
    ) -> None:
        """Starts or continues the run in `output_dir`, for (all, warm-up) `steps`.

        A run continues only if `identity` and the shared settings are unchanged. The chief calls
        `on_start` once the run is accepted.
        """
        options, chief = settings.training(self.flags, *steps), self.hardware.is_chief
        trainer = Trainer(task, options, self.hardware)
        known = dataclasses.replace(
            known,
            do_lower_case=self.model.metadata.do_lower_case,
            max_seq_length=task.max_seq_length,
        )
        run_settings = {**self._shared_settings(known), **identity}

        def save() -> None:
            if chief:
                self._resume.save(trainer.state(), trainer.step, options.num_steps, run_settings)
                self.folder.save_weights(named_weights(task), trainer.step)

        with self._resume.lock(chief):
            if not self.flags.overwrite_output_dir:
                run_settings = self._resume.restore(
                    trainer.state(), options.num_steps, run_settings
                )
            if self.hardware.largest(trainer.step) != -self.hardware.largest(-trainer.step):
                raise BertError(
                    f"The workers find different states in {self.folder.path}. "
                    "To continue a run, --output_dir must be on storage that they all share."
                )
            if chief:
                self._prepare_folder(known, trainer.step < options.num_steps)
                on_start()
            if trainer.step < options.num_steps:
                loop.train(trainer, stream, save, self.folder.path if chief else None, evaluate)
            else:
                log.info(f"The run has already reached step {trainer.step}.")
                if chief and self._resume.states():  # it may have ended between its last two writes
                    self.folder.save_weights(named_weights(task), trainer.step)
        self.step = trainer.step
        log.info(f"The model is in {self.folder.path}.")

    def _shared_settings(self, known: Metadata) -> dict[str, Any]:
        weights = None if self._starts_from_output_dir() else self._initial.weights
        from_scratch = None if self._continuing else "none"
        names = ("train_batch_size", "learning_rate", "optimizer", "seed")
        return {
            "task": known.task_name or known.task,
            "max_seq_length": known.max_seq_length,
            **{name: self.flags[name].value for name in names},
            "init_checkpoint": weights.fingerprint() if weights else from_scratch,
            **self.model.require_config().to_dict(),
        }

    def _prepare_folder(self, known: Metadata, will_train: bool) -> None:
        vocabulary, vocab_file = self.model.vocabulary, self.folder.file(source.VOCAB_FILE)
        ours = self.flags.overwrite_output_dir or files.exists(self.folder.file(METADATA_FILE))
        if not ours and files.exists(vocab_file) and Vocabulary.from_file(vocab_file) != vocabulary:
            raise BertError(f"{vocab_file} is not this model's vocabulary. {START_AFRESH}")
        if self.flags.overwrite_output_dir:
            self._resume.remove()
            self.folder.remove_model()
        if will_train:
            for name in _RESULT_FILES:  # they describe weights that are about to be replaced
                files.remove(self.folder.file(name))
        self.folder.describe(self.model.require_config(), vocabulary, known)

    def write(self, name: str, write: Callable[..., None], *arguments: Any) -> None:
        """Calls `write(path, *arguments)` for a file in `output_dir`, on the chief only."""
        if self.hardware.is_chief:
            write(self.folder.file(name), *arguments)
            log.info(f"Wrote {self.folder.file(name)}")

    def report(self, scores: Mapping[str, float]) -> None:
        """Writes `eval_results.txt`, and shows it."""
        lines = [
            f"{name} = {value if isinstance(value, int) else str(np.float32(value))}"
            for name, value in sorted({**scores, "global_step": self.step}.items())
        ]
        self.write("eval_results.txt", text_files.write_lines, lines)
        log.info("\n".join(f"  {line}" for line in lines))
