"""Tells from a file's bytes how its text is encoded."""

import codecs
import re
from collections.abc import Iterable

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)

# Lines are decoded as UTF-8, with byte 0xNN as U+DCNN wherever that fails.
STRAY_BYTE = re.compile("[\udc80-\udcff]")
_UTF8_CHARACTER = re.compile("[^\x00-\x7f\udc80-\udcff]")
# Windows-1252 that is valid UTF-8 by chance: a letter, then closing punctuation, as in `Fuß“`.
_CHANCE_UTF8 = re.compile(rb"[\xc4-\xe1\xe3-\xef][\x85\x91-\x94\x96\x97\x99\xa0\xab\xae\xbb]+")
_NEVER_WESTERN = re.compile(
    rb"[\x00\x81\x8d\x8f\x90\x9d]"  # not in Windows-1252
    rb"|\xe2\x80|\xef\xbb|\xf0\x9f"  # the start of UTF-8's punctuation, mark or emoji
)
_HIGH_BYTES = re.compile(rb"[\x80-\xff]+")
_SELDOM_WESTERN = re.compile(
    rb"[\x80-\x84\x86-\x9f\xa1-\xb6\xb8-\xff]{4}"  # a word of another script
    rb"|[a-z][\x8a\x8c\x8e\x9f\xc0-\xd6\xd8-\xde]"  # a capital inside a word, as in `cafÃ`
    rb"|[A-Za-z][\x83\x86-\x89\x98\xa1-\xa9\xac\xaf\xb1-\xb3\xb6\xb8\xb9\xbc-\xbf][a-z]"  # a sign
    rb"|\xc3(?![A-Z])|\xc2(?![A-Za-z])"  # half of a UTF-8 letter
    rb"|[\xe0-\xef][\x80-\x84\x86-\x8f\xa1-\xaa\xb1-\xba\xbc-\xbf]"  # two thirds of one
    rb"|(?<![A-Za-z\xc0-\xff])[\xfe\xff]|\xff[\xfe\xff]|\xfe\xff"  # noise
)
_MAX_SELDOM_SHARE = 0.05


def unicode_encoding(head: bytes) -> str:
    """From the file's first bytes. Plain "utf-8" means that they show nothing else."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as a zero byte beside most letters.
    if head[1::2].count(0) > len(head) / 4 > head[::2].count(0):
        return "utf-16-le"
    if head[::2].count(0) > len(head) / 4 > head[1::2].count(0):
        return "utf-16-be"
    return "utf-8"


def _bytes(line: str) -> bytes:
    return line.encode("utf-8", "surrogateescape")


def is_windows_1252(lines: Iterable[str]) -> bool:
    """Whether a whole file that is not UTF-8 reads as Western text in Windows-1252.

    Nearly any bytes decode so. The answer is no if there is real UTF-8 among them, as in a damaged
    or mixed file, or if the letters fall as they do in another code page.
    """
    runs = seldom = 0
    for line in lines:
        if line.isascii():
            continue
        data = _bytes(line)
        if _NEVER_WESTERN.search(data) or not all(
            _CHANCE_UTF8.fullmatch(character.encode())
            for character in _UTF8_CHARACTER.findall(line)
        ):
            return False
        runs += len(_HIGH_BYTES.findall(data))
        seldom += len(_SELDOM_WESTERN.findall(data))
    return seldom <= _MAX_SELDOM_SHARE * runs


def as_windows_1252(line: str) -> str:
    return _bytes(line).decode("cp1252")
