"""Limits of size that the readers share. They count bytes and characters after unpacking."""

from official_bert.errors import BertError

MAX_CELL_CHARACTERS = 16 << 20
# Real text packs to a third or a tenth. A small file may pack as well as it likes.
MAX_PACKING_RATIO = 200
UNCHECKED_BYTES = 256 << 20


def check_unpacked(path: str, unpacked: int, packed: int) -> None:
    if unpacked > UNCHECKED_BYTES and unpacked > MAX_PACKING_RATIO * packed:
        raise BertError(
            f"{path} unpacks to over the limit of {UNCHECKED_BYTES >> 20} MiB or "
            f"{MAX_PACKING_RATIO} times its size, whichever is more. If it is meant to be that "
            "large, save it as plain text, CSV or JSON Lines, with no compression."
        )


def cell_too_long(place: str) -> BertError:
    return BertError(
        f"{place}: a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters. Shorten it."
    )
