"""Reads text and JSON as people save them, and writes the small text files of a run."""

import contextlib
import functools
import gzip
import io
import itertools
import json
import logging
import math
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import charset_normalizer

from official_bert.errors import BertError
from official_bert.io import files

log = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 64 << 20
MAX_JSON_BYTES = 1 << 30

_HEAD_BYTES = 1 << 16
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_REMEDY = "If the file is text, name its encoding with --encoding, or save it as UTF-8."
_BAD_BYTE = re.compile("[\udc80-\udcff]")  # "surrogateescape" gives U+DCNN for a bad byte 0xNN

_UTF8_CHARACTER = re.compile("[^\x00-\x7f\udc80-\udcff]")
# Windows-1252 that is valid UTF-8 by chance: a letter, then closing punctuation, as in `Fuß“`.
_CHANCE_UTF8 = re.compile(rb"[\xc4-\xe1\xe3-\xef][\x85\x91-\x94\x96\x97\x99\xa0\xab\xae\xbb]+")
_NEVER_WESTERN = re.compile(
    rb"[\x00\x81\x8d\x8f\x90\x9d]"  # not in Windows-1252
    rb"|\xe2\x80|\xef\xbb|\xf0\x9f"  # the start of UTF-8's punctuation, byte-order mark or emoji
)
_RARELY_WESTERN = re.compile(
    rb"[\x80-\x84\x86-\x9f\xa1-\xb6\xb8-\xff]{4}"  # a word of another script
    rb"|[a-z][\x8a\x8c\x8e\x9f\xc0-\xd6\xd8-\xde]"  # a capital inside a word, as in `cafÃ`
    rb"|[A-Za-z][\x83\x86-\x89\x98\xa1-\xa9\xac\xaf\xb1-\xb3\xb6\xb8\xb9\xbc-\xbf][a-z]"  # a symbol
    rb"|\xc3(?![A-Z])|\xc2(?![A-Za-z])"  # half of a UTF-8 letter
    rb"|[\xe0-\xef][\x80-\x84\x86-\x8f\xa1-\xaa\xb1-\xba\xbc-\xbf]"  # two thirds of one
    rb"|(?<![A-Za-z\xc0-\xff])[\xfe\xff]|\xff[\xfe\xff]|\xfe\xff"  # noise
)


def refuse_pipe(path: str) -> None:
    if files.is_pipe(path):
        raise BertError(f"{path} is a pipe or a device, but it is read twice. Save it first.")


def _detect(sample: bytes, candidates: list[str]) -> str:
    """The sample's encoding. If none fits it is UTF-8, so that reading names the bad byte."""
    # With any threshold for messy text, the library rejects some odd but valid files.
    for match in charset_normalizer.from_bytes(sample, threshold=math.inf, cp_isolation=candidates):
        # Nearly any bytes decode as UTF-16, so it needs a byte-order mark or mostly Latin text.
        latin = str(match).encode("latin-1", "ignore").replace(b"\0", b"")
        if match.encoding != "utf_8" and (
            match.encoding == "cp1252" or match.bom or len(latin) > len(sample) / 4
        ):
            return match.encoding
    return "utf-8"


def _is_garbled(lines: Iterable[str]) -> bool:
    """Whether Windows-1252 would misread these lines: damaged UTF-8, or another code page."""
    non_ascii = rare = 0
    for line in itertools.filterfalse(str.isascii, lines):
        data = line.encode("utf-8", "surrogateescape")
        if _NEVER_WESTERN.search(data) or not all(
            _CHANCE_UTF8.fullmatch(found.encode()) for found in _UTF8_CHARACTER.findall(line)
        ):
            return True
        non_ascii += len(re.findall(rb"[\x80-\xff]+", data))
        rare += len(_RARELY_WESTERN.findall(data))
    return rare > 0.05 * non_ascii


@contextlib.contextmanager
def _opened(path: str, encoding: str | None) -> Iterator[tuple[str, Iterator[str]]]:
    """The encoding and the lines. A lone CR ends a line only in a file that has no LF."""
    with files.open_binary(path) as raw:
        stream: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        stream = io.BufferedReader(stream, buffer_size=_HEAD_BYTES)
        head = stream.peek(_HEAD_BYTES)
        if not encoding:
            # The sample must end with a whole character: after two ASCII bytes, at a multiple of 4.
            whole = re.match(rb"(?s)(?:....)*..[\0-\x7f]{2}", head)
            sample = whole[0] if whole and len(whole[0]) > len(head) / 2 else head
            encoding = _detect(sample, _UNICODE)
        start = head.decode(encoding, "ignore")
        newline = "\r" if "\r" in start.rstrip("\r") and "\n" not in start else "\n"
        text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline)
        yield encoding, iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), "")


@functools.lru_cache(maxsize=64)
def _is_windows_1252(path: str, changed: int | None, size: int) -> bool:
    """Reads the whole file. Cached, so that a file that is read many times gets one warning."""
    with _opened(path, "utf-8") as (_, lines):
        number, line = next(pair for pair in enumerate(lines, start=1) if not pair[1].isascii())
        data = line.encode("utf-8", "surrogateescape")
        found = _detect(data, ["cp1252"]) if _BAD_BYTE.search(line) else "utf-8"
        if found != "cp1252" or _is_garbled(itertools.chain([line], lines)):
            return False
    word = next(word for word in data.decode("cp1252").split(" ") if not word.isascii()).strip()
    log.warning(
        f"{path} is not UTF-8, and is read as Windows-1252: line {number} has {word[:40]!r}. "
        "If that is wrong, name the encoding with --encoding, or save the file as UTF-8."
    )
    return True


def _checked_lines(
    path: str, encoding: str | None, limit_length: bool = True, utf_only: bool = False
) -> Iterator[str]:
    number, name = 0, (encoding or "UTF-16 or UTF-32")
    try:
        with _opened(path, encoding) as (codec, lines):
            for number, line in enumerate(lines, start=1):
                if limit_length and len(line) > MAX_LINE_CHARACTERS:
                    raise BertError(
                        f"{path}, line {number}: longer than the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters. Split the line."
                    )
                if not line.isascii() and (bad := _BAD_BYTE.search(line)):
                    break
                if number > 1 or (line := line.removeprefix("\ufeff")):
                    yield line
            else:
                return
        # Windows-1252 is only considered now, since its first accent may come at any line.
        if not (encoding or utf_only or files.is_pipe(path)) and codec == "utf-8":
            changed = None if files.is_url(path) else os.stat(path).st_ctime_ns
            if _is_windows_1252(path, changed, files.size(path)):
                again = _checked_lines(path, "cp1252", limit_length)
                yield from itertools.islice(again, number - 1, None)
                return
    except UnicodeError as error:
        raise BertError(f"{path}, after line {number}: broken {name}. {_REMEDY}") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BertError(
            f"{path}, after line {number}: the gzip data is cut short or damaged. Copy it again."
        ) from error
    fault = f"{path}, line {number}: byte 0x{ord(bad[0]) - 0xDC00:02x} is not {codec.upper()}."
    if utf_only:
        raise BertError(f"{fault} If the file is text, save it as UTF-8.")
    raise BertError(f"{fault} The file is damaged, or in another encoding. {_REMEDY}")


def read_lines_with_ends(path: str, encoding: str | None = None) -> Iterator[str]:
    return _checked_lines(path, encoding)


def read_lines(path: str, utf_only: bool = False, encoding: str | None = None) -> Iterator[str]:
    """Streams lines without their ends. As in the 2018 release, a CR inside a line is deleted.

    `utf_only` refuses Windows-1252, for a file that may have lost characters by being saved so.
    `encoding` is the name of a Python codec. None detects it, here and in every other reader.
    """
    for line in _checked_lines(path, encoding, utf_only=utf_only):
        yield line.replace("\r", "").removesuffix("\n")


def read_json(path: str, encoding: str | None = None) -> Any:
    if files.exists(path) and files.size(path) > MAX_JSON_BYTES:
        raise BertError(f"{path} is over the limit of 1 GiB for a JSON file. Split it.")
    try:
        return json.loads("".join(_checked_lines(path, encoding, limit_length=False)))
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
