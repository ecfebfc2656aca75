"""An exported training step, as a folder that needs only NumPy to read.

step.json        the command, the variables, and TensorFlow's first losses
<size>.mlir.xz   the step as StableHLO, one file for each size of batch vector
state.npz        the first values of the variables, but for those that `drawn` makes
batches.npz      the first batches, each as one int32 vector
corpus.npz       an epoch of unmasked examples, if the run draws fresh masks
peer.json        the same model and examples for transformers, if it has such a model
"""

import functools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.corpus import objectives
from official_bert.tasks.pretraining.masking import mask_afresh

FORMAT_VERSION = 1


def as_vector(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """A batch's arrays end to end, with floats as their bits, so that it is one copy to the GPU."""
    flat = (np.ravel(array) for array in arrays)
    return np.concatenate([a.view("i4") if a.dtype.kind == "f" else a.astype("i4") for a in flat])


def drawn(index: int, variable: dict[str, Any]) -> np.ndarray:
    """The same normal values on every machine, so that large random weights need not travel."""
    values = np.zeros(variable["shape"], variable["dtype"])
    if variable["std"]:
        values += np.random.default_rng(index).standard_normal(values.shape, np.float32)
    return np.asarray(values * variable["std"] + variable["mean"], variable["dtype"])


def loss_weights(examples: Examples) -> dict[str, np.ndarray]:
    """Every way in which an objective weighs a loss."""
    return {
        "masks": examples.targets["masked_lm_weights"],
        "examples": np.ones(len(examples), np.float32),
        "tokens": examples.lengths.astype(np.float32),
    }


class ExportedStep:
    def __init__(self, path: Path) -> None:
        self.path, self.facts = path, json.loads((path / "step.json").read_text())
        if self.facts["format_version"] != FORMAT_VERSION:
            raise SystemExit(f"{path} is from another version of this benchmark. Export it again.")

    def state(self) -> list[np.ndarray]:
        stored = np.load(self.path / "state.npz")
        return [
            drawn(index, own) if "std" in own else stored[str(index)].astype(own["dtype"])
            for index, own in enumerate(self.facts["variables"])
        ]

    def first_batches(self) -> list[np.ndarray]:
        return list(np.load(self.path / "batches.npz").values())

    @functools.cached_property
    def _corpus(self) -> Examples:
        arrays = dict(np.load(self.path / "corpus.npz"))
        own = (arrays.pop(name) for name in ("token_ids", "segment_ids", "offsets"))
        return Examples(next(own), next(own), next(own), arrays)

    @functools.lru_cache(maxsize=2)  # noqa: B019  (a process has one of these)
    def _order(self, epoch: int) -> np.ndarray:
        """The first epoch is in the exported run's own order."""
        size = len(self._corpus)
        return np.random.default_rng(epoch).permutation(size) if epoch else np.arange(size)

    def fresh_batch(self, step: int) -> np.ndarray:
        """What `Trainer.split` gives when each sequence has a row of its own."""
        size, width, fresh = (self.facts[name] for name in ("batch_size", "width", "fresh_masks"))
        places = (divmod(p, len(self._corpus)) for p in range(step * size, (step + 1) * size))
        examples = self._corpus.take(np.array([self._order(epoch)[i] for epoch, i in places]))
        header, masking = (
            objectives.Header(**fresh["header"]),
            objectives.Masking(**fresh["masking"]),
        )
        examples = mask_afresh(examples, header, masking, fresh["seed"], step * size)
        examples = examples.take(np.argsort(-examples.lengths, kind="stable"))

        rows, real = np.arange(size), np.arange(width) < examples.lengths[:, None]
        grids = np.zeros((4, size, width), np.int32)
        sequence_ids = np.repeat(rows + 1, examples.lengths)
        grids[:, real] = (
            examples.token_ids,
            examples.segment_ids,
            examples.positions(),
            sequence_ids,
        )
        tokens = grids, np.stack([rows, 0 * rows], 1), examples.lengths
        targets = (examples.targets[name] for name in sorted(examples.targets))
        weights = (loss_weights(examples)[kind] for kind in fresh["loss_weights"])
        return as_vector([*tokens, *targets, *(w / max(w.sum(), 1e-5) for w in weights)])
