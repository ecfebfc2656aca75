"""Sentences from a table, the tags that a model must learn, and a file's tags in its spelling."""

import collections
import dataclasses
import re
from collections.abc import Callable, Sequence

from official_bert.errors import BertError, first_few, log, require
from official_bert.io.sources import Dataset
from official_bert.io.tables import Row, Table, as_list
from official_bert.tasks.tagging import entities
from official_bert.tasks.tagging.conll import Sentence
from official_bert.tasks.tagging.entities import OUTSIDE

MAX_TAGS = 5000
WORD_COLUMNS = ("tokens", "words")
TAG_COLUMNS = ("tags", "ner_tags", "labels", "ner", "upos", "pos_tags")

_LOWER_CASE_PREFIX = re.compile(r"o$|[bies]-")


def listed_cell(table: Table, row: Row, column: int) -> list[str]:
    if (items := as_list(row.cells[column])) is None:
        raise BertError(
            f"{table.where(row)}: {table.columns[column]!r} has {row.cells[column][:40]!r}. "
            'Give a list with an item for each word, such as ["In", "Paris"].'
        )
    return items


def read_sentences(table: Table, words_column: int, tags_column: int) -> Dataset[Sentence]:
    """A row has one sentence, which is a document of its own."""
    sentences = []
    for row in table:
        words, tags = (listed_cell(table, row, column) for column in (words_column, tags_column))
        if len(words) != len(tags) or not all(tags):
            raise BertError(
                f"{table.where(row)}: {len(words)} words, but {sum(map(bool, tags))} tags. "
                "Give each word one tag."
            )
        if words:
            sentences.append(Sentence(words, tags, [row.line] * len(words), row.line))
    require(sentences, f"{table.path} has no words. Check --text_column.")
    if all(tag.isdecimal() for sentence in sentences for tag in sentence.tags):
        log.warning(
            f"{table.path}: the tags are numbers, so each word is scored alone. For entities, "
            "give names such as B-PER."
        )
    return Dataset(sentences, table.path, table)


def _tidied(tag: str) -> str:
    return tag[0].upper() + tag[1:] if _LOWER_CASE_PREFIX.match(tag) else tag


def _refuse_first(file: Dataset[Sentence], is_wrong: Callable[[str], bool], fault: str) -> None:
    wrong = set(filter(is_wrong, {tag for sentence in file.records for tag in sentence.tags}))
    for sentence in file.records if wrong else ():
        for number, tag in zip(sentence.line_numbers, sentence.tags, strict=True):
            if tag in wrong:
                raise BertError(f"{file.path}, {file.where(number)}: the tag {tag[:40]!r} {fault}")


def _entity_tag(tag: str) -> str:
    """A bare `PER` is read as `I-PER`."""
    tag = _tidied(tag)
    return tag if tag == OUTSIDE or entities.has_prefix(tag) else f"I-{tag}"


def find_labels(file: Dataset[Sentence], column: str) -> list[str]:
    """The tags of a training file. Entities get the IOB2 tags, whatever the file's scheme."""
    counts = collections.Counter(tag for sentence in file.records for tag in sentence.tags)
    if not 1 < len(counts) <= MAX_TAGS:
        raise BertError(
            f"{file.path}: column {column} has {len(counts):,} different tags, but a "
            f"tagger learns 2 to {MAX_TAGS:,}. Name the column of tags with --label_column."
        )
    usual = {tag for tag in counts if _tidied(tag) in (OUTSIDE, _entity_tag(tag))}
    if 2 * sum(counts[tag] for tag in usual) < counts.total():
        return sorted(counts)
    if any(tag[1:2] == "-" for tag in usual):
        fault = "is not like the others, which are O or start as B-, I-, E- or S-. Correct it."
        _refuse_first(file, lambda tag: tag not in usual, fault)
    kinds: dict[str, str] = {}
    for tag, _ in counts.most_common():  # the commonest spelling wins
        if (kind := entities.role(_entity_tag(tag)).label) is not None:
            kinds.setdefault(kind.casefold(), kind)
    return [OUTSIDE] + [entities.prefixed(p, kind) for kind in sorted(kinds.values()) for p in "BI"]


def in_model_spelling(file: Dataset[Sentence], labels: Sequence[str]) -> list[Sentence]:
    """The sentences, with entities in IOB2. An unknown tag or kind of entity is refused."""
    marks_entities = entities.marks_entities(labels)
    spellings = {label: label for label in labels}
    if marks_entities:
        kinds = {entities.role(label).label for label in labels}
        spellings = {OUTSIDE: OUTSIDE} | {
            (tag := entities.prefixed(prefix, kind)).casefold(): tag
            for kind in sorted(kind for kind in kinds if kind is not None)
            for prefix in "BIESLUM"
        }

    def spelled(tag: str) -> str:
        if marks_entities and (tag := _entity_tag(tag)) != OUTSIDE:
            tag = tag.casefold()
        return spellings.get(tag, "")

    listed = first_few(labels)
    fault = f"is not among the model's ({listed}). Correct it, or train on a file that has it."
    _refuse_first(file, lambda tag: not spelled(tag), fault)
    convert: Callable[[list[str]], list[str]] = entities.to_iob2 if marks_entities else list
    return [
        dataclasses.replace(sentence, tags=convert([spelled(tag) for tag in sentence.tags]))
        for sentence in file.records
    ]
