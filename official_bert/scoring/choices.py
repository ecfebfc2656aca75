"""Multiple-choice logits to answers and scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special


def answer(choices: Sequence[str], logits: np.ndarray) -> dict[str, Any]:
    """`logits` may go on past the last choice."""
    probabilities = scipy.special.softmax(logits[: len(choices)])
    best = int(probabilities.argmax())
    return {"label": best, "choice": choices[best], "probabilities": probabilities.tolist()}


def score(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    log_probabilities = scipy.special.log_softmax(logits.astype(np.float64), axis=1)
    return {
        "eval_accuracy": float((logits.argmax(axis=1) == labels).mean()),
        "eval_loss": -float(log_probabilities[np.arange(len(labels)), labels].mean()),
    }
