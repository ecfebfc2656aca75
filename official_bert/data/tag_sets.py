"""Finds the tags that a model must learn, and spells a file's tags as a model does."""

import collections
import dataclasses
import re
from collections.abc import Callable, Sequence

from official_bert.data.conll import ConllFile, Sentence
from official_bert.errors import BertError
from official_bert.messages import first_few
from official_bert.scoring import entities
from official_bert.scoring.entities import OUTSIDE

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
