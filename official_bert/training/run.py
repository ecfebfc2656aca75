"""The life cycle of every task: read, build, train or resume, evaluate, predict."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from official_bert.checkpoints import sentence_model
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.errors import log, require
from official_bert.io import text_files
from official_bert.io.sources import HELD_OUT_FILE
from official_bert.modeling import BertModel, lora
from official_bert.modeling.heads import Network, WholeBatchNetwork
from official_bert.modeling.layers import named_weights
from official_bert.process import seeded
from official_bert.report import Report
from official_bert.report.content import History
from official_bert.settings import TrainingSettings
from official_bert.training import loop, saved_outputs
from official_bert.training.hardware import Hardware
from official_bert.training.output_dir import OutputDir, RunRecord
from official_bert.training.runtime import Evaluation
from official_bert.training.whole_batch import WholeBatchTrainer

if TYPE_CHECKING:
    from official_bert.tasks.base import Task

# What a run decided when it began. A resumed run reads these keys from its record.
_UNSET_WEIGHTS, _CHOSEN, _CALIBRATES = "unset weights", "chosen settings", "calibrates"


class Run:
    """Nothing is written until training starts or a result is ready, and only by the chief."""

    def __init__(self, task_type: "type[Task]", settings: TrainingSettings) -> None:
        self.hardware = Hardware(settings)
        self.folder = OutputDir(settings)
        self.task = task_type.open(settings, self.folder)
        self.settings = self.task.settings
        self.scores: dict[str, float] = {}
        self.report: Report | None = None
        self.train_records: Any = None
        self._results_dir = self.folder.path
        self._work_folder: str | None = None  # of a prediction

    def execute(self) -> None:
        """Every input is read and checked before the long work."""
        task, settings, predicts = self.task, self.settings, self.settings.given("do_predict")
        if settings.given("export_dir"):
            task.require_serving_export()
        if settings.do_train or predicts:
            self.folder.refuse_to_overwrite_inputs(task.result_files)
        if settings.do_train:
            self.folder.refuse_to_overwrite_inputs([HELD_OUT_FILE])
        train = task.read(settings.train_source, "train") if settings.do_train else None
        self.train_records = train = task.prepare(train)
        dev = task.read_dev() if settings.needs_dev else {}
        test = task.read(settings.predict_file, "test") if predicts else None

        self.model = task.described_model()
        if settings.do_train:
            self._choose_settings(train)
        self.network = self._build()
        self.evaluation = Evaluation(task, dev, self.predictor("eval"))
        if settings.do_train:
            self._train(train)
        if settings.do_eval:
            scores = self.evaluation(is_last=True)
            answers = self.evaluation.answers[""]
            task.on_evaluated(self, dev[""], self.evaluation.inputs[""], answers)
            self.write_results(scores, task.report(dev[""], answers, scores))
        elif settings.do_train:
            self.report = task.training_report()
        if predicts:
            self._predict(test)
        task.finish(self)

    def _choose_settings(self, records: Any) -> None:
        """Fits the defaults to the data. A resumed run keeps those that it began with."""
        task, folder = self.task, self.folder
        if not self.settings.overwrite_output_dir and (earlier := folder.newest_record()):
            chosen = earlier.settings.get(_CHOSEN, {})
        else:
            chosen = {} if folder.resuming else task.chosen_settings(records)
        self._chosen = {n: v for n, v in chosen.items() if n not in self.settings.given_names}
        if self._chosen:
            flags = " ".join(f"--{name}={value}" for name, value in self._chosen.items())
            log.info(f"Chosen for this model and data: {flags}")
            self.settings = task.settings = dataclasses.replace(task.settings, **self._chosen)
            self.model = task.described_model()

    def _build(self) -> Network:
        """With the model's weights. Without training, none of them may be new."""
        settings, model, config = self.settings, self.model, self.model.require_config()
        make_encoder = BertModel.for_loading if model.weights else BertModel
        with seeded(settings.seed), self.hardware.scope():
            encoder = make_encoder(config, recompute_activations=settings.recompute_activations)
            network = self.task.build(encoder)
        if model.weights is None:
            require(not settings.lora_rank, "--lora_rank needs a trained model: --init_checkpoint.")
            log.info("No --init_checkpoint: starting from random weights.")
        elif not self.folder.resuming:
            may_be_new = ("",) if settings.do_train else network.idle_weights
            model = self.task.initial_model(network) if settings.do_train else model
            model.load_into(network, may_be_new, settings.do_train and settings.grow_embeddings)
        if settings.do_train and settings.lora_rank:
            with seeded(settings.seed), self.hardware.scope():
                lora.add_adapters(network, settings.lora_rank)
        return network

    def predictor(self, use: str) -> Callable[..., Any]:
        predictor: Any = self.task.predictor(self.network, self.hardware, use)
        if not (self._work_folder and self.model.weights):
            return predictor
        key = f"{self.model.weights.fingerprint()} {self.model.config} {self.model.metadata}"
        key += f" {self.settings.dtype} {self.settings.given('ensemble_checkpoints')}"
        return saved_outputs.SavingPredictor(predictor, self._work_folder, key)

    def _predict(self, records: Any) -> None:
        """Several workers save no outputs, since each must run every batch."""
        self._results_dir = self.settings.given("predict_dir") or self.folder.path
        with contextlib.ExitStack() as stack:
            if self.hardware.is_chief:
                names = self.task.settings.result_files
                folder = stack.enter_context(saved_outputs.work_folder(self._results_dir, names))
                is_alone = len(self.hardware.local_replicas) == self.hardware.replicas
                self._work_folder = folder if is_alone else None
            self.task.write(records, self)
        self._results_dir, self._work_folder = self.folder.path, None

    def _train(self, records: Any) -> None:
        """Starts the run in `output_dir`, or resumes it if its settings are unchanged."""
        folder, hardware, fresh = self.folder, self.hardware, self.settings.overwrite_output_dir
        training_set = self.task.training_set(records, self.network)
        earlier = None if fresh else folder.newest_record()
        options = self._options(training_set.size)
        identity = self._identity(training_set.digest)
        if not earlier:
            identity |= {_CHOSEN: self._chosen, _CALIBRATES: self.settings.calibrates}
        record = RunRecord(options.num_steps, identity, History())
        if earlier:
            folder.refuse_changes(earlier, record)
        stream = training_set.open()  # before `restore`, because it may initialize a new head
        spans_batch = isinstance(self.network, WholeBatchNetwork)
        trainer = (WholeBatchTrainer if spans_batch else loop.Trainer)(
            self.network, options, hardware
        )
        self._carried = self._sentence_weights()
        with folder.lock() if hardware.is_chief else contextlib.nullcontext():
            record = record if fresh else folder.restore(trainer.state(), record)
            require(
                hardware.workers_agree(trainer.step),
                f"The workers find different states in {folder.path}. "
                "To continue a run, --output_dir must be on storage that they all share.",
            )
            finished = options.is_finished(trainer.step, record.history)
            if hardware.is_chief:
                folder.prepare(self.model, () if finished else self.task.result_files)
                self.task.on_training_start(self)
            if not finished:
                if not trainer.step:
                    self.task.before_first_step(self, record.history)
                else:
                    self.task.before_resuming(self)
                save = functools.partial(self._save, trainer, record)
                log_dir = folder.path if hardware.is_chief else None
                loop.train(trainer, stream, save, record.history, log_dir, self.evaluation)
            folder.step = options.best_step(record.history) or trainer.step
            lora.merge(self.network)
            if finished:
                log.info(f"The run has already ended, at step {trainer.step}.")
                # It may have been killed between saving the state and saving the weights.
                whole = not folder.states() or folder.has_weights()
                if not (hardware.workers_agree(int(whole)) and whole):
                    calibrated = self._calibrated(record)
                    if hardware.is_chief and folder.step == trainer.step:
                        self._save_weights(record, calibrated, folder.step)
            saved = Bundle(folder.prefix(folder.step))
            if folder.step != trainer.step or record.settings.get(_CALIBRATES):
                hardware.wait_for_workers()
                for name, weight in self._model_weights(record).items():
                    weight.assign(saved.read(name))
            if folder.step != trainer.step:
                log.info(f"Keeping step {folder.step}, which has the best {options.best_metric}.")
        self.model = dataclasses.replace(self.model, weights=saved)
        log.info(f"The model is in {folder.path}.")

    def _model_weights(self, record: RunRecord) -> dict[str, Any]:
        """Those of the network that the model folder gets."""
        unset = record.settings.get(_UNSET_WEIGHTS) or ()
        return {n: w for n, w in lora.merged_weights(self.network).items() if n not in unset}

    def _sentence_weights(self) -> dict[str, np.ndarray]:
        """A sentence model's Dense modules. Another task keeps them, so that `embed` works."""
        if not self.model.metadata.pooling:
            return {}
        weights, own = self.model.weights, named_weights(self.network)
        names = (n for n in self.model.shapes if n.startswith(sentence_model.WEIGHTS_PREFIX))
        return {name: weights.read(name) for name in names if weights and name not in own}

    def _save_weights(self, record: RunRecord, calibrated: dict[str, Any], step: int) -> None:
        self.folder.save_weights(self._carried | self._model_weights(record) | calibrated, step)

    def _calibrated(self, record: RunRecord) -> dict[str, Any]:
        """Every worker must call this, since it may predict."""
        dev = self.evaluation.records.get("")
        if dev is None or not record.settings.get(_CALIBRATES):
            return {}
        return self.task.calibrated(self.network, self.evaluation.predictor, dev)

    def _save(self, trainer: loop.Trainer, record: RunRecord) -> None:
        """With keep_best, only better weights are saved, so the newest model is the best one."""
        step, best = trainer.step, trainer.options.best_step(record.history)
        may_be_result = step == (best or trainer.options.num_steps)
        calibrated = self._calibrated(record) if may_be_result else {}
        if not self.hardware.is_chief:
            return
        if best == step:  # first, because the state will say that these weights are stored
            self._save_weights(record, calibrated, step)
        self.folder.save_state(trainer.state(), step, record)
        if best is None:
            self._save_weights(record, calibrated, step)

    def _options(self, examples: int) -> loop.TrainingOptions:
        settings = self.settings
        num_steps, num_warmup_steps = settings.steps(examples)
        if metric := settings.given("best_metric"):
            names = sorted(self.evaluation())
            require(metric in names, f"--best_metric must be one of {', '.join(names)}.")
        each_epoch = max(1, min(examples // settings.train_batch_size, num_steps // 3))
        steps_per_call = settings.iterations_per_loop if settings.strategy == "tpu" else 1
        return loop.TrainingOptions(
            num_steps,
            num_warmup_steps,
            batch_size=settings.train_batch_size,
            learning_rate=settings.learning_rate,
            optimizer=settings,
            seed=settings.seed,
            accumulation_steps=settings.gradient_accumulation_steps,
            steps_per_call=settings.given("iterations_per_loop", steps_per_call),
            save_every=settings.save_checkpoints_steps,
            evaluate_every=settings.eval_steps or (each_epoch if settings.keeps_best else 0),
            best_metric=metric or self.task.best_metric,
            keep_best=settings.keeps_best,
            patience=settings.given("early_stopping_patience", 0),
        )

    def _identity(self, data_digest: str) -> dict[str, Any]:
        """What a resumed run may not change. Resume states store these keys."""
        metadata, network = self.model.metadata, self.network
        names = ("train_batch_size", "learning_rate", "seed", "lora_rank")
        # Checkpoints leave these out: neither loaded nor trained, they would pass for a head.
        unset = [
            name
            for name in named_weights(network)
            if (name.startswith(network.idle_weights) and name not in self.model.shapes)
            or name.startswith(network.training_only_weights)
        ]
        return {
            "task": metadata.task_name or metadata.task,
            "labels": metadata.labels,
            "max_seq_length": metadata.max_seq_length,
            **{name: getattr(self.settings, name) for name in names},
            **self.settings.optimizer_identity(),
            "init_checkpoint": self.folder.origin(),
            **self.model.require_config().to_dict(),
            _UNSET_WEIGHTS: None if self.folder.resuming else unset,
            "training data": data_digest,
            **self.task.identity(),
        }

    def write(self, name: str, write: Callable[..., None], *arguments: Any) -> None:
        """Calls `write(path, *arguments)` for a result file, on the chief only."""
        if self.hardware.is_chief:
            write(path := os.path.join(self._results_dir, name), *arguments)
            log.info(f"Wrote {path}")

    def stream(
        self, name: str, write: Callable[..., None], answers: Iterable[Any], *more: Any
    ) -> None:
        """`write` for answers that are computed as they are read."""
        self.write(name, write, pending := iter(answers), *more)
        for _ in pending:  # a worker that writes nothing must still run every batch
            pass

    def write_results(self, scores: dict[str, float], report: Report | None) -> None:
        """Writes `eval_results.txt` and shows it."""
        self.scores, self.report = scores, report
        lines = [
            f"{name} = {value if isinstance(value, int) else str(np.float32(value))}"
            for name, value in sorted({**scores, "global_step": self.folder.step}.items())
        ]
        self.write("eval_results.txt", text_files.write_lines, lines)
        log.info("\n".join(f"  {line}" for line in lines))
