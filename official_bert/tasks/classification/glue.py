"""A GLUE task or XNLI in `--data_dir`, with the outputs that the 2018 release wrote.

GLUE's tab-separated files have no quoting: a `"` is an ordinary character.
"""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from official_bert.batching.records import write_records
from official_bert.batching.windows import TextPair
from official_bert.checkpoints.metadata import MULTI_LABEL, REGRESSION, Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError, log, require
from official_bert.io import files, text_files
from official_bert.settings import Source
from official_bert.tasks.base import TRAIN, Scores, Task, predicting
from official_bert.tasks.classification import glue_tasks, labels
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.classification.glue_tasks import Table
from official_bert.tasks.classification.metrics import Score, SingleLabel
from official_bert.tasks.classification.results import result_lines
from official_bert.tasks.classification.task import ClassificationTask

if TYPE_CHECKING:
    from official_bert.training.run import Run

_LABEL_SPELLINGS = {"contradictory": "contradiction"}  # in XNLI's translated training files
_LABEL_NAMES = ("label", "gold_label", "score", "quality", "is_duplicate")
_COLUMN_NAME = re.compile(
    r"(#\d )?(string|sentence|question|text|premise|hypo(thesis)?|label|index|idx?|quality"
    r"|language)[ _]?[12ab]?"
)
_BEST_METRICS = {"CoLA": "eval_mcc", "STS-B": "eval_spearman"}
_STS_RANGE = (0, 5)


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
    return _number(second[0]) is not None and all(_number(cell) is None for cell in first)


def _check_label_column(where: str, header: list[str], table: Table) -> None:
    """Columns go by position, so in another order an index could pass for a score."""
    named = [index for index, name in enumerate(header) if name.strip().lower() in _LABEL_NAMES]
    if table.label is not None and named and table.label % len(header) not in named:
        raise BertError(
            f"{where}: {header[named[0]]!r} is column {named[0] + 1}, but this task has its label "
            f"in column {table.label % len(header) + 1}. For another layout, use --train_file."
        )


def _data_rows(
    path: str, table: Table, labels: Sequence[str] | None, encoding: str | None
) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, without the header. Every row must have the first row's columns."""
    lines = enumerate(text_files.read_lines(path, encoding=encoding), start=1)
    rows = ((number, line.split("\t")) for number, line in lines if line.strip())
    if not (head := list(itertools.islice(rows, 2))):
        return
    first_line, first = head[0]
    needed = max(*table.texts, table.label or 0) + (2 if table.label == -1 else 1)
    while len(first) > needed and not first[-1].strip():
        first.pop()
    if len(first) < needed:
        raise BertError(
            f"{path}, line {first_line}: {len(first)} tab-separated column(s), but this task needs "
            f"{needed}. Check --task_name, and that tabs separate the columns."
        )
    if _is_header(first, head[-1][1], table, labels):
        _check_label_column(f"{path}, line {first_line}", first, table)
        del head[0]
    least = len(first) if table.label == -1 else needed
    for number, cells in itertools.chain(head, rows):
        if len(cells) < least or any(cell.strip() for cell in cells[len(first) :]):
            raise BertError(
                f"{path}, line {number}: {len(cells)} column(s), but line {first_line} has "
                f"{len(first)}. Look for a missing or stray tab, or a line break inside a text."
            )
        yield number, cells[: len(first)]


def read_table(
    data_dir: str, table: Table, labels: Sequence[str] | None, encoding: str | None = None
) -> Rows:
    """`labels` gives the order of the class ids, and is None for a regression."""
    path = os.path.join(data_dir, table.file)
    require(files.exists(path), f"{path} does not exist. Check --data_dir and --task_name.")
    texts: list[TextPair] = []
    values, lines, languages = [], [], set()
    for number, cells in _data_rows(path, table, labels, encoding):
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
    require(texts, f"{path} has no examples. Add rows, or check --data_dir.")
    # A spreadsheet's row of sums has neither an index nor a text. Its total passes for a score.
    if not labels and _number(cells[0]) is None and not any(cells[i].strip() for i in table.texts):
        raise BertError(f"{path}, line {lines[-1]} has no text. If it is a total, remove it.")
    dtype = np.float32 if labels is None else np.int32
    targets = None if table.label is None else np.array(values, dtype)
    return Rows(path, texts, targets, np.array(lines))


def _submission_lines(logits: np.ndarray, names: Sequence[str] | None) -> Iterator[str]:
    yield "index\tprediction"
    for index, row in enumerate(logits):
        guess = names[row.argmax()] if names else f"{np.clip(row[0], *_STS_RANGE):.3f}"
        yield f"{index}\t{guess}"


class GlueClassification(ClassificationTask):
    def __init__(self, settings: Any, model: ModelSource) -> None:
        super().__init__(settings, model)
        recorded, training = model.metadata, settings.do_train
        name = settings.task_name or recorded.task_name or ""
        require(name, f"Missing --task_name, one of {', '.join(glue_tasks.TASK_NAMES)}.")
        languages = self.settings.xnli_language, settings.xnli_train_language
        self._glue = glue = glue_tasks.find_task(name, *languages)
        require(
            recorded.task != MULTI_LABEL or training,
            f"The model gives several labels a text, but {glue.name} has one. Add --do_train.",
        )
        if recorded.task == REGRESSION and not training:
            require(model.classifier_outputs, "The model has no trained head. Add --do_train.")
        if glue.labels:
            names = labels.head_labels(recorded, glue.name, glue.labels, training)
            self.problem = SingleLabel(names)
        else:
            self.problem = labels.problem_of(recorded) if recorded.task == REGRESSION else Score()
        self.best_metric = _BEST_METRICS.get(glue.name, "eval_accuracy")
        self.metadata = Metadata(
            task_name=glue.name, text_pair=glue.text_pair, xnli_language=glue.dev[""].language
        )

    def _read(self, tables: Mapping[str, Table]) -> dict[str, Rows]:
        """MNLI's further files may be absent, since the 2018 release did not read them."""
        folder, names = self.settings.data_dir, self.problem.labels or None
        return {
            suffix: read_table(folder, table, names, self.settings.encoding)
            for suffix, table in tables.items()
            if not suffix or files.exists(os.path.join(folder, table.file))
        }

    def read(self, source: Source, split: str) -> Any:
        glue = self._glue
        if split == TRAIN:
            return self._read({"": glue.train})[""]
        return self._read({suffix: self._located(table) for suffix, table in glue.test.items()})

    def _located(self, table: Table) -> Table:
        """The diagnostic set is no part of MNLI's download, so it may be in several places."""
        if table.submission != "AX.tsv":
            return table
        folder, names = self.settings.data_dir, [table.file, f"../diagnostic/{table.file}"]
        if not files.same_path(folder, self.settings.output_dir):  # or it would be our own result
            names.append(table.submission)
        for name in names:
            if files.exists(os.path.join(folder, name)):
                return table._replace(file=name)
        log.info(f"{folder} has no {table.file}, so AX.tsv, which GLUE asks for, is not written.")
        return table

    def prepare(self, records: Any) -> Any:
        self.train_rows = Task.prepare(self, records)  # it holds out only a fold
        return self.train_rows

    def read_dev(self) -> dict[str, Any]:
        dev = self._read(self._glue.dev) if self.held_out is None else {"": self.held_out}
        self.dev_rows = dev[""]
        return dev

    def write_records(self, run: Run, name: str, examples: Any) -> None:
        count, dtype = len(examples), np.int32 if self.problem.labels else np.float32
        label_ids = examples.targets.get("labels", np.zeros(count, dtype))
        scalars = {"label_ids": label_ids, "is_real_example": np.ones(count, np.int32)}
        run.write(f"{name}.tf_record", write_records, examples, self.length, scalars)

    def on_training_start(self, run: Run) -> None:
        self.write_records(run, "train", self.train_examples)

    def score(self, records: Any, answers: np.ndarray) -> Scores:
        """No GLUE task is scored by macro F1."""
        scores = super().score(records, answers)
        return {name: value for name, value in scores.items() if "macro" not in name}

    def on_evaluated(self, run: Run, records: Any, inputs: Any, answers: np.ndarray) -> None:
        self.write_records(run, "eval", inputs.examples)

    def write(self, records: Any, run: Run) -> None:
        glue, runtime = self._glue, predicting(run)
        for suffix, rows in records.items():
            windows = self.encode(rows)
            if not suffix:
                self.write_records(run, "predict", windows.examples)
            logits = self.predict(windows, runtime)
            if glue.labels:
                logits = logits[:, [self.problem.labels.index(label) for label in glue.labels]]
            lines = result_lines(self.problem.outputs(logits))
            run.write(f"test_results{suffix}.tsv", text_files.write_lines, lines)
            if submission := glue.test[suffix].submission:
                lines = _submission_lines(logits, glue.labels)
                run.write(submission, text_files.write_lines, lines)
