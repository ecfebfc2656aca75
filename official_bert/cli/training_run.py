"""Starts or continues the training run in `output_dir`, and decides what is saved there."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from official_bert.batching.examples import Stream
from official_bert.checkpoints import source
from official_bert.checkpoints.folder import ModelFolder, tokenizer_files
from official_bert.checkpoints.formats import bundle
from official_bert.checkpoints.metadata import METADATA_FILE
from official_bert.checkpoints.resume import START_AFRESH, ResumeState, Run
from official_bert.errors import BertError
from official_bert.io import files
from official_bert.modeling.layers import named_weights
from official_bert.tasks.classification.glue_tasks import SUBMISSION_FILES
from official_bert.tokenization.tokenizer_files import read_vocab_file
from official_bert.training import loop
from official_bert.training.history import History
from official_bert.training.loop import Trainer

log = logging.getLogger(__name__)

UNSET_WEIGHTS = "unset weights"
# They describe weights that training is about to replace.
RESULT_FILES = (
    "eval_results.txt",
    "test_results.tsv",
    "test_results_mismatched.tsv",
    "predictions.csv",
    "predictions.conll",
    "predictions.json",
    "predictions.jsonl",
    "nbest_predictions.json",
    "null_odds.json",
    "report.html",
    *SUBMISSION_FILES,
)


class TrainingRun:
    """`model` is what the folder will describe. A run continues only with the same `settings`."""

    def __init__(
        self,
        trainer: Trainer,
        folder: ModelFolder,
        model: source.ModelSource,
        settings: Mapping[str, Any],
    ) -> None:
        self._trainer, self._folder, self._model = trainer, folder, model
        self._options, self._chief = trainer.options, trainer.hardware.is_chief
        self._resume = ResumeState(folder)
        self._run = Run(trainer.options.num_steps, dict(settings), History())

    @property
    def history(self) -> History:
        return self._run.history

    def finish(
        self,
        stream: Stream,
        evaluate: loop.Evaluate | None,
        on_start: Callable[[], None],
        overwrite: bool,
    ) -> int:
        """Trains to the end. Returns the step of the weights that the task is left with."""
        trainer, hardware = self._trainer, self._trainer.hardware
        with self._resume.lock(self._chief):
            if not overwrite:
                self._run = self._resume.restore(trainer.state(), self._run)
            if not hardware.workers_agree(trainer.step):
                raise BertError(
                    f"The workers find different states in {self._folder.path}. "
                    "To continue a run, --output_dir must be on storage that they all share."
                )
            finished = loop.is_finished(trainer.step, self._options, self.history)
            if self._chief:
                self._prepare_folder(overwrite, finished)
                on_start()
            if finished:
                log.info(f"The run has already ended, at step {trainer.step}.")
                if self._chief and self._resume.states():  # it may have died between two writes
                    self._save_weights()
            else:
                log_dir = self._folder.path if self._chief else None
                loop.train(trainer, stream, self._save, self.history, log_dir, evaluate)
            return self._return_to_best()

    def _best_step(self) -> int | None:
        options = self._options
        return self.history.best_step(options.best_metric) if options.keep_best else None

    def _save(self) -> None:
        if not self._chief:
            return
        trainer = self._trainer
        is_best = self._best_step() == trainer.step
        if is_best:  # first, because the state will say that these weights are stored
            self._save_weights()
        self._resume.save(trainer.state(), trainer.step, self._run)
        if not is_best:
            self._save_weights()

    def _weights(self) -> dict[str, Any]:
        """Without those neither loaded nor trained, which would pass for a trained head."""
        unset = self._run.settings.get(UNSET_WEIGHTS) or ()
        return {n: w for n, w in named_weights(self._trainer.task).items() if n not in unset}

    def _save_weights(self) -> None:
        """With keep_best, only better weights are saved, so the newest model is the best one."""
        if self._best_step() in (None, self._trainer.step):
            self._folder.save_weights(self._weights(), self._trainer.step)

    def _return_to_best(self) -> int:
        best, last = self._best_step(), self._trainer.step
        if best is None or best == last:
            return last
        self._trainer.hardware.largest(0)  # the chief has finished writing
        saved = bundle.Bundle(self._folder.prefix(best))
        for name, weight in self._weights().items():
            weight.assign(saved.read(name))
        log.info(f"Keeping step {best}, which has the best {self._options.best_metric}.")
        return best

    def _prepare_folder(self, overwrite: bool, finished: bool) -> None:
        folder, vocabulary = self._folder, self._model.vocabulary
        names = tokenizer_files(vocabulary)
        vocab_file = folder.file(names[0])
        ours = overwrite or files.exists(folder.file(METADATA_FILE))
        foreign = vocabulary and not ours and files.exists(vocab_file)
        if foreign and read_vocab_file(vocab_file) != vocabulary:
            raise BertError(f"{vocab_file} is not this model's vocabulary. {START_AFRESH}")
        if overwrite:
            for name in folder.stored_tokenizer_files():
                if vocabulary is None or name not in names:
                    files.remove(folder.file(name))  # the discarded model's
            self._resume.remove()
            folder.remove_model()
        if ours and not finished:
            for name in RESULT_FILES:
                files.remove(folder.file(name))
        folder.describe(self._model.require_config(), vocabulary, self._model.metadata)
