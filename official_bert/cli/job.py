"""What the `run_*` scripts have in common: build the task on the right model, and train it."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import keras

from official_bert.batching.examples import Examples, ShuffledStream, Stream
from official_bert.checkpoints import source
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.resume import ResumeState
from official_bert.cli import groups, schedule, settings
from official_bert.cli.flags import Flags, given
from official_bert.cli.model_choice import ModelChoice
from official_bert.cli.results import Results
from official_bert.cli.training_run import UNSET_WEIGHTS, TrainingRun
from official_bert.errors import BertError
from official_bert.io import files
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network
from official_bert.modeling.layers import named_weights
from official_bert.training import loop
from official_bert.training.hardware import Hardware
from official_bert.training.loop import Trainer, TrainingOptions
from official_bert.training.predictor import Predictor

log = logging.getLogger(__name__)

SomeTask = TypeVar("SomeTask", bound=Network)


class Job(Results):
    """One run of a script. Nothing is written until training starts or a result is ready.

    A script that works out its own first model gives that as `start`, with its `overrides`.
    """

    def __init__(
        self,
        flags: Flags,
        hardware: Hardware | None = None,
        start: source.ModelSource | None = None,
        overrides: source.Overrides | None = None,
    ) -> None:
        super().__init__(flags, hardware or Hardware(settings.hardware(flags)))
        self._choice = ModelChoice(flags, self.folder, start)
        self.continuing, self.step = self._choice.continuing, self._choice.step
        self.model = self._choice.model.settled(overrides or settings.overrides(flags))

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
        elif not self.continuing:
            may_be_new = ("",) if flags.do_train else task.idle_weights
            self.model.load_into(task, may_be_new, flags.do_train and flags.grow_embeddings)
        return task

    def build_companion(self, name: str, make_task: Callable[[BertModel], SomeTask]) -> SomeTask:
        """Another trained model, which must cut text into the same ids as this run's."""
        other = source.open_model(name).borrowing_from(self.model).settled(source.Overrides())
        if not self.model.tokenizer().cuts_like(other.tokenizer()):
            raise BertError(f"{name} has another vocabulary or casing than the first model.")
        task = self.build_trained(other, make_task)
        other.check_input(task.max_seq_length)
        return task

    def build_trained(
        self, model: source.ModelSource, make_task: Callable[[BertModel], SomeTask]
    ) -> SomeTask:
        """A task with all its weights from `model`, on this run's hardware."""
        with self.hardware.scope():
            task = make_task(BertModel.for_loading(model.require_config()))
        model.load_into(task, task.idle_weights)
        return task

    def predictor(self, task: Network, batch_size_flag: str) -> Predictor:
        return Predictor(task, self.hardware, given(self.flags, batch_size_flag))

    @property
    def evaluates_while_training(self) -> bool:
        return groups.evaluates_while_training(self.flags)

    def describe(self, known: Metadata, max_seq_length: int | None) -> None:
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
        task: Network,
        examples: Examples,
        evaluate: loop.Evaluate,
        metric: str,
        on_start: Callable[[], None] = lambda: None,
        identity: Mapping[str, Any] | None = None,
        prepare: Callable[[Examples], Examples] | None = None,
        dev_file: str | None = None,
    ) -> None:
        """Trains for `num_train_epochs`. `metric` is the default of `--best_metric`.

        `prepare` is slow work on the examples, which waits until the run is known to be accepted.
        `dev_file` is what `evaluate` reads, if that is not `--eval_file`.
        """
        flags = self.flags
        options = schedule.for_epochs(flags, len(examples), evaluate, metric)
        dev_file = dev_file or flags.eval_file
        identity = {
            # Scores on two dev sets cannot be compared.
            "dev data": files.digest(dev_file) if options.keep_best and dev_file else None,
            "training data": examples.digest(),
            **schedule.identity(flags, options),
            **(identity or {}),
        }
        if prepare:
            if not flags.overwrite_output_dir:
                ResumeState(self.folder).check(options.num_steps, self._settings(task, identity))
            examples = prepare(examples)
        stream = ShuffledStream.in_memory(examples, flags.seed)
        self.train(task, stream, options, identity, evaluate, on_start)

    def train(
        self,
        task: Network,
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
        run = TrainingRun(trainer, self.folder, self.model, self._settings(task, identity))
        self.step = run.finish(stream, evaluate, on_start, self.flags.overwrite_output_dir)
        self.history = run.history
        self.model = dataclasses.replace(self.model, weights=Bundle(self.folder.prefix(self.step)))
        log.info(f"The model is in {self.folder.path}.")

    def _settings(self, task: Network, identity: Mapping[str, Any]) -> dict[str, Any]:
        known = self.model.metadata
        names = ("train_batch_size", "learning_rate", "optimizer", "seed")
        return {
            "task": known.task_name or known.task,
            "labels": known.labels,
            "max_seq_length": known.max_seq_length,
            **{name: self.flags[name].value for name in names},
            "init_checkpoint": self._choice.origin(),
            **self.model.require_config().to_dict(),
            UNSET_WEIGHTS: None if self.continuing else self._unset_weights(task),
            **identity,
        }

    def _unset_weights(self, task: Network) -> list[str]:
        """Those that the model's checkpoints leave out."""
        return [
            name
            for name in named_weights(task)
            if (name.startswith(task.idle_weights) and name not in self.model.shapes)
            or name.startswith(task.training_only_weights)
        ]
