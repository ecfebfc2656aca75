"""What a run has seen so far: its losses and evaluations. It is saved with the resume state."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass
class History:
    losses: dict[int, float] = dataclasses.field(default_factory=dict)  # by step, smoothed
    evaluations: dict[int, dict[str, float]] = dataclasses.field(default_factory=dict)  # by step

    def to_json(self) -> dict[str, Any]:
        return {name: list(by_step.items()) for name, by_step in vars(self).items()}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "History":
        return cls(**{name: dict(pairs) for name, pairs in content.items()})

    def best_step(self, metric: str) -> int | None:
        """The first step with the best score. For a loss, that is the lowest."""
        sign = -1 if "loss" in metric else 1
        scores = {
            step: sign * scores[metric]
            for step, scores in self.evaluations.items()
            if math.isfinite(scores.get(metric, math.nan))
        }
        return max(scores, key=scores.__getitem__, default=None)

    def evaluations_since_best(self, metric: str) -> int:
        best = self.best_step(metric)
        return 0 if best is None else sum(step > best for step in self.evaluations)
