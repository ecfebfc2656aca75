"""Chooses a reader by what a file holds, since its name may mislead."""

import os
import re
from collections.abc import Iterable

from official_bert.errors import BertError
from official_bert.io import files, text_files
from official_bert.io.tables.cells import name_key
from official_bert.io.tables.delimited import open_delimited
from official_bert.io.tables.json_rows import open_json_lines, open_json_list
from official_bert.io.tables.table import Table
from official_bert.io.tables.workbook import open_workbook

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an xls workbook, or one with a password",
    b"PAR1": "a Parquet file",
    b"%PDF": "a PDF",
}
_USUAL_DELIMITERS = {".tsv": "\t", ".tab": "\t", ".txt": None}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def open_table(path: str, names: Iterable[str] = ()) -> Table:
    """`names` are columns that the table may have. They help to find its header."""
    text_files.refuse_pipe(path)
    with files.open_binary(path) as stream:
        signature = stream.read(4)
    keys = {name_key(name) for name in names} - {""}
    if signature == b"PK\x03\x04":
        return open_workbook(path, keys)
    if signature in _OTHER_FORMATS:
        raise BertError(f"{path} is {_OTHER_FORMATS[signature]}. Save it as plain xlsx or as CSV.")
    first = next((line.strip() for line in text_files.read_lines(path) if line.strip()), "")
    if "\0" in first:
        raise BertError(f"{path} is not text. Give CSV, TSV, JSON Lines or xlsx.")
    suffix = os.path.splitext(path.lower().removesuffix(".gz"))[1]
    if re.match(r'\[\s*\{\s*("|$)|\[$', first):
        return open_json_list(path)
    if re.match(r'\{\s*"', first) or suffix in _JSON_SUFFIXES:
        return open_json_lines(path)
    return open_delimited(path, keys, _USUAL_DELIMITERS.get(suffix, ","))
