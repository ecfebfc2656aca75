"""Reads text and JSON as people save them, and writes the small text files of a run."""

import contextlib
import functools
import gzip
import io
import itertools
import json
import math
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import charset_normalizer

from official_bert.errors import BertError, log, require
from official_bert.io import files, limits

MAX_LINE_CHARACTERS = 64 << 20
MAX_JSON_BYTES = 1 << 30

_BLOCK_BYTES = 1 << 16
_REMEDY = "If the file is text, name its encoding with --encoding, or save it as UTF-8."
_BAD_BYTE = re.compile("[\udc80-\udcff]")  # "surrogateescape" gives U+DCNN for a bad byte 0xNN
# charset-normalizer's measure of mess. Its default of 0.2 rejects short Western text.
_MOST_CHAOS = 1.0
# Accents, punctuation, a byte-order mark or emoji in UTF-8. Windows-1252 would garble them.
_UTF8_CHARACTER = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80|\xef\xbb|\xf0\x9f")
_WORD = re.compile(r"[^\x00-@\[-`{-~]+")
_USUAL_LETTERS = "áâäçéëíîóôöúüß‘’“”„–—…«»€°"


def refuse_pipe(path: str) -> None:
    if files.is_pipe(path):
        raise BertError(f"{path} is a pipe or a device, but it is read twice. Save it first.")


def _encoding_of(sample: bytes) -> str:
    """If none fits, it is UTF-8, so that reading names the bad byte."""
    # Nearly any bytes decode as UTF-16. Without a byte-order mark, it needs many zero bytes.
    is_wide = 4 * sample.count(0) > len(sample) > 3
    allowed = [
        "utf_8",
        "utf_16",
        "utf_32",
        *(["utf_16_le", "utf_16_be"] if is_wide else ["cp1252"]),
    ]
    sample = sample[: len(sample) // 2 * 2] if is_wide else sample  # it may be cut short
    matches = charset_normalizer.from_bytes(sample, threshold=math.inf, cp_isolation=allowed)
    fitting = [one for one in matches if one.encoding == "utf_8" or "\0" not in str(one)]
    fitting = [one for one in fitting if one.encoding != "cp1252" or one.chaos <= _MOST_CHAOS]
    best = min(fitting, key=lambda one: len(one.output()), default=None)  # garbling adds bytes
    return best.encoding.replace("utf_", "utf-") if best else "utf-8"


class _Unpacked(io.RawIOBase):
    """gzip does not reliably record its size, so the bytes are counted as they come."""

    def __init__(self, path: str, packed: io.BufferedReader) -> None:
        self._path, self._content = path, gzip.GzipFile(fileobj=packed)
        self._packed_bytes = packed.tell if packed.seekable() else lambda: sys.maxsize

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._content.readinto(buffer)
        limits.check_unpacked(self._path, self._content.tell(), self._packed_bytes())
        return count


@contextlib.contextmanager
def _opened(path: str) -> Iterator[io.BufferedReader]:
    with files.open_binary(path) as raw:
        stream: Any = _Unpacked(path, raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            yield io.BufferedReader(stream, buffer_size=_BLOCK_BYTES)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise BertError(
                f"{path}: the gzip data is cut short or damaged. Copy it again."
            ) from error


def _other_words(text: str, first: str) -> str:
    """A word for each other letter, unusual ones first: a similar code page shares the usual."""
    words = {c: w[:40] for w in reversed(_WORD.findall(text)) for c in w if not c.isascii()}
    letters = sorted(set(words) - set(first), key=lambda c: (c.lower() in _USUAL_LETTERS, c))
    shown = list(dict.fromkeys(repr(words[letter]) for letter in letters))[:5]
    return f", and other words are {', '.join(shown)}" if shown else ""


def find_encoding(path: str) -> tuple[str, str | None]:
    """By the first block that is not plain ASCII. Windows-1252 comes with a warning to give."""
    with _opened(path) as stream:
        blocks, line = iter(lambda: stream.read(_BLOCK_BYTES), b""), 1
        while (sample := next(blocks, b"")).isascii() and sample and 0 not in sample:
            line += sample.count(b"\n")
        # Two ASCII bytes at a multiple of four end a character in any of the encodings.
        while not sample[-2:].isascii() and len(sample) < 2 * _BLOCK_BYTES and stream.peek(1):
            sample += stream.read(4)
        if (encoding := _encoding_of(sample)) != "cp1252":
            return encoding, None
        if any(map(_UTF8_CHARACTER.search, itertools.chain([sample], blocks))):
            return "utf-8", None  # and damaged, or mixed with another encoding
    word = next(word for word in sample.split() if not word.isascii())
    line += len(sample[: sample.index(word) + 1].splitlines()) - 1
    first = word[:40].decode(encoding)
    return encoding, (
        f"{path} is not UTF-8, and is read as Windows-1252: line {line} has {first!r}"
        f"{_other_words(sample.decode(encoding), first)}. If a letter is wrong, name the encoding "
        "with --encoding, such as cp1250 for Central European text or cp1254 for Turkish."
    )


@functools.lru_cache(maxsize=64)
def _file_encoding(path: str, changed: int | None, size: int) -> str:
    """Cached, so that a file gets one warning."""
    encoding, warning = find_encoding(path)
    if warning:
        log.warning(warning)
    return encoding


def _checked_lines(
    path: str, encoding: str | None, limit_length: bool = True, utf_only: bool = False
) -> Iterator[str]:
    number = 0
    try:
        with _opened(path) as stream:
            head = stream.peek(_BLOCK_BYTES)
            if not encoding and (utf_only or files.is_pipe(path)):  # only the start is at hand
                encoding = _encoding_of(head[:1024]).replace("cp1252", "utf-8")
            elif not encoding:
                changed = None if files.is_url(path) else os.stat(path).st_ctime_ns
                encoding = _file_encoding(path, changed, files.size(path))
            start = head.decode(encoding, "ignore")
            # A lone CR ends a line only in a file that has no LF.
            newline = "\r" if "\r" in start.rstrip("\r") and "\n" not in start else "\n"
            text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline)
            lines = iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), "")
            for number, line in enumerate(lines, start=1):
                if limit_length and len(line) > MAX_LINE_CHARACTERS:
                    raise BertError(
                        f"{path}, line {number}: longer than the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters. Split the line."
                    )
                if not line.isascii() and (bad := _BAD_BYTE.search(line)):
                    raise BertError(
                        f"{path}, line {number}: byte 0x{ord(bad[0]) - 0xDC00:02x} is not "
                        f"{encoding.upper()}. The file is damaged, or in another encoding. "
                        + ("Save it as UTF-8." if utf_only else _REMEDY)
                    )
                if number > 1 or (line := line.removeprefix("\ufeff")):
                    yield line
    except UnicodeError as error:
        name = str(encoding).upper()
        raise BertError(f"{path}, after line {number}: broken {name}. {_REMEDY}") from error


def read_lines_with_ends(path: str, encoding: str | None = None) -> Iterator[str]:
    return _checked_lines(path, encoding)


def read_lines(path: str, utf_only: bool = False, encoding: str | None = None) -> Iterator[str]:
    """Streams lines without their ends. As in the 2018 release, a CR inside a line is deleted.

    `utf_only` refuses Windows-1252, for a file that may have lost characters by being saved so.
    `encoding` is the name of a Python codec. None detects it, here and in every other reader.
    """
    for line in _checked_lines(path, encoding, utf_only=utf_only):
        yield line.replace("\r", "").removesuffix("\n")


def first_lines(path: str, encoding: str | None, count: int) -> list[str]:
    """Those that are not empty, stripped. A line that is over the limit comes in pieces."""
    lines = map(str.strip, _checked_lines(path, encoding, limit_length=False))
    return list(itertools.islice(filter(None, lines), count))


def read_text(path: str, encoding: str | None, most_bytes: int) -> str:
    """The whole file, which is measured first. A pipe is measured as it is read."""
    too_large = f"{path} is over the limit of {most_bytes >> 20:,} MiB, unpacked. Split it."
    if not files.is_pipe(path):
        with _opened(path) as stream:
            require(files.size(path) <= most_bytes, too_large)
            sizes = itertools.accumulate(map(len, iter(lambda: stream.read(1 << 20), b"")))
            require(all(size <= most_bytes for size in sizes), too_large)
    lines, size = [], 0
    for line in _checked_lines(path, encoding, limit_length=False):
        require((size := size + len(line)) <= most_bytes, too_large)
        lines.append(line)
    return "".join(lines)


def read_json(path: str, encoding: str | None = None) -> Any:
    text = read_text(path, encoding, MAX_JSON_BYTES)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise BertError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})."
        ) from error
    except RecursionError as error:
        raise BertError(f"{path}: the JSON is nested too deeply to read.") from error
    except ValueError as error:
        raise BertError(f"{path}: a number in the JSON has too many digits to read.") from error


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
