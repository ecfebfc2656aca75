"""Texts to predict on: a file with one on each line, or a column of a table."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from official_bert.errors import BertError
from official_bert.io import text_files
from official_bert.io.tables import open_table

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".json", ".jsonl", ".ndjson")


class RawText(NamedTuple):
    line: int
    text: str


def is_table(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES)


def open_texts(
    path: str, text_column: str | None, usual: Sequence[str]
) -> tuple[Callable[[], Iterator[RawText]], int]:
    """A function that streams the texts, and their number. Counting finds any fault early."""
    table = open_table(path, [text_column or "", *usual]) if is_table(path) else None
    column = table.choose_column(text_column, usual, "text_column") if table else 0

    def read() -> Iterator[RawText]:
        if table:
            return (RawText(row.line, row.cells[column]) for row in table)
        return (RawText(*numbered) for numbered in enumerate(text_files.read_lines(path), start=1))

    text_files.refuse_pipe(path)
    if not (count := sum(1 for _ in read())):
        raise BertError(f"{path} has no texts. Check the path.")
    return read, count
