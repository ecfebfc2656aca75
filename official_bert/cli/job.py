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
from official_bert.checkpoints.bundle import Bundle
from official_bert.checkpoints.folder import ModelFolder, newest_sound
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.resume import ResumeState
from official_bert.checkpoints.source import CHECKPOINT_STEM
from official_bert.cli import groups, settings
from official_bert.cli.flags import Flags, given
from official_bert.cli.training_run import RESULT_FILES, UNSET_WEIGHTS, TrainingRun
from official_bert.data.examples import Examples
from official_bert.data.order import ShuffledStream, Stream
from official_bert.errors import BertError
from official_bert.modeling import BertModel
from official_bert.modeling.layers import named_weights
from official_bert.report import Report, write_report
from official_bert.scoring.history import History
from official_bert.training import loop
from official_bert.training.hardware import Hardware
from official_bert.training.predictor import Predictor
from official_bert.training.task import Task
from official_bert.training.trainer import Trainer, TrainingOptions

log = logging.getLogger(__name__)

SomeTask = TypeVar("SomeTask", bound=Task)


class Job:
    """One run of a script. Nothing is written until training starts or a result is ready."""

    def __init__(self, flags: Flags) -> None:
        self.flags = flags
        self.hardware = Hardware(settings.hardware(flags))
        self.folder = ModelFolder(flags.output_dir)
        self._export_dir = given(flags, "export_dir", "")
        for name, path in (("output_dir", self.folder.path), ("export_dir", self._export_dir)):
            if files.exists(path) and not files.is_dir(path):
                raise BertError(f"--{name}={path} is a file. Name a folder.")
        if flags.do_train or given(flags, "do_predict"):
            self.refuse_to_overwrite_inputs(*RESULT_FILES)
        checkpoints = {} if flags.overwrite_output_dir else self.folder.checkpoints()
        self._continuing = flags.do_train and bool(checkpoints)
        self.step = 0  # of the weights in use; 0 if they come from init_checkpoint
        self.model = self._find_model(checkpoints).settled(settings.overrides(flags))

    @functools.cached_property
    def _initial(self) -> source.ModelSource:
        name = self.flags.init_checkpoint
        return source.open_model(name) if name else source.ModelSource()

    def refuse_to_overwrite_inputs(self, *names: str) -> None:
        """`names` are files that the run writes in `output_dir`."""
        for flag in ("train_file", "eval_file", "predict_file"):
            path = given(self.flags, flag)
            if path and any(files.same_path(path, self.folder.file(name)) for name in names):
                raise BertError(
                    f"--{flag}={path} would be overwritten by this run. Move or rename it."
                )

    def _starts_from_output_dir(self) -> bool:
        """Not so for a released `bert_model.ckpt` there, which training leaves as it is."""
        weights = self._initial.weights
        if not isinstance(weights, Bundle):
            return weights is not None and files.same_path(weights.path, self.folder.path)
        folder, name = os.path.split(weights.path)
        if not files.same_path(folder, self.folder.path):
            return False
        return name.startswith(CHECKPOINT_STEM) or bool(given(self.flags, "grow_embeddings"))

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
        return found if found.config else found.borrowing_from(self._initial)

    def setting(self, name: str, tasks: tuple[str, ...]) -> Any:
        """The flag if it is given; else what a model of these tasks records; else the default."""
        known = self.model.metadata
        recorded = getattr(known, name) if known.task in tasks else None
        return given(self.flags, name, self.flags[name].value if recorded is None else recorded)

    def build(self, make_task: Callable[[BertModel], SomeTask]) -> SomeTask:
        """The task, with the model's weights. Without training, none of them may be new."""
        flags = self.flags
        keras.utils.set_random_seed(flags.seed)
        make_bert = BertModel.for_loading if self.model.weights else BertModel
        with self.hardware.scope():
            config = self.model.require_config()
            task = make_task(make_bert(config, recompute_activations=flags.recompute_activations))
        if self.model.weights is None:
            log.info("No --init_checkpoint: starting from random weights.")
        elif not self._continuing:
            may_be_new = ("",) if flags.do_train else task.idle_weights
            self.model.load_into(task, may_be_new, flags.do_train and flags.grow_embeddings)
        return task

    def build_companion(self, name: str, make_task: Callable[[BertModel], SomeTask]) -> SomeTask:
        """Another trained model, which must cut text into the same ids as this run's."""
        other = source.open_model(name).borrowing_from(self.model).settled(source.Overrides())
        ours, theirs = self.model.tokenizer(), other.tokenizer()
        if (ours.vocabulary, ours.do_lower_case) != (theirs.vocabulary, theirs.do_lower_case):
            raise BertError(f"{name} has another vocabulary or casing than the first model.")
        with self.hardware.scope():
            task = make_task(BertModel.for_loading(other.require_config()))
        other.check_input(task.max_seq_length)
        other.load_into(task, task.idle_weights)
        return task

    def predictor(self, task: Task, batch_size_flag: str) -> Predictor:
        return Predictor(task, self.hardware, given(self.flags, batch_size_flag))

    @property
    def evaluates_while_training(self) -> bool:
        return groups.evaluates_while_training(self.flags)

    def describe(self, known: Metadata, max_seq_length: int) -> None:
        """Says what the model is for in this run. Call it before training or export."""
        own = self.model.metadata
        known = dataclasses.replace(
            known,
            do_lower_case=own.do_lower_case,
            max_seq_length=max_seq_length,
            gelu_form=own.gelu_form,
            layer_norm_eps=own.layer_norm_eps,
        )
        self.model = dataclasses.replace(self.model, metadata=known)

    def fine_tune(
        self,
        task: Task,
        examples: Examples,
        evaluate: loop.Evaluate,
        metric: str,
        on_start: Callable[[], None] = lambda: None,
        identity: Mapping[str, Any] | None = None,
    ) -> None:
        """Trains for `num_train_epochs`. `metric` is the default of `--best_metric`."""
        flags = self.flags
        epoch = len(examples) / flags.train_batch_size
        num_steps = int(epoch * flags.num_train_epochs)
        if not num_steps:
            raise BertError(
                f"{len(examples)} examples make no step of {flags.train_batch_size} in "
                f"{flags.num_train_epochs:g} epochs. Lower --train_batch_size or add epochs."
            )
        options = settings.training(flags, num_steps, int(num_steps * flags.warmup_proportion))
        if groups.keeps_best(flags):
            if flags.best_metric and flags.best_metric not in (names := sorted(evaluate())):
                raise BertError(f"--best_metric must be one of {', '.join(names)}.")
            options = dataclasses.replace(
                options,
                evaluate_every=flags.eval_steps or max(1, min(int(epoch), num_steps // 3)),
                best_metric=flags.best_metric or metric,
                keep_best=True,
                patience=flags.early_stopping_patience,
            )
        dev_file = given(flags, "eval_file" if "eval_file" in flags else "predict_file")
        identity = {
            # Scores on two dev sets cannot be compared.
            "dev data": files.digest(dev_file) if options.keep_best and dev_file else None,
            "training data": examples.digest(),
            "warmup_proportion": flags.warmup_proportion,
            "keep_best": options.keep_best and options.best_metric,
            **(identity or {}),
        }
        stream = ShuffledStream.in_memory(examples, flags.seed)
        self.train(task, stream, options, identity, evaluate, on_start)

    def train(
        self,
        task: Task,
        stream: Stream,
        options: TrainingOptions,
        identity: Mapping[str, Any],
        evaluate: loop.Evaluate | None = None,
        on_start: Callable[[], None] = lambda: None,
    ) -> None:
        """Starts or continues the run in `output_dir`.

        A run continues only if `identity` and the shared settings are unchanged. The chief calls
        `on_start` once the run is accepted.
        """
        trainer = Trainer(task, options, self.hardware)
        run = TrainingRun(
            trainer, self.folder, self.model, {**self._shared_settings(task), **identity}
        )
        self.step = run.finish(stream, evaluate, on_start, self.flags.overwrite_output_dir)
        self.history = run.history
        self.model = dataclasses.replace(self.model, weights=Bundle(self.folder.prefix(self.step)))
        log.info(f"The model is in {self.folder.path}.")

    @functools.cached_property
    def history(self) -> History:
        """The losses and evaluations of the run that made the model, if it is in `output_dir`."""
        return ResumeState(self.folder).history() if self.step else History()

    def _shared_settings(self, task: Task) -> dict[str, Any]:
        known = self.model.metadata
        weights = None if self._starts_from_output_dir() else self._initial.weights
        from_scratch = None if self._continuing else "none"
        names = ("train_batch_size", "learning_rate", "optimizer", "seed")
        return {
            "task": known.task_name or known.task,
            "labels": known.labels,
            "max_seq_length": known.max_seq_length,
            **{name: self.flags[name].value for name in names},
            "init_checkpoint": weights.fingerprint() if weights else from_scratch,
            **self.model.require_config().to_dict(),
            UNSET_WEIGHTS: None if self._continuing else self._unset_weights(task),
        }

    def _unset_weights(self, task: Task) -> list[str]:
        stored = self.model.weights.shapes if self.model.weights else {}
        return [
            n for n in named_weights(task) if n.startswith(task.idle_weights) and n not in stored
        ]

    def export(self) -> None:
        """Writes the next serving version under `export_dir`, if that is given."""
        if self.flags.export_dir and self.hardware.is_chief:
            from official_bert.export.serving import export_serving
            from official_bert.inference.stored import stored_task

            # Read again, because the task in use may be distributed or in half precision.
            version = export_serving(stored_task(self.model), self._export_dir)
            log.info(f"Exported {version}")

    def write(self, name: str, write: Callable[..., None], *arguments: Any) -> None:
        """Calls `write(path, *arguments)` for a file in `output_dir`, on the chief only."""
        if self.hardware.is_chief:
            write(self.folder.file(name), *arguments)
            log.info(f"Wrote {self.folder.file(name)}")

    def write_page(self, report: Report, dev_file: str) -> None:
        """Writes `report.html`, with this run's curves."""
        facts = {"Dev file": dev_file, **report.facts}
        report = dataclasses.replace(report, history=self.history, step=self.step, facts=facts)
        self.write("report.html", write_report, report)

    def report(self, scores: Mapping[str, float]) -> None:
        """Writes `eval_results.txt`, and shows it."""
        lines = [
            f"{name} = {value if isinstance(value, int) else str(np.float32(value))}"
            for name, value in sorted({**scores, "global_step": self.step}.items())
        ]
        self.write("eval_results.txt", text_files.write_lines, lines)
        log.info("\n".join(f"  {line}" for line in lines))
