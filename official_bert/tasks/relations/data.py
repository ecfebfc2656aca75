"""Reads texts with two marked spans, or with any number of entities and their relations."""

import collections
import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from official_bert.errors import BertError, log, require
from official_bert.io import files, formats, sources, text_files
from official_bert.io.sources import Dataset
from official_bert.io.tables import Row, Table, as_list
from official_bert.io.tables.cells import spelling_key, tidy, typed
from official_bert.settings import Source
from official_bert.tasks import annotated, spans
from official_bert.tasks.annotated import Entity
from official_bert.tasks.relations.settings import RelationsSettings

FORMATS = (
    f"{formats.TABLES} of texts with <e1> and <e2> marks, or with entities and relations",
    "the files of SemEval-2010, TACRED or WiC",
)
FORWARD, BACKWARD = "(e1,e2)", "(e2,e1)"
NO_RELATION = "no_relation"

_TEXT_COLUMNS = (*sources.TEXT_COLUMNS, "sentence1", "text_a", "token", "tokens")
_SECOND_COLUMNS = ("text_b", "sentence2")
_LABEL_COLUMNS = ("label", "relation", "type", "class")
_WIC_OFFSETS = ("start1", "end1", "start2", "end2")
_TACRED_OFFSETS = ("subj_start", "subj_end", "obj_start", "obj_end")
_MARK = re.compile(r"<(/?)[eE]([12])>|\[(/?)E([12])\]")
_DIRECTION = re.compile(r" ?\( ?e([12]) ?, ?e([12]) ?\)\.?$", re.IGNORECASE)
_SEMEVAL_LINE = re.compile(r'(\d+)\s+"(.*)"')
_WIC_LINE = re.compile(r"[^\t]+\t[NV]\t(\d+)-(\d+)\t([^\t]+)\t([^\t]+)")


class Text(NamedTuple):
    """A marked text has one pair to classify, (0, 1). Any other has every pair of its entities.

    `relations` has each pair's label by the entities' indices. Where the text is not marked, the
    lower index comes first, and the label ends in its direction.
    """

    text: str
    entities: list[Entity]
    relations: dict[tuple[int, int], str]
    is_marked: bool = False
    text_b: str | None = None  # if the second marked span is in a text of its own
    line: int = 0

    def words_of(self, index: int) -> str:
        start, end, _ = self.entities[index]
        return (self.text_b if index and self.text_b is not None else self.text)[start:end]

    def with_marks(self) -> list[str]:
        """The text, and any second one."""
        texts = [self.text] if self.text_b is None else [self.text, self.text_b]
        marks = []
        for number, (start, end, _) in enumerate(self.entities):
            own = number * (len(texts) - 1)
            marks += [(start, 1, own, f"<e{number + 1}>"), (end, 0, own, f"</e{number + 1}>")]
        for offset, _, own, mark in sorted(marks, reverse=True):
            texts[own] = texts[own][:offset] + mark + texts[own][offset:]
        return texts

    def as_row(self) -> dict[str, Any]:
        if self.is_marked:
            texts = dict(zip(("text", "text_b"), self.with_marks(), strict=False))
            return {**texts, "label": self.relations[0, 1]}
        links = []
        for pair, label in self.relations.items():
            name, is_backward = split_direction(label)
            links.append(
                {"from_id": pair[is_backward], "to_id": pair[not is_backward], "type": name}
            )
        return {"text": self.text, "entities": self.entities, "relations": links}


def split_direction(label: str) -> tuple[str, bool]:
    """The relation's name, and whether it leads from the second span to the first."""
    return label.removesuffix(FORWARD).removesuffix(BACKWARD), label.endswith(BACKWARD)


def in_one_spelling(file: Dataset[Text], known: Sequence[str]) -> Dataset[Text]:
    """Each relation is spelled as it is in the `known` labels, or else as it most often is."""
    labels = [label for text in file.records for label in text.relations.values()]
    counts = collections.Counter(split_direction(label)[0] for label in labels)
    usual: dict[str, str] = {}
    for name in [*(split_direction(label)[0] for label in known), *dict(counts.most_common())]:
        usual.setdefault(spelling_key(name), name)
    respelled = {}
    for label in dict.fromkeys(labels):
        name = split_direction(label)[0]
        respelled[label] = usual[spelling_key(name)] + label.removeprefix(name)
    if odd := next((label for label, new in respelled.items() if label != new), None):
        log.info(f"{file.path}: {odd[:40]!r} is read as {respelled[odd][:40]!r}.")
    records = [
        text._replace(relations={pair: respelled[own] for pair, own in text.relations.items()})
        for text in file.records
    ]
    return file._replace(records=records)


def marked_text(text: str, text_b: str | None, where: str) -> Text:
    """Takes the marks out. With two texts, the first has `<e1>` and the second `<e2>`."""
    offsets: dict[str, list[tuple[int, int]]] = {}  # each mark's text and place
    texts = [text, text_b] if text_b else [text]
    for number, own in enumerate(texts):
        removed = 0
        for found in _MARK.finditer(own):
            mark = "<{}e{}>".format(*(part for part in found.groups() if part is not None))
            offsets.setdefault(mark, []).append((number, found.start() - removed))
            removed += len(found[0])
    plain, entities = [_MARK.sub("", own) for own in texts], []
    for name, number in (("e1", 0), ("e2", len(texts) - 1)):
        places = [offsets.get(mark, []) for mark in (f"<{name}>", f"</{name}>")]
        if [[own for own, _ in each] for each in places] != [[number], [number]]:
            holder = ("the first text", "the second text")[number] if text_b else "the text"
            raise BertError(
                f"{where}: {holder} needs <{name}> and </{name}> once each, as in "
                "'<e1>Smoke</e1> comes from <e2>fire</e2>.'"
            )
        start, end = (each[0][1] for each in places)
        require(
            plain[number][start:end].strip(), f"{where}: there is no word in <{name}></{name}>."
        )
        entities.append(Entity(start, end))
    return Text(plain[0], entities, {}, True, plain[1] if text_b else None)


def _semeval_table(path: str, encoding: str | None) -> Table:
    """A record is a number and a quoted sentence, and perhaps then a label and a comment."""
    rows: list[Row] = []
    for number, line in enumerate(text_files.read_lines(path, encoding=encoding), start=1):
        if found := _SEMEVAL_LINE.fullmatch(line := line.strip()):
            rows.append(Row(number, [found[1], found[2], ""]))
        elif line and not line.startswith("Comment"):
            require(
                not rows[-1].cells[2] and not _MARK.search(line),
                f"{path}, line {number}: {line[:40]!r} is neither a label nor a comment, nor a "
                'number, a tab and a "sentence". Correct it.',
            )
            rows[-1].cells[2] = line
    return Table(path, ["id", "text", "label"], rows.__iter__, format="SemEval-2010")


def _numbered_lines(path: str, encoding: str | None) -> list[tuple[int, str]]:
    lines = enumerate(text_files.read_lines(path, encoding=encoding), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def _wic_table(path: str, encoding: str | None, labelled: bool) -> Table:
    """The labels of `dev.data.txt` are in `dev.gold.txt`."""
    lines, (folder, name) = _numbered_lines(path, encoding), os.path.split(path)
    labels = [""] * len(lines)
    if labelled:
        gold = os.path.join(folder, "gold".join(name.rsplit("data", 1)))
        found = "data" in name and files.exists(gold)
        require(found, f"{path} has no labels. Put NAME.gold.txt beside NAME.data.txt.")
        labels = [label for _, label in _numbered_lines(gold, encoding)]
        counts = f"{path} has {len(lines):,} rows, but {gold} has {len(labels):,} labels"
        require(len(labels) == len(lines), f"{counts}. Give each row one.")
    rows = []
    for (number, line), label in zip(lines, labels, strict=True):
        if not (parts := _WIC_LINE.fullmatch(line)):
            raise BertError(f"{path}, line {number}: a row of WiC has five columns. Correct it.")
        texts = []
        for side in (1, 2):
            words, index = parts[2 + side].split(), int(parts[side])
            fault = f"{path}, line {number}: sentence {side} has no word {index}. Count from 0."
            require(index < len(words), fault)
            words[index] = f"<e{side}>{words[index]}</e{side}>"
            texts.append(" ".join(words))
        rows.append(Row(number, [*texts, label]))
    return Table(path, ["text", "text_b", "label"], rows.__iter__, format="WiC")


def open_table(source: Source, settings: RelationsSettings, labelled: bool) -> Table:
    encoding = settings.encoding
    if isinstance(source, str) and not formats.binary_format(source):
        text_files.refuse_pipe(source)
        first = "".join(text_files.first_lines(source, encoding, 1))
        if _SEMEVAL_LINE.fullmatch(first) and not sources.is_table(source):
            return _semeval_table(source, encoding)
        if _WIC_LINE.fullmatch(first):
            return _wic_table(source, encoding, labelled)
        has_columns = sources.has_columns(
            source, encoding, settings.delimiter, settings.text_column
        )
        if not (labelled or has_columns):
            return sources.lines_as_table(source, encoding)
    given = filter(None, (settings.text_column, settings.text_b_column, settings.label_column))
    names = [*given, *_TEXT_COLUMNS, *_LABEL_COLUMNS, *annotated.ENTITY_COLUMNS]
    return sources.open_source(source, names, encoding, settings.delimiter)


def _numbers(table: Table, row: Row, columns: list[int]) -> list[int]:
    for column in columns:
        cell, name = row.cells[column].strip(), table.columns[column]
        fault = f"{table.where(row)}: {name} is {cell[:40]!r}. Give a whole number."
        require(cell.isdecimal() and len(cell) < 10, fault)
    return [int(row.cells[column]) for column in columns]


def _joined(cell: str) -> str:
    """A text may be a list of words."""
    return " ".join(as_list(cell) or [cell])


def _by_offsets(table: Table, row: Row, texts: list[str], columns: list[int]) -> Text:
    """WiC's JSON counts characters. TACRED's has a list of words, and names a span's last."""
    numbers, where = _numbers(table, row, columns), f"{table.where(row)}: a span"
    if table.columns[columns[0]] in _TACRED_OFFSETS:
        words = as_list(texts[0]) or texts[0].split()
        require(max(numbers) < len(words), f"{where} ends past the {len(words)} words.")
        in_order = numbers[0] <= numbers[1] and numbers[2] <= numbers[3]
        require(in_order, f"{where} ends before it starts. Name its first word and its last.")
        starts = list(itertools.accumulate((len(word) + 1 for word in words), initial=0))
        numbers = [starts[n + i % 2] - i % 2 for i, n in enumerate(numbers)]
        texts = [" ".join(words)]
    pairs = (texts[0], numbers[:2]), (texts[-1], numbers[2:])
    entities = [Entity(*spans.checked_span(text, span, where)) for text, span in pairs]
    return Text(texts[0], entities, {}, True, texts[1] if texts[1:] else None)


def _marked(
    table: Table, texts: list[int], label: int | None, offsets: list[int]
) -> Iterator[Text]:
    for row in table:
        cells = [row.cells[column] for column in texts]
        if offsets:
            found = _by_offsets(table, row, cells, offsets)
        else:
            found = marked_text(_joined(cells[0]), _joined("".join(cells[1:])), table.where(row))
        if label is not None:
            name = _DIRECTION.sub(r"(e\1,e\2)", tidy(row.cells[label]))
            require(name, f"{table.where(row)}: the label is empty. Fill or remove the row.")
            found = found._replace(relations={(0, 1): name})
        yield found._replace(line=row.line)


def with_entities(text: str, entities: list[Entity], line: int = 0) -> Text:
    """In the order of the text. A span that is listed twice counts once."""
    by_span = {entity[:2]: entity for entity in reversed(entities)}
    return Text(text, sorted(by_span.values()), {}, line=line)


def _annotated(table: Table, columns: tuple[int, int, int | None]) -> Iterator[Text]:
    faults = spans.Faults()
    for row, text, entities, links in annotated.read(table, columns):
        fault = f"{table.where(row)}: the text is a list, but entities count characters."
        require(not isinstance(typed(text), list), f"{fault} Give a string.")
        found = with_entities(text, entities, row.line)
        indices = {entity[:2]: index for index, entity in enumerate(found.entities)}
        for link in links:
            head, tail = (indices[entities[index][:2]] for index in link[:2])
            label = tidy(link.label) + (FORWARD if head < tail else BACKWARD)
            where = f"{table.unit} {row.line}"
            shown = json.dumps([found.words_of(head), link.label, found.words_of(tail)])
            if head == tail:
                faults.add("dropped {} relation(s) from a span to itself", where, shown)
            elif found.relations.setdefault((min(head, tail), max(head, tail)), label) != label:
                faults.add("dropped {} relation(s) of a pair that already has one", where, shown)
        yield found
    faults.warn(table.path)


def _text_columns(table: Table, settings: RelationsSettings) -> list[int]:
    if not settings.text_column and table.find(*_TEXT_COLUMNS) is None:
        cells = next(iter(table)).cells
        if with_marks := [index for index, cell in enumerate(cells) if _MARK.search(cell)]:
            return with_marks[:2]
    first = table.choose_column(settings.text_column, _TEXT_COLUMNS, "text_column")
    if settings.text_b_column:
        return [first, table.column(settings.text_b_column, "text_b_column")]
    return [first] if (second := table.find(*_SECOND_COLUMNS)) is None else [first, second]


def read(source: Source, settings: RelationsSettings, labelled: bool) -> Dataset[Text]:
    """For a tagger to fill, texts to predict on may have no entities at all."""
    if isinstance(source, str) and os.path.basename(source) == sources.HELD_OUT_FILE:
        settings = RelationsSettings.of({"encoding": "utf-8"})  # flags are for the user's files
    table = open_table(source, settings, labelled)
    require(next(iter(table), None), f"{table.path} has no texts. Check the path.")
    texts, label = _text_columns(table, settings), None
    entities = table.find(*annotated.ENTITY_COLUMNS)
    if settings.tagger_checkpoint and not labelled:
        records = [Text(_joined(row.cells[texts[0]]), [], {}, line=row.line) for row in table]
        entities = None
    elif entities is not None:
        if labelled:
            usual = annotated.RELATION_COLUMNS
            label = table.choose_column(settings.label_column, usual, "label_column")
        records = list(_annotated(table, (texts[0], entities, label)))
    else:
        layouts = ([table.find(name) for name in own] for own in (_WIC_OFFSETS, _TACRED_OFFSETS))
        offsets: Any = next((own for own in layouts if None not in own), [])
        if not offsets and not any(_MARK.search(row.cells[texts[0]]) for row in table):
            remedy = "" if labelled else " For raw text, add --tagger_checkpoint."
            raise formats.WrongFormat(f"{table.path} has no <e1> marks and no entities.{remedy}")
        if labelled and not (table.has_header or settings.label_column) and len(table.columns) == 2:
            label = 1 - texts[0]
        elif labelled:
            label = table.choose_column(settings.label_column, _LABEL_COLUMNS, "label_column")
        records = list(_marked(table, texts, label, offsets))
        texts += offsets
    used: Any = {"text": texts, "entities": entities, "label": label}
    sources.log_read(table, {"texts": len(records)}, used)
    return Dataset(records, table.path, table)
