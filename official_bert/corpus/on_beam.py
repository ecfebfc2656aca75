"""The stages of `pipeline` and of counting words, as Apache Beam pipelines.

No worker holds the whole corpus. Each file is read by one worker, and each block is tokenized once.
Documents are then dealt out to buckets, like cards, so that each bucket is a sample of the whole
corpus. A bucket becomes a small store, which the local stages plan and mask. Its records come out
shuffled, and are spread evenly over all shards. A corpus of one bucket gives the local bytes.

Every result depends on the corpus and the settings alone. Files have fixed names and appear whole,
and counts are elements, not Beam's metrics. A bundle that runs twice thus changes nothing.
"""

import collections
import dataclasses
import functools
import itertools
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from official_bert.batching.shards import FRAMING_BYTES
from official_bert.corpus import pipeline, reading, summary
from official_bert.corpus import vocabulary_learning as learning
from official_bert.corpus.batches import make_batch
from official_bert.corpus.beam_job import Job
from official_bert.corpus.options import Corpus, RecordOptions
from official_bert.corpus.outputs import Outputs, publish
from official_bert.corpus.pairing import plan_records
from official_bert.corpus.pipeline import Counts
from official_bert.corpus.store import HELD_OUT, TRAINING, Store, TokenizedBlock, tokenize_block
from official_bert.corpus.workspace import Workspace
from official_bert.errors import BertError
from official_bert.io import files, text_files
from official_bert.tokenization import Tokenizer

TOKENS_PER_BUCKET = 1 << 21
TOKENS_PER_PART = 1 << 23  # with padding. A part of a shard is sorted in memory
CHARACTERS_PER_SECTION = 1 << 19  # a longer document is dealt out in sections

_DOCUMENTS_PER_GROUP = 1 << 12
_ASIDE = "aside"  # the tag of a stage's second output

Place = tuple[int, int]  # of a block: its file's number, and its number in the file


@dataclasses.dataclass(order=True)
class _File:
    """What numbering the documents needs to know of a file, whose own are numbered from 0."""

    number: int
    input_format: str
    edges: list[bool]  # whether it starts and ends inside a document; empty for an empty file
    blocks: list[tuple[int, int, int]]  # the first and the last document, and the characters
    fault: str = ""  # passed on as data, since runners would retry it and bury it in a traceback


def _read_file(numbered: tuple[int, str], corpus: Corpus) -> Iterator[Any]:
    """Each block with its place, and aside one `_File`."""
    (number, path), edges, blocks = numbered, list[bool](), list[tuple[int, int, int]]()

    def watched(texts: Iterable[str]) -> Iterator[str]:
        for text in texts:
            is_inside = text != reading.END_OF_DOCUMENT
            edges[:] = edges[0] if edges else is_inside, is_inside
            yield text

    try:
        input_format, texts = reading.read_file(path, corpus)
        for block in reading.in_blocks([(input_format, watched(texts))]):
            yield (number, len(blocks)), block
            characters = sum(len(text) for _, _, text in block.texts)
            blocks.append((block.texts[0][0], block.texts[-1][0], characters))
    except BertError as error:
        yield TaggedOutput(_ASIDE, _File(number, "", [], [], str(error)))
    else:
        yield TaggedOutput(_ASIDE, _File(number, input_format, edges, blocks))


def _read(root: beam.Pipeline, corpus: Corpus) -> tuple[beam.PCollection, beam.PCollection]:
    """The blocks, spread over the workers, and one list with a `_File` for each file."""
    for path in corpus.paths:
        text_files.refuse_pipe(path)
    paths = [path if files.is_url(path) else os.path.abspath(path) for path in corpus.paths]
    read = beam.FlatMap(_read_file, dataclasses.replace(corpus, paths=()))
    found = root | beam.Create(enumerate(paths)) | "Read" >> read.with_outputs(_ASIDE)
    return found[None] | "Spread the blocks" >> beam.Reshuffle(), found[
        _ASIDE
    ] | beam.combiners.ToList()


def _result(read: list[_File], found: Any, _finished: Any = None) -> dict[str, Any]:
    """It waits for the stage that gives `_finished`."""
    read = sorted(read)
    fault = next((file.fault for file in read if file.fault), "")
    return {"fault": fault, "formats": [file.input_format for file in read], "found": found}


def _found(result: dict[str, Any]) -> Any:
    if result["fault"]:
        raise BertError(result["fault"])
    reading.log_formats(collections.Counter(result["formats"]))
    return result["found"]


def _number_documents(read: list[_File]) -> list[np.ndarray]:
    """For each file, [blocks, 2]: what to add to the numbers of a block's documents, and which
    section of its first document it holds. After a fault it is empty, and no more work is done."""
    if any(file.fault for file in read):
        return []
    numbering, documents, is_open, characters = [], 0, False, 0
    for file in sorted(read):
        offset, rows = documents - (is_open and any(file.edges[:1])), []
        for first, last, size in file.blocks:
            characters *= offset + first < documents  # of the blocks that lie in one document
            rows.append((offset, characters // CHARACTERS_PER_SECTION))
            documents, characters = offset + last + 1, (characters + size) * (first == last)
        numbering.append(np.array(rows, np.int64))
        is_open = file.edges[1] if file.edges else is_open
    return numbering


def _sum(parts: Iterable[Any]) -> Any:
    """Of counts. Beam hands a `Counter` on as a plain dict."""
    return sum(map(collections.Counter, parts), collections.Counter())


def _groups(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct key, with the rising indices at which it stands."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


@dataclasses.dataclass
class _Stages:
    """Where a stage takes `totals`, they are the counts of the whole corpus."""

    options: RecordOptions
    language: str
    num_shards: dict[str, int]  # by split
    folder: str

    def tokenize(
        self, placed: tuple[Place, reading.Block], numbering: list[Any], tokenizer: Tokenizer
    ) -> Iterator[Any]:
        """The block with its place and its section, and aside its counts."""
        if not numbering:
            return
        file, number = placed[0]
        offset, section = numbering[file][number].tolist()
        block = tokenize_block(tokenizer, placed[1], self.language, self.options.text_length)
        sections = section * (block.documents == placed[1].texts[0][0])  # [sentences]
        yield placed[0], dataclasses.replace(block, documents=block.documents + offset), sections
        unknown = int((block.ids == tokenizer.unk_id).sum())
        yield TaggedOutput(_ASIDE, collections.Counter(over_long=block.over_long, unknown=unknown))

    def lengths(self, tokenized: tuple[Place, TokenizedBlock, np.ndarray]) -> Iterator[Any]:
        """[3, documents]: the number, sentences and tokens of each, in groups of neighbours."""
        block = tokenized[1]
        documents, which = np.unique(block.documents, return_inverse=True)
        sizes = np.stack([documents, np.bincount(which), np.bincount(which, block.lengths)])
        for group, chosen in _groups(documents // _DOCUMENTS_PER_GROUP):
            yield group, sizes[:, chosen].astype(np.int64)

    def measure(self, group: tuple[int, Iterable[np.ndarray]]) -> Counts:
        """A document that spans blocks is put together first."""
        numbers, *sizes = np.hstack(list(group[1]))
        documents, which = np.unique(numbers, return_inverse=True)
        sentences, tokens = (np.bincount(which, size) for size in sizes)
        held_out = pipeline.is_held_out(documents, self.options)
        counts = pipeline.measure_documents(sentences[~held_out], tokens[~held_out], self.options)
        for split, own in (TRAINING, ~held_out), (HELD_OUT, held_out):
            named = {"documents": own, "sentences": sentences[own], "tokens": tokens[own]}
            counts.update({f"{split}.{name}": int(each.sum()) for name, each in named.items()})
        return counts

    def deal(self, tokenized: tuple[Place, TokenizedBlock, Any], totals: Counts) -> Iterator[Any]:
        """The block's sentences, by (split, bucket)."""
        (place, block, sections), totals = tokenized, collections.Counter(totals)
        ids = np.split(block.ids, np.cumsum(block.lengths)[:-1])
        for is_held_out, own in _groups(pipeline.is_held_out(block.documents, self.options)):
            split = HELD_OUT if is_held_out else TRAINING
            count = math.ceil(totals[f"{split}.tokens"] / TOKENS_PER_BUCKET)
            for bucket, chosen in _groups((block.documents + sections)[own] % count):
                rows = own[chosen]
                own_ids = np.concatenate([ids[row] for row in rows])
                yield (split, bucket), (place, own_ids, block.lengths[rows], block.documents[rows])

    def _passes(self, split: str) -> int:
        return self.options.dupe_factor if split == TRAINING else 1

    def _parts_per_shard(self, split: str, totals: Counts) -> int:
        options = self.options
        records = totals[f"{split}.tokens"] / options.text_length
        records += 0 if pipeline.should_pack(totals, options) else totals[f"{split}.documents"]
        size = records * self._passes(split) * options.max_seq_length
        return math.ceil(size / TOKENS_PER_PART / self.num_shards[split])

    def make_records(
        self, dealt: tuple[tuple[str, int], Any], totals: Counts, tokenizer: Tokenizer
    ) -> Iterator[Any]:
        """A bucket's records by (split, shard, part), with keys to sort by. Aside, its counts."""
        (split, bucket), totals = dealt[0], collections.Counter(totals)
        options = dataclasses.replace(self.options, seed=self.options.seed + (bucket << 64))
        _, *arrays = zip(*sorted(dealt[1], key=lambda piece: piece[0]), strict=True)
        ids, lengths, documents = map(np.concatenate, arrays)
        block, pack = (
            TokenizedBlock(ids, lengths, documents, 0, 0),
            pipeline.should_pack(totals, options),
        )
        separator = tokenizer.sep_id if options.masked_lm_only else None
        per_shard = self._parts_per_shard(split, totals)
        parts = per_shard * self.num_shards[split]
        # Each bucket rounds in its own way, so that the parts come out alike in size.
        rounding = parts - 1 - int(bucket * pipeline.GOLDEN_RATIO % 1 * parts)
        with tempfile.TemporaryDirectory(prefix="official_bert-") as folder:
            store = Store.of(work := Workspace(folder, ""), split, tokenizer)
            work.commit(store.append_step(work, block, np.ones(len(lengths), bool), separator))
            work.commit(store.final_step(work))
            stored = work.counts
            for task in pipeline.plan_tasks(split, len(lengths), self._passes(split), options):
                work.commit(plan_records(store, options, pack, tokenizer, task))
            counts, plans = work.counts - stored, work.counts[store.name("plans")]
            positions = itertools.count(rounding, parts)  # in units of 1 / plans of a part
            for batch in pipeline.batch_tasks(split, plans, {"records": range(plans)}, options):
                appended, added = make_batch(store, options, tokenizer, batch)
                counts.update(added)
                for record in _framed_records(appended[store.name("records")]):
                    part, within = divmod(next(positions), plans)
                    yield (split, *divmod(part, per_shard)), (within / plans, bucket, record)
        yield TaggedOutput(_ASIDE, counts)

    def path(self, *key: object) -> str:
        return os.path.join(self.folder, "-".join(map(str, key)))

    def write_part(
        self, part: tuple[tuple[str, int, int], Any]
    ) -> tuple[tuple[str, int], list[int]]:
        (split, shard, number), records = part
        with files.writing(self.path(split, shard, number), binary=True) as stream:
            stream.write(b"".join(record for _, _, record in sorted(records)))
        return (split, shard), [number]

    def join_parts(self, shard: tuple[tuple[str, int], Iterable[Any]]) -> None:
        with files.writing(self.path(*shard[0]), binary=True) as stream:
            for number in sorted(itertools.chain.from_iterable(shard[1])):
                with files.open_binary(self.path(*shard[0], number)) as part:
                    shutil.copyfileobj(part, stream, 1 << 20)


def _framed_records(content: bytes) -> Iterator[bytes]:
    end = 0
    while (start := end) < len(content):
        end += int.from_bytes(content[start : start + 8], "little") + FRAMING_BYTES
        yield content[start:end]


def _records_pipeline(
    corpus: Corpus, stages: _Stages, tokenizer: Tokenizer, root: beam.Pipeline
) -> beam.PCollection:
    blocks, read = _read(root, corpus)
    numbering = AsSingleton(read | beam.Map(_number_documents))
    tokenized = blocks | beam.FlatMap(stages.tokenize, numbering, tokenizer).with_outputs(_ASIDE)
    lengths = tokenized[None] | beam.FlatMap(stages.lengths) | "By document" >> beam.GroupByKey()
    counted = (lengths | beam.Map(stages.measure), tokenized[_ASIDE]) | "Counts" >> beam.Flatten()
    totals = counted | "Count the corpus" >> beam.CombineGlobally(_sum)
    records = (
        tokenized[None]
        | beam.FlatMap(stages.deal, AsSingleton(totals))
        | "By bucket" >> beam.GroupByKey()
        | beam.FlatMap(stages.make_records, AsSingleton(totals), tokenizer).with_outputs(_ASIDE)
    )
    parts = records[None] | "By part" >> beam.GroupByKey() | beam.Map(stages.write_part)
    every_shard = [((split, i), ()) for split, n in stages.num_shards.items() for i in range(n)]
    shards = (
        (parts, root | "A shard may get no record" >> beam.Create(every_shard))
        | "Parts" >> beam.Flatten()
        | "By shard" >> beam.GroupByKey()
        | beam.Map(stages.join_parts)
    )
    counts = (totals, records[_ASIDE]) | "All counts" >> beam.Flatten() | beam.CombineGlobally(_sum)
    return read | beam.Map(_result, AsSingleton(counts), AsList(shards))


def create_records(
    corpus: Corpus, tokenizer: Tokenizer, options: RecordOptions, outputs: Outputs, job: Job
) -> None:
    options = pipeline.prepare(corpus, tokenizer, options, outputs)
    targets = {TRAINING: outputs.training}
    targets |= {HELD_OUT: (outputs.held_out,)} if outputs.held_out else {}
    with job.folder_beside(outputs.training[0]) as folder:
        num_shards = {split: len(paths) for split, paths in targets.items()}
        stages = _Stages(options, corpus.language, num_shards, folder)
        result = job.run(functools.partial(_records_pipeline, corpus, stages, tokenizer), folder)
        pipeline.check_documents(counts := collections.Counter(_found(result)), corpus, options)
        summary.warn_of_corpus(counts, options)
        finished: dict[str, str] = {}
        for split, paths in targets.items():
            pipeline.check_plans(counts, split)
            finished |= {path: stages.path(split, shard) for shard, path in enumerate(paths)}
        publish(finished)
    summary.report(counts, options, pipeline.should_pack(counts, options), list(finished))


def _count_block(placed: tuple[Place, reading.Block], lower_case: bool) -> Iterator[Any]:
    """Each word with its count, and with where it first stands."""
    for index, (word, count) in enumerate(learning.count_block(lower_case, placed[1]).items()):
        yield word, (count, (*placed[0], index))


def _add_uses(uses: Iterable[Any]) -> Any:
    counts, places = zip((0, (math.inf,)), *uses, strict=True)
    return sum(counts), min(places)


def count_words(corpus: Corpus, lower_case: bool, output: str, job: Job) -> Counts:
    """The commonest `MAX_DISTINCT_WORDS`, in the order of the corpus, as the local count has it."""

    def build(root: beam.Pipeline) -> beam.PCollection:
        blocks, read = _read(root, corpus)
        words = blocks | beam.FlatMap(_count_block, lower_case) | beam.CombinePerKey(_add_uses)
        ranked = words | beam.MapTuple(lambda word, uses: (*uses, word))
        top = ranked | beam.combiners.Top.Of(learning.MAX_DISTINCT_WORDS)
        return read | beam.Map(_result, AsSingleton(top))

    with job.folder_beside(output) as folder:
        words = sorted(_found(job.run(build, folder)), key=lambda entry: entry[1])
    return collections.Counter({word: count for count, _, word in words})
