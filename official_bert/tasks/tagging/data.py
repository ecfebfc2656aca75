"""Finds the tags that a model must learn, and spells a file's tags as a model does."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.windows import CONTEXT_WEIGHT, window_starts
from official_bert.errors import BertError, first_few
from official_bert.tasks.tagging import entities
from official_bert.tasks.tagging.conll import ConllFile, Sentence
from official_bert.tasks.tagging.entities import OUTSIDE
from official_bert.tokenization import Tokenizer

MAX_TAGS = 5000

_LOWER_CASE_PREFIX = re.compile(r"o$|[bies]-")


def _tidied(tag: str) -> str:
    return tag[0].upper() + tag[1:] if _LOWER_CASE_PREFIX.match(tag) else tag


def _refuse_first(file: ConllFile, is_wrong: Callable[[str], bool], fault: str) -> None:
    wrong = set(filter(is_wrong, {tag for sentence in file.sentences for tag in sentence.tags}))
    for sentence in file.sentences if wrong else ():
        for number, tag in zip(sentence.line_numbers, sentence.tags, strict=True):
            if tag in wrong:
                raise BertError(f"{file.path}, line {number}: the tag {tag[:40]!r} {fault}")


def _entity_tag(tag: str) -> str:
    """A bare `PER` is read as `I-PER`."""
    tag = _tidied(tag)
    return tag if tag == OUTSIDE or entities.has_prefix(tag) else f"I-{tag}"


def find_labels(file: ConllFile) -> list[str]:
    """The tags of a training file. Entities get the IOB2 tags, whatever the file's scheme."""
    counts = collections.Counter(tag for sentence in file.sentences for tag in sentence.tags)
    if not 1 < len(counts) <= MAX_TAGS:
        raise BertError(
            f"{file.path}: column {file.tag_index + 1} has {len(counts):,} different tags, but a "
            f"tagger learns 2 to {MAX_TAGS:,}. Name the column of tags with --label_column."
        )
    usual = {tag for tag in counts if _tidied(tag) in (OUTSIDE, _entity_tag(tag))}
    if 2 * sum(counts[tag] for tag in usual) < counts.total():
        return sorted(counts)
    if any(tag[1:2] == "-" for tag in usual):
        fault = "is not like the others, which are O or start as B-, I-, E- or S-. Mend it."
        _refuse_first(file, lambda tag: tag not in usual, fault)
    kinds: dict[str, str] = {}
    for tag, _ in counts.most_common():  # the commonest spelling wins
        if (kind := entities.role(_entity_tag(tag)).label) is not None:
            kinds.setdefault(kind.casefold(), kind)
    return [OUTSIDE] + [entities.prefixed(p, kind) for kind in sorted(kinds.values()) for p in "BI"]


def head_labels(found: list[str], stored: list[str] | None) -> list[str]:
    """A stored head keeps its order, and so what it has learnt, if it has just these tags."""
    return stored if stored and sorted(stored) == sorted(found) else found


def in_model_spelling(file: ConllFile, labels: Sequence[str]) -> list[Sentence]:
    """The sentences, with entities in IOB2. An unknown tag or kind of entity is refused."""
    marks_entities = entities.marks_entities(labels)
    known = {label: label for label in labels}
    if marks_entities:
        kinds = {entities.role(label).label for label in labels}
        known = {OUTSIDE: OUTSIDE} | {
            (tag := entities.prefixed(prefix, kind)).casefold(): tag
            for kind in sorted(kind for kind in kinds if kind is not None)
            for prefix in "BIESLUM"
        }

    def spelt(tag: str) -> str:
        if marks_entities and (tag := _entity_tag(tag)) != OUTSIDE:
            tag = tag.casefold()
        return known.get(tag, "")

    listed = first_few(labels)
    fault = f"is not among the model's ({listed}). Mend it, or train on a file that has it."
    _refuse_first(file, lambda tag: not spelt(tag), fault)
    convert: Callable[[list[str]], list[str]] = entities.to_iob2 if marks_entities else list
    return [
        dataclasses.replace(sentence, tags=convert([spelt(tag) for tag in sentence.tags]))
        for sentence in file.sentences
    ]


# MERGED Lays passages of any length out in windows, so that each word is tagged in exactly one.

# The target of a token that has none.
UNLABELLED = -1


class Passage(NamedTuple):
    """Text that the model may see together: a sentence, a document, or a user's string."""

    ids: list[int]
    first_pieces: list[int]  # of each word


@dataclasses.dataclass(frozen=True)
class TagWindows:
    """P pieces and W words, numbered through all passages, in the tokens of `examples`."""

    examples: Examples
    piece_tokens: np.ndarray  # [P]: the token that gives the piece most context
    first_pieces: np.ndarray  # [W]

    @property
    def word_tokens(self) -> np.ndarray:
        return self.piece_tokens[self.first_pieces]


def window_stride(max_seq_length: int) -> int:
    """Windows overlap by half."""
    return max(1, (max_seq_length - 2) // 2)


def passage_of_words(tokenizer: Tokenizer, words: Iterable[str]) -> Passage:
    """A word that the tokenizer deletes whole becomes `[UNK]`, so that it still gets a tag."""
    passage = Passage([], [])
    for word in words:
        passage.first_pieces.append(len(passage.ids))
        passage.ids.extend(tokenizer.encode_spaced(word) or [tokenizer.unk_id])
    return passage


def passages_of(
    tokenizer: Tokenizer, sentences: Sequence[Sentence], document_context: bool
) -> list[Passage]:
    if not document_context:
        return [passage_of_words(tokenizer, sentence.words) for sentence in sentences]
    return [
        passage_of_words(tokenizer, (word for sentence in document for word in sentence.words))
        for _, document in itertools.groupby(sentences, lambda sentence: sentence.document)
    ]


def make_windows(
    tokenizer: Tokenizer, passages: Sequence[Passage], max_seq_length: int
) -> TagWindows:
    room, stride = max_seq_length - 2, window_stride(max_seq_length)
    segments: list[tuple[list[int], None]] = []
    piece_tokens = np.zeros(sum(len(passage.ids) for passage in passages), np.int64)
    best_scores = np.full(len(piece_tokens), -1)
    first_pieces: list[int] = []
    origin = token = 0
    for ids, firsts in passages:
        for start in window_starts(len(ids), room, stride):
            segments.append((part := ids[start : start + room], None))
            left = np.arange(len(part))
            scores = CONTEXT_WEIGHT * np.minimum(left, left[::-1]) + len(part)
            better = left[scores > best_scores[origin + start + left]]
            best_scores[origin + start + better] = scores[better]
            piece_tokens[origin + start + better] = token + 1 + better
            token += len(part) + 2
        first_pieces += (origin + first for first in firsts)
        origin += len(ids)
    examples = Examples.from_segments(tokenizer, segments)
    return TagWindows(examples, piece_tokens, np.array(first_pieces, np.int64))


def token_targets(
    examples: Examples, tokens: np.ndarray, values: np.ndarray, max_seq_length: int
) -> np.ndarray:
    """[N, max_seq_length], with `values` at these indices into the examples' ids."""
    rows = np.searchsorted(examples.offsets, tokens, side="right") - 1
    targets = np.full((len(examples), max_seq_length), UNLABELLED, np.int16)
    targets[rows, tokens - examples.offsets[rows]] = values
    return targets


def training_examples(
    tokenizer: Tokenizer,
    windows: TagWindows,
    tags: Iterable[str],
    labels: Sequence[str],
    max_seq_length: int,
) -> Examples:
    """`tags` has one for each word, and goes to the word's first piece.

    In raw text "U.S." is four words, so the pieces that would start a word there are taught too.
    """
    ids = {label: index for index, label in enumerate(labels)}
    going_on = np.arange(len(labels))
    if entities.marks_entities(labels):
        going_on = np.array([ids[f"I{tag[1:]}" if tag[0] == "B" else tag] for tag in labels])
    word_tags = np.array([ids[tag] for tag in tags])
    sizes = np.diff(windows.first_pieces, append=len(windows.piece_tokens))
    piece_tags = np.repeat(going_on[word_tags], sizes)
    piece_tags[windows.first_pieces] = word_tags
    examples = windows.examples
    starts = tokenizer.word_starts(examples.token_ids[windows.piece_tokens].tolist())
    taught = np.union1d(starts, windows.first_pieces).astype(np.int64)
    tokens = windows.piece_tokens[taught]
    targets = token_targets(examples, tokens, piece_tags[taught], max_seq_length)
    return dataclasses.replace(examples, targets={"tags": targets})
