"""Writes CSV for a spreadsheet to open."""

import contextlib
import csv
import re
from collections.abc import Callable, Iterable, Iterator

from official_bert.io import files

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_PLAIN_NUMBER = re.compile(r"[-+]\d*[.,]?\d+([eE][-+]?\d+)?")


def _inert(cell: str) -> str:
    """A spreadsheet would run `=1+1`. After an apostrophe it is text."""
    return f"'{cell}" if _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell) else cell


@contextlib.contextmanager
def writing_csv(path: str) -> Iterator[Callable[[Iterable[str]], None]]:
    """Yields a function that writes one row. The file appears whole or not at all."""
    with files.writing(path) as stream:
        stream.write("\ufeff")  # without it, Excel does not read UTF-8
        # All in quotes, or a spreadsheet that splits at semicolons would start a cell inside one.
        writer = csv.writer(stream, quoting=csv.QUOTE_ALL)
        yield lambda cells: writer.writerow(map(_inert, cells))
