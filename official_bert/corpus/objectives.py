"""The pretraining objectives: which records each one reads, and how it masks them.

An unmasked record has a `Header` beside its tokens, so that training can mask it by itself.
"""

import dataclasses
import enum
import zlib
from collections.abc import Sequence

from official_bert.errors import BertError


class RecordKind(enum.IntEnum):
    """The numbers are stored in records."""

    MASKED = 0  # as in 2018, with or without a next-sentence label
    TEXT = 1  # one text, not masked
    ORDERED_PAIRS = 2  # two neighbouring texts, perhaps swapped, not masked
    TRANSLATIONS = 3  # a text and its translation, or a text alone, not masked


@dataclasses.dataclass(frozen=True)
class Masking:
    """How unmasked records are masked. The default is BERT's way."""

    # The relative odds of a span of 1, 2, ... whole words. With none, tokens are chosen one by one.
    span_odds: tuple[float, ...] = ()
    mask_share: float = 0.8
    random_share: float = 0.1  # the rest stay as they are
    hides_spans_alike: bool = False  # mask, replace or keep is drawn once for a whole span


@dataclasses.dataclass(frozen=True)
class Objective:
    name: str
    records: RecordKind
    masking: Masking | None = Masking()  # None predicts each next token instead
    pair_loss: bool = False  # if the records have pairs
    crosses_documents: bool = True  # a text may continue into the next document

    @property
    def left_to_right(self) -> bool:
        return self.masking is None

    def reads(self, kind: RecordKind) -> bool:
        # Masking can be undone, so left_to_right can read the records of any other objective.
        return kind == self.records or self.left_to_right


BERT = Objective("bert", RecordKind.MASKED, pair_loss=True)
ROBERTA = Objective("roberta", RecordKind.TEXT)
ALBERT = Objective(
    "albert",
    RecordKind.ORDERED_PAIRS,
    Masking(span_odds=(1, 1 / 2, 1 / 3)),
    pair_loss=True,
    crosses_documents=False,
)
SPANBERT = Objective(
    "spanbert",
    RecordKind.TEXT,
    # Geometric with p = 0.2, up to ten words.
    Masking(span_odds=tuple(0.8**longer for longer in range(10)), hides_spans_alike=True),
    crosses_documents=False,
)
ELECTRA = Objective("electra", RecordKind.TEXT, Masking(mask_share=0.85, random_share=0))
# Its targets stay in the text. The order in which they are predicted hides them.
XLNET = Objective("xlnet", RecordKind.TEXT, Masking((1, 1 / 2, 1 / 3, 1 / 4, 1 / 5), 0, 0))
XLM = Objective("xlm", RecordKind.TRANSLATIONS)
DEBERTA = Objective("deberta", RecordKind.TEXT, Masking(span_odds=(1, 1 / 2, 1 / 3)))
DEBERTA_V3 = Objective("deberta_v3", RecordKind.TEXT)
# The ablations of the BERT paper.
NO_NEXT_SENTENCE = Objective("no_next_sentence", RecordKind.MASKED)
LEFT_TO_RIGHT = Objective("left_to_right", RecordKind.TEXT, masking=None)

OBJECTIVES = {
    objective.name: objective
    for objective in (
        *(BERT, ROBERTA, ALBERT, SPANBERT, ELECTRA, XLNET, XLM, DEBERTA, DEBERTA_V3),
        *(NO_NEXT_SENTENCE, LEFT_TO_RIGHT),
    )
}
# Spans never touch, so that each has a visible token on either side. More would not fit.
MAX_SPAN_FRACTION = 0.5


FORMAT_VERSION = 1  # of unmasked records
MAX_SEQ_LENGTH = 1 << 16

HEADER = "record_header"
WORD_MARKS = "word_marks"
SENTENCE_ORDER = "sentence_order_labels"
# In translations: where the second text starts, or else the length; and both languages' codes.
SECOND_START, LANGUAGES, LANGUAGE_BYTES = "second_start", "languages", 16

# A token's word mark. Padding, [CLS] and [SEP] are not text.
NOT_TEXT, OPENS_WORD, CONTINUES_WORD = range(3)

_MILLION = 1_000_000
_DESCRIBED: dict[int, str] = {
    RecordKind.TEXT: "text",
    RecordKind.ORDERED_PAIRS: "sentence-order pairs",
    RecordKind.TRANSLATIONS: "translations",
}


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
                and kind in _DESCRIBED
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
        kind = _DESCRIBED[self.kind]
        unit = " by whole words" if self.whole_word_mask else ""
        return (
            f"unmasked {kind}, {self.masked_lm_prob * 100:g}% to mask{unit}, "
            f"vocabulary {self.vocabulary_checksum:08x}"
        )
