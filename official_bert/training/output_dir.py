"""A run's `output_dir`: which model the run uses, whether it resumes, and what it saves there."""

import functools
import os
from collections.abc import Iterable

from official_bert.checkpoints import source
from official_bert.checkpoints.folder import ModelFolder, newest_sound, tokenizer_files
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.checkpoints.metadata import METADATA_FILE
from official_bert.checkpoints.resume import START_AFRESH, ResumeState
from official_bert.checkpoints.source import CHECKPOINT_STEM, ModelSource
from official_bert.checkpoints.weights import Weights
from official_bert.errors import BertError, log, require
from official_bert.io import files
from official_bert.settings import TrainingSettings
from official_bert.tokenization.tokenizer_files import read_vocab_file


class OutputDir(ModelFolder):
    def __init__(self, settings: TrainingSettings) -> None:
        super().__init__(settings.output_dir)
        for name in ("output_dir", "export_dir"):
            path = settings.given(name, "")
            require(
                not files.exists(path) or files.is_dir(path),
                f"--{name}={path} is a file. Name a folder.",
            )
        self._settings, self.resume = settings, ResumeState(self)
        self._stored = {} if settings.overwrite_output_dir else self.checkpoints()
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
            self.step, checkpoint = newest_sound(self._stored)
            found = source.open_bundle(checkpoint.path)
            if settings.init_checkpoint:
                log.warning(f"Using {checkpoint.path} from output_dir, not --init_checkpoint.")
        return found if found.config else found.borrowing_from(self.initial)

    def origin(self) -> str | None:
        """Tells the initial weights from others. None if a resumed run does not name them."""
        if self.initial.weights and not self._holds_initial():
            return self.initial.weights.fingerprint()
        return None if self.resuming else "none"

    def refuse_to_overwrite_inputs(self, names: Iterable[str]) -> None:
        """`names` are files that the run writes here."""
        for name in ("train_file", "eval_file", "predict_file", "unlabeled_file"):
            path = self._settings.given(name)
            if isinstance(path, str) and any(files.same_path(path, self.file(n)) for n in names):
                raise BertError(
                    f"--{name}={path} would be overwritten by this run. Move or rename it."
                )

    def prepare(self, model: ModelSource, stale_results: Iterable[str]) -> None:
        """Makes the folder describe `model`, before training saves any weights in it."""
        overwrite, vocabulary = self._settings.overwrite_output_dir, model.vocabulary
        names = tokenizer_files(vocabulary)
        vocab_file = self.file(names[0])
        ours = overwrite or files.exists(self.file(METADATA_FILE))
        foreign = vocabulary and not ours and files.exists(vocab_file)
        if foreign and read_vocab_file(vocab_file) != vocabulary:
            raise BertError(f"{vocab_file} is not this model's vocabulary. {START_AFRESH}")
        if overwrite:
            for name in self.stored_tokenizer_files():
                if vocabulary is None or name not in names:
                    files.remove(self.file(name))  # the discarded model's
            self.resume.remove()
            self.remove_model()
        for name in stale_results if ours else ():
            files.remove(self.file(name))
        self.describe(model.require_config(), vocabulary, model.metadata)
