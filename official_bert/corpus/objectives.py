"""The pretraining objectives: which records each one reads, and how it masks them."""

import dataclasses
import enum


class RecordKind(enum.IntEnum):
    """The numbers are stored in records."""

    MASKED = 0  # as in 2018, with or without a next-sentence label
    TEXT = 1  # one text, not masked
    ORDERED_PAIRS = 2  # two neighbouring texts, perhaps swapped, not masked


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
# The ablations of the BERT paper.
NO_NEXT_SENTENCE = Objective("no_next_sentence", RecordKind.MASKED)
LEFT_TO_RIGHT = Objective("left_to_right", RecordKind.TEXT, masking=None)

OBJECTIVES = {
    objective.name: objective
    for objective in (BERT, ROBERTA, ALBERT, SPANBERT, ELECTRA, NO_NEXT_SENTENCE, LEFT_TO_RIGHT)
}
# Spans never touch, so that each has a visible token on either side. More would not fit.
MAX_SPAN_SHARE = 0.5
