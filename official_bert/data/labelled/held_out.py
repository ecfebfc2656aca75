"""Sets part of the training rows aside as a dev set, and saves them as a table."""

import json

import numpy as np

from official_bert import text_files
from official_bert.data.labelled.rows import Rows
from official_bert.errors import BertError
from official_bert.scoring.problems import MultiLabel, Problem, Score

HELD_OUT_FILE = "held_out.jsonl"

_SEED = 0  # not --seed, so that runs on one file can be compared


def _strata(targets: np.ndarray) -> np.ndarray:
    """A text of several labels goes with its rarest."""
    if targets.ndim == 1:
        return targets
    rarest_first = np.argsort(targets.sum(axis=0), kind="stable")
    return np.where(targets.any(axis=1), targets[:, rarest_first].argmax(axis=1), -1)


def hold_out(rows: Rows, proportion: float) -> tuple[Rows, Rows]:
    """The training and dev rows. Each class is in dev in proportion, and in training at least once.

    Rows are shuffled, sorted by class or score, and taken at even steps.
    """
    assert rows.labels is not None
    strata = _strata(rows.labels)
    order = np.random.default_rng(_SEED).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    if strata.dtype.kind != "f":
        _, classes, sizes = np.unique(strata, return_inverse=True, return_counts=True)
        order = order[sizes[classes[order]] > 1]
    count = min(max(1, round(len(strata) * proportion)), len(order) // 2)
    if not count:
        raise BertError(f"{rows.path} has too few rows to hold any out. Give --eval_file.")
    # Steps are at least 2, so no two neighbours are taken and no class is taken whole.
    chosen = np.zeros(len(strata), bool)
    chosen[order[(2 * np.arange(count) + 1) * len(order) // (2 * count)]] = True
    return rows.take(np.flatnonzero(~chosen)), rows.take(np.flatnonzero(chosen))


def write_held_out(path: str, rows: Rows, problem: Problem) -> None:
    """A table like any other, with the columns `line`, `text`, perhaps `text_b`, and `label`."""
    assert rows.labels is not None

    def label(target: np.ndarray) -> object:
        if isinstance(problem, MultiLabel):
            return problem.names(target)
        return float(target) if isinstance(problem, Score) else problem.name(target)

    objects = (
        {"line": int(line), "text": a, **({} if b is None else {"text_b": b}), "label": label(y)}
        for line, (a, b), y in zip(rows.lines, rows.texts, rows.labels, strict=True)
    )
    text_files.write_lines(path, (json.dumps(one, ensure_ascii=False) for one in objects))
