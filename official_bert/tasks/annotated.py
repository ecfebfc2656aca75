"""Texts with entities and the relations between them, as doccano and Prodigy export them."""

from typing import Any, NamedTuple

from official_bert.errors import BertError, first_few, log, require
from official_bert.io.tables import Row, Table, as_value
from official_bert.tasks import spans

ENTITY_COLUMNS = ("entities", "spans")
RELATION_COLUMNS = ("relations",)
_RELATION_KEYS = (("from_id", "head"), ("to_id", "child", "tail"), ("type", "label"))


class Entity(NamedTuple):
    start: int
    end: int
    label: str = ""


class Link(NamedTuple):
    """From one entity to another, by their indices."""

    head: int
    tail: int
    label: str


class AnnotatedText(NamedTuple):
    row: Row
    text: str
    entities: list[Entity]
    links: list[Link]


def entity_of(item: Any, where: str) -> Entity:
    """Its offsets are not checked yet."""
    start, end = spans.offsets_of(item, where)
    label = item.get("label") if isinstance(item, dict) else "".join(map(str, item[2:3]))
    return Entity(start, end, str(label or ""))


def _list_in(table: Table, row: Row, column: int | None) -> list[Any]:
    if column is None or not (cell := row.cells[column]).strip():
        return []
    items = as_value(cell)
    fault = f"{table.where(row)}: {table.columns[column]!r} has {cell[:60]!r}, which is no list."
    require(isinstance(items, list), f"{fault} Correct it.")
    return items


def _link(item: Any, indices: dict[str, int], where: str) -> Link:
    try:
        head, tail, label = [next(item[k] for k in keys if k in item) for keys in _RELATION_KEYS]
    except (StopIteration, TypeError):
        label = None
    if not isinstance(label, str | int) or not str(label).strip():
        raise BertError(
            f"{where}: a relation is {repr(item)[:80]}. Give each as "
            '{"from_id": 1, "to_id": 2, "type": "works_for"}.'
        )
    for end in map(str, (head, tail)):
        require(
            end in indices,
            f"{where}: a relation names the entity {end[:40]}, but the text's entities are "
            f"{first_few(list(indices)) or 'none'}. Correct the id, or remove the relation.",
        )
    return Link(indices[str(head)], indices[str(tail)], str(label).strip())


def _read_row(table: Table, row: Row, columns: tuple[int, int, int | None]) -> AnnotatedText:
    where, items = table.where(row), _list_in(table, row, columns[1])
    entities = [entity_of(item, f"{where}: an entity") for item in items]
    # Prodigy names an entity by its last token. Without any id, its place in the list stands in.
    objects = (item if isinstance(item, dict) else {} for item in items)
    ids = [str(one.get("id", one.get("token_end", index))) for index, one in enumerate(objects)]
    indices = {name: index for index, name in enumerate(ids)}
    require(len(indices) == len(ids), f"{where}: two entities have one id. Give each its own.")
    links = [_link(item, indices, where) for item in _list_in(table, row, columns[2])]
    return AnnotatedText(row, row.cells[columns[0]], entities, links)


def _misfits(one: AnnotatedText) -> int:
    return sum(spans.is_misplaced(one.text, start, end) for start, end, _ in one.entities)


def _from_utf16(one: AnnotatedText) -> AnnotatedText:
    offset = spans.from_utf16(one.text)
    return one._replace(entities=[Entity(offset(a), offset(b), n) for a, b, n in one.entities])


def read(table: Table, columns: tuple[int, int, int | None]) -> list[AnnotatedText]:
    """`columns` has the texts, the entities and any relations."""
    texts = [_read_row(table, row, columns) for row in table]
    wide = [one for one in texts if spans.TWO_UTF16_UNITS.search(one.text)]
    if sum(_misfits(_from_utf16(one)) for one in wide) < sum(map(_misfits, wide)):
        log.warning(f"{table.path}: the offsets fit best with an emoji as two characters (UTF-16).")
        texts = list(map(_from_utf16, texts))
    faults = spans.Faults()
    for one in texts:
        for entity in one.entities:
            span = spans.checked_span(one.text, entity, f"{table.where(one.row)}: an entity")
            faults.check_span(one.text, *span, f"{table.unit} {one.row.line}")
    faults.warn(table.path)
    return texts
