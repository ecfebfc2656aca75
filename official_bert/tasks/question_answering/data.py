"""Reads questions from SQuAD 1.1 and 2.0 files, and from tables with a question in each row."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from official_bert.errors import BertError, require
from official_bert.io import files, formats, sources, text_files
from official_bert.io.sources import Dataset
from official_bert.io.tables import Row, Table, as_value, numbers
from official_bert.settings import Source
from official_bert.tasks import spans
from official_bert.tokenization.words import IDEOGRAPH

ROW_COLUMNS = ("id", "question", "context", "answers")  # of `Question.as_row`

_FORMATS = "SQuAD's JSON", f"{formats.TABLES} with the columns question, context and answer"
_COLUMNS = {
    "question": ("question", "query", "question_text"),
    "context": ("context", "passage", "paragraph", "text"),
    "answers": ("answers", "answers.text", "answer", "answer_text"),
    "offsets": ("answer_start", "answers.answer_start", "answer_starts", "start"),
    "id": ("id", "qid", "question_id"),
    "unanswerable": ("is_impossible",),
}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}
_NEEDS_VERSION_2 = "has no answer, as in SQuAD 2.0. Add --version_2_with_negative."


@dataclasses.dataclass(frozen=True)
class Question:
    id: str
    text: str
    context: str
    # Empty for an unanswerable question; None if the file gives no answers.
    answers: tuple[str, ...] | None = None
    # For training: the first usable answer is context[start:end]. None if there is no answer.
    span: tuple[int, int] | None = None

    def as_row(self) -> dict[str, Any]:
        start, end = self.span or (0, 0)
        answers = [
            {"text": text, "answer_start": start + len(text.lstrip()) - len(text)}
            if self.span and text.strip() == self.context[start:end]
            else {"text": text}
            for text in self.answers or ()
        ]
        return {"id": self.id, "question": self.text, "context": self.context, "answers": answers}


class _Entry(NamedTuple):
    id: str
    context: str
    fields: Any  # the question's object, in SQuAD's layout
    where: str


def _field(holder: Any, key: str, kind: Any, where: str) -> Any:
    if not isinstance(holder, dict) or key not in holder:
        raise formats.WrongFormat(f"{where} has no {key!r}.")
    if not isinstance(holder[key], kind):
        raise BertError(f"{where}: {key!r} cannot be {repr(holder[key])[:40]}. Correct it.")
    return holder[key]


def _paragraphs(path: str, items: list[Any]) -> Iterator[tuple[Any, str]]:
    for a, item in enumerate(items, start=1):
        if isinstance(item, dict) and "qas" in item:
            yield item, f"{path}, paragraph {a}"
            continue
        for p, paragraph in enumerate(_field(item, "paragraphs", list, f"{path}, article {a}"), 1):
            yield paragraph, f"{path}, article {a}, paragraph {p}"


def _nested_entries(path: str, items: list[Any]) -> Iterator[_Entry]:
    """The items are SQuAD's articles, or their paragraphs."""
    for paragraph, where in _paragraphs(path, items):
        context = _field(paragraph, "context", str, where)
        for fields in _field(paragraph, "qas", list, where):
            is_mrqa = isinstance(fields, dict) and "qid" in fields and "id" not in fields
            key = str(_field(fields, "qid" if is_mrqa else "id", str | int, f"{where}, a question"))
            yield _Entry(key, context, fields, f"question {key}")


def _offset(value: Any) -> Any:
    """A whole number however it is written. Anything else is left for `_field` to refuse."""
    found = numbers.readings(str(value)).values() if isinstance(value, float | str) else ()
    # 1,000 is a thousand sooner than it is one.
    whole = max((int(number) for number in found if number.is_integer()), default=value)
    return None if whole == "" else whole


def _answers(cell: str, offsets: str, context: str, where: str) -> list[Any]:
    """From one text, a list of texts or of SQuAD's objects, or Hugging Face's object of lists."""
    # An answer may itself look like a list, as "[1]" does.
    texts, starts = as_value(cell), as_value(offsets)
    if texts is None or (texts and cell.strip() in context):
        texts = [cell] if cell.strip() else []
    starts = offsets.strip() if starts is None else starts
    if isinstance(texts, dict):
        texts, starts = _field(texts, "text", list | str, where), texts.get("answer_start", "")
    texts, starts = (each if isinstance(each, list) else [each] for each in (texts, starts))
    if not texts or starts in ([], [""], [None]):
        starts = [None] * len(texts)
    require(len(texts) == len(starts), f"{where}: each answer needs one answer_start.")
    return [
        text if isinstance(text, dict) else {"text": text, "answer_start": start}
        for text, start in zip(texts, starts, strict=True)
        if text != ""
    ]


def _table_entry(table: Table, columns: dict[str, int | None], row: Row) -> _Entry:
    cells = {role: row.cells[index] for role, index in columns.items() if index is not None}
    where, fields = table.where(row), dict[str, Any](question=cells["question"])
    if "answers" in cells:
        require(
            cells["question"].strip(), f"{where}: the question is empty. Add it, or drop the row."
        )
        offsets = cells.get("offsets", "")
        fields["answers"] = _answers(cells["answers"], offsets, cells["context"], where)
    impossible = cells.get("unanswerable", "").strip()
    fields["is_impossible"] = _TRUTHS.get(impossible.lower().removesuffix(".0"), impossible)
    key = cells.get("id", "").strip() or str(row.line)
    return _Entry(key, cells["context"], fields, f"{table.unit} {row.line}")


def _squad_items(source: Source, encoding: str | None) -> list[Any] | None:
    """The articles of a file in SQuAD's own layout, whatever it is called. None for a table."""
    if not isinstance(source, str) or formats.binary_format(source):
        return None
    if not files.is_pipe(source):
        with files.open_binary(source) as stream:
            is_squad = b'"paragraphs"' in stream.read(1 << 12).replace(b"\0", b"")
        if not is_squad and sources.is_table(source) and not sources.is_table(source, (".json",)):
            return None
    try:
        content = text_files.read_json(source, encoding=encoding)
    except BertError:
        if files.is_pipe(source) or (is_squad and not sources.is_table(source, (".jsonl",))):
            raise
        return None
    items = content.get("data") if isinstance(content, dict) else content
    if not isinstance(items, list):
        return None
    is_nested = any(isinstance(one, dict) and {"paragraphs", "qas"} & one.keys() for one in items)
    return items if is_nested or not items else None


def _open(
    source: Source, encoding: str | None, delimiter: str | None
) -> tuple[Iterator[_Entry], Table | None, dict[str, int | None]]:
    """The entries. If each is a row, also their table and its columns by role."""
    if (items := _squad_items(source, encoding)) is not None:
        return _nested_entries(str(source), items), None, {}
    usual = [name for names in _COLUMNS.values() for name in names if "." not in name]
    table = sources.open_source(source, usual, encoding, delimiter)
    if (nested := table.find("paragraphs", "qas")) is not None:
        rows = (dict(zip(table.columns, r.cells, strict=True)) for r in table if r.cells[nested])
        name = table.columns[nested]
        return (
            _nested_entries(table.path, [r | {name: as_value(r[name])} for r in rows]),
            None,
            {},
        )
    columns = {role: table.find(*names) for role, names in _COLUMNS.items()}
    for role in ("question", "context"):
        columns[role] = table.column(role) if columns[role] is None else columns[role]
    return (_table_entry(table, columns, row) for row in table), table, columns


def _is_inside_a_word(text: str, offset: int) -> bool:
    around = text[max(offset - 1, 0) : offset + 1]
    return len(around) == 2 and around.isalnum() and not IDEOGRAPH.search(around)


def _cuts_a_word(text: str, start: int, end: int) -> bool:
    return _is_inside_a_word(text, start) or _is_inside_a_word(text, end)


def _locate(entry: _Entry, answer: dict[str, Any], faults: spans.Faults) -> tuple[int, int] | None:
    """The occurrence nearest to `answer_start`. Without that, the first that is whole words."""
    context, text = entry.context, answer["text"].strip()
    if text not in context:
        alike = re.search(r"\s+".join(map(re.escape, text.split())), context, re.IGNORECASE)
        if text := alike[0] if alike else "":
            faults.add("found {} answer(s) with other spaces or capitals", entry.where, text)
    if not text:
        return None
    if isinstance(stated := answer.get("answer_start"), int):
        stated += len(answer["text"]) - len(answer["text"].lstrip())
        start = spans.nearest(context, text, stated) or 0
        fault = start != stated and "repaired {} answer_start value(s)"
    else:
        starts = [found.start() for found in re.finditer(re.escape(text), context)]
        starts = [s for s in starts if not _cuts_a_word(context, s, s + len(text))] or starts
        start = starts[0]
        fault = len(starts) > 1 and (
            "{} answer(s) have no answer_start and occur more than once, so the first is taken"
        )
    if fault:
        faults.add(fault, entry.where, spans.marked(context, start, start + len(text)))
    return start, start + len(text)


def _span(entry: _Entry, answers: list[Any], faults: spans.Faults, training: bool) -> Any:
    """Of the first answer that is in the context. Scores need no offsets, so few faults matter."""
    noted = faults if training else spans.Faults()
    located = filter(None, (_locate(entry, answer, noted) for answer in answers))
    if not (span := next(located, None)):
        fault = f"{'dropped ' * training}{{}} question(s) whose answer is not in the context"
        return faults.add(fault, entry.where, answers[0]["text"])
    shown = spans.marked(entry.context, *span)
    if _cuts_a_word(entry.context, *span):
        faults.add("{} answer(s) start or end inside a word", entry.where, shown)
    if training and any(o != span and o[0] < span[1] and span[0] < o[1] for o in located):
        fault = "{} question(s) have answers that overlap, of which the first is learnt"
        faults.add(fault, entry.where, shown)
    return span


def _given_answers(fields: Any, name: str, allow_no_answer: bool, training: bool) -> Any:
    """A list of SQuAD's objects, or None if the question is not labelled."""
    impossible = "is_impossible" in fields and _field(fields, "is_impossible", int, name)
    if fields.get("answers") is None and not impossible:
        require(not training, f"{name} has no 'answers', which training needs. Add them.")
        return None
    answers = [] if impossible else _field(fields, "answers", list, name)
    if not answers and not allow_no_answer:
        require(not impossible and not training, f"{name} {_NEEDS_VERSION_2}")
        return None
    answers = [{"text": answer} if isinstance(answer, str) else answer for answer in answers]
    for answer in answers:
        _field(answer, "text", str, name)
        answer["answer_start"] = _offset(answer.get("answer_start"))
        if training and answer["answer_start"] is not None:
            _field(answer, "answer_start", int, name)
    return answers


def read(
    source: Source,
    allow_no_answer: bool,
    training: bool,
    encoding: str | None = None,
    delimiter: str | None = None,
) -> Dataset[Question]:
    """For training, each answer is found in its context. Otherwise answers are optional."""
    path, questions, seen, faults = sources.name_of(source), [], set(), spans.Faults()
    with formats.taking(*_FORMATS):
        entries, table, columns = _open(source, encoding, delimiter)
        for entry in entries:
            name = f"{path}, {entry.where}"
            is_new = entry.id not in seen
            require(is_new, f"{name}: the id is used twice. Give each question its own.")
            seen.add(entry.id)
            text = _field(entry.fields, "question", str, name)
            answers = _given_answers(entry.fields, name, allow_no_answer, training)
            texts = None if answers is None else tuple(answer["text"] for answer in answers)
            span = _span(entry, answers, faults, training) if answers else None
            if not training or span or not answers:
                span = span if training else None
                questions.append(Question(entry.id, text, entry.context, texts, span))
    require(seen, f"{path} has no questions. Add some, or check the path.")
    faults.warn(path)
    require(questions, f"{path}: no answer is in its context. Each must be a slice of it.")
    counts = {"questions": len(questions), "contexts": len({q.context for q in questions})}
    counts["with an answer"] = sum(bool(question.answers) for question in questions)
    sources.log_read(table or path, counts, columns, format="" if table else "SQuAD JSON")
    return Dataset(questions, path, table if len(questions) == len(seen) else None)


def read_questions(source: Source, allow_no_answer: bool) -> list[Question]:
    return read(source, allow_no_answer, training=False).records


def read_training_questions(source: Source, allow_no_answer: bool) -> list[Question]:
    return read(source, allow_no_answer, training=True).records
