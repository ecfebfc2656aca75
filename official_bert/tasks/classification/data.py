"""Reads a labelled table into memory, and turns its label cells into targets."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from official_bert.batching.windows import TextPair
from official_bert.errors import BertError, log, require
from official_bert.io import formats
from official_bert.io.tables import Row, as_list, numbers
from official_bert.io.tables.cells import as_object, looks_numeric
from official_bert.io.tables.table import listed
from official_bert.tasks.classification import label_cells, layouts
from official_bert.tasks.classification.columns import TextTable
from official_bert.tasks.classification.label_cells import label_key, label_name, split_labels
from official_bert.tasks.classification.metrics import MultiLabel, Problem, Score

_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """A classifier's records. Those of one call or chunk have only texts."""

    path: str
    texts: list[TextPair]
    labels: np.ndarray | None = None  # [N] class ids or scores, or [N, labels] of 0 and 1
    lines: Any = None  # [N]
    unit: str = "line"  # what `lines` count

    def take(self, indices: np.ndarray) -> "Rows":
        labels = None if self.labels is None else self.labels[indices]
        texts = [self.texts[index] for index in indices]
        return Rows(self.path, texts, labels, self.lines[indices], self.unit)


@dataclasses.dataclass(frozen=True)
class UnparsedRows:
    source: TextTable
    texts: list[TextPair]
    cells: list[str]  # from several label columns or an object, a JSON list of those that say yes
    lines: list[int]
    keys: Sequence[str] = ()  # of the objects, where labels are such as {"good": 1, "bad": 0}

    def where(self, index: int) -> str:
        return self.source.table.where(Row(self.lines[index], []))

    def targets(self, problem: Problem) -> np.ndarray:
        distinct, is_score = list(dict.fromkeys(self.cells)), isinstance(problem, Score)
        mark = numbers.decimal_mark(distinct, self.source.table.delimiter) if is_score else None
        ids = {label_key(label): index for index, label in enumerate(problem.labels)}
        values: dict[str, Any] = {}
        is_multi = isinstance(problem, MultiLabel)
        for cell in distinct:
            try:
                if not cell.strip() and not is_multi:
                    raise BertError(
                        "the label is empty. Fill it in, or leave such rows out with "
                        "--skip_labels=''."
                    )
                own = _only_label(cell) if self.keys and not is_multi else cell
                values[cell] = _score(mark, own) if is_score else _label_ids(problem, ids, own)
            except BertError as fault:  # a parser knows the cause, but not the line
                raise BertError(f"{self.where(self.cells.index(cell))}: {fault}") from None
        if not is_multi:
            dtype = np.float32 if is_score else np.int32
            return np.array([values[cell] for cell in self.cells], dtype)
        targets = np.zeros((len(self.cells), problem.size), np.uint8)
        for row, cell in zip(targets, self.cells, strict=True):
            row[values[cell]] = 1
        return targets

    def parsed(self, problem: Problem) -> Rows:
        table = self.source.table
        return Rows(table.path, self.texts, self.targets(problem), np.array(self.lines), table.unit)


def _only_label(cell: str) -> str:
    if len(names := as_list(cell) or []) != 1:
        raise BertError(
            f"{len(names)} labels are set, but the model takes one. Correct the row, or train "
            "with --problem_type=multi_label."
        )
    return names[0]


def _score(mark: str | None, cell: str) -> float:
    """`mark` is the table's decimal mark, if its cells show one."""
    if not (found := numbers.readings(cell)):
        raise BertError(
            f"the score {cell[:40]!r} is not a number such as 3.5, of at most 15 digits. "
            "Correct it, or remove the row."
        )
    if len(set(found.values())) == 1:
        return found.popitem()[1]
    if mark is None:
        small, large = sorted(found.values(), key=abs)
        raise BertError(
            f"the score {cell!r} could be {small:g} or {large:g}. Save the table with commas "
            "between columns, decimal points and no marks between thousands."
        )
    return found[mark]


def _label_ids(problem: Problem, ids: dict[str, int], cell: str) -> int | list[int]:
    """A list for a multi-label problem. `ids` are by `label_key`."""
    names = [cell]  # with several labels too, if it is one such as "Food, drink"
    if isinstance(problem, MultiLabel) and not ("," in label_name(cell) and label_key(cell) in ids):
        names = split_labels(cell)
    for name in names:
        if label_key(name) not in ids:
            raise BertError(
                f"the label {name[:40]!r} was not seen in training, which had "
                f"{listed(problem.labels)}. Correct it, or leave such rows out with --skip_labels."
            )
    found = [ids[label_key(name)] for name in names]
    return found if isinstance(problem, MultiLabel) else found[0]


def _label_cell(source: TextTable, row: Row) -> str:
    if len(source.labels) == 1:
        return row.cells[source.labels[0]]
    chosen = []
    for index in source.labels:
        name, applies = source.table.columns[index], label_cells.yes_or_no(row.cells[index])
        if applies is None:
            raise BertError(
                f"{source.table.where(row)}: the label column {name!r} has "
                f"{row.cells[index][:40]!r}. Write 1 or 0."
            )
        chosen += [name] * applies
    return json.dumps(chosen, ensure_ascii=False)


def _from_objects(rows: UnparsedRows) -> UnparsedRows:
    """`{"good": 1, "bad": 0}` is `["good"]`. No other JSON text may become a label's name."""
    keys: dict[str, str] = {}
    lists = {}
    for cell in dict.fromkeys(rows.cells):
        content = as_object(cell) or {}
        switches = {label_name(key): label_cells.yes_or_no(v) for key, v in content.items()}
        is_nested = any(as_object(item) or as_list(item) for item in as_list(cell) or [])
        is_gap = "" in content.values() and not any(switches.values())
        if is_nested or is_gap or None in switches.values():
            column = rows.source.names.label
            remedy = f", or name one key, as in --label_column={column}.{[*content, ''][0][:40]}"
            raise formats.WrongFormat(
                f"{rows.where(rows.cells.index(cell))}: {cell[:60]!r} is neither a label, a list "
                'of labels, nor an object of 0s and 1s such as {"good": 1, "bad": 0}. '
                f"Write one of those{remedy if content else ''}."
            )
        keys |= {label_key(name): name for name in switches}
        if switches or cell.strip() == "{}":
            lists[cell] = json.dumps([name for name, on in switches.items() if on])
    if not keys:
        return dataclasses.replace(rows, cells=label_cells.from_multi_hot(rows.cells))
    for cell in dict.fromkeys(rows.cells):
        if cell not in lists and cell.strip():
            where = rows.where(rows.cells.index(cell))
            raise BertError(f"{where}: the label {cell[:40]!r} is not an object, as others are.")
    cells = [lists.get(cell, cell) for cell in rows.cells]
    return dataclasses.replace(rows, cells=cells, keys=[keys[key] for key in sorted(keys)])


@formats.taking(*layouts.FORMATS)
def read_labelled(source: TextTable, skip_labels: str | None = None) -> UnparsedRows:
    """`skip_labels` are separated by commas, and may name the empty label."""
    rows, path, skipped = UnparsedRows(source, [], [], []), source.table.path, 0
    skips = () if skip_labels is None else {*map(label_key, [skip_labels, *skip_labels.split(",")])}
    for row in source.table:
        cells = (row.cells[index] for index in source.labels)
        if skips and any(label_key(n) in skips for cell in cells for n in as_list(cell) or [cell]):
            skipped += 1
            continue
        rows.texts.append(source.text_pair(row))
        rows.cells.append(_label_cell(source, row))
        rows.lines.append(row.line)
    require(rows.texts, f"{path}: --skip_labels leaves out every row. Check it.")
    source.log(len(rows.texts))
    if skipped:
        log.info(f"{path}: --skip_labels leaves out {skipped:,} more row(s).")
    if empty := [index for index, (text, _) in enumerate(rows.texts) if not text.strip()]:
        first, count = rows.where(empty[0]), len(empty)
        require(count < len(rows.texts), f"{path}: every text is empty. Check --text_column.")
        log.warning(f"{first}: the text is empty, as it is in {count:,} row(s).")
    last_row = {label_key(cell).rstrip(":") for cell in row.cells}
    if last_row & _TOTALS and looks_numeric(rows.cells[-1]):
        log.warning(f"{source.table.where(row)} is read as data. If it is a total, remove it.")
    return rows if len(source.labels) > 1 else _from_objects(rows)
