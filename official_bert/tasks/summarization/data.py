"""Articles from a table, as BERTSUM reads them: `[CLS] sentence [SEP]` for each sentence.

Segment ids alternate. A family that gives a pair one segment id gives it to every sentence.
"""

import array
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.errors import BertError, log, require
from official_bert.io import formats, parallel
from official_bert.io.sources import Dataset, log_read, open_held_out, open_source
from official_bert.io.tables import as_list
from official_bert.settings import Source
from official_bert.tasks.summarization.settings import SummarizationSettings
from official_bert.tokenization import Tokenizer
from official_bert.tokenization.sentence_ends import sentences_of

# A sentence needs room for `[CLS]`, one piece and `[SEP]`.
SHORTEST_SENTENCE = 3
ARTICLE_COLUMNS = ("article", "text", "document", "content", "body", "src", "source")
_SUMMARY_COLUMNS = ("summary", "highlights", "abstract", "target", "tgt", "y")
HELD_OUT_COLUMNS = ("line", "article", "summary")


class Documents(NamedTuple):
    """Only the sentences that start within `max_seq_length` are candidates for a summary."""

    examples: Examples
    candidates: list[list[str]]
    cls_tokens: np.ndarray  # of each candidate, as an index into the examples' ids
    truncated: int  # how many documents have more

    def by_document(self, token_values: np.ndarray) -> list[np.ndarray]:
        """[tokens] to the values at each document's candidates."""
        stops = np.cumsum([len(own) for own in self.candidates])
        return np.split(token_values[self.cls_tokens], stops[:-1])

    def labelled(self, chosen: Sequence[Sequence[int]], max_seq_length: int) -> Examples:
        """`chosen` has the indices of each document's best candidates."""
        pairs = zip(self.candidates, chosen, strict=True)
        values = np.array([index in best for own, best in pairs for index in range(len(own))])
        tags = self.examples.token_targets(self.cls_tokens, values, max_seq_length)
        return dataclasses.replace(self.examples, targets={"tags": tags})


def encode_documents(
    tokenizer: Tokenizer, documents: Sequence[Sequence[str]], max_seq_length: int
) -> Documents:
    """`documents` are lists of sentences. An empty one becomes `[CLS] [SEP]`, with no candidate."""
    ids, segments = array.array("i"), array.array("b")
    offsets, cls_tokens, candidates, truncated = [0], [], [], 0
    template = tokenizer.template
    for sentences in documents:
        kept, limit, is_cut = 0, len(ids) + max_seq_length, False
        while kept < len(sentences) and len(ids) + SHORTEST_SENTENCE <= limit:
            pieces, room = tokenizer.encode(sentences[kept]), limit - len(ids) - 2
            sentence = tokenizer.wrap(pieces[:room])
            cls_tokens.append(len(ids) + template.cls_position(len(sentence)))
            ids.fromlist(sentence)
            segments.fromlist([kept % 2 * template.second_segment] * (len(ids) - len(segments)))
            kept, is_cut = kept + 1, len(pieces) > room
        if not kept:
            ids.fromlist(tokenizer.wrap([]))
            segments.fromlist([0, 0])
        offsets.append(len(ids))
        candidates.append(list(sentences[:kept]))
        truncated += is_cut or kept < len(sentences)
    examples = Examples(np.array(ids, np.int32), np.array(segments, np.int8), np.array(offsets))
    tokenizer.warn_of_unknown(examples.token_ids)
    return Documents(examples, candidates, np.array(cls_tokens, np.int64), truncated)


class Article(NamedTuple):
    text: str
    summary: str = ""
    line: int = 0
    references: Sequence[Sequence[str]] = ()  # the sentences of the summary, and of any others
    alternatives: Sequence[str] = ()  # further summaries


def as_lines(cell: str) -> str:
    """A list of sentences becomes a sentence a line."""
    return cell if (sentences := as_list(cell)) is None else "\n\n".join(sentences)


@formats.taking(formats.TABLES, parallel.FORMAT)
def read_articles(source: Source, settings: SummarizationSettings) -> Dataset[Article]:
    if held_out := open_held_out(source, HELD_OUT_COLUMNS):
        source, settings = held_out, SummarizationSettings.of({"alternative_summaries": True})
    if parallel.is_parallel(source):
        source = parallel.open_parallel(str(source), settings.encoding)
        settings = SummarizationSettings.of({"label_column": "2", "alternative_summaries": True})
    given = settings.text_column, settings.label_column
    names = [*(name or "" for name in given), *ARTICLE_COLUMNS, *_SUMMARY_COLUMNS]
    table = open_source(source, names, settings.encoding, settings.delimiter)
    text = table.choose_column(given[0], ARTICLE_COLUMNS, "text_column")
    summary = table.choose_column(given[1], _SUMMARY_COLUMNS, "label_column")
    require(
        text != summary,
        f"{table.path}: articles and summaries need a column each. Check the names.",
    )
    articles, has_lists = [], False
    for row in table:
        content, listed = as_lines(row.cells[text]), as_list(row.cells[summary])
        own = (
            listed if listed and settings.alternative_summaries else [as_lines(row.cells[summary])]
        )
        for name, contents in (("article", [content]), ("summary", own)):
            if not all(any(map(str.isalnum, each)) for each in contents):
                raise BertError(f"{table.where(row)}: the {name} is empty. Fill or remove the row.")
        articles.append(Article(content, own[0], row.line, sentences_of(own), own[1:]))
        has_lists |= len(listed or ()) > len(own)
    require(articles, f"{table.path} has no articles. Check the path.")
    log_read(table, {"articles": len(articles)}, {"article": text, "summary": summary})
    if has_lists:
        log.info(
            f"{table.path}: a list in {table.columns[summary]!r} is read as the sentences of one "
            "summary. If it holds several summaries, add --alternative_summaries."
        )
    return Dataset(articles, table.path, table)
