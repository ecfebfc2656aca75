"""Labels a table of any length, a chunk of rows at a time."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from official_bert.batching.windows import TextPair
from official_bert.io import files
from official_bert.io.tables import Row
from official_bert.io.tables.cells import name_key
from official_bert.io.tables.writing import writing_csv
from official_bert.report.content import MAX_MISTAKES, ClassScores, Confusion, Mistake, Report
from official_bert.tasks.classification.columns import TextTable
from official_bert.tasks.classification.glue import result_lines
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score, SingleLabel

_ROWS_PER_CHUNK = 2048
_CHARACTERS_PER_CHUNK = 1 << 20

Chunk = tuple[list[Row], np.ndarray]  # rows, and their logits


def predicted_chunks(
    source: TextTable, logits_of: Callable[[Sequence[TextPair]], np.ndarray]
) -> Iterator[Chunk]:
    rows: list[Row] = []
    size = 0
    for row in source.table:
        rows.append(row)
        size += sum(map(len, row.cells))
        if len(rows) == _ROWS_PER_CHUNK or size >= _CHARACTERS_PER_CHUNK:
            yield rows, logits_of([source.text_pair(row) for row in rows])
            rows, size = [], 0
    if rows:
        yield rows, logits_of([source.text_pair(row) for row in rows])


def _unused_name(name: str, columns: Sequence[str]) -> str:
    taken = set(map(name_key, columns))
    names = [name, *(f"{name}_{number}" for number in range(2, len(columns) + 2))]
    return next(name for name in names if name_key(name) not in taken)


def write_predictions(
    table_path: str, results_path: str, source: TextTable, problem: Problem, chunks: Iterator[Chunk]
) -> None:
    """The user's rows with `prediction` and `confidence`, and the 2018 `test_results.tsv`."""
    columns = source.table.columns
    added = ["prediction"] if isinstance(problem, Score) else ["prediction", "confidence"]
    with writing_csv(table_path) as write_row, files.writing(results_path) as results:
        write_row([*columns, *(_unused_name(name, columns) for name in added)])
        for rows, logits in chunks:
            results.write("".join(f"{line}\n" for line in result_lines(problem.outputs(logits))))
            answers = [[problem.name(target) for target in problem.decide(logits)]]
            if (confidences := problem.confidences(logits)) is not None:
                answers.append([f"{value:.4f}" for value in confidences])
            for row, *answer in zip(rows, *answers, strict=True):
                write_row([*row.cells, *answer])


# MERGED Adds the per-class scores and the mistakes of a classifier or regressor to a report.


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
