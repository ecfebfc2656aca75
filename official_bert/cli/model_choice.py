"""Which model a run uses: the one in `output_dir`, or the one that it starts from."""

import functools
import logging
import os
from collections.abc import Mapping

from official_bert.checkpoints import source
from official_bert.checkpoints.folder import ModelFolder, newest_sound
from official_bert.checkpoints.formats.bundle import Bundle
from official_bert.checkpoints.source import CHECKPOINT_STEM, ModelSource
from official_bert.checkpoints.weights import Weights
from official_bert.cli.flags import Flags, given
from official_bert.errors import BertError
from official_bert.io import files

log = logging.getLogger(__name__)


def lies_in(folder: ModelFolder, weights: Weights | None, even_released: bool = False) -> bool:
    """A released `bert_model.ckpt` there does not count, since training leaves it as it is."""
    if not isinstance(weights, Bundle):
        return weights is not None and files.same_path(weights.path, folder.path)
    parent, name = os.path.split(weights.path)
    is_trained = name.startswith(CHECKPOINT_STEM)
    return files.same_path(parent, folder.path) and (is_trained or even_released)


class ModelChoice:
    """`start` stands in for `--init_checkpoint`."""

    def __init__(self, flags: Flags, folder: ModelFolder, start: ModelSource | None) -> None:
        self._flags, self._folder, self._start = flags, folder, start
        checkpoints = {} if flags.overwrite_output_dir else folder.checkpoints()
        self.continuing = flags.do_train and bool(checkpoints)
        self.step = 0  # of the weights; 0 if they are the initial ones
        self.model = self._stored(checkpoints) if checkpoints else self._fresh()

    @functools.cached_property
    def _initial(self) -> ModelSource:
        name = self._flags.init_checkpoint
        return self._start or (source.open_model(name) if name else ModelSource())

    def _starts_from_output_dir(self) -> bool:
        grows = bool(given(self._flags, "grow_embeddings"))
        return lies_in(self._folder, self._initial.weights, even_released=grows)

    def _fresh(self) -> ModelSource:
        flags, path = self._flags, self._folder.path
        if not flags.do_train and not flags.init_checkpoint:
            raise BertError(f"{path} holds no model. Give --init_checkpoint, or add --do_train.")
        if flags.do_train and self._starts_from_output_dir():
            raise BertError(
                f"--init_checkpoint lies in {path}, where training would overwrite its files. "
                "Use another --output_dir."
            )
        return self._initial

    def _stored(self, checkpoints: Mapping[int, str]) -> ModelSource:
        if self.continuing:
            found = source.open_bundle(checkpoints[max(checkpoints)])
        else:
            self.step, checkpoint = newest_sound(checkpoints)
            found = source.open_bundle(checkpoint.path)
            if self._flags.init_checkpoint:
                log.warning(f"Using {checkpoint.path} from output_dir, not --init_checkpoint.")
        return found if found.config else found.borrowing_from(self._initial)

    def origin(self) -> str | None:
        """Tells the initial weights from others. None if a continued run does not name them."""
        weights = None if self._starts_from_output_dir() else self._initial.weights
        if weights:
            return weights.fingerprint()
        return None if self.continuing else "none"
