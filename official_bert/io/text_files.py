"""Reads text and JSON as people save them, and writes the small text files of a run."""

import contextlib
import functools
import gzip
import io
import json
import logging
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from official_bert.errors import BertError
from official_bert.io import files, text_encodings

log = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 64 << 20
MAX_JSON_BYTES = 1 << 30

_SNIFFED_BYTES = 1 << 16
_REMEDY = "If the file is text, save it as UTF-8."


def refuse_pipe(path: str) -> None:
    if files.is_pipe(path):
        raise BertError(f"{path} is a pipe or a device, but it is read twice. Save it first.")


@contextlib.contextmanager
def _opened(path: str) -> Iterator[io.TextIOWrapper]:
    """A lone CR ends a line only in a file that has no LF."""
    with files.open_binary(path) as raw:
        stream: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        stream = io.BufferedReader(stream, buffer_size=_SNIFFED_BYTES)
        head = stream.peek(_SNIFFED_BYTES)
        encoding = text_encodings.unicode_encoding(head)
        start = head.decode(encoding, "ignore")
        newline = "\r" if "\r" in start.rstrip("\r") and "\n" not in start else "\n"
        yield io.TextIOWrapper(stream, encoding, "surrogateescape", newline)


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    return iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), "")


def _is_windows_1252(path: str) -> bool:
    if files.is_pipe(path):
        return False
    return _survey(
        path, None if files.is_url(path) else os.stat(path).st_ctime_ns, files.size(path)
    )


@functools.lru_cache(maxsize=64)
def _survey(path: str, changed: int | None, size: int) -> bool:
    """Reads the whole file. Cached, so that a file read many times is warned of once."""
    with _opened(path) as text:
        found = text.encoding == "utf-8" and text_encodings.is_windows_1252(_lines(text))
        if found:
            text.seek(0)
            number, line = next(p for p in enumerate(_lines(text), start=1) if not p[1].isascii())
            words = text_encodings.as_windows_1252(line).split(" ")
            word = next(word for word in words if not word.isascii()).strip()
            log.warning(
                f"{path} is not UTF-8, and is read as Windows-1252: line {number} has "
                f"{word[:40]!r}. If that is wrong, save the file as UTF-8."
            )
    return found


def _checked_lines(path: str, limit_length: bool = True, utf_only: bool = False) -> Iterator[str]:
    number, ascii_so_far, windows_1252 = 0, True, False
    try:
        with _opened(path) as text:
            for number, line in enumerate(_lines(text), start=1):
                if limit_length and len(line) > MAX_LINE_CHARACTERS:
                    raise BertError(
                        f"{path}, line {number}: longer than the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters. Split the line."
                    )
                if line.isascii():
                    yield line
                    continue
                if not windows_1252 and (stray := text_encodings.STRAY_BYTE.search(line)):
                    windows_1252 = ascii_so_far and not utf_only and _is_windows_1252(path)
                    if not windows_1252:
                        cause = "" if utf_only else " The file is damaged, or in another encoding."
                        raise BertError(
                            f"{path}, line {number}: byte 0x{ord(stray[0]) - 0xDC00:02x} is not "
                            f"UTF-8.{cause} {_REMEDY}"
                        )
                ascii_so_far = False
                yield text_encodings.as_windows_1252(line) if windows_1252 else line
    except UnicodeError as error:
        raise BertError(
            f"{path}, after line {number}: broken UTF-16 or UTF-32. Save the file as UTF-8."
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BertError(
            f"{path}, after line {number}: the gzip data is cut short or damaged. Copy it again."
        ) from error


def read_lines_with_ends(path: str) -> Iterator[str]:
    return _checked_lines(path)


def read_lines(path: str, utf_only: bool = False) -> Iterator[str]:
    """Streams lines without their ends. As in the 2018 release, a CR inside a line is deleted.

    `utf_only` refuses Windows-1252, for a file that may have lost characters by being saved so.
    """
    for line in _checked_lines(path, utf_only=utf_only):
        yield line.replace("\r", "").removesuffix("\n")


def read_json(path: str) -> Any:
    if files.exists(path) and files.size(path) > MAX_JSON_BYTES:
        raise BertError(f"{path} is over the limit of 1 GiB for a JSON file. Split it.")
    try:
        return json.loads("".join(_checked_lines(path, limit_length=False)))
    except json.JSONDecodeError as error:
        raise BertError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})."
        ) from error
    except RecursionError as error:
        raise BertError(f"{path}: the JSON is nested too deeply to read.") from error


def parse_json_line(place: str, line: str) -> Any:
    try:
        return json.loads(line, strict=False)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too deep or too large")
        raise BertError(
            f"{place}: not valid JSON ({cause}). Write one whole object a line."
        ) from error


def read_json_object(path: str) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise BertError(f"{path}: expected a JSON object, {{...}}, at the top.")
    return content


def read_optional_json(*parts: str) -> dict[str, Any]:
    """The object at the joined path; empty if there is no such file."""
    path = os.path.join(*parts)
    return read_json_object(path) if files.exists(path) else {}


def write_lines(path: str, lines: Iterable[str]) -> None:
    with files.writing(path) as stream:
        for line in lines:
            stream.write(line + "\n")


def write_json(path: str, content: Any, indent: int = 2) -> None:
    write_lines(path, [json.dumps(content, indent=indent)])
