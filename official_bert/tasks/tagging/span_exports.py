"""Texts with entities as character offsets, from doccano, Prodigy, Label Studio and spaCy."""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from official_bert.batching import passages
from official_bert.errors import BertError, log
from official_bert.io.tables import Row, Table, as_value
from official_bert.tasks import spans
from official_bert.tasks.tagging import entities
from official_bert.tasks.tagging.conll import Sentence
from official_bert.tokenization import Tokenizer

_LABEL_KEYS = ("label", "labels", "entity_group", "entity_type", "type", "entity", "tag")


class _Span(NamedTuple):
    start: int
    end: int
    label: str
    quoted: str | None  # its text, if the file repeats that


@dataclasses.dataclass(frozen=True)
class _Text:
    row: Row
    text: str
    words: list[tuple[int, int]]
    spans: list[_Span]

    def covered(self, span: _Span) -> range:
        """The words that the span touches."""
        first = bisect.bisect_right(self.words, span.start, key=lambda word: word[1])
        return range(first, bisect.bisect_left(self.words, span.end, key=lambda word: word[0]))

    def cuts_a_word(self, span: _Span) -> bool:
        own = self.covered(span)
        return not own or self.words[own[0]][0] < span.start or self.words[own[-1]][1] > span.end

    def is_misquoted(self, span: _Span) -> bool:
        if span.quoted is None:
            return False
        # Label Studio writes a line break as a backslash and an n.
        both = self.text[span.start : span.end], span.quoted
        return len({"".join(text.replace("\\n", "").split()) for text in both}) > 1

    def misfits(self) -> int:
        size = len(self.text)
        return sum(s.end > size or self.cuts_a_word(s) or self.is_misquoted(s) for s in self.spans)

    def from_utf16(self) -> "_Text":
        offset = spans.from_utf16(self.text)
        moved = [s._replace(start=offset(s.start), end=offset(s.end)) for s in self.spans]
        return dataclasses.replace(self, spans=moved)


def are_spans(value: Any) -> bool:
    """Whether a cell's value holds spans, and not a tag for each word."""
    nested = list | tuple | dict
    return isinstance(value, dict) or any(isinstance(item, nested) for item in value or ())


def _label_studio_spans(annotations: list[Any], where: str, faults: spans.Faults) -> Any:
    """One annotator's, or None if every annotator skipped the task."""
    done = [one for one in annotations if not one.get("was_cancelled")]
    found = [
        [item["value"] for item in one["result"] if "labels" in item.get("value", ())]
        for one in sorted(done, key=lambda one: not one.get("ground_truth"))
    ]
    if len({frozenset(itertools.chain(*map(_read_span, own))) for own in found}) > 1:
        fault = "{} text(s) have annotations that differ. The ground truth is used, or the first"
        faults.add(fault, where, f"{len(found)} annotations")
    return found[0] if found else None


def _read_span(item: Any) -> list[_Span]:
    """One for each of its labels."""
    quoted = None
    if isinstance(item, dict):
        start, end, label = (
            next(item[key] for key in keys if key in item)
            for keys in (spans.START_KEYS, spans.END_KEYS, _LABEL_KEYS)
        )
        quoted = item["text"] if isinstance(item.get("text"), str) else None
    elif isinstance(item[0], str) and not item[0].isdecimal():
        label, start, end = item
    else:
        start, end, label = item[:3]
    labels = label if isinstance(label, list) else [label]
    if not all(isinstance(one, str | int) and str(one).strip() for one in labels):
        raise ValueError
    return [_Span(int(start), int(end), str(one).strip(), quoted) for one in labels]


def _read_spans(cell: str, where: str, faults: spans.Faults) -> list[_Span] | None:
    items = as_value(cell) if cell.strip() else []
    if isinstance(items, dict) and not items.keys().isdisjoint(spans.START_KEYS):
        items = [dict(zip(items, one, strict=True)) for one in zip(*items.values(), strict=True)]
    elif isinstance(items, dict):  # spaCy's {"entities": [...]}, or its one group of spans
        (items,) = [items["entities"]] if "entities" in items else items.values() or [[]]
    if any(isinstance(item, dict) and "result" in item for item in items):
        items = _label_studio_spans(items, where, faults)
    return None if items is None else [span for item in items for span in _read_span(item)]


def _texts(
    table: Table, columns: tuple[int, int], tokenizer: Tokenizer, faults: spans.Faults
) -> Iterator[_Text]:
    answer, name = table.find("answer"), table.columns[columns[1]]
    is_label_studio = name in ("annotations", "completions") and "data" in table.columns
    for row in table:
        text, cell = (row.cells[column] for column in columns)
        where = f"{table.unit} {row.line}"
        try:
            found = _read_spans(cell, where, faults)
        except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            raise BertError(
                f"{table.where(row)}: {name!r} has {cell[:80]!r}. Give a "
                'list of spans, each like [0, 5, "LOC"] or {"start": 0, "end": 5, "label": "LOC"}.'
            ) from None
        is_rejected = answer is not None and row.cells[answer] in ("reject", "ignore")  # Prodigy
        if found is None or is_rejected or (is_label_studio and not as_value(cell)):
            faults.add("left out {} text(s) that were rejected or not annotated", where, text[:40])
        else:
            words = passages.passage_of_text(tokenizer, text)[1]
            yield _Text(row, text, words, found)


def _placed(table: Table, text: _Text, span: _Span, faults: spans.Faults) -> _Span:
    """Where the file quotes a span's text, that wins over its offsets."""
    if text.is_misquoted(span):
        quoted = span.quoted or ""
        if (start := spans.nearest(text.text, quoted, span.start)) is None:
            raise BertError(
                f"{table.where(text.row)}: the span {quoted[:40]!r} is not in its text. Correct "
                "it, or check --text_column."
            )
        span = span._replace(start=start, end=start + len(quoted))
        shown = spans.marked(text.text, span.start, span.end)
        faults.add("moved {} span(s) to their own text", f"{table.unit} {text.row.line}", shown)
    if not 0 <= span.start < span.end <= len(text.text):
        raise BertError(
            f"{table.where(text.row)}: a span goes from {span.start} to {span.end}, in a text of "
            f"{len(text.text):,} characters. Count from 0, and end after its last character."
        )
    return span


def _tags(table: Table, text: _Text, faults: spans.Faults) -> list[str]:
    """A span takes every word that it touches. Of spans that share a word, the longest stays."""
    tags, where = [entities.OUTSIDE] * len(text.words), f"{table.unit} {text.row.line}"
    placed = dict.fromkeys(
        _placed(table, text, s, faults)._replace(quoted=None) for s in text.spans
    )
    for span in sorted(placed, key=lambda span: (span.start - span.end, span.start)):
        own, shown = text.covered(span), spans.marked(text.text, span.start, span.end)
        if not own:
            faults.add("dropped {} span(s) that hold no word", where, shown)
        elif any(tags[index] != entities.OUTSIDE for index in own):
            faults.add("dropped {} span(s) that overlap a longer or earlier one", where, shown)
        else:
            if text.cuts_a_word(span):
                faults.add("widened {} span(s) that start or end inside a word", where, shown)
            tags[own.start : own.stop] = [f"B-{span.label}"] + [f"I-{span.label}"] * (len(own) - 1)
    return tags


def read(
    table: Table, columns: tuple[int, int], tokenizer: Tokenizer
) -> Iterator[tuple[Row, Sentence]]:
    """`columns` has the texts and the spans. Words are those that the model finds in raw text."""
    texts: Sequence[_Text] = list(_texts(table, columns, tokenizer, faults := spans.Faults()))
    wide = [text for text in texts if spans.TWO_UTF16_UNITS.search(text.text)]
    if sum(text.from_utf16().misfits() for text in wide) < sum(text.misfits() for text in wide):
        log.warning(f"{table.path}: the offsets fit best with an emoji as two characters (UTF-16).")
        texts = [text.from_utf16() for text in texts]
    for text in texts:
        words, line = [text.text[start:end] for start, end in text.words], text.row.line
        tags = _tags(table, text, faults)
        yield text.row, Sentence(words, tags, [line] * len(words), line, text.text)
    faults.warn(table.path)
