"""Finds what a training table asks for: one class, several labels or a score, and which labels."""

import collections
import logging
import re
from collections.abc import Mapping

import numpy as np

from official_bert.data.labelled.label_cells import (
    label_key,
    label_name,
    placeholder_among,
    split_labels,
)
from official_bert.data.labelled.reading import UnparsedRows
from official_bert.data.tables import as_list, numbers
from official_bert.data.tables.cells import name_key
from official_bert.data.tables.table import listed
from official_bert.errors import BertError
from official_bert.scoring.problems import MultiLabel, Problem, Score, SingleLabel

log = logging.getLogger(__name__)

MAX_LABELS = 10_000

SINGLE_LABEL, MULTI_LABEL, REGRESSION = "single_label", "multi_label", "regression"
_FEW_VALUES = 20
_CLASS_COLUMN = re.compile("label|class|categor|intent|topic")
_SCORE_COLUMN = re.compile("score|rating|price")
_TWO_IDS = re.compile(r"(0|[1-9]\d*),(0|[1-9]\d*)")


def _unclear(rows: UnparsedRows, cell: str, doubt: str, *types: str) -> BertError:
    choices = " or ".join(f"--problem_type={name}" for name in types)
    where = rows.where(rows.cells.index(cell))
    return BertError(f"{where}: the label {cell[:40]!r} could be {doubt}. Give {choices}.")


def _type_of_numbers(rows: UnparsedRows, values: Mapping[str, float]) -> str:
    commas = [cell for cell in values if "," in cell]
    pairs = [_TWO_IDS.fullmatch(cell.strip()) for cell in commas]
    if commas and len(commas) < len(values) and all(pair and pair[1] != pair[2] for pair in pairs):
        alone = {cell.strip() for cell in values}
        all_alone = all(set(pair.groups()) <= alone for pair in pairs if pair)
        if all_alone or rows.source.table.delimiter != ";":
            raise _unclear(rows, commas[0], "a number or two labels", REGRESSION, MULTI_LABEL)
    if not all(value.is_integer() for value in values.values()):
        return REGRESSION
    column = name_key(rows.source.names.label or "")
    distinct = len(set(values.values()))
    if distinct <= _FEW_VALUES:
        return REGRESSION if any("," in label_name(cell) for cell in commas) else SINGLE_LABEL
    if _SCORE_COLUMN.search(column):
        return REGRESSION
    if _CLASS_COLUMN.search(column) and max(values.values()) < 2 * distinct < len(rows.cells):
        return SINGLE_LABEL
    doubt = f"a score or one of {distinct:,} classes"
    raise _unclear(rows, next(iter(values)), doubt, REGRESSION, SINGLE_LABEL)


def _type_of_names(rows: UnparsedRows, cells: list[str]) -> str:
    parts = {cell: [*map(label_key, split_labels(cell))] for cell in cells}
    alone = {names[0] for names in parts.values() if len(names) == 1}
    joined = {cell: names for cell, names in parts.items() if len(names) > 1}
    if any(alone.intersection(names) for names in joined.values()):
        return MULTI_LABEL
    uses = collections.Counter(name for names in {*map(tuple, joined.values())} for name in names)
    for cell, names in joined.items():
        if max(uses[name] for name in names) > 1:
            raise _unclear(rows, cell, "one label or several", SINGLE_LABEL, MULTI_LABEL)
    return SINGLE_LABEL


def _problem_type(rows: UnparsedRows) -> str:
    counts = collections.Counter(cell for cell in rows.cells if cell.strip())
    if any(as_list(cell) is not None for cell in counts):
        return MULTI_LABEL
    if len(counts) > 2 * _FEW_VALUES and len(counts) > 0.9 * len(rows.cells):
        numeric = sum(bool(numbers.readings(cell)) for cell in counts)
        if numeric < len(counts) / 2 and not any(
            "," in cell and " " not in cell for cell in counts
        ):
            raise BertError(
                f"{rows.source.table.path}: nearly every row has a label of its own, such as "
                f"{rows.cells[0][:40]!r}. Check --label_column, or give --problem_type."
            )
    values = {c: min(found.values(), key=abs) for c in counts if (found := numbers.readings(c))}
    others = [cell for cell in counts if cell not in values]
    if values and not others:
        return _type_of_numbers(rows, values)
    # Scores with a few cells such as "n/a" among them. Reading them names the first.
    fractions = sum(not value.is_integer() for value in values.values())
    if fractions > len(others) and not any(len(split_labels(cell)) > 1 for cell in others):
        return REGRESSION
    return _type_of_names(rows, list(counts))


def _labels(rows: UnparsedRows, several: bool) -> list[str]:
    """Sorted, each in its most common spelling."""
    if len(rows.source.labels) > 1:
        return rows.source.names_of(rows.source.labels)
    spellings: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    first_cells: dict[str, str] = {}
    for cell, count in collections.Counter(rows.cells).items():
        for name in filter(None, split_labels(cell) if several else [label_name(cell)]):
            spellings[label_key(name)][name] += count
            first_cells.setdefault(label_key(name), cell)

    def first_use(key: str) -> str:
        where = rows.where(rows.cells.index(first_cells[key]))
        return f"{where}: the label {next(iter(spellings[key]))[:40]!r}"

    if placeholder := placeholder_among(spellings):
        raise BertError(f"{first_use(placeholder)} marks a gap. Fill it in, or remove the row.")
    if lone := [key for key, names in spellings.items() if names.total() == 1]:
        more = f", and so are {len(lone) - 1:,} more" if lone[1:] else ""
        log.warning(f"{first_use(lone[0])} is used only once{more}. Check its spelling.")
    path = rows.source.table.path
    if merged := next((list(names) for names in spellings.values() if len(names) > 1), None):
        log.info(f"{path}: {listed(merged)} are read as one label.")
    if len(spellings) > MAX_LABELS:
        raise BertError(
            f"{path} has {len(spellings):,} labels, over the limit of {MAX_LABELS:,}. "
            "Check --label_column."
        )
    numeric = all(re.fullmatch(r"-?\d{1,15}(\.\d+)?", key) for key in spellings)
    keys = sorted(spellings, key=float) if numeric else sorted(spellings)
    return [spellings[key].most_common(1)[0][0] for key in keys]


def discover_problem(rows: UnparsedRows, problem_type: str, stored: list[str] | None) -> Problem:
    """`problem_type` may be "auto". Labels that are those of a `stored` head keep its order."""
    path = rows.source.table.path
    if len(rows.source.labels) > 1 and problem_type not in ("auto", MULTI_LABEL):
        raise BertError(
            f"{path}: several label columns make a multi-label problem. "
            "Give one --label_column, or drop --problem_type."
        )
    if problem_type == "auto":
        problem_type = _problem_type(rows)
    if problem_type == REGRESSION:
        scores = rows.targets(Score()).astype(np.float64)
        if not np.ptp(scores):
            raise BertError(f"{path}: every score is {scores[0]:g}. Check --label_column.")
        return Score(float(scores.mean()), float(scores.std()))
    labels = _labels(rows, several=problem_type == MULTI_LABEL)
    if len(labels) < (1 if problem_type == MULTI_LABEL else 2):
        found = f"only the label {labels[0][:40]!r}" if labels else "no labels"
        raise BertError(f"{path} has {found}, so there is nothing to learn. Check --label_column.")
    if stored and sorted(map(label_key, stored)) == sorted(map(label_key, labels)):
        ours = {label_key(label): label for label in labels}
        labels = [ours[label_key(label)] for label in stored]
    return MultiLabel(labels) if problem_type == MULTI_LABEL else SingleLabel(labels)
