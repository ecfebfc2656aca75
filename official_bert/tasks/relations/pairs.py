"""Each pair of spans as one example, in which marks enclose the two: `@ smoke @ from # fire #`.

Punctuation serves as the marks (Zhou and Chen, 2021), so the vocabulary needs no new entry.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.passages import pieces_between
from official_bert.batching.windows import truncated_lengths
from official_bert.errors import BertError
from official_bert.tasks.relations.data import Text
from official_bert.tokenization import Tokenizer

MAX_PAIRS = 200_000  # of one text
_MARKS = 4  # tokens, around both spans


class Pairs(NamedTuple):
    examples: Examples  # with the positions of the two opening marks as targets
    by_text: list[list[tuple[int, int]]]  # the entities of each example, by their indices
    turned: list[int]  # the examples whose two spans have changed places


def _around(ids: list[int], spans: Sequence[range], marks: Sequence[int], room: int) -> list[int]:
    """Up to `room` tokens, evenly on both sides. Each span's opening mark is `~mark`."""
    first, stop = min(span.start for span in spans), max(span.stop for span in spans)
    room -= 2 * len(spans)
    before, after = truncated_lengths(first, len(ids) - stop, max(room - (stop - first), 0))
    origin = first - before
    window = ids[origin : stop + after][:room]
    places = [(span.start, 1, ~mark) for span, mark in zip(spans, marks, strict=True)]
    places += [(span.stop, 0, mark) for span, mark in zip(spans, marks, strict=True)]
    for place, _, mark in sorted(places, reverse=True):
        window.insert(place - origin, mark)
    return window


def _near_pairs(spans: list[range], room: int, both_orders: bool) -> Iterator[tuple[int, int]]:
    """`spans` are in order."""
    for first, span in enumerate(spans):
        for second in range(first + 1, len(spans)):
            if spans[second].start - span.start >= room:
                break
            if max(span.stop, spans[second].stop) - span.start <= room:
                yield from [(first, second), (second, first)][: 1 + both_orders]


def encode(
    tokenizer: Tokenizer, texts: Sequence[Text], length: int, both_orders: bool, turns: bool = False
) -> Pairs:
    """Marked spans that are far apart, or in two texts, get a segment each.

    With `turns`, the span that comes first in a text always gets the first mark.
    """
    marks = [(tokenizer.encode_spaced(mark) or [tokenizer.unk_id])[-1] for mark in "@#"]
    if marks[0] == marks[1]:  # a small vocabulary may have neither
        marks[0] = tokenizer.mask_id
    room = length - tokenizer.special_count(is_pair=False)
    segments: list[tuple[list[int], list[int] | None]] = []
    positions, by_text, turned = [], [], []
    for text in texts:
        pieces = tokenizer.encode_with_offsets(text.text)
        others = pieces if text.text_b is None else tokenizer.encode_with_offsets(text.text_b)
        spans = [
            pieces_between(others if index else pieces, start, end)
            for index, (start, end, _) in enumerate(text.entities)
        ]
        pairs = [(0, 1)] if text.is_marked else []
        for pair in () if text.is_marked else _near_pairs(spans, room - _MARKS, both_orders):
            pairs.append(pair)
            if len(pairs) > MAX_PAIRS:
                where = f"The text of line {text.line}" if text.line else "A text"
                raise BertError(f"{where} has over {MAX_PAIRS:,} pairs of entities. Split it.")
        for pair in pairs:
            if turns and text.text_b is None and text.entities[pair[1]] < text.entities[pair[0]]:
                pair = pair[::-1]
                turned.append(len(segments))
            one, other = both = [spans[index] for index in pair]
            reach = max(one.stop, other.stop) - min(one.start, other.start)
            if text.text_b is None and reach <= room - _MARKS:
                first, second = _around(pieces.ids, both, marks, room), []
            else:
                sizes = len(pieces.ids) + 2, len(others.ids) + 2
                rooms = truncated_lengths(*sizes, length - tokenizer.special_count(is_pair=True))
                first = _around(pieces.ids, [one], marks[:1], rooms[0])
                second = _around(others.ids, [other], marks[1:], rooms[1])
            joined = tokenizer.wrap(first, second or None)
            positions.append([joined.index(~mark) for mark in marks])
            plain = [[max(piece, ~piece) for piece in own] for own in (first, second)]
            segments.append((plain[0], plain[1] or None))
        by_text.append(pairs)
    columns = np.array(positions, np.int32).reshape(-1, 2).T
    targets = {"first_positions": columns[0], "second_positions": columns[1]}
    return Pairs(Examples.from_segments(tokenizer, segments, targets), by_text, turned)
