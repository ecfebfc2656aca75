"""Scores as SemEval-2010's and TACRED's scorers give them. A wrong direction is a mistake."""

import collections
from collections.abc import Sequence

from official_bert.report.content import Counts
from official_bert.tasks.relations.data import split_direction

Labels = Sequence[str | None]  # None is a pair that has no answer


def count_by_relation(
    truths: Labels, guesses: Labels, no_relation: str | None
) -> dict[str, Counts]:
    """Both directions of a relation count together."""
    correct, guessed, true = (collections.Counter[str]() for _ in range(3))
    for truth, guess in zip(truths, guesses, strict=True):
        right = truth if truth == guess else None
        for counter, label in ((correct, right), (guessed, guess), (true, truth)):
            if label is not None and label != no_relation:
                counter[split_direction(label)[0]] += 1
    return {
        name: Counts(correct[name], guessed[name], true[name]) for name in sorted(true | guessed)
    }


def score(truths: Labels, guesses: Labels, no_relation: str | None) -> dict[str, float]:
    """`eval_f1` is the mean over the relations among the truths. The others pool all relations."""
    counts = count_by_relation(truths, guesses, no_relation).values()
    total = Counts(*map(sum, zip((0, 0, 0), *counts, strict=True)))
    present = [each.f1 for each in counts if each.true]
    right = sum(truth == guess for truth, guess in zip(truths, guesses, strict=True))
    return {
        "eval_accuracy": right / max(len(truths), 1),
        "eval_f1": sum(present) / max(len(present), 1),
        "eval_micro_f1": total.f1,
        "eval_precision": total.precision,
        "eval_recall": total.recall,
    }
