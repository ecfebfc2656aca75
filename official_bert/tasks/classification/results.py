"""A classifier's `predictions.csv` and `test_results.tsv`, and what its dev predictions show."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from official_bert.errors import log
from official_bert.io import files
from official_bert.io.frames import unused_name
from official_bert.io.tables import Row
from official_bert.io.tables.writing import writing_csv
from official_bert.report.content import MAX_MISTAKES, ClassScores, Confusion, Mistake, Report
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score, SingleLabel

Chunks = Iterable[tuple[list[Row], np.ndarray]]  # rows, and their logits


def result_lines(outputs: np.ndarray) -> Iterator[str]:
    """Of the 2018 `test_results.tsv`: probabilities in label order, or a regressor's one score."""
    return ("\t".join(map(str, row)) for row in outputs)


def write_predictions(path: str, chunks: Chunks, columns: list[str], problem: Problem) -> None:
    """The user's rows with `prediction` and `confidence`, and `test_results.tsv` beside them."""
    added = ["prediction"] if isinstance(problem, Score) else ["prediction", "confidence"]
    results_path = os.path.join(os.path.dirname(path), "test_results.tsv")
    with writing_csv(path) as write_row, files.writing(results_path) as results:
        write_row([*columns, *(unused_name(name, columns) for name in added)])
        for rows, logits in chunks:
            results.write("".join(f"{line}\n" for line in result_lines(problem.outputs(logits))))
            answers = [[problem.name(target) for target in problem.decide(logits)]]
            if (confidences := problem.confidences(logits)) is not None:
                answers.append([f"{value:.4f}" for value in confidences])
            for row, *answer in zip(rows, *answers, strict=True):
                write_row([*row.cells, *answer])
    log.info(f"Wrote {results_path}")


def warn_of_one_answer(problem: Problem, rows: Rows, logits: np.ndarray, can_weigh: bool) -> None:
    guesses, truth = problem.decide(logits), np.asarray(rows.labels)
    if (guesses == guesses[0]).all() and (truth != truth[0]).any() and problem.labels:
        name = problem.name(guesses[0])
        log.warning(
            f"Every dev prediction is {f'the class {name!r}' if name else 'no label'}. Try more "
            "epochs or another learning rate."
            + (" If labels are rare, add --class_weights." if can_weigh else "")
        )


def with_predictions(report: Report, problem: Problem, rows: Rows, logits: np.ndarray) -> Report:
    truth: Any = rows.labels
    guesses, confidences = problem.decide(logits), problem.confidences(logits)
    if isinstance(problem, SingleLabel):
        confusion = Confusion.from_ids(problem.labels, truth, guesses)
        report = dataclasses.replace(report, classes=confusion.class_scores(), confusion=confusion)
    elif isinstance(problem, MultiLabel):
        counts = (one.sum(axis=0) for one in (guesses & (truth > 0), guesses, truth))
        classes = list(map(ClassScores.from_counts, problem.labels, *counts))
        report = dataclasses.replace(report, classes=classes)
    if confidences is None:
        badness = np.abs(guesses - truth)
    else:
        badness = confidences * (guesses != truth).reshape(len(truth), -1).any(axis=1)
    mistakes = [
        Mistake(
            text="\n\n".join(filter(None, rows.texts[index])),
            expected=problem.name(truth[index]) or "(none)",
            predicted=problem.name(guesses[index]) or "(none)",
            confidence=None if confidences is None else float(confidences[index]),
            where=f"{rows.unit} {rows.lines[index]}",
        )
        for index in np.argsort(-badness, kind="stable")[:MAX_MISTAKES].tolist()
        if badness[index] > 0
    ]
    return dataclasses.replace(report, mistakes=mistakes)
