"""A folder with a text in each file, and perhaps a folder for each label."""

import dataclasses
import os
import re
from collections.abc import Sequence

from official_bert.errors import log
from official_bert.io import files, formats, limits, text_files
from official_bert.io.tables.cells import as_text
from official_bert.io.tables.table import Row, Table

_OF_THE_SYSTEM = ("__macosx", "thumbs.db", "desktop.ini")


@dataclasses.dataclass(frozen=True)
class _Folder(Table):
    names: Sequence[str] = ()

    def where(self, row: Row) -> str:
        return os.path.join(self.path, self.names[row.line - 1])


def visible_names(path: str) -> list[str]:
    return [n for n in files.list_dir(path) if n[0] != "." and n.lower() not in _OF_THE_SYSTEM]


def text_names(path: str) -> list[str]:
    """Such as `good/1.txt`. A file beside the labels' folders, such as a README, is no text."""
    names = visible_names(path)
    labels = [name for name in names if files.is_dir(os.path.join(path, name))]
    inside = [
        f"{label}/{name}" for label in labels for name in visible_names(os.path.join(path, label))
    ]
    return inside if labels else names


def open_folder(path: str, encoding: str | None) -> Table:
    """The columns are `file`, `text` and, if there are folders, `label`. All is held in memory."""
    names, rows, warnings = text_names(path), [], []
    if not names:
        raise formats.WrongFormat(f"{path} is a folder with no texts.")
    for number, name in enumerate(names, start=1):
        file, own = os.path.join(path, name), encoding
        if files.is_dir(file) or name.lower().removesuffix(".gz").endswith(formats.TABLE_SUFFIXES):
            raise formats.WrongFormat(
                f"{file} is a folder or a table, where a file with one text is expected. "
                "Name one table, or the folder that has a folder of texts for each label."
            )
        text_files.refuse_pipe(file)
        formats.require_text(file)
        if not encoding:
            own, warning = text_files.find_encoding(file)
            warnings += [warning] if warning else []
        text = text_files.read_text(file, own, limits.MAX_CELL_CHARACTERS)
        if "\0" in text:
            raise formats.WrongFormat(f"{file} is not text.")
        rows.append(
            Row(
                number,
                [
                    as_text(name),
                    re.sub(r"\r\n?", "\n", text).strip(),
                    *as_text(name).split("/")[:-1],
                ],
            )
        )
    if warnings:
        more = f" The same holds for {len(warnings) - 1:,} more file(s)." if warnings[1:] else ""
        log.warning(warnings[0] + more)
    columns = ["file", "text", "label"][: len(rows[0].cells)]
    return _Folder(path, columns, rows.__iter__, unit="file", format="a folder", names=names)
