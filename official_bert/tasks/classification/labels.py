"""Which problem, labels and class weights a training table or a stored head has."""

import collections
import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.checkpoints import metadata
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError, log, require
from official_bert.io.tables import as_list, numbers
from official_bert.io.tables.cells import name_key
from official_bert.io.tables.table import listed
from official_bert.tasks.classification import label_cells
from official_bert.tasks.classification.data import UnparsedRows
from official_bert.tasks.classification.label_cells import label_key, label_name, split_labels
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score, SingleLabel

MAX_LABELS = 10_000

SINGLE_LABEL, MULTI_LABEL, REGRESSION = "single_label", "multi_label", "regression"
_FEW_VALUES = 20
_CLASS_COLUMN = re.compile("label|class|categor|intent|topic")
_SCORE_COLUMN = re.compile("score|rating|price")
_TWO_IDS = re.compile(r"(0|[1-9]\d*),(0|[1-9]\d*)")
_MAX_WEIGHT = 1e6
_ENTRY = re.compile(r"(.+?)=([^,=]*)(?:,|$)")  # a label may hold commas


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
    if rows.keys[1:] and all(len(as_list(cell) or []) == 1 for cell in counts):
        return SINGLE_LABEL
    if any(as_list(cell) is not None for cell in counts):
        return MULTI_LABEL
    if len(counts) > 2 * _FEW_VALUES and len(counts) > 0.9 * len(rows.cells):
        numeric = sum(bool(numbers.readings(cell)) for cell in counts)
        has_lists = any("," in cell and " " not in cell for cell in counts)
        if numeric < len(counts) / 2 and not has_lists:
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
    if 0 < len(rows.keys) <= MAX_LABELS:
        return list(rows.keys)
    spellings: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    first_cells: dict[str, str] = {}
    for cell, count in collections.Counter(rows.cells).items():
        for name in filter(
            None, split_labels(cell) if several or rows.keys else [label_name(cell)]
        ):
            spellings[label_key(name)][name] += count
            first_cells.setdefault(label_key(name), cell)

    def first_use(key: str) -> str:
        where = rows.where(rows.cells.index(first_cells[key]))
        return f"{where}: the label {next(iter(spellings[key]))[:40]!r}"

    if placeholder := label_cells.placeholder_among(spellings):
        remedy = "Fill it in, or leave such rows out with --skip_labels."
        raise BertError(f"{first_use(placeholder)} marks a gap. {remedy}")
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


def _warn_of_no_label(rows: UnparsedRows) -> None:
    keys = {cell: label_key(cell) for cell in set(rows.cells)}
    column = [keys[cell] for cell in rows.cells]
    if mark := label_cells.no_label_among(counts := collections.Counter(column)):
        log.warning(
            f"{rows.where(column.index(mark))}: the label {mark!r}, in {counts[mark]:,} row(s), "
            f'often means "no label". If so, leave them out with --skip_labels={mark}'
        )


def label_order(names: Sequence[str], among: Sequence[str]) -> list[int] | None:
    """Where each name stands in the other list, if both hold the same labels."""
    keys, others = [*map(label_key, names)], {label_key(n): i for i, n in enumerate(among)}
    is_same = len(names) == len(among) and sorted(keys) == sorted(others)
    return [others[key] for key in keys] if is_same else None


def discover_problem(rows: UnparsedRows, problem_type: str, stored: list[str] | None) -> Problem:
    """`problem_type` may be "auto". Labels that are those of a `stored` head keep its order."""
    path = rows.source.table.path
    if len(rows.source.labels) > 1 and problem_type not in ("auto", MULTI_LABEL):
        raise BertError(
            f"{path}: several label columns make a multi-label problem. "
            "Give one --label_column, or drop --problem_type."
        )
    _warn_of_no_label(rows)
    if problem_type == "auto":
        problem_type = _problem_type(rows)
    if problem_type == REGRESSION:
        scores = rows.targets(Score()).astype(np.float64)
        require(np.ptp(scores), f"{path}: every score is {scores[0]:g}. Check --label_column.")
        return Score(float(scores.mean()), float(scores.std()))
    labels = _labels(rows, several=problem_type == MULTI_LABEL)
    if len(labels) < (1 if problem_type == MULTI_LABEL else 2):
        found = f"only the label {labels[0][:40]!r}" if labels else "no labels"
        raise BertError(f"{path} has {found}, so there is nothing to learn. Check --label_column.")
    if order := label_order(stored or [], labels):
        labels = [labels[index] for index in order]
    return MultiLabel(labels) if problem_type == MULTI_LABEL else SingleLabel(labels)


def _balanced(problem: Problem, targets: np.ndarray) -> list[float]:
    """Every class, or each label's 1s and 0s, then weigh the same in all."""
    if isinstance(problem, MultiLabel):
        ones = targets.sum(axis=0, dtype=np.int64)
        return (np.maximum(len(targets) - ones, 1) / np.maximum(ones, 1)).tolist()
    counts = np.bincount(targets, minlength=problem.size)
    return (len(targets) / problem.size / np.maximum(counts, 1)).tolist()


def class_weights(
    setting: str | None, problem: Problem, train_set: Examples | None
) -> list[float] | None:
    """`setting` is "balanced", or such as "spam=5,ham=0.5". A label that it leaves out has 1."""
    if not setting or train_set is None:
        return None
    require(not isinstance(problem, Score), "A regression has no classes. Drop --class_weights.")
    if setting.lower() == "balanced":
        return _balanced(problem, train_set.targets["labels"])
    if _ENTRY.sub("", setting):
        raise BertError("--class_weights must be 'balanced', or a list such as spam=5,ham=0.5.")
    weights = {label_key(label): 1.0 for label in problem.labels}
    for name, number in _ENTRY.findall(setting):
        if label_key(name) not in weights:
            labels = listed(problem.labels)
            raise BertError(f"--class_weights names {name!r}, but the labels are {labels}.")
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if not 0 < weight <= _MAX_WEIGHT:
            raise BertError(
                f"--class_weights gives {name!r} the weight {number!r}. "
                f"Give a number over 0 and up to {_MAX_WEIGHT:,.0f}."
            )
        weights[label_key(name)] = weight
    return list(weights.values())


def problem_of(recorded: Metadata) -> Problem:
    """For one of `TEXT_TASKS`, with its labels filled in."""
    if recorded.task == metadata.REGRESSION:
        return Score(recorded.score_mean or 0.0, recorded.score_scale or 1.0)
    kind = MultiLabel if recorded.task == metadata.MULTI_LABEL else SingleLabel
    return kind(recorded.labels or [])


def with_problem(recorded: Metadata, problem: Problem) -> Metadata:
    recorded = recorded.updated(task=problem.task, labels=list(problem.labels) or None)
    if isinstance(problem, Score) and problem != Score():
        return recorded.updated(score_mean=problem.mean, score_scale=problem.scale)
    return recorded.updated(score_mean=None, score_scale=None)


def stored_problem(model: ModelSource) -> Problem:
    """A 2018 checkpoint records nothing, so its head decides and its classes are numbered."""
    recorded, weights, outputs = model.metadata, model.weights, model.classifier_outputs
    if not outputs or recorded.task not in (None, *metadata.TEXT_TASKS):
        raise BertError(
            f"{weights.path if weights else 'The model'} has no trained head for this task. "
            "Add --do_train, or give a model that was trained for it."
        )
    task = recorded.task or (metadata.CLASSIFICATION if outputs > 1 else metadata.REGRESSION)
    labels = recorded.labels or [str(index) for index in range(outputs)]
    return problem_of(recorded.updated(task=task, labels=labels))


def stored_metadata(model: ModelSource) -> Metadata:
    """With the task and the labels filled in."""
    return with_problem(model.metadata, stored_problem(model))


def head_labels(
    recorded: Metadata, task_name: str, labels: Sequence[str], training: bool
) -> list[str]:
    """The task's labels, in the order of the head's outputs.

    Labels match by name where they can. Otherwise they go by position, as in the 2018 release.
    """
    stored = [label.lower() for label in recorded.labels or []]
    if sorted(stored) == sorted(labels):
        labels = stored
    elif stored and recorded.task_name and not training:
        raise BertError(
            f"The model has the labels {', '.join(stored)}, but {task_name} has "
            f"{', '.join(labels)}. Use --task_name={recorded.task_name}, or add --do_train."
        )
    elif len(stored) == len(labels) and not training:
        pairs = (f"{old} as {new}" for old, new in zip(recorded.labels or [], labels, strict=True))
        log.info(f"Reading the model's labels by position: {', '.join(pairs)}.")
    if recorded.task_name not in (None, task_name) and not training:
        log.warning(f"The model was trained on {recorded.task_name}, not on {task_name}.")
    return list(labels)
