"""Adds the per-class scores and the mistakes of a classifier or regressor to a report."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from official_bert.report.content import MAX_MISTAKES, ClassScores, Confusion, Mistake, Report
from official_bert.scoring.problems import MultiLabel, Problem, SingleLabel


def with_predictions(
    report: Report,
    problem: Problem,
    logits: np.ndarray,
    truth: np.ndarray,
    texts: Sequence[tuple[str, str | None]],
    where: Callable[[int], str],
) -> Report:
    guesses, confidences = problem.decide(logits), problem.confidences(logits)
    if isinstance(problem, SingleLabel):
        confusion = Confusion.from_ids(problem.labels, truth, guesses)
        report = dataclasses.replace(report, classes=confusion.class_scores(), confusion=confusion)
    elif isinstance(problem, MultiLabel):
        counts = (one.sum(axis=0) for one in (guesses & (truth > 0), guesses, truth))
        classes = [
            ClassScores.from_counts(*row) for row in zip(problem.labels, *counts, strict=True)
        ]
        report = dataclasses.replace(report, classes=classes)
    if confidences is None:
        badness = np.abs(guesses - truth)
    else:
        badness = confidences * (guesses != truth).reshape(len(truth), -1).any(axis=1)
    mistakes = [
        Mistake(
            text="\n\n".join(filter(None, texts[index])),
            expected=problem.name(truth[index]) or "(none)",
            predicted=problem.name(guesses[index]) or "(none)",
            confidence=None if confidences is None else float(confidences[index]),
            where=where(index),
        )
        for index in np.argsort(-badness, kind="stable")[:MAX_MISTAKES].tolist()
        if badness[index] > 0
    ]
    return dataclasses.replace(report, mistakes=mistakes)
