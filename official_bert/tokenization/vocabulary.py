"""`vocab.txt`: one piece a line, whose id is its line number from 0."""

import dataclasses
import functools
import re

from official_bert.errors import BertError
from official_bert.io import text_files

SPECIAL_TOKENS = PAD, UNK, CLS, SEP, MASK = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"
CONTINUATION = "##"

_MARKER = re.compile(r"\[.+\]|<.+>")
# Cased vocabularies have capitals in a quarter of their entries or more; uncased ones in a few
# that were added by hand.
_CASED_FRACTION = 0.02


def read_tokens(path: str) -> tuple[str, ...]:
    # Saved in a narrower encoding, a vocabulary has lost its other letters.
    tokens = [line.strip() for line in text_files.read_lines(path, utf_only=True)]
    while tokens and not tokens[-1]:
        tokens.pop()
    return tuple(tokens)


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...] = dataclasses.field(repr=False)
    path: str = dataclasses.field(default="the vocabulary", compare=False)
    lower_case: bool | None = None  # a list of pieces does not record it

    @classmethod
    def from_file(cls, path: str) -> "Vocabulary":
        vocabulary = cls(read_tokens(path), path)
        for required in (UNK, CLS, SEP):
            vocabulary.special_id(required)
        return vocabulary

    def save(self, path: str) -> None:
        text_files.write_lines(path, self.tokens)

    def __len__(self) -> int:
        return len(self.tokens)

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """A repeated entry keeps its last id."""
        return {token: index for index, token in enumerate(self.tokens)}

    def spelling(self, role: str) -> str:
        """This vocabulary's token for one of BERT's special tokens."""
        return role

    def special_id(self, token: str) -> int:
        if token not in self.ids:
            raise BertError(
                f"{self.path} has no line {token}. A BERT vocabulary has one piece a line, "
                f"among them {UNK}, {CLS}, {SEP} and {MASK}."
            )
        return self.ids[token]

    def with_casing(self, lower_case: bool) -> "Vocabulary":
        """A list of pieces is the same for either casing."""
        return self

    def looks_uncased(self) -> bool | None:
        """None if no entry has a letter with two cases, so that nothing can be told."""
        words = [t for t in self.tokens if t.lower() != t.upper() and not _MARKER.fullmatch(t)]
        if not words:
            return None
        return sum(word != word.lower() for word in words) < _CASED_FRACTION * len(words)


def resolve_casing(
    vocabulary: Vocabulary | None,
    requested: bool | None,
    recorded: bool | None = None,
    allow_mismatch: bool = False,
) -> bool:
    """Whether to lower-case: what the model records, else what its vocabulary shows."""
    if vocabulary is not None and vocabulary.lower_case is not None:
        recorded = vocabulary.lower_case
    actual, source = recorded, "the model records that it"
    if actual is None and vocabulary is not None:
        actual, source = vocabulary.looks_uncased(), f"{vocabulary.path} shows that the model"
    if requested is None:
        return actual is not False
    if actual is not None and requested != actual and not allow_mismatch:
        raise BertError(
            f"--do_lower_case={requested}, but {source} is {'uncased' if actual else 'cased'}. "
            "Drop the flag, or add --allow_casing_mismatch if it was really trained that way."
        )
    return requested
