"""The tags that a model must learn, and a file's tags in the model's spelling."""

import collections
import dataclasses
import re
from collections.abc import Callable, Collection, Sequence

from official_bert.errors import BertError, first_few, log, require
from official_bert.io import text_files
from official_bert.io.sources import Dataset
from official_bert.io.tables.cells import spelling_key
from official_bert.tasks.tagging import entities
from official_bert.tasks.tagging.conll import Sentence
from official_bert.tasks.tagging.entities import OUTSIDE

MAX_TAGS = 5000

_LOWER_CASE_PREFIX = re.compile(r"o$|[bies]-")
# B_PER and PER-B, with any mark between the two parts; then BPER and Bper.
_SPELLINGS = (
    re.compile(r"(?P<prefix>[BIESLUM])[\W_](?P<kind>.+)", re.IGNORECASE),
    re.compile(r"(?P<kind>.+)[\W_](?P<prefix>[BIESLUM])", re.IGNORECASE),
    re.compile(r"(?P<prefix>[BIES])(?P<kind>[A-Za-z]{3,})"),
)
_FOR_OUTSIDE = ("0", "_", "-", "*", "other", "out", "outside", "none")


def _tidied(tag: str) -> str:
    return tag[0].upper() + tag[1:] if _LOWER_CASE_PREFIX.match(tag) else tag


def _entity_tag(tag: str) -> str:
    """A bare `PER` is read as `I-PER`."""
    tag = _tidied(tag)
    return tag if tag == OUTSIDE or entities.has_prefix(tag) else f"I-{tag}"


def _respelled(tag: str, spelling: re.Pattern[str]) -> str | None:
    found = spelling.fullmatch(tag)
    return found and entities.prefixed(found["prefix"].upper(), found["kind"])


def _outside(tags: Collection[str]) -> str:
    """The tag of words in no entity. Where there is no `O`, another may stand for it."""
    others = [tag for tag in tags if tag.lower() in _FOR_OUTSIDE]
    return others[0] if len(others) == 1 and OUTSIDE not in map(_tidied, tags) else OUTSIDE


def usual_spelling(tags: Collection[str]) -> dict[str, str]:
    """Each tag as `O` or like `B-PER`, if most mark entities in one of the known ways."""
    same, outside = {tag: tag for tag in tags}, _outside(tags)
    inside = [tag for tag in tags if _tidied(tag) not in (OUTSIDE, outside)]
    for spelling in _SPELLINGS:
        found = {tag: new for tag in inside if (new := _respelled(tag, spelling))}
        starts, insides = ({new[2:] for new in found.values() if new[0] == p} for p in "BI")
        # A bare name, such as HEP_B or BANK, may look marked by chance.
        is_sure = spelling is _SPELLINGS[0] or bool(starts & insides)
        is_sure |= spelling is _SPELLINGS[1] and len(found) == len(inside) > 1
        if (starts or insides) and is_sure and 2 * len(found) > len(inside):
            return same | found | {tag: OUTSIDE for tag in tags if tag not in inside}
    return same


def of_a_model(labels: list[str]) -> list[str]:
    """A model from elsewhere may spell its entities' tags in those ways too."""
    usual = list(usual_spelling(labels).values())
    return usual if entities.marks_entities(usual) and len(set(usual)) == len(labels) else labels


def _refuse_first(file: Dataset[Sentence], is_wrong: Callable[[str], bool], fault: str) -> None:
    wrong = set(filter(is_wrong, tags_in(file)))
    for sentence in file.records if wrong else ():
        for number, tag in zip(sentence.line_numbers, sentence.tags, strict=True):
            if tag in wrong:
                raise BertError(f"{file.path}, {file.where(number)}: the tag {tag[:40]!r} {fault}")


def tags_in(file: Dataset[Sentence]) -> collections.Counter[str]:
    return collections.Counter(tag for sentence in file.records for tag in sentence.tags)


def _with_tags(
    file: Dataset[Sentence], tags: Callable[[list[str]], list[str]]
) -> Dataset[Sentence]:
    return file._replace(records=[dataclasses.replace(s, tags=tags(s.tags)) for s in file.records])


def _names(flag: str) -> list[str]:
    """The value of `--labels`. A file may also be a JSON list, or map each name to its number."""
    if "," in flag:
        listed = [name.strip() for name in flag.split(",")]
        require(
            all(listed), "--labels has an empty name. If a tag is a comma, list them in a file."
        )
        return listed
    if not flag.lower().endswith(".json"):
        return [name.strip() for name in text_files.read_lines(flag) if name.strip()]
    names = text_files.read_json(flag)
    if isinstance(names, dict):
        by_number = {str(number): name for name, number in names.items()} | names
        names = [by_number.get(str(number)) for number in range(len(names))]
    is_valid = isinstance(names, list) and all(isinstance(name, str) for name in names)
    require(
        is_valid, f'{flag} must list the names, as in ["O", "B-PER"] or {{"O": 0, "B-PER": 1}}.'
    )
    return names


def with_names(
    file: Dataset[Sentence], flag: str | None, own: Sequence[str] | None
) -> Dataset[Sentence]:
    """Tags that are numbers get the names in `--labels`, or else the file's `own`."""
    if not all(re.fullmatch(r"-?\d+", tag) for tag in tags_in(file)):
        return file
    if not flag and not own:
        log.warning(
            f"{file.path}: the tags are numbers, so each word is scored alone. For entities, give "
            "their names from 0 up, as in --labels=O,B-PER,I-PER."
        )
        return file
    listed = _names(flag) if flag else own or ()
    names = {str(number): name for number, name in enumerate(listed) if name}
    fault = f"has no name, as the names are for 0 to {len(listed) - 1}. Check it, and --labels."
    _refuse_first(file, lambda tag: tag not in names, fault)
    return _with_tags(file, lambda tags: [names[tag] for tag in tags])


def _of_kinds(kinds: Collection[str]) -> list[str]:
    return [OUTSIDE] + [entities.prefixed(p, kind) for kind in sorted(kinds) for p in "BI"]


def _kinds(tags: Sequence[str]) -> dict[str, str]:
    """By their keys. The first spelling wins."""
    kinds = (entities.role(_entity_tag(tag)).label for tag in reversed(tags))
    return {spelling_key(kind): kind for kind in kinds if kind is not None}


def _refuse_tags_as_words(file: Dataset[Sentence]) -> None:
    words = [word for sentence in file.records[:200] for word in sentence.words]
    marked = sum(word[:2] in ("B-", "I-") for word in words)
    require(
        not marked or marked + words.count(OUTSIDE) < len(words),
        f"{file.path}: the column of words has tags such as B- and O. Name the right ones with "
        "--text_column and --label_column.",
    )


def find_labels(file: Dataset[Sentence], column: str) -> list[str]:
    """The tags of a training file. Entities get the IOB2 tags, whatever the file's scheme."""
    _refuse_tags_as_words(file)
    counts = tags_in(file)
    if not 1 < len(counts) <= MAX_TAGS:
        raise BertError(
            f"{file.path}: column {column} has {len(counts):,} different tags, but a "
            f"tagger learns 2 to {MAX_TAGS:,}. Name the column of tags with --label_column."
        )
    spelled = usual_spelling(counts)
    usual = {tag for tag in counts if _tidied(spelled[tag]) in (OUTSIDE, _entity_tag(spelled[tag]))}
    if 2 * sum(counts[tag] for tag in usual) < counts.total():
        if len(counts) == len(usual) + 1 and {"B-", "I-"} <= {spelled[tag][:2] for tag in usual}:
            log.warning(
                f"{file.path}: {(counts.keys() - usual).pop()[:40]!r} is not O, so each word is "
                "scored alone. If it marks the words outside entities, replace it with O."
            )
        return sorted(counts)
    if any(spelled[tag][1:2] == "-" for tag in usual):
        fault = "is not like the others, which are O or start as B-, I-, E- or S-. Correct it."
        _refuse_first(file, lambda tag: tag not in usual, fault)
    return _of_kinds(_kinds([spelled[tag] for tag, _ in counts.most_common()]).values())


def beside(found: list[str], known: list[str], keep: bool) -> list[str]:
    """The labels to learn, from a training file's and those of the initial model."""
    marks_entities = entities.marks_entities(found)
    if known and marks_entities != entities.marks_entities(known):
        require(
            not keep,
            "--keep_labels cannot join tags of entities and tags of single words: the model has "
            f"{first_few(known, 4)}, and the file has {first_few(found, 4)}. Drop the flag.",
        )
    elif marks_entities:
        old, new = _kinds(known), _kinds(found)
        found = _of_kinds([kind for name, kind in (new | old).items() if keep or name in new])
    elif keep:
        found = sorted({*found, *known})
    # A stored head keeps its order if it has just these tags.
    return known if sorted(known) == sorted(found) else found


def in_model_spelling(file: Dataset[Sentence], labels: Sequence[str]) -> Dataset[Sentence]:
    """With entities in IOB2. An unknown tag or kind of entity is refused."""
    marks_entities, tags = entities.marks_entities(labels), tags_in(file)
    spelled = {label: label for label in labels}
    if marks_entities:
        known = {
            spelling_key(tag := entities.prefixed(prefix, kind)): tag
            for kind in _kinds(labels).values()
            for prefix in "BIESLUM"
        }
        spelled = dict.fromkeys((OUTSIDE, "o", _outside(tags)), OUTSIDE)
        for tag in tags.keys() - {OUTSIDE, "o"}:
            readings = [_entity_tag(tag), *filter(None, (_respelled(tag, s) for s in _SPELLINGS))]
            if found := next(filter(None, map(known.get, map(spelling_key, readings))), ""):
                spelled[tag] = found
    remedy = "Correct it, or train on a file that has it."
    if all(map(str.isdecimal, tags)):
        remedy = "Name the numbers with --labels."
    fault = f"is not among the model's ({first_few(labels)}). {remedy}"
    _refuse_first(file, lambda tag: tag not in spelled, fault)
    convert: Callable[[list[str]], list[str]] = entities.to_iob2 if marks_entities else list
    return _with_tags(file, lambda own: convert([spelled[tag] for tag in own]))
