"""Lets every call take one string or many."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from official_bert.errors import BertError

Texts: TypeAlias = str | Iterable[str]

# Inputs are sorted by length within a chunk, and only one chunk's tensors are in memory.
_ROWS_PER_CHUNK = 1024


def _strings(name: str, texts: Any) -> list[str]:
    if isinstance(texts, bytes | dict) or not isinstance(texts, Iterable):
        raise BertError(f"{name} is a {type(texts).__name__}. Give a string or a list of strings.")
    strings = list(texts)
    for index, text in enumerate(strings):
        if not isinstance(text, str):
            raise BertError(f"{name}[{index}] is {repr(text)[:40]}, but must be a string.")
    return strings


def for_each(answer: Callable[[list[Any]], Sequence[Any]], **columns: Texts | None) -> Any:
    """Calls `answer` on lists of rows, each a tuple with a value from every column.

    A lone string, or a `text_b` of None, is repeated in every row. If no column is a list, there is
    one row, and its result is returned bare.
    """
    lists = {
        name: _strings(name, texts)
        for name, texts in columns.items()
        if not isinstance(texts, str) and (texts is not None or name != "text_b")
    }
    if len({len(texts) for texts in lists.values()}) > 1:
        counts = " and ".join(f"{name} has {len(texts)}" for name, texts in lists.items())
        raise BertError(f"The lists differ in length: {counts}.")
    if not lists:
        return answer([tuple(columns.values())])[0]
    cells = (lists.get(name, itertools.repeat(texts)) for name, texts in columns.items())
    rows = zip(*cells, strict=False)
    results: list[Any] = []
    while chunk := list(itertools.islice(rows, _ROWS_PER_CHUNK)):
        results.extend(answer(chunk))
    return results
