"""Reads tables as people save them: CSV, TSV, JSON, Parquet and xlsx. No TensorFlow is needed.

table = open_table(path, names=["article", "highlights"])
article = table.column("article")
for row in table:
    print(table.where(row), row.cells[article])
"""

import os
import re
from collections.abc import Iterable

from official_bert.errors import BertError, require
from official_bert.io import files, text_files
from official_bert.io.tables import delimited, records, workbook
from official_bert.io.tables.cells import as_list, name_key
from official_bert.io.tables.table import Row, Table

__all__ = ["Row", "Table", "as_list", "open_table"]

_OTHER_FORMATS = {b"\xd0\xcf\x11\xe0": "an xls workbook, or one with a password", b"%PDF": "a PDF"}
_USUAL_DELIMITERS = {".tsv": "\t", ".tab": "\t", ".txt": None}


def open_table(path: str, names: Iterable[str] = (), encoding: str | None = None) -> Table:
    """Chooses a reader by the file's content, since its name may mislead.

    `names` are columns that the table may have. They help to find its header.
    """
    text_files.refuse_pipe(path)
    with files.open_binary(path) as stream:
        signature = stream.read(4)
    keys = {name_key(name) for name in names} - {""}
    if signature == b"PK\x03\x04":
        return workbook.open_workbook(path, keys)
    if signature == b"PAR1":
        return records.open_parquet(path)
    if signature in _OTHER_FORMATS:
        raise BertError(f"{path} is {_OTHER_FORMATS[signature]}. Save it as plain xlsx or as CSV.")
    first = next(filter(None, map(str.strip, text_files.read_lines(path, encoding=encoding))), "")
    require("\0" not in first, f"{path} is not text. Give CSV, TSV, JSON Lines, Parquet or xlsx.")
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    if re.match(r'\[\s*\{\s*("|$)|\[$', first):
        return records.open_json_list(path, encoding)
    if re.match(r'\{\s*"', first) or suffix in (".json", ".jsonl", ".ndjson"):
        return records.open_json_lines(path, encoding)
    return delimited.open_delimited(path, keys, _USUAL_DELIMITERS.get(suffix, ","), encoding)
