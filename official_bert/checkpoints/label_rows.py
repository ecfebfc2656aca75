"""A stored head for another list of labels: each row goes where its label's name now stands."""

from collections.abc import Callable, Sequence

import numpy as np

from official_bert.checkpoints.weights import Weights
from official_bert.errors import first_few, log
from official_bert.modeling.heads import Network
from official_bert.modeling.layers import named_weights


class HeadByLabel:
    """Stored weights, as `network` should load them. A new label keeps its row in `network`.

    `stored_labels` is None if the model names none; its classes are then numbered. `key` gives
    equal strings for two spellings of one label.
    """

    def __init__(
        self,
        stored: Weights,
        stored_labels: Sequence[str] | None,
        network: Network,
        labels: Sequence[str],
        key: Callable[[str], str],
    ) -> None:
        self._stored, self.path, self.fingerprint = stored, stored.path, stored.fingerprint
        own = [id(weight) for weight in network.head.weights]
        self._head = {n: w for n, w in named_weights(network).items() if id(w) in own}
        self.shapes = {n: shape for n, shape in stored.shapes.items() if n not in self._head}
        self.rows: dict[int, int] = {}  # from the network's to the stored ones
        if any(stored.shapes.get(n, [])[1:] != tuple(w.shape)[1:] for n, w in self._head.items()):
            return
        numbers = [str(row) for row in range(stored.shapes[min(self._head)][0])]
        if not stored_labels and len(numbers) == 1:  # a regressor's
            return
        if not stored_labels or list(stored_labels) == [f"LABEL_{row}" for row in numbers]:
            stored_labels = (
                stored_labels if stored_labels and {*labels} & {*stored_labels} else numbers
            )
        found = {key(label): row for row, label in enumerate(stored_labels[: len(numbers)])}
        self.rows = {row: found[key(name)] for row, name in enumerate(labels) if key(name) in found}
        if self.rows:
            self.shapes |= {name: tuple(weight.shape) for name, weight in self._head.items()}
        new = [label for row, label in enumerate(labels) if row not in self.rows]
        kept = set(self.rows.values())
        _announce(len(kept), new, [n for row, n in enumerate(stored_labels) if row not in kept])

    def read(self, name: str) -> np.ndarray:
        if name not in self._head:
            return self._stored.read(name)
        value = self._head[name].numpy().copy()
        value[list(self.rows)] = self._stored.read(name)[list(self.rows.values())]
        return value


def _announce(kept: int, new: list[str], absent: list[str]) -> None:
    if not kept:
        log.info(f"The model's labels ({first_few(absent)}) are others, so the head is new.")
    elif absent:
        log.warning(
            f"The head keeps what it learnt of {kept:,} labels. New: {first_few(new) or 'none'}. "
            f"Absent from the training set, and so dropped: {first_few(absent)}. To keep them, "
            "add some examples of each. A classifier or a tagger also has --keep_labels."
        )
    elif new:
        log.info(f"The head keeps what it learnt of {kept:,} labels. New: {first_few(new)}.")
