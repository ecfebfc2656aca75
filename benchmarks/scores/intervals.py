"""How often the 95% intervals hold the true score, on 200 made-up dev sets of each size."""

import functools

import numpy as np

from official_bert.tasks.classification.metrics import SingleLabel
from official_bert.training.intervals import intervals

PROBLEM = SingleLabel("abcd")
NAMES = ("eval_accuracy", "eval_macro_f1", "eval_mcc", "eval_loss")


def score(logits: np.ndarray, truth: np.ndarray, some: np.ndarray) -> dict[str, float]:
    return PROBLEM.scores(logits[some], truth[some], 8)


def main() -> None:
    draw = np.random.default_rng(0)
    truth = draw.choice(4, 1_000_000, p=[0.5, 0.25, 0.15, 0.1])
    logits = draw.normal(size=(len(truth), 4)) * 2 + 4 * np.eye(4)[truth]
    true = PROBLEM.scores(logits, truth, 8)
    for size in (50, 500):
        held = []
        for rows in draw.choice(len(truth), (200, size)):
            scorer = functools.partial(score, logits[rows], truth[rows])
            found = intervals(scorer(np.arange(size)), range(size), scorer, 2000)
            held.append([found[name][0] <= true[name] <= found[name][1] for name in NAMES])
        print(size, dict(zip(NAMES, np.mean(held, axis=0).tolist(), strict=True)))


if __name__ == "__main__":
    main()
