"""Labelled texts that are not in a table: a folder a label, or a label in each text's line."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from official_bert.errors import log
from official_bert.io import files, formats, text_files
from official_bert.io.sources import is_table, name_of, open_source
from official_bert.io.tables import Row, Table, delimited, folders, header
from official_bert.io.tables.cells import as_text, name_key
from official_bert.settings import Source
from official_bert.tasks.classification.label_cells import FASTTEXT_MARK

FORMATS = formats.TABLES, "fastText's lines with __label__", "a folder of texts for each label"
_LABEL = re.compile(rf"(?<!\S){FASTTEXT_MARK}(\S+?),?(?!\S)")
# A first or last word with the mark. Beside a comma or several tabs, it is a cell of a table.
_FASTTEXT_LINE = re.compile(rf"{FASTTEXT_MARK}[^\s,;|]+,?\s|.*[^,;|]\s{FASTTEXT_MARK}[^\s,;|]+$")


def _rows(path: str, encoding: str | None, split: Callable[[str], list[str]]) -> Iterator[Row]:
    for number, line in enumerate(text_files.read_lines(path, encoding=encoding), start=1):
        if line := line.lstrip("\ufeff").strip():
            yield Row(number, split(line))


def _fasttext(path: str, encoding: str | None, label_first: bool) -> Table:
    order = 1 if label_first else -1

    def split(line: str) -> list[str]:
        names, text = _LABEL.findall(line), _LABEL.sub("", line).strip().removeprefix(", ")
        return [as_text(names) if names[1:] else "".join(names), text][::order]

    columns = ["label", "text"][::order]
    return Table(path, columns, lambda: _rows(path, encoding, split), format="fastText's lines")


def _has_spaced_columns(lines: Sequence[str]) -> bool:
    """As many cells in each line, with any text of several words in quotes."""
    try:
        rows = list(csv.reader(lines, delimiter=" ", skipinitialspace=True))
    except csv.Error:
        return False
    return len(set(map(len, rows))) == 1 and any(" " in cell for row in rows for cell in row)


def _label_is_first(path: str, lines: Sequence[str]) -> bool:
    """The label is at the end of the line that has fewer distinct words."""
    first, last = (len({line.split()[end] for line in lines}) for end in (0, -1))
    is_first = last == 1 or 1 < first <= last
    if (first if is_first else last) > max(0.8 * len(lines), 3):
        raise formats.WrongFormat(
            f"{path}: neither the first nor the last word of its lines repeats as a label would. "
            "Give --label_column=1 for the first, or --label_column=2 for the last."
        )
    return is_first


def _word_and_text(path: str, encoding: str | None, names: Sequence[str], first: bool) -> Table:
    def split(line: str) -> list[str]:
        parts = line.split(None, 1) if first else line.rsplit(None, 1)
        return parts if parts[1:] else [line, ""] if first else ["", line]

    head = list(itertools.islice(_rows(path, encoding, split), header.HEAD_ROWS))
    has_header = set(map(name_key, head[0].cells)) <= set(map(name_key, names))
    return Table(
        path,
        head[0].cells if has_header else ["1", "2"],
        lambda: itertools.islice(_rows(path, encoding, split), int(has_header), None),
        has_header,
        format="a label and a text" if first else "a text and a label",
    )


def open_layout(
    source: Source,
    names: Sequence[str],
    label_column: str | None,
    labelled: bool,
    encoding: str | None,
    delimiter: str | None,
) -> Table:
    """`names` are columns that a table may have."""
    if isinstance(source, Table):
        return open_source(source, names)
    if files.is_dir(path := name_of(source)):
        table = folders.open_folder(path, encoding)
        if labelled and "label" not in table.columns:
            raise formats.WrongFormat(f"{path} has no folders in it, so its texts have no labels.")
        return table
    text_files.refuse_pipe(path)
    if formats.binary_format(path) or not (start := text_files.first_lines(path, encoding, 1)):
        return open_source(path, names, encoding, delimiter)
    if start[0].startswith('{"'):
        return open_source(path, names, encoding, delimiter)
    if _FASTTEXT_LINE.match(start[0]) and start[0].count("\t") < 2:
        return _fasttext(path, encoding, start[0].startswith(FASTTEXT_MARK))
    if delimited.named(delimiter) != " " or is_table(path, (".json",)):
        return open_source(path, names, encoding, delimiter)
    lines = text_files.first_lines(path, encoding, header.HEAD_ROWS)
    if _has_spaced_columns(lines):
        return open_source(path, names, encoding, delimiter)
    if not labelled:
        log.warning(f"{path}: --delimiter=space is not used here, as the texts need no labels.")
        return open_source(path, names, encoding)
    is_given = label_column in ("1", "2")
    first = label_column == "1" if is_given else _label_is_first(path, lines)
    return _word_and_text(path, encoding, names, first)
