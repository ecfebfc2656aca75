"""Decides which columns of a table hold the texts and the labels, or says that it is not clear."""

import dataclasses
import itertools
import re
import statistics
from collections.abc import Callable, Sequence

from official_bert.batching.windows import TextPair
from official_bert.errors import BertError, require
from official_bert.io import formats
from official_bert.io.sources import log_read
from official_bert.io.tables import Row, Table
from official_bert.io.tables.cells import looks_numeric, name_key, tidy
from official_bert.settings import Source
from official_bert.tasks.classification import layouts
from official_bert.tasks.classification.label_cells import yes_or_no

_PAIRS = (
    ("text", "text_b"),
    ("text", "text_pair"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("sentence_a", "sentence_b"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("query", "passage"),
    ("#1 String", "#2 String"),
)
# The first names of each kind win. Of the others, only one may be there.
_TEXT_NAMES = (
    ("text",),
    ("sentence", "review", "review_text", "comment", "comment_text", "content", "body", "message")
    + ("tweet", "document", "utterance", "description", "feedback"),
)
_LABEL_NAMES = (
    ("label", "labels", "gold_label"),
    ("class", "category", "categories", "target", "sentiment", "intent", "topic", "tag", "tags")
    + ("score", "rating"),
)
_USUAL_NAMES = tuple(itertools.chain(*_PAIRS, *_TEXT_NAMES, *_LABEL_NAMES, ["id", "index"]))
_ID_NAME = re.compile(r"(.*[\W_])?(id|idx|index)|unnamed: \d+", re.IGNORECASE)
_SAMPLED_ROWS = 500


@dataclasses.dataclass(frozen=True)
class ColumnNames:
    """None is for what is not given. `label` may list several columns, separated by commas."""

    text: str | None = None
    text_b: str | None = None
    label: str | None = None

    def each(self) -> list[str]:
        names = (self.text, self.text_b, self.label, *(self.label or "").split(","))
        return [name for name in names if name and not name.isdecimal()]


@dataclasses.dataclass(frozen=True)
class TextTable:
    """A table, and the indices of its columns that matter."""

    table: Table
    texts: Sequence[int]  # one or two
    labels: Sequence[int]  # several for a column a label; none for a file to predict

    def text_pair(self, row: Row) -> TextPair:
        return row.cells[self.texts[0]], row.cells[self.texts[1]] if self.texts[1:] else None

    def names_of(self, indices: Sequence[int]) -> list[str]:
        return [self.table.columns[index] for index in indices]

    @property
    def names(self) -> ColumnNames:
        text, text_b, *_ = [*self.names_of(self.texts), None]
        return ColumnNames(text, text_b, ",".join(self.names_of(self.labels)) or None)

    def log(self, count: int) -> None:
        log_read(self.table, {"rows": count}, {"text": self.texts, "label": self.labels})


class _Guesses:
    """What the names and the first rows of a table suggest."""

    def __init__(self, table: Table) -> None:
        self._table = table
        rows = [row.cells for row in itertools.islice(table, _SAMPLED_ROWS)]
        require(rows, f"{table.path} has a header but no rows. Add some.")
        self._cells = [[*filter(None, map(tidy, column))] for column in zip(*rows, strict=True)]

    def _present(self, names: Sequence[str]) -> list[int]:
        return [index for name in names if (index := self._table.find(name)) is not None]

    def _by_name(self, tiers: Sequence[Sequence[str]], taken: Sequence[int]) -> list[int]:
        found = ([index for index in self._present(names) if index not in taken] for names in tiers)
        return next(filter(None, found), [])

    def _is_prose(self, index: int) -> bool:
        """Several words, or a script that has no spaces, and not a few values that repeat."""
        cells = self._cells[index]
        wordy = [
            not looks_numeric(c) and (bool(re.search(r"[^\W\d]\W? ", c)) or max(c) > "\u0dff")
            for c in cells
        ]
        return sum(wordy) > len(cells) / 2 and len(set(cells)) > min(len(cells) / 4, 30)

    def _is_id(self, index: int) -> bool:
        cells = self._cells[index]
        distinct = len(set(cells)) == len(cells) > 1 and None in map(yes_or_no, cells)
        fractions = any(looks_numeric(cell) and not cell.isdecimal() for cell in cells)
        return bool(_ID_NAME.fullmatch(self._table.columns[index])) or (distinct and not fractions)

    def _free(self, taken: Sequence[int]) -> list[int]:
        return [index for index, cells in enumerate(self._cells) if cells and index not in taken]

    def texts(self, pair: bool | None, taken: Sequence[int]) -> list[int]:
        """Empty unless there is one clear answer."""
        if pair is not False:
            for names in _PAIRS:
                if len(found := self._present(names)) == 2 and not set(found) & set(taken):
                    return found
        if not pair and (named := self._by_name(_TEXT_NAMES, taken)):
            return named if len(named) == 1 else []
        free = self._free([*taken, *self._by_name(_LABEL_NAMES, taken)])
        free = [i for i in free if not _ID_NAME.fullmatch(self._table.columns[i])]
        free = [i for i in free if not self._cells[i][0].startswith(('{"', '[{"'))]
        wanted = 2 if pair else 1
        prose = [index for index in free if self._is_prose(index)]
        if not prose and not pair:  # perhaps a few sentences that repeat
            prose = [i for i in free if statistics.mean(c.count(" ") for c in self._cells[i]) >= 2]
        return next((found for found in (prose, free) if len(found) == wanted), [])

    def labels(self, taken: Sequence[int]) -> list[int]:
        if named := self._by_name(_LABEL_NAMES, taken):
            return named if len(named) == 1 else []
        free = [i for i in self._free(taken) if not _ID_NAME.fullmatch(self._table.columns[i])]
        if len(free) > 1:
            free = [index for index in free if not self._is_id(index)]
        switches = all(yes_or_no(cell) is not None for i in free for cell in self._cells[i])
        return free if len(free) == 1 or (switches and self._table.has_header) else []


def _label_names(table: Table, names: str) -> list[str]:
    whole = any(name_key(column) == name_key(names) for column in table.columns)
    return [names] if whole else [name.strip() for name in names.split(",")]


def _recorded_or_guessed(
    table: Table, names: Sequence[str | None], guess: Callable[[], list[int]]
) -> list[int]:
    """A column's number in one file may be another's in the next, so the content comes first."""
    wanted = [name for name in names if name]
    found = [index for name in wanted if (index := table.find(name)) is not None]
    if not wanted or len(found) < len(wanted):
        return guess()
    if not any(name.isdecimal() for name in wanted):
        return found
    return guess() or ([] if table.has_header else found)


@formats.taking(*layouts.FORMATS)
def open_text_table(
    source: Source,
    given: ColumnNames,
    recorded: ColumnNames,
    pair: bool | None,
    labelled: bool,
    encoding: str | None = None,
    delimiter: str | None = None,
) -> TextTable:
    """Columns are those `given`; else those `recorded` in training, if there; else the obvious.

    `pair` says whether the model takes two texts, if that is known.
    """
    usual, label = [*given.each(), *recorded.each(), *_USUAL_NAMES], given.label or recorded.label
    table = layouts.open_layout(source, usual, label, labelled, encoding, delimiter)
    path, guess = table.path, _Guesses(table)
    if pair is False and given.text_b:
        raise BertError("The model was trained on single texts. Drop --text_b_column.")
    if len(table.columns) == 1 and not labelled and not pair and not given.text_b:
        return TextTable(table, [0], [])
    if len(table.columns) == 1 and labelled:
        raise formats.WrongFormat(
            f"{path} has one column, so no labels were found. If a label and a text share each "
            "line, name what separates them, such as --delimiter=space or --delimiter=@."
        )
    if pair is not None and not table.has_header and given.each():
        given = ColumnNames()  # the names were those of the training file

    labels: list[int] = []
    if labelled and given.label:
        labels = [table.column(n, "label_column") for n in _label_names(table, given.label) if n]
    if given.text:
        texts = [table.column(given.text, "text_column")]
        if given.text_b:
            texts.append(table.column(given.text_b, "text_b_column"))
        elif pair:
            texts += _recorded_or_guessed(table, [recorded.text_b], list)
    else:
        names = [recorded.text, recorded.text_b]
        texts = _recorded_or_guessed(table, names, lambda: guess.texts(pair, labels))
    if len(texts) < (2 if pair else 1):
        flags = "--text_column and --text_b_column" if pair else "--text_column"
        raise formats.WrongFormat(
            f"{path}: it is not clear where the {'two texts are' if pair else 'text is'}. "
            f"{table.describe_columns()} Give {flags}."
        )
    if labelled and not labels:
        label_names = _label_names(table, recorded.label or "")
        labels = _recorded_or_guessed(table, label_names, lambda: guess.labels(texts))
        if not labels:
            raise formats.WrongFormat(
                f"{path}: it is not clear where the labels are. {table.describe_columns()} "
                "Give --label_column."
            )
    if len({*texts, *labels}) < len(texts) + len(labels):
        raise BertError(f"{path}: one column is named twice as a text or label. Check the names.")
    return TextTable(table, texts, labels)
