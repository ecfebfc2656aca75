"""Precision, recall and F1 of one class or kind of entity."""

from typing import NamedTuple


class Counts(NamedTuple):
    correct: int
    guessed: int
    true: int

    @property
    def precision(self) -> float:
        return self.correct / max(self.guessed, 1)

    @property
    def recall(self) -> float:
        return self.correct / max(self.true, 1)

    @property
    def f1(self) -> float:
        return 2 * self.correct / max(self.guessed + self.true, 1)
