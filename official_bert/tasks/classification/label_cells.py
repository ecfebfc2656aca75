"""How labels are spelled in a cell."""

import re
import unicodedata
from collections.abc import Collection, Mapping

from official_bert.io.tables import as_list
from official_bert.io.tables.cells import looks_numeric, tidy

FASTTEXT_MARK = "__label__"
_SEPARATORS = re.compile(r"[,;|\n]")
_WHOLE_NUMBER = re.compile(r"-?\d{1,15}(\.0+|,00?|(\.\d+)?[eE]\+\d\d)")
_SPREADSHEET_ERROR = re.compile(r"#(n/a|name\?|(div/0|value|ref|num|null|spill)!)")
_MISSING_NUMBERS = {"nan", "na", "n/a", "null", "inf", "-"}
_NO_LABEL = {"-1", "-100", "-", "?", "unsup", "unlabeled", "unlabelled"}
_SWITCHES = {
    **dict.fromkeys(["1", "true", "yes", "y", "x"], True),
    **dict.fromkeys(["0", "false", "no", "n", ""], False),
}


def label_name(cell: str) -> str:
    """`1.0` is `1`, since pandas writes whole numbers so in a column that has gaps."""
    name = tidy(cell).replace("\u2212", "-")
    if _WHOLE_NUMBER.fullmatch(name) and (value := float(name.replace(",", "."))).is_integer():
        return str(int(value))
    return name


def label_key(cell: str) -> str:
    """The same for two spellings of one label."""
    key = label_name(unicodedata.normalize("NFKC", cell)).casefold()
    key = key.removeprefix(FASTTEXT_MARK) or key
    return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key


def placeholder_among(keys: Collection[str]) -> str | None:
    """A key that stands for a missing label. Among words, "n/a" may well be a class."""
    others = [key for key in keys if key not in _MISSING_NUMBERS]
    numbered = len(others) > 1 and all(map(looks_numeric, others))
    gaps = (k for k in keys if _SPREADSHEET_ERROR.fullmatch(k) or (numbered and k not in others))
    return next(gaps, None)


def no_label_among(counts: Mapping[str, int]) -> str | None:
    """A key that often means "no label". On a scale such as -1, 0, 1 it does only if it is rare."""
    for mark in sorted(_NO_LABEL.intersection(counts)):
        others = [key for key in counts if key != mark]
        is_rare = counts[mark] < 0.1 * sum(counts.values())
        opposite = mark[1:] or "+"
        is_scale = opposite in others and set(others) <= {opposite, "0"} and not is_rare
        if others[1:] and not is_scale and not any(key.startswith("-") for key in others):
            return mark
    return None


def split_labels(cell: str) -> list[str]:
    parts = as_list(cell)
    names = map(label_name, _SEPARATORS.split(cell) if parts is None else parts)
    return [name for name in names if name]


def from_multi_hot(cells: list[str]) -> list[str]:
    """If every cell is such as `[0, 1, 1]`, the labels are the indices of the 1s: `[1, 2]`."""
    vectors = {}
    for cell in dict.fromkeys(cells):
        vectors[cell] = [yes_or_no(item) for item in as_list(cell) or []]
        if len(vectors[cell]) < 2 or None in vectors[cell]:
            return cells
    sizes = set(map(len, vectors.values()))
    if len(sizes) > 1 or (sizes == {2} and len(vectors) == 1):
        return cells
    return [str([index for index, on in enumerate(vectors[cell]) if on]) for cell in cells]


def yes_or_no(cell: str) -> bool | None:
    """For a table with a column for each label. None if the cell says neither."""
    return _SWITCHES.get(label_key(cell))
