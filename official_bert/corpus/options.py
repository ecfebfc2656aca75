"""The settings that decide what a corpus turns into.

The reprs are hashed into a work folder's fingerprint, so a new field needs `repr=False`.
"""

import dataclasses

from official_bert.corpus.objectives import RecordKind

FORMATS = (
    "auto",
    "sentences",
    "paragraphs",
    "wrapped",
    "documents",
    "wikiextractor",
    "jsonl",
    "table",
)
AUTO, SENTENCES, PARAGRAPHS, WRAPPED, DOCUMENTS, WIKIEXTRACTOR, JSON_LINES, TABLE = FORMATS
FORMAT_HELP = (
    "sentences and paragraphs are one a line, with a blank line after each document; wrapped is "
    "prose broken at a fixed width; documents is one a line; table is CSV, TSV, Parquet or a "
    "workbook, with a document in each row. auto recognises all but documents. Text may be gzipped."
)

ALWAYS, NEVER = "always", "never"
PACKING = (AUTO, ALWAYS, NEVER)

MIN_SEQ_LENGTH = 5  # [CLS] a [SEP] b [SEP]


@dataclasses.dataclass(frozen=True)
class Corpus:
    paths: tuple[str, ...]
    input_format: str = AUTO
    text_fields: tuple[str, ...] = ("text",)
    language: str = "en"
    encoding: str | None = dataclasses.field(default=None, repr=False)  # None detects it
    delimiter: str | None = dataclasses.field(default=None, repr=False)
    fields_given: bool = dataclasses.field(default=False, repr=False)  # by --text_column

    def __str__(self) -> str:
        others = len(self.paths) - 1
        return self.paths[0] + (f" (and {others:,} more)" if others else "")


@dataclasses.dataclass(frozen=True)
class RecordOptions:
    max_seq_length: int = 128
    max_predictions_per_seq: int = 20
    masked_lm_prob: float = 0.15
    whole_word_mask: bool = False
    short_seq_prob: float = 0.1
    dupe_factor: int = 10
    seed: int = 12345
    masked_lm_only: bool = False
    pack_documents: str = AUTO
    held_out_fraction: float = 0.0
    kind: RecordKind = dataclasses.field(default=RecordKind.MASKED, repr=False)
    separators: int = dataclasses.field(default=1, repr=False)  # between the texts of a pair

    @property
    def text_length(self) -> int:
        """The most text tokens in a record, which also holds `[CLS]` and `[SEP]`."""
        return self.max_seq_length - (2 if self.masked_lm_only else 2 + self.separators)
