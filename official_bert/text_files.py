"""Reads text and JSON as people save them, and writes the small text files of a run."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from official_bert import files
from official_bert.errors import BertError

MAX_LINE_CHARACTERS = 64 << 20
MAX_JSON_BYTES = 1 << 30

_SNIFFED_BYTES = 1 << 16
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def _encoding(head: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as a zero byte beside most letters.
    if head[1::2].count(0) > len(head) / 4 > head[::2].count(0):
        return "utf-16-le"
    if head[::2].count(0) > len(head) / 4 > head[1::2].count(0):
        return "utf-16-be"
    return "utf-8-sig"


def _decoded_lines(path: str) -> Iterator[str]:
    """Lines with their ends. A lone CR ends a line only in a file that has no LF."""
    with files.open_binary(path) as raw:
        stream: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        stream = io.BufferedReader(stream, buffer_size=_SNIFFED_BYTES)
        head = stream.peek(_SNIFFED_BYTES)
        newline = "\r" if b"\r" in head and b"\n" not in head else "\n"
        text = io.TextIOWrapper(stream, _encoding(head), "surrogateescape", newline)
        yield from iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), "")


def _checked_lines(path: str, limit_length: bool = True) -> Iterator[str]:
    number = 0
    try:
        for number, line in enumerate(_decoded_lines(path), start=1):
            if limit_length and len(line) > MAX_LINE_CHARACTERS:
                raise BertError(
                    f"{path}, line {number}: longer than the limit of "
                    f"{MAX_LINE_CHARACTERS:,} characters. Split the line."
                )
            if not line.isascii() and (bad := _UNDECODED_BYTE.search(line)):
                raise BertError(
                    f"{path}, line {number}: byte 0x{ord(bad[0]) - 0xDC00:02x} is not UTF-8. "
                    "If the file is text, save it as UTF-8."
                )
            yield line
    except UnicodeError as error:
        raise BertError(
            f"{path}, after line {number}: broken UTF-16 or UTF-32. Save the file as UTF-8."
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BertError(
            f"{path}, after line {number}: the gzip data is cut short or damaged. Copy it again."
        ) from error


def read_lines(path: str) -> Iterator[str]:
    """Streams lines without their ends. As in the 2018 release, a CR inside a line is deleted."""
    for line in _checked_lines(path):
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


def read_json_object(path: str) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise BertError(f"{path}: expected a JSON object, {{...}}, at the top.")
    return content


def write_lines(path: str, lines: Iterable[str]) -> None:
    with files.writing(path) as stream:
        for line in lines:
            stream.write(line + "\n")


def write_json(path: str, content: Any, indent: int = 2) -> None:
    write_lines(path, [json.dumps(content, indent=indent)])
