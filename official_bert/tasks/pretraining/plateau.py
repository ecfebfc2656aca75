"""The plateau where a model knows how often each piece occurs, and ignores context."""

import dataclasses

import numpy as np
from scipy.special import entr

from official_bert.corpus.objectives import Masking

_NEAR = 0.95  # of the plateau's loss
_LEAST_COUNT = 5  # of the mean piece. Fewer make the entropy come out far too low.


@dataclasses.dataclass(frozen=True)
class Plateau:
    entropy: float  # of the pieces' frequencies, in nats
    loss: float  # lower, because a piece that is left visible can be copied
    is_reliable: bool

    @classmethod
    def of(cls, counts: np.ndarray, masking: Masking | None) -> "Plateau":
        """From each piece's count. The loss is the entropy of a piece given what is shown of it."""
        share, size = counts / max(counts.sum(), 1), len(counts)
        entropy = loss = entr(share).sum()
        if masking:
            kept = max(0, 1 - masking.mask_share - masking.random_share)
            swapped = masking.random_share / size  # for one given piece
            joint = entr(share * (kept + swapped)) + (size - 1) * entr(share * swapped)
            loss = masking.mask_share * entropy + (joint - entr(share * kept + swapped)).sum()
        return cls(entropy, loss, counts.sum() >= _LEAST_COUNT * np.count_nonzero(counts))

    def holds(self, loss: float) -> bool:
        """Whether a model with this loss is still on it."""
        return self.is_reliable and loss > _NEAR * self.loss
