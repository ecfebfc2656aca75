"""Texts with no labels, for a teacher to label: a text on each line, or a table."""

import numpy as np

from official_bert.batching.windows import TextPair
from official_bert.errors import BertError
from official_bert.io import text_files
from official_bert.io.raw_texts import is_table
from official_bert.tasks.classification.columns import ColumnNames, open_text_table
from official_bert.tasks.classification.data import Rows


def read_unlabelled(
    path: str, given: ColumnNames, recorded: ColumnNames, pair: bool | None
) -> Rows:
    """Empty texts are left out, and a column of labels is ignored. Pairs need a table."""
    numbered: list[tuple[int, TextPair]]
    if is_table(path) or pair:
        source = open_text_table(path, given, recorded, pair, labelled=False)
        numbered = [(row.line, source.text_pair(row)) for row in source.table]
    else:
        numbered = [(n, (line, None)) for n, line in enumerate(text_files.read_lines(path), 1)]
    numbered = [(line, texts) for line, texts in numbered if texts[0].strip()]
    if not numbered:
        raise BertError(f"{path} has no texts. Check the path.")
    return Rows(path, [texts for _, texts in numbered], None, np.array([n for n, _ in numbered]))
