"""Parallel text to records for XLM's translation objective: a text beside its translation."""

import collections
import itertools
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from official_bert.batching.windows import truncated_lengths
from official_bert.corpus import batches, pipeline
from official_bert.corpus.objectives import LANGUAGE_BYTES, LANGUAGES, SECOND_START
from official_bert.corpus.options import Corpus, RecordOptions
from official_bert.corpus.outputs import Outputs, publish
from official_bert.errors import log, require
from official_bert.io import sources
from official_bert.io.tfrecord import encode_records
from official_bert.tokenization import Tokenizer

_ROWS_PER_CHUNK = 2048
_CODE = re.compile(rf"[\w-]{{1,{LANGUAGE_BYTES}}}", re.ASCII)


class _Text(NamedTuple):
    language: str
    ids: list[int]


def _rows(corpus: Corpus, tokenizer: Tokenizer) -> Iterator[list[_Text]]:
    """Each row's texts that have any pieces."""
    codes = corpus.text_fields
    require(
        len(set(codes)) == len(codes) > 1 and all(map(_CODE.fullmatch, codes)),
        "--objective=xlm reads a table with a column for each language, named by its code. "
        "Name two or more, as in --text_column=en,de.",
    )
    for path in corpus.paths:
        table = sources.open_source(path, codes, corpus.encoding, corpus.delimiter)
        columns = {code: table.column(code, "text_column") for code in codes}
        for row in table:
            texts = (_Text(code, tokenizer.encode(row.cells[i])) for code, i in columns.items())
            yield [text for text in texts if text.ids]


def _records_of(texts: list[_Text], rng: np.random.Generator) -> list[Sequence[_Text]]:
    """The first text with each other one, in either order. A text by itself is a record too."""
    pairs = [(texts[0], other)[:: rng.choice([1, -1])] for other in texts[1:]]
    return [*pairs] or [texts] * len(texts)


def _encoded(records: list[Sequence[_Text]], tokenizer: Tokenizer, options: RecordOptions) -> bytes:
    template, shape = tokenizer.template, (len(records), options.max_seq_length)
    ids, lengths, seconds = np.zeros(shape, np.int32), [], []
    for row, (first, *rest) in zip(ids, records, strict=True):
        other = rest[0].ids if rest else []
        room = options.max_seq_length - tokenizer.special_count(bool(other))
        kept, kept_other = truncated_lengths(len(first.ids), len(other), room)
        sequence = tokenizer.wrap(first.ids[:kept], other[:kept_other] or None)
        row[: len(sequence)] = sequence
        lengths.append([len(sequence)])
        seconds.append([template.second_start(kept) if other else len(sequence)])
    columns = np.arange(options.max_seq_length)
    is_real = columns < lengths
    is_text = is_real & (ids != tokenizer.cls_id) & (ids != tokenizer.sep_id)
    rows = batches.Rows(
        ids, is_real, is_text, (is_real & (columns >= seconds)) * template.second_segment
    )
    codes = [[each[0].language, each[-1].language] for each in records]
    features = {
        **batches.unmasked_features(tokenizer, rows, options),
        "input_mask": is_real,
        "segment_ids": rows.segment_ids,
        SECOND_START: np.array(seconds),
        LANGUAGES: np.array(codes, f"S{LANGUAGE_BYTES}").view(np.uint8),
    }
    return encode_records(features)


def create_records(
    corpus: Corpus, tokenizer: Tokenizer, options: RecordOptions, outputs: Outputs
) -> None:
    """In one process, and in the order of the rows. Training shuffles them."""
    options = pipeline.prepare(corpus, tokenizer, options, outputs)
    rng, counts = np.random.default_rng(options.seed % 2**32), collections.Counter[str]()
    targets = [*outputs.training, *filter(None, [outputs.held_out])]
    numbered, shards = enumerate(_rows(corpus, tokenizer), 1), itertools.cycle(outputs.training)
    with tempfile.TemporaryDirectory(dir=outputs.work_dir) as folder:
        scratch = {target: os.path.join(folder, str(n)) for n, target in enumerate(targets)}
        while chunk := list(itertools.islice(numbered, _ROWS_PER_CHUNK)):
            by_target: dict[str, list[Sequence[_Text]]] = {target: [] for target in targets}
            for number, texts in chunk:
                is_held_out = pipeline.is_held_out(np.array(number), options)
                target = outputs.held_out if outputs.held_out and is_held_out else next(shards)
                by_target[target] += (records := _records_of(texts, rng))
                counts.update({target: len(records), "pairs": max(len(texts) - 1, 0)})
            for target, records in by_target.items():
                with open(scratch[target], "ab") as file:
                    file.write(_encoded(records, tokenizer, options) if records else b"")
        require(counts["pairs"], f"{corpus} has no row with two texts. Check --text_column.")
        require(
            not outputs.held_out or counts[outputs.held_out],
            "No text was held out. Raise --held_out_fraction.",
        )
        publish(scratch)
    total = sum(counts[target] for target in targets)
    held_out = f" {counts[outputs.held_out]:,} are held out." if outputs.held_out else ""
    log.info(f"Wrote {total:,} records, of which {counts['pairs']:,} are translations.{held_out}")
