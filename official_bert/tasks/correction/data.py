"""Reads sentences with their corrections, from tables, M2 or parallel files, and clean prose."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from official_bert.errors import BertError, require
from official_bert.io import formats, parallel, sources, text_files
from official_bert.io.sources import Dataset
from official_bert.io.tables import Table, as_list
from official_bert.settings import Source
from official_bert.tasks.correction.settings import CorrectionSettings
from official_bert.tokenization.sentence_ends import sentences_of

FORMATS = f"{formats.TABLES} of texts and corrections", "M2", parallel.FORMAT, "clean prose"
TEXT_COLUMNS = ("source", "src", "original", "incorrect", "input", *sources.TEXT_COLUMNS)
_CORRECTION_COLUMNS = (
    *("correction", "corrections", "corrected", "correct", "target", "targets", "tgt", "output"),
    *("reference", "references"),
)
HELD_OUT_COLUMNS = ("text", "corrections")
_M2_FIELDS = 6


class Sentence(NamedTuple):
    """Clean prose has no corrections, until errors are made in it."""

    text: str
    corrections: Sequence[str] = ()
    line: int = 0


def _m2_sentence(path: str, lines: list[tuple[int, str]]) -> Sentence:
    """One correction for each annotator. Offsets count words."""
    (first, text), edits = lines[0], collections.defaultdict[str, list[Any]](list)
    words = text.split()
    for number, line in lines[1:]:
        where, fields = f"{path}, line {number}", line.split("|||")
        try:
            start, end = map(int, fields[0].split())
            own = edits[fields[_M2_FIELDS - 1].strip()]
        except (IndexError, ValueError):
            raise BertError(
                f"{where}: an edit of M2 looks like A 1 2|||Verb|||goes|||REQUIRED|||-NONE-|||0."
            ) from None
        if fields[1] not in ("noop", "UNK", "Um") and start >= 0:
            fault = f"{where}: the edit goes from word {start} to {end}, of {len(words)}."
            require(start <= end <= len(words), f"{fault} Correct it.")
            own.append((start, end, fields[2].split("||")[0].replace("-NONE-", "").split(), where))
    corrections = []
    for own in edits.values():
        corrected, done = list[str](), 0
        for start, end, new, where in sorted(own, key=lambda edit: edit[:2]):
            require(start >= done, f"{where}: the edit overlaps another of its annotator's.")
            corrected, done = corrected + words[done:start] + new, end
        corrections.append(" ".join(corrected + words[done:]))
    return Sentence(" ".join(words), corrections or [" ".join(words)], first)


def _read_m2(path: str, encoding: str | None) -> Iterator[Sentence]:
    lines: list[tuple[int, str]] = []
    for number, line in enumerate(text_files.read_lines(path, encoding=encoding), start=1):
        kind, _, rest = " ".join(line.split()).partition(" ")
        is_known = kind in ("S", "") or (kind == "A" and lines)
        require(is_known, f"{path}, line {number}: in M2, a line starts with S, or after that A.")
        if kind == "S" and lines:
            yield _m2_sentence(path, lines)
            lines = []
        lines += [(number, rest)] if kind else []
    if lines:
        yield _m2_sentence(path, lines)


def _is_m2(source: Source, encoding: str | None) -> bool:
    if not isinstance(source, str) or formats.binary_format(source):
        return False
    text_files.refuse_pipe(source)
    lines = text_files.first_lines(source, encoding, 20)
    has_edits = any(line.startswith("A ") and "|||" in line for line in lines)
    return has_edits or source.lower().removesuffix(".gz").endswith(".m2")


def refuse_m2(source: Source, encoding: str | None) -> None:
    """Where texts alone are wanted, the lines of its edits would pass for texts."""
    require(
        not _is_m2(source, encoding),
        f"{source} is M2, which is for training and scoring. Give a text on each line, or a table.",
    )


def _pairs(table: Table, text: int, column: int) -> Iterator[Sentence]:
    for row in table:
        listed = as_list(cell := row.cells[column])
        corrections = [one for one in ([cell] if listed is None else listed) if one.strip()]
        if len(as_list(row.cells[text]) or ()) > 1:
            raise BertError(f"{table.where(row)}: the text is a list. Join its words with spaces.")
        for name, content in (("text", row.cells[text].strip()), ("correction", corrections)):
            require(content, f"{table.where(row)}: the {name} is empty. Fill or remove the row.")
        yield Sentence(row.cells[text], corrections, row.line)


def clean_sentences(texts: sources.Texts) -> list[Sentence]:
    rows = list(texts.table)
    split = zip(rows, sentences_of([row.cells[texts.column] for row in rows]), strict=True)
    return [Sentence(text, (), row.line) for row, own in split for text in own]


def read(source: Source, settings: CorrectionSettings) -> Dataset[Sentence]:
    if held := sources.open_held_out(source, HELD_OUT_COLUMNS):
        # A correction from M2 is empty if it deletes the whole sentence.
        sentences = [Sentence(row.cells[0], as_list(row.cells[1]) or (), row.line) for row in held]
        sources.log_read(held, {"sentences": len(sentences)}, {"text": 0, "correction": 1})
        return Dataset(sentences, held.path, held)
    encoding, delimiter, given = settings.encoding, settings.delimiter, settings.text_column
    if _is_m2(source, encoding):
        sentences = [one for one in _read_m2(str(source), encoding) if one.text]
        sources.log_read(str(source), {"sentences": len(sentences)}, format="M2")
        return Dataset(sentences, str(source))
    if parallel.is_parallel(source):
        table, columns = parallel.open_parallel(str(source), encoding), (0, 1)
    else:
        names = [given or "", settings.label_column or "", *TEXT_COLUMNS, *_CORRECTION_COLUMNS]
        is_table = sources.has_columns(source, encoding, delimiter, given) or _has_tabs(
            source, encoding
        )
        if is_table:
            table = sources.open_source(source, names, encoding, delimiter)
        if not is_table or (len(table.columns) == 1 and not settings.label_column):
            usual = *TEXT_COLUMNS, *_CORRECTION_COLUMNS
            texts = sources.Texts(source, given, usual, encoding, delimiter)
            return Dataset(clean_sentences(texts), texts.table.path)
        columns = 0, 1
        if table.has_header or len(table.columns) > 2 or given or settings.label_column:
            columns = (
                table.choose_column(given, TEXT_COLUMNS, "text_column"),
                table.choose_column(settings.label_column, _CORRECTION_COLUMNS, "label_column"),
            )
    require(columns[0] != columns[1], f"{table.path}: texts and corrections need a column each.")
    sentences = list(_pairs(table, *columns))
    used = {"text": columns[0], "correction": columns[1]}
    sources.log_read(table, {"sentences": len(sentences)}, used)
    return Dataset(sentences, table.path, table)


def _has_tabs(source: Source, encoding: str | None) -> bool:
    """Pairs in a file called `.txt` must not pass for clean prose."""
    return all("\t" in line for line in text_files.first_lines(str(source), encoding, 5))
