"""Task distillation's data: the teacher's names for the labels, and the texts that have none."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.optimize

from official_bert.checkpoints.metadata import TEXT_TASKS, Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError, log, require
from official_bert.io import files, sources
from official_bert.io.tables.table import Table, listed
from official_bert.tasks.classification.columns import ColumnNames, TextTable, open_text_table
from official_bert.tasks.classification.data import Rows, UnparsedRows
from official_bert.tasks.classification.label_cells import label_key, split_labels
from official_bert.tasks.classification.labels import label_order, stored_problem, with_problem
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score
from official_bert.tasks.classification.settings import LabelledTextSettings

_LEAST_ROWS_TO_JUDGE = 30
_SUSPICIOUS_GAIN = 0.25
_MOST_HELD_OUT = 2000


def with_labels(teacher: ModelSource, name: str, new_names: str | None) -> ModelSource:
    """The teacher with its task and labels filled in. `new_names` is `--teacher_labels`."""
    task = teacher.metadata.task
    if task not in (None, *TEXT_TASKS) or not teacher.classifier_outputs:
        kind = f"a model for {task.replace('_', ' ')}" if task else "an encoder with no head"
        raise BertError(
            f"{name} is {kind}, but on a task the teacher must be a classifier or a regressor.\n"
            "Fine-tune it with run_classifier.py, or distil its encoder on records: --input_file."
        )
    problem = stored_problem(teacher)
    if new_names:
        names = [label.strip() for label in new_names.split(",")]
        if not len(set(map(label_key, filter(None, names)))) == len(names) == len(problem.labels):
            raise BertError(
                f"{name} has {len(problem.labels)} labels. --teacher_labels must give each a "
                "name of its own, separated by commas."
            )
        problem = renamed(problem, names)
    return dataclasses.replace(teacher, metadata=with_problem(teacher.metadata, problem))


def renamed(problem: Problem, labels: list[str]) -> Problem:
    return dataclasses.replace(problem, labels=labels)  # type: ignore[type-var]


def check_fit(teacher: Problem, wanted: Problem) -> None:
    if type(teacher) is not type(wanted) or teacher.size != wanted.size:
        raise BertError(
            f"The teacher is for another task. {teacher.describe()}\n"
            f"This run needs a teacher for: {wanted.describe()}"
        )
    if label_order(wanted.labels, teacher.labels) is None:
        pairs = [f"{a} as {b}" for a, b in zip(teacher.labels, wanted.labels, strict=True)]
        log.info(
            f"Reading the teacher's labels by position: {', '.join(pairs[:12])}. "
            "For another order, give --teacher_labels."
        )


def warn_of_another_order(labels: Sequence[str], guesses: np.ndarray, truth: np.ndarray) -> None:
    """For [N] class ids: a teacher whose outputs are misnamed would teach the wrong answers."""
    if len(truth) < _LEAST_ROWS_TO_JUDGE * len(labels):
        return
    counts = np.zeros((len(labels), len(labels)))
    np.add.at(counts, (guesses, truth), 1 / len(truth))
    outputs, better = scipy.optimize.linear_sum_assignment(counts, maximize=True)
    now, possible = np.trace(counts), counts[outputs, better].sum()
    if possible > now + _SUSPICIOUS_GAIN:
        log.warning(
            f"The teacher agrees with {now:.0%} of the training labels, but would with "
            f"{possible:.0%} under --teacher_labels={','.join(labels[i] for i in better)}."
        )


def as_in_table(problem: Problem, rows: UnparsedRows) -> Problem:
    """A table may use the teacher's labels, or number them."""
    split = split_labels if isinstance(problem, MultiLabel) else lambda cell: [cell]
    cells = dict.fromkeys(() if isinstance(problem, Score) else rows.cells)
    used = {label_key(name): name for cell in cells for name in split(cell) if name.strip()}
    if not used or used.keys() & map(label_key, problem.labels):
        return problem
    if used.keys() <= set(numbers := [str(index) for index in range(problem.size)]):
        return renamed(problem, numbers)
    raise BertError(
        f"{rows.source.table.path} has the labels {listed([*used.values()])}, but the teacher "
        f"has {listed(problem.labels)}.\nGive --teacher_labels: the table's name for each of "
        "the teacher's, in that order."
    )


def read_unlabelled(
    settings: LabelledTextSettings, model: Metadata, same_columns: bool = False
) -> list[Rows]:
    """Empty texts are left out, and a column of labels is ignored. Pairs need a table.

    `same_columns` refuses a table whose header lacks the model's columns, rather than guess.
    """
    given = ColumnNames(settings.text_column, settings.text_b_column)
    recorded, pair = ColumnNames(model.text_column, model.text_b_column), model.text_pair
    named, options, parts = (
        settings.given("unlabeled_file"),
        (settings.encoding, settings.delimiter),
        [],
    )
    for source in files.expand(named) if isinstance(named, str) else [named]:
        if pair or sources.has_columns(source, *options):
            if same_columns:
                _require_columns(sources.open_source(source, recorded.each(), *options), recorded)
            table = open_text_table(source, given, recorded, pair, False, *options)
        else:
            table = TextTable(sources.lines_as_table(str(source), settings.encoding), [0], [])
        rows = [row for row in table.table if table.text_pair(row)[0].strip()]
        path, pair = table.table.path, len(table.texts) == 2
        require(rows, f"{path} has no texts. Check the path.")
        sources.log_read(table.table, {"texts without labels": len(rows)}, {"text": table.texts})
        lines = np.array([row.line for row in rows])
        parts.append(Rows(path, [*map(table.text_pair, rows)], None, lines))
    return parts


def _require_columns(table: Table, names: ColumnNames) -> None:
    """A lone column called `text`, as a list of strings has, stands for any single text."""
    missing = [name for name in names.each() if table.find(name) is None]
    is_plain = len(table.columns) == 1 and (table.columns == ["text"] or not table.has_header)
    require(
        not missing or (is_plain and not names.text_b),
        f"{table.path} has no column {listed(missing)}, where the training texts are. "
        f"{table.describe_columns()} Give the texts of --unlabeled_file the same header.",
    )


def hold_out(parts: list[Rows], fraction: float) -> tuple[list[Rows], Rows]:
    """Takes texts at even steps through the longest file."""
    *others, rows = sorted(parts, key=lambda part: len(part.texts))
    total = len(rows.texts)
    require(total > 1, f"{rows.path} has too few texts to hold any out. Give --eval_file.")
    count = min(max(1, int(total * fraction)), _MOST_HELD_OUT)
    chosen = np.arange(count) * total // count
    log.info(f"No labels to score: {count:,} texts are held out, to compare the two models on.")
    return [*others, rows.take(np.delete(np.arange(total), chosen))], rows.take(chosen)
