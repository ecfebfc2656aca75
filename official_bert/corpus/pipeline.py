"""Corpus to records, in three resumable stages, none of which holds the corpus in memory.

1. Tokenize the corpus into a store on disk (`reading`, `store`).
2. Plan each record: where in the store its texts lie (`pairing`).
3. Take the plans in a random order, and mask and write their records (`batches`).

The corpus alone fixes the tasks of each stage, and each task has its own seed. So the records
do not depend on which worker runs a task, or when.
"""

import collections
import dataclasses
import functools
import hashlib
import itertools
import math
import os
import sys
import uuid
from collections.abc import Iterator, Mapping

import numpy as np

from official_bert.corpus import summary
from official_bert.corpus.batches import Batch, make_batch
from official_bert.corpus.objectives import RecordKind
from official_bert.corpus.options import ALWAYS, AUTO, Corpus, RecordOptions
from official_bert.corpus.outputs import Outputs, publish
from official_bert.corpus.pairing import plan_records
from official_bert.corpus.reading import read_blocks
from official_bert.corpus.store import HELD_OUT, TRAINING, Store, tokenize_block
from official_bert.corpus.workers import WorkerLost, Workers
from official_bert.corpus.workspace import Step, UnusableCorpus, Workspace, open_workspace
from official_bert.errors import BertError
from official_bert.io import files
from official_bert.progress import Progress
from official_bert.tokenization import Tokenizer
from official_bert.tokenization.vocabulary import MASK

SENTENCES_PER_TASK = 1 << 14
TOKENS_PER_BATCH = 1 << 17
GOLDEN_RATIO = (1 + 5**0.5) / 2

Counts = collections.Counter[str]

_DEFAULT_LENGTH_IN_2018 = 128
_FILL_THAT_NEEDS_PACKING = 0.7
_TITLES = {TRAINING: "records", HELD_OUT: "held-out records"}


def create_records(
    corpus: Corpus, tokenizer: Tokenizer, options: RecordOptions, outputs: Outputs, num_workers: int
) -> None:
    options = prepare(corpus, tokenizer, options, outputs)
    fingerprint = _fingerprint(corpus, tokenizer, options, outputs)
    with (
        open_workspace(outputs.work_folder(), fingerprint) as workspace,
        Workers(num_workers, tokenizer) as workers,
    ):
        stages = _Stages(workspace, workers, tokenizer, options)
        stages.tokenize(corpus)
        pack = stages.should_pack()
        summary.warn_of_corpus(workspace.counts, options)
        stages.plan(stages.training, options.dupe_factor, pack)
        targets = {index: outputs.training[index] for index in outputs.own_shards()}
        finished = stages.write(stages.training, targets, len(outputs.training))
        if outputs.held_out and outputs.job_index == 0:
            stages.plan(stages.held_out, 1, pack)
            finished |= stages.write(stages.held_out, {0: outputs.held_out}, 1)
        workspace.save()
        publish(finished)
    summary.report(workspace.counts, options, pack, list(finished))


# What follows, down to `_fingerprint`, is shared with `on_beam`.


def prepare(
    corpus: Corpus, tokenizer: Tokenizer, options: RecordOptions, outputs: Outputs
) -> RecordOptions:
    """Refuses what can be refused before any work. Returns the options for this tokenizer."""
    tokenizer.vocabulary.special_id(MASK)
    options = dataclasses.replace(options, separators=tokenizer.template.separators)
    if options.text_length < 2:
        raise BertError(
            f"--max_seq_length={options.max_seq_length} leaves no room for two texts beside this "
            "tokenizer's special tokens. Raise it."
        )
    outputs.prepare([*corpus.paths, tokenizer.vocabulary.path])
    summary.warn_of_settings(options)
    return options


def is_held_out(documents: np.ndarray, options: RecordOptions) -> np.ndarray:
    """Evenly spread, and the same documents for every seed and length."""
    return (documents * GOLDEN_RATIO) % 1 < options.held_out_fraction


def check_documents(counts: Counts, corpus: Corpus, options: RecordOptions) -> None:
    training, held_out = (counts[f"{split}.documents"] for split in (TRAINING, HELD_OUT))
    if not training and not held_out:
        raise UnusableCorpus(f"{corpus} holds no text. Check --input_file.")
    if not training:
        raise UnusableCorpus(
            f"Whole documents are held out, and {corpus} has only {held_out:,}, which leaves "
            "none to train on. Put blank lines between documents, or drop --held_out_file."
        )
    if options.held_out_fraction and not held_out:
        raise UnusableCorpus("No text was held out. Raise --held_out_fraction.")


def check_plans(counts: Counts, split: str) -> None:
    if not counts[f"{split}.plans"]:
        raise UnusableCorpus(
            f"There are no {_TITLES[split]} to write: a document of one token cannot be cut "
            "in two. Remove the blank lines between words."
        )


def measure_documents(sentences: np.ndarray, tokens: np.ndarray, options: RecordOptions) -> Counts:
    """Takes the sentences and the tokens in each of some training documents."""
    return collections.Counter(
        single_sentence_documents=int((sentences == 1).sum()),
        fewest_unpacked_records=int(np.ceil(tokens / options.text_length).sum()),
    )


def should_pack(counts: Counts, options: RecordOptions) -> bool:
    if options.pack_documents != AUTO:
        return options.pack_documents == ALWAYS
    capacity = counts["fewest_unpacked_records"] * options.text_length
    sparse = counts[f"{TRAINING}.tokens"] < _FILL_THAT_NEEDS_PACKING * capacity
    return options.masked_lm_only or (sparse and options.max_seq_length > _DEFAULT_LENGTH_IN_2018)


def _seed(options: RecordOptions, *purpose: object) -> int:
    digest = hashlib.sha256(repr((options.seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:8])


def plan_tasks(
    split: str, sentences: int, passes: int, options: RecordOptions
) -> Iterator[tuple[range, int]]:
    """The tasks of `plan_records`, for a store of this many sentences."""
    for start in range(0, sentences, SENTENCES_PER_TASK):
        chunk = range(start, min(start + SENTENCES_PER_TASK, sentences))
        yield from ((chunk, _seed(options, split, start, number)) for number in range(passes))


def batch_tasks(
    split: str, plans: int, shards: Mapping[str, range], options: RecordOptions
) -> Iterator[Batch]:
    """The tasks of `make_batch`. `shards` has the positions that go into each file."""
    size, order_seed = TOKENS_PER_BATCH // options.max_seq_length, _seed(options, split, "order")
    for name, shard in shards.items():
        for start in range(shard.start // size * size, shard.stop if shard else 0, size):
            wanted = slice(max(0, shard.start - start), shard.stop - start)
            mask_seed = _seed(options, split, "masks", start)
            yield Batch(range(plans)[start : start + size], wanted, name, order_seed, mask_seed)


def _fingerprint(
    corpus: Corpus, tokenizer: Tokenizer, options: RecordOptions, outputs: Outputs
) -> str:
    """A hash of all that the records depend on. Released work folders store it: keep it stable."""

    def stamp(path: str) -> object:
        if files.is_url(path):
            return files.size(path)
        if not os.path.isfile(path):  # a pipe may give other text next time
            return uuid.uuid4()
        return files.size(path), os.stat(path).st_mtime_ns

    facts = (
        (np.__version__, sys.version_info[:2]),
        (corpus, [stamp(path) for path in corpus.paths]),
        tokenizer.identity,
        (options, len(outputs.training), outputs.num_jobs, outputs.job_index),
        *([] if options.kind == RecordKind.MASKED else [options.kind.name]),
        *([("encoding", corpus.encoding)] if corpus.encoding else []),
        *([("delimiter", corpus.delimiter)] if corpus.delimiter else []),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


@dataclasses.dataclass
class _Stages:
    """Each stage counts its steps in the workspace, and skips those that an earlier run took."""

    workspace: Workspace
    workers: Workers
    tokenizer: Tokenizer
    options: RecordOptions

    def __post_init__(self) -> None:
        self.stores = [Store.of(self.workspace, s, self.tokenizer) for s in (TRAINING, HELD_OUT)]
        self.training, self.held_out = self.stores

    def _count(self, store: Store, key: str) -> int:
        return self.workspace.counts[store.name(key)]

    def tokenize(self, corpus: Corpus) -> None:
        if self.workspace.counts["tokenized"]:
            return
        try:
            self._store_blocks(corpus)
        except WorkerLost:
            raise
        except BertError as error:
            raise UnusableCorpus(str(error)) from error
        check_documents(self.workspace.counts, corpus, self.options)
        totals = [store.final_step(self.workspace) for store in self.stores]
        self.workspace.commit(*totals, Step({}, {"tokenized": 1}))

    def _store_blocks(self, corpus: Corpus) -> None:
        workspace, options, tokenizer = self.workspace, self.options, self.tokenizer
        separator = tokenizer.sep_id if options.masked_lm_only else None
        tokenize = functools.partial(
            tokenize_block, language=corpus.language, longest=options.text_length
        )
        blocks = itertools.islice(read_blocks(corpus), workspace.counts["blocks"], None)
        done = sum(self._count(store, "tokens") for store in self.stores)
        with Progress("Tokenizing", None, "tokens", done) as progress:
            for block in self.workers.map(tokenize, blocks):
                held_out = is_held_out(block.documents, options)
                unknown = int((block.ids == tokenizer.unk_id).sum())
                workspace.commit(
                    self.training.append_step(workspace, block, ~held_out, separator),
                    self.held_out.append_step(workspace, block, held_out, separator),
                    Step({}, {"blocks": 1, "over_long": block.over_long, "unknown": unknown}),
                )
                note = f"file {block.file_number:,} of {len(corpus.paths):,}"
                progress.set_postfix_str(note, refresh=False)
                progress.update(len(block.ids))

    def should_pack(self) -> bool:
        """Measures the documents, which the warnings need too, and decides whether to pack them."""
        if not self.workspace.counts["fewest_unpacked_records"]:
            found: Counts = collections.Counter()
            for sentences, tokens in self.training.document_lengths():
                found.update(measure_documents(sentences, tokens, self.options))
            self.workspace.commit(Step({}, found))
        return should_pack(self.workspace.counts, self.options)

    def plan(self, store: Store, passes: int, pack: bool) -> None:
        sentences, done = self._count(store, "sentences"), self._count(store, "plan_steps")
        tasks = plan_tasks(store.split, sentences, passes, self.options)
        total = math.ceil(sentences / SENTENCES_PER_TASK) * passes
        plan = functools.partial(plan_records, store, self.options, pack)
        with Progress(f"Planning {_TITLES[store.split]}", total, "chunks", done) as progress:
            for step in self.workers.map(plan, itertools.islice(tasks, done, None)):
                self.workspace.commit(step)
                progress.update()
        check_plans(self.workspace.counts, store.split)

    def write(self, store: Store, targets: Mapping[int, str], num_shards: int) -> dict[str, str]:
        """Takes {shard number: target}, and returns {target: finished file}."""
        total, done = self._count(store, "plans"), self._count(store, "write_steps")
        names = {index: f"records-{index}" for index in targets}
        shards = {
            name: range(total * index // num_shards, total * (index + 1) // num_shards)
            for index, name in names.items()
        }
        self.workspace.commit(store.step(dict.fromkeys(shards, b"")))  # a shard may get no record
        batches = itertools.islice(
            batch_tasks(store.split, total, shards, self.options), done, None
        )
        make = functools.partial(make_batch, store, self.options)
        own, written = sum(map(len, shards.values())), self._count(store, "records")
        with Progress(f"Writing {_TITLES[store.split]}", own, "records", written) as progress:
            for step in self.workers.map(make, batches):
                self.workspace.commit(step)
                self.workspace.start_syncing(step)
                progress.update(step.added[store.name("records")])
        return {targets[i]: self.workspace.path(store.name(name)) for i, name in names.items()}
