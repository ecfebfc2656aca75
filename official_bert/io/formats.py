"""Tells formats apart by their first bytes, and tells a wrong one which formats a task takes."""

import contextlib
import re
from collections.abc import Iterator

from official_bert.errors import BertError
from official_bert.io import files

TABLES = "a table (CSV, TSV, JSON, JSON Lines, Parquet, xlsx or xls)"
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".json", ".jsonl", ".ndjson", ".parquet")
LINES = "a text on each line"
XLSX, XLS, PARQUET = "a workbook or a zip archive", "an xls workbook", "Parquet"
_SIGNATURES = {
    b"PK\x03\x04": XLSX,
    b"\xd0\xcf\x11\xe0": XLS,
    rb"PAR1[^\t\n\r -~]": PARQUET,  # a text may start with those letters too
    b"%PDF-": "a PDF",
}


class WrongFormat(BertError):
    """The file is not of a kind that the reader knows, or lacks the columns of one."""


@contextlib.contextmanager
def taking(*formats: str) -> Iterator[None]:
    """Adds the task's formats to the message of a `WrongFormat`."""
    try:
        yield
    except WrongFormat as error:
        raise BertError(f"{error} This task takes {', or '.join(formats)}.") from error


def binary_format(path: str) -> str | None:
    """None for what may be text, and for a pipe, which can be read only once."""
    if files.is_pipe(path):
        return None
    with files.open_binary(path) as stream:
        start = stream.read(8)
    return next((name for mark, name in _SIGNATURES.items() if re.match(mark, start)), None)


def require_text(path: str) -> None:
    if found := binary_format(path):
        raise WrongFormat(f"{path} is {found}, and not text.")
