"""Reads tables as people save them: CSV, TSV, JSON, Parquet, xlsx and xls. It needs no TensorFlow.

table = open_table(path, names=["article", "highlights"])
article = table.column("article")
for row in table:
    print(table.where(row), row.cells[article])
"""

import os
import re
from collections.abc import Iterable

from official_bert.io import formats, text_files
from official_bert.io.tables import delimited, parquet, records, workbook
from official_bert.io.tables.cells import as_list, as_value, name_key
from official_bert.io.tables.table import Row, Table

__all__ = ["Row", "Table", "as_list", "as_value", "open_table"]

_JSON_START = re.compile(r'(\[\s*)?\{\s*("|$)|\[$|\[\s*\[\s*"')
_JSON_LINES = (".jsonl", ".ndjson")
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
    keys = {name_key(name) for name in names if not name.strip().isdecimal()} - {""}
    if binary in (formats.XLSX, formats.XLS):
        return workbook.open_workbook(path, keys)
    if binary == formats.PARQUET:
        return parquet.open_parquet(path)
    formats.require_text(path)
    start = text_files.first_lines(path, encoding, 2)
    if "\0" in (first := start[0] if start else ""):
        raise formats.WrongFormat(f"{path} is not text.")
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    if _JSON_START.match(first) or suffix in (".json", *_JSON_LINES):
        return records.open_json(path, start, keys, encoding, suffix in _JSON_LINES)
    usual = _USUAL_DELIMITERS.get(suffix, ",")
    return delimited.open_delimited(path, keys, usual, encoding, delimiter)
