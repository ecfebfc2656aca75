"""What an unmasked record holds beside its tokens, so that training can mask it by itself."""

import dataclasses
import zlib
from collections.abc import Sequence

from official_bert.corpus.objectives import RecordKind
from official_bert.corpus.options import MAX_SEQ_LENGTH
from official_bert.errors import BertError

FORMAT_VERSION = 1

HEADER = "record_header"
WORD_MARKS = "word_marks"
SENTENCE_ORDER = "sentence_order_labels"

# A token's word mark. Padding, [CLS] and [SEP] are not text.
NOT_TEXT, OPENS_WORD, CONTINUES_WORD = range(3)

_MILLION = 1_000_000


def vocabulary_checksum(tokens: Sequence[str]) -> int:
    return zlib.crc32("\n".join(tokens).encode())


@dataclasses.dataclass(frozen=True)
class Header:
    """Stored in every record as integers: the format version, then these fields in order."""

    kind: RecordKind
    max_predictions_per_seq: int
    masked_lm_prob: float  # stored in millionths
    whole_word_mask: bool
    mask_id: int
    vocab_size: int
    vocabulary_checksum: int

    def to_integers(self) -> list[int]:
        values = dataclasses.asdict(self) | {"masked_lm_prob": self.masked_lm_prob * _MILLION}
        return [FORMAT_VERSION, *map(round, values.values())]

    @classmethod
    def from_integers(cls, stored: Sequence[int], path: str) -> "Header":
        if stored and stored[0] > FORMAT_VERSION:
            raise BertError(
                f"{path} has records of format version {stored[0]}, but this release reads up to "
                f"{FORMAT_VERSION}. Upgrade official_bert."
            )
        if len(stored) == 1 + len(dataclasses.fields(cls)):
            version, kind, most, millionths, whole_words, mask_id, size, checksum = stored
            if (
                version == FORMAT_VERSION
                and kind in (RecordKind.TEXT, RecordKind.ORDERED_PAIRS)
                and 0 < most <= MAX_SEQ_LENGTH
                and 0 <= millionths <= _MILLION
                and 0 <= mask_id < size
            ):
                prob = millionths / _MILLION
                return cls(RecordKind(kind), most, prob, bool(whole_words), mask_id, size, checksum)
        raise BertError(
            f"{path}: {HEADER} is not valid. Make the records with create_pretraining_data.py."
        )

    def __str__(self) -> str:
        kind = "text" if self.kind == RecordKind.TEXT else "sentence-order pairs"
        unit = " by whole words" if self.whole_word_mask else ""
        return (
            f"unmasked {kind}, {self.masked_lm_prob * 100:g}% to mask{unit}, "
            f"vocabulary {self.vocabulary_checksum:08x}"
        )
