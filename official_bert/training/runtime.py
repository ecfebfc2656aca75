"""How a task gets a network's outputs, whatever computes them. Needs no TensorFlow."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.progress import Progress

if TYPE_CHECKING:
    from official_bert.tasks.base import Task

Outputs = dict[str, np.ndarray]
Runtime = Callable[[Examples], Outputs]
OnBatch = Callable[[int], object] | None  # is told how many examples each batch had


class BatchRuntime(abc.ABC):
    """A `Runtime` that works in batches, and so can show progress."""

    def __call__(self, examples: Examples, title: str | None = None) -> Outputs:
        """Each output as [N, ...], but token outputs as [tokens, ...], like the examples' ids.

        With a `title`, progress is shown.
        """
        if not title:
            return self.predict(examples)
        with Progress(title, len(examples), "examples") as progress:
            return self.predict(examples, progress.update)

    @abc.abstractmethod
    def predict(self, examples: Examples, on_batch: OnBatch = None) -> Outputs: ...


class Evaluation:
    """A task's dev sets, by the suffix of their scores' names. They are tokenized only once."""

    def __init__(self, task: "Task", dev: Mapping[str, Any], predictor: Callable[..., Any]) -> None:
        self._task, self.predictor, self.records = task, predictor, dev
        self.inputs = {suffix: task.encode(records) for suffix, records in dev.items()}
        self.answers: dict[str, Any] = {}

    def __call__(self, is_last: bool = False) -> dict[str, float]:
        task, scores = self._task, dict[str, float]()
        runtime = functools.partial(self.predictor, title="Evaluating" if is_last else None)
        for suffix, records in self.records.items():
            inputs = self.inputs[suffix]
            self.answers[suffix] = task.predict(inputs, runtime)
            own = task.score(records, self.answers[suffix])
            own |= task.baselines(records, inputs) if is_last else {}
            scores |= {name + suffix: value for name, value in own.items()}
        return scores
