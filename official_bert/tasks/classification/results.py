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
from official_bert.report.content import (
    MAX_MISTAKES,
    ClassScores,
    Confusion,
    Coverage,
    Mistake,
    Report,
)
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.metrics import (
    MultiLabel,
    Problem,
    Score,
    SingleLabel,
    calibration_error,
)

PAIR_SEPARATOR = "\n\n"  # between the two texts of a mistake

Chunks = Iterable[tuple[list[Row], np.ndarray]]  # rows, and their logits


def result_lines(outputs: np.ndarray) -> Iterator[str]:
    """Of the 2018 `test_results.tsv`: probabilities in label order, or a regressor's one score."""
    return ("\t".join(map(str, row)) for row in outputs)


def write_predictions(
    path: str, chunks: Chunks, columns: list[str], problem: Problem, threshold: float | None = None
) -> None:
    """The user's rows with `prediction` and `confidence`, and `test_results.tsv` beside them.

    A prediction with a confidence below `threshold` is left empty.
    """
    added = ["prediction"] if isinstance(problem, Score) else ["prediction", "confidence"]
    results_path = os.path.join(os.path.dirname(path), "test_results.tsv")
    with writing_csv(path) as write_row, files.writing(results_path) as results:
        write_row([*columns, *(unused_name(name, columns) for name in added)])
        for rows, logits in chunks:
            results.write("".join(f"{line}\n" for line in result_lines(problem.outputs(logits))))
            answers = [[problem.name(target) for target in problem.decide(logits)]]
            if (confidences := problem.confidences(logits)) is not None:
                for index in np.flatnonzero(confidences < (threshold or 0)):
                    answers[0][index] = ""
                answers.append([f"{value:.4f}" for value in confidences])
            for row, *answer in zip(rows, *answers, strict=True):
                write_row([*row.cells, *answer])
    log.info(f"Wrote {results_path}")


def warn_of_one_answer(problem: Problem, rows: Rows, logits: np.ndarray, can_weigh: bool) -> None:
    truth, first = np.asarray(rows.labels), problem.decide(logits[:1])
    always_first = problem.is_right(logits, np.broadcast_to(first, truth.shape)).all()
    if problem.labels and always_first and np.ptp(truth, axis=0).any():
        name = problem.name(first[0])
        log.warning(
            f"Every dev prediction is {f'the class {name!r}' if name else 'no label'}. Try more "
            "epochs or another learning rate."
            + (" If labels are rare, add --class_weights." if can_weigh else "")
        )


def with_predictions(
    report: Report, problem: Problem, rows: Rows, logits: np.ndarray, threshold: float | None = None
) -> Report:
    """`threshold` is the confidence below which the model abstains."""
    truth: Any = rows.labels
    confidences, is_right = problem.confidences(logits), problem.is_right(logits, truth)
    if isinstance(problem, SingleLabel | MultiLabel):
        classes = list(map(ClassScores.from_counts, problem.labels, *problem.counts(logits, truth)))
        report = dataclasses.replace(report, classes=classes)
    if isinstance(problem, SingleLabel) and confidences is not None:
        error = calibration_error(confidences, is_right)
        coverage = Coverage(confidences, is_right, error, threshold)
        confusion = Confusion.from_ids(problem.labels, truth, problem.decide(logits))
        report = dataclasses.replace(report, confusion=confusion, coverage=coverage)
    badness = np.abs(logits[:, 0] - truth) if confidences is None else confidences * ~is_right
    worst = np.argsort(-badness, kind="stable")[:MAX_MISTAKES]
    mistakes = [
        Mistake(
            text=PAIR_SEPARATOR.join(filter(None, rows.texts[index])),
            expected=problem.name(truth[index]) or "(none)",
            predicted=problem.name(guess) or "(none)",
            confidence=None if confidences is None else float(confidences[index]),
            where=f"{rows.unit} {rows.lines[index]}",
            record=(rows.texts[index], logits[index], truth[index]),
        )
        for index, guess in zip(worst.tolist(), problem.decide(logits[worst]), strict=True)
        if badness[index] > 0
    ]
    return dataclasses.replace(report, mistakes=mistakes)
