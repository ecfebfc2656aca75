"""Files that match line by line, such as `dev.src` and `dev.ref0`, as one table."""

import json
import os
import re

from official_bert.errors import require
from official_bert.io import files, formats, text_files
from official_bert.io.tables import Row, Table
from official_bert.settings import Source

FORMAT = "NAME.src with NAME.tgt or NAME.ref0, line by line"
_SOURCE = re.compile(r"(.*)\.(src|source)(\.gz)?", re.IGNORECASE | re.DOTALL)
_TARGET = re.compile(r"\.(tgt|trg|target|ref)\d*(\.gz)?", re.IGNORECASE)


def is_parallel(source: Source) -> bool:
    return isinstance(source, str) and bool(_SOURCE.fullmatch(source))


def _lines(path: str, encoding: str | None) -> list[str]:
    """Editors add and drop empty lines at the end."""
    formats.require_text(path)
    lines = list(text_files.read_lines(path, encoding=encoding))
    while lines and not lines[-1].strip():
        lines.pop()
    return lines


def open_parallel(path: str, encoding: str | None) -> Table:
    """The columns are `source`, and `targets` with a list of each target file's line."""
    sources = _lines(path, encoding)
    folder, stem = os.path.split(_SOURCE.sub(r"\1", path))
    names = [name for name in files.list_dir(folder or ".") if name.startswith(stem)]
    paths = [os.path.join(folder, name) for name in names if _TARGET.fullmatch(name[len(stem) :])]
    require(paths, f"{path} has no {stem}.tgt or {stem}.ref0 beside it. Add the targets.")
    targets = [_lines(one, encoding) for one in paths]
    for other, lines in zip(paths, targets, strict=True):
        require(
            len(lines) == len(sources),
            f"{path} has {len(sources):,} lines, but {other} has {len(lines):,}. Give each source "
            "its target on the same line.",
        )
    lined_up = enumerate(zip(sources, *targets, strict=True), start=1)
    rows = [
        Row(number, [source, json.dumps(own)])
        for number, (source, *own) in lined_up
        if source.strip() or any(map(str.strip, own))
    ]
    listed = ", ".join(map(os.path.basename, paths))
    return Table(path, ["source", "targets"], rows.__iter__, format=f"lines beside {listed}")
