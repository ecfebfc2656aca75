"""Reads a labelled table into memory, and turns its label cells into targets."""

import dataclasses
import json
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from official_bert.data.labelled.columns import TextTable
from official_bert.data.labelled.label_cells import (
    from_multi_hot,
    label_key,
    label_name,
    split_labels,
    yes_or_no,
)
from official_bert.data.labelled.rows import Rows
from official_bert.data.tables import Row, numbers
from official_bert.data.tables.cells import looks_numeric
from official_bert.data.tables.table import listed
from official_bert.data.texts import TextPair
from official_bert.errors import BertError
from official_bert.scoring.problems import MultiLabel, Problem, Score

log = logging.getLogger(__name__)

_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}


class _BadLabel(Exception):
    """The cause. The caller knows the line."""


@dataclasses.dataclass(frozen=True)
class UnparsedRows:
    source: TextTable
    texts: list[TextPair]
    cells: list[str]  # from several label columns, a JSON list of those that say yes
    lines: list[int]

    def where(self, index: int) -> str:
        return self.source.table.where(Row(self.lines[index], []))

    def targets(self, problem: Problem) -> np.ndarray:
        distinct = list(dict.fromkeys(self.cells))
        if isinstance(problem, Score):
            parse, dtype = _score_parser(distinct, self.source.table.delimiter), "float32"
        else:
            parse, dtype = _label_parser(problem), "int32"
        values = {}
        for cell in distinct:
            try:
                if not cell.strip() and not isinstance(problem, MultiLabel):
                    raise _BadLabel("the label is empty. Fill it in, or remove the row.")
                values[cell] = parse(cell)
            except _BadLabel as fault:
                raise BertError(f"{self.where(self.cells.index(cell))}: {fault}") from None
        if not isinstance(problem, MultiLabel):
            return np.array([values[cell] for cell in self.cells], dtype)
        targets = np.zeros((len(self.cells), problem.size), np.uint8)
        for row, cell in zip(targets, self.cells, strict=True):
            row[values[cell]] = 1
        return targets

    def parsed(self, problem: Problem) -> Rows:
        table = self.source.table
        return Rows(table.path, self.texts, self.targets(problem), np.array(self.lines), table.unit)


def _score_parser(cells: list[str], delimiter: str | None) -> Callable[[str], Any]:
    mark = numbers.decimal_mark(cells, delimiter)

    def parse(cell: str) -> float:
        found = numbers.readings(cell)
        if not found:
            raise _BadLabel(
                f"the score {cell[:40]!r} is not a number such as 3.5, of at most 15 digits. "
                "Correct it, or remove the row."
            )
        if len(set(found.values())) == 1:
            return found.popitem()[1]
        if mark is None:
            small, large = sorted(found.values(), key=abs)
            raise _BadLabel(
                f"the score {cell!r} could be {small:g} or {large:g}. Save the table with commas "
                "between columns, decimal points and no marks between thousands."
            )
        return found[mark]

    return parse


def _label_parser(problem: Problem) -> Callable[[str], Any]:
    ids = {label_key(label): index for index, label in enumerate(problem.labels)}

    def class_id(name: str) -> int:
        if label_key(name) not in ids:
            raise _BadLabel(
                f"the label {name[:40]!r} was not seen in training, which had "
                f"{listed(problem.labels)}. Correct it, or remove the row."
            )
        return ids[label_key(name)]

    def label_ids(cell: str) -> list[int]:
        is_one = "," in label_name(cell) and label_key(cell) in ids  # such as "Food, drink"
        return [class_id(name) for name in ([cell] if is_one else split_labels(cell))]

    return label_ids if isinstance(problem, MultiLabel) else class_id


def _label_cell(source: TextTable, row: Row) -> str:
    if len(source.labels) == 1:
        return row.cells[source.labels[0]]
    chosen = []
    for index in source.labels:
        name, applies = source.table.columns[index], yes_or_no(row.cells[index])
        if applies is None:
            raise BertError(
                f"{source.table.where(row)}: the label column {name!r} has "
                f"{row.cells[index][:40]!r}. Write 1 or 0."
            )
        chosen += [name] * applies
    return json.dumps(chosen, ensure_ascii=False)


def read_labelled(source: TextTable) -> UnparsedRows:
    rows = UnparsedRows(source, [], [], [])
    for row in source.table:
        rows.texts.append(source.text_pair(row))
        rows.cells.append(_label_cell(source, row))
        rows.lines.append(row.line)
    log.info(f"{source.table.path}: {len(rows.texts):,} rows. {source}")
    if empty := [index for index, (text, _) in enumerate(rows.texts) if not text.strip()]:
        if len(empty) == len(rows.texts):
            raise BertError(f"{source.table.path}: every text is empty. Check --text_column.")
        log.warning(
            f"{rows.where(empty[0])}: the text is empty, as it is in {len(empty):,} row(s)."
        )
    last_row = {label_key(cell).rstrip(":") for cell in row.cells}
    if last_row & _TOTALS and looks_numeric(rows.cells[-1]):
        log.warning(f"{source.table.where(row)} is read as data. If it is a total, remove it.")
    if len(source.labels) > 1:
        return rows
    return dataclasses.replace(rows, cells=from_multi_hot(rows.cells))
