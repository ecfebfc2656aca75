"""Reads tables as people save them: CSV, TSV, JSON, Parquet and xlsx. No TensorFlow is needed.

table = open_table(path, names=["article", "highlights"])
article = table.column("article")
for row in table:
    print(table.where(row), row.cells[article])
"""

import os
import re
from collections.abc import Iterable

from official_bert.io import formats, text_files
from official_bert.io.tables import delimited, records, workbook
from official_bert.io.tables.cells import as_list, name_key
from official_bert.io.tables.table import Row, Table

__all__ = ["Row", "Table", "as_list", "open_table"]

_USUAL_DELIMITERS = {".tsv": "\t", ".tab": "\t", ".txt": None}


def open_table(
    path: str, names: Iterable[str] = (), encoding: str | None = None, delimiter: str | None = None
) -> Table:
    """Chooses a reader by the file's content, since its name may mislead.

    `names` are columns that the table may have. They help to find its header.
    `delimiter` is the value of `--delimiter`. Formats that have none ignore it.
    """
    text_files.refuse_pipe(path)
    binary, delimiter = formats.binary_format(path), delimited.named(delimiter)
    keys = {name_key(name) for name in names} - {""}
    if binary == formats.XLSX:
        return workbook.open_workbook(path, keys)
    if binary == formats.PARQUET:
        return records.open_parquet(path)
    formats.require_text(path)
    first = next(filter(None, map(str.strip, text_files.read_lines(path, encoding=encoding))), "")
    if "\0" in first:
        raise formats.WrongFormat(f"{path} is not text.")
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    if re.match(r'\[\s*\{\s*("|$)|\[$', first):
        return records.open_json_list(path, encoding)
    if re.match(r'\{\s*"', first) or suffix in (".json", ".jsonl", ".ndjson"):
        return records.open_json_lines(path, encoding)
    usual = _USUAL_DELIMITERS.get(suffix, ",")
    return delimited.open_delimited(path, keys, usual, encoding, delimiter)
