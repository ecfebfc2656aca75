"""Writes `predictions.jsonl` a chunk at a time, so that memory does not grow with the input."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from official_bert.cli.job import Job
from official_bert.io import text_files
from official_bert.progress import Progress

Item = TypeVar("Item")

_ITEMS_PER_CHUNK = 1024
# Half a surrogate pair has no UTF-8, and some readers end a line at the other three.
_NEEDS_ESCAPE = re.compile("[\ud800-\udfff\x85\u2028\u2029]")


def json_line(result: Mapping[str, Any]) -> str:
    line = json.dumps(result, ensure_ascii=False)
    return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", line)


def write_predictions(
    job: Job,
    items: Iterable[Item],
    total: int,
    predict: Callable[[list[Item]], Iterable[Mapping[str, Any]]],
) -> None:
    """`predict` gives one JSON object for each item of a chunk."""

    def lines(progress: Progress) -> Iterator[str]:
        unread = iter(items)
        while chunk := list(itertools.islice(unread, _ITEMS_PER_CHUNK)):
            yield from map(json_line, predict(chunk))
            progress.advance(len(chunk))

    with Progress("Predicting", total, "rows") as progress:
        job.write("predictions.jsonl", text_files.write_lines, pending := lines(progress))
        for _ in pending:  # a worker that writes nothing still has its share of each batch
            pass
