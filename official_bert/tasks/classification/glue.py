"""Reads GLUE's tab-separated files. They have no quoting: a `"` is an ordinary character."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np

from official_bert.batching.windows import TextPair
from official_bert.errors import BertError
from official_bert.io import files, text_files
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.glue_tasks import Table

_LABEL_SPELLINGS = {"contradictory": "contradiction"}  # in XNLI's translated training files
_LABEL_NAMES = ("label", "gold_label", "score", "quality", "is_duplicate")
_COLUMN_NAME = re.compile(
    r"(#\d )?(string|sentence|question|text|premise|hypo(thesis)?|label|index|idx?|quality"
    r"|language)[ _]?[12ab]?"
)


def _number(cell: str) -> float | None:
    try:
        value = float(cell)
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _label_value(cell: str, labels: Sequence[str] | None) -> float | None:
    """A class id or a score; None if the cell holds neither."""
    cell = cell.strip().lower()
    if labels is None:
        return _number(cell)
    cell = _LABEL_SPELLINGS.get(cell, cell).removesuffix(".0")
    return next((index for index, label in enumerate(labels) if label.lower() == cell), None)


def _is_header(
    first: list[str], second: list[str], table: Table, labels: Sequence[str] | None
) -> bool:
    """The 2018 release always dropped the first row, which lost an example if it was data."""
    if table.label is not None and table.label < len(first):
        if _label_value(first[table.label], labels) is not None:
            return False
        if table.has_header:
            return True
    names = [_COLUMN_NAME.fullmatch(cell.strip().lower()) for cell in first]
    if names[0] or (any(names) and _number(first[0]) is None):
        return True
    # Names above numbers.
    return any(
        _number(above) is None and _number(below) is not None
        for above, below in zip(first[:1], second[:1], strict=False)
    ) and not any(_number(cell) is not None for cell in first)


def _check_label_column(where: str, header: list[str], table: Table) -> None:
    """Columns go by position, so in another order an index could pass for a score."""
    named = [index for index, name in enumerate(header) if name.strip().lower() in _LABEL_NAMES]
    if table.label is not None and named and table.label % len(header) not in named:
        raise BertError(
            f"{where}: {header[named[0]]!r} is column {named[0] + 1}, but this task has its label "
            f"in column {table.label % len(header) + 1}. For another layout, use --train_file."
        )


def _is_total(cells: list[str], table: Table) -> bool:
    """A row with neither an index nor a text, as a spreadsheet's row of sums."""
    return _number(cells[0]) is None and not any(cells[index].strip() for index in table.texts)


def _data_rows(
    path: str, table: Table, labels: Sequence[str] | None
) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, without the header. Every row must have the first row's columns."""
    lines = enumerate(text_files.read_lines(path), start=1)
    rows = ((number, line.split("\t")) for number, line in lines if line.strip())
    head = list(itertools.islice(rows, 2))
    if not head:
        return
    first_line, first = head[0]
    needed = max(*table.texts, table.label or 0) + (2 if table.label == -1 else 1)
    while len(first) > needed and not first[-1].strip():
        first.pop()
    if len(first) < needed:
        raise BertError(
            f"{path}, line {first_line}: {len(first)} tab-separated column(s), but this task needs "
            f"{needed}. Check --task_name, and that tabs part the columns."
        )
    if _is_header(first, head[-1][1], table, labels):
        _check_label_column(f"{path}, line {first_line}", first, table)
        del head[0]
    for number, cells in itertools.chain(head, rows):
        if len(cells) < (len(first) if table.label == -1 else needed) or any(
            cell.strip() for cell in cells[len(first) :]
        ):
            raise BertError(
                f"{path}, line {number}: {len(cells)} column(s), but line {first_line} has "
                f"{len(first)}. Look for a missing or stray tab, or a line break inside a text."
            )
        yield number, cells[: len(first)]


def read_table(data_dir: str, table: Table, labels: Sequence[str] | None) -> Rows:
    """`labels` gives the order of the class ids, and is None for a regression."""
    path = os.path.join(data_dir, table.file)
    if not files.exists(path):
        raise BertError(f"{path} does not exist. Check --data_dir and --task_name.")
    texts: list[TextPair] = []
    values, lines, languages = [], [], set()
    for number, cells in _data_rows(path, table, labels):
        if table.language:
            languages.add(cells[0].strip())
            if cells[0].strip() != table.language:
                continue
        texts.append((cells[table.texts[0]], cells[table.texts[1]] if table.texts[1:] else None))
        lines.append(number)
        if table.label is not None:
            values.append(_label_value(cells[table.label], labels))
            if values[-1] is None:
                expected = f"one of {', '.join(labels)}" if labels else "a number such as 3.5"
                raise BertError(
                    f"{path}, line {number}: the label {cells[table.label][:40]!r} is not "
                    f"{expected}. Correct it, or remove the row."
                )
    if not texts and languages:
        raise BertError(
            f"{path} has no rows in {table.language!r}. "
            f"Use --xnli_language= one of {', '.join(sorted(languages)[:20])}."
        )
    if not texts:
        raise BertError(f"{path} has no examples. Add rows, or check --data_dir.")
    if labels is None and _is_total(cells, table):  # a total is no class, but passes for a score
        raise BertError(f"{path}, line {lines[-1]} has no text. If it is a total, remove it.")
    dtype = np.float32 if labels is None else np.int32
    targets = None if table.label is None else np.array(values, dtype)
    return Rows(path, texts, targets, np.array(lines))


# MERGED The lines of `test_results.tsv` and of a GLUE submission.

_STS_RANGE = (0, 5)


def result_lines(outputs: np.ndarray) -> Iterator[str]:
    """Probabilities in label order, or a regressor's one score."""
    for row in outputs:
        yield "\t".join(map(str, row))


def submission_lines(logits: np.ndarray, labels: Sequence[str] | None) -> Iterator[str]:
    yield "index\tprediction"
    for index, row in enumerate(logits):
        guess = labels[row.argmax()] if labels else f"{np.clip(row[0], *_STS_RANGE):.3f}"
        yield f"{index}\t{guess}"
