"""The three stages from corpus to records, none of which holds the corpus in memory.

1. Tokenize the corpus into a store on disk.
2. Plan each record: where in the store its texts lie.
3. Take the plans in a random order, and mask and write their records.

The corpus alone fixes the tasks of each stage, and each task has its own seed. So the records
depend neither on who runs a task nor on when.
"""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from official_bert.corpus.batches import Batch, make_batch
from official_bert.corpus.options import ALWAYS, AUTO, Corpus, RecordOptions
from official_bert.corpus.pairing import plan_records
from official_bert.corpus.reading import read_blocks
from official_bert.corpus.sentences import tokenize_block
from official_bert.corpus.store import Store
from official_bert.corpus.summary import HELD_OUT, TRAINING
from official_bert.corpus.workers import WorkerLost, Workers
from official_bert.corpus.workspace import UnusableCorpus, Workspace
from official_bert.errors import BertError
from official_bert.progress import Progress
from official_bert.tokenization import Tokenizer

SENTENCES_PER_TASK = 1 << 14
TOKENS_PER_BATCH = 1 << 17

_DEFAULT_LENGTH_IN_2018 = 128
_FILL_THAT_NEEDS_PACKING = 0.7
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def _is_held_out(documents: np.ndarray, fraction: float) -> np.ndarray:
    """Evenly spread, and the same for every seed and length, so no run trains on another's."""
    return (documents * _GOLDEN_RATIO) % 1 < fraction


def _plan_task(
    _: Tokenizer, task: tuple[range, int], store: Store, options: RecordOptions, pack: bool
) -> tuple[np.ndarray, int]:
    stretch, seed = task
    return plan_records(store, stretch, options, pack, seed)


@dataclasses.dataclass
class Stages:
    """Each stage counts its steps in the workspace, and skips those that an earlier run took."""

    workspace: Workspace
    workers: Workers
    tokenizer: Tokenizer
    options: RecordOptions

    def __post_init__(self) -> None:
        id_type = "uint16" if len(self.tokenizer.vocabulary) <= 1 << 16 else "uint32"
        self.training = Store(self.workspace.path(""), TRAINING, id_type)
        self.held_out = Store(self.workspace.path(""), HELD_OUT, id_type)

    def _count(self, store: Store, key: str) -> int:
        return self.workspace.counts[store.name(key)]

    def _seed(self, *purpose: object) -> int:
        digest = hashlib.sha256(repr((self.options.seed, *purpose)).encode()).digest()
        return int.from_bytes(digest[:8])

    def tokenize(self, corpus: Corpus) -> None:
        workspace = self.workspace
        if workspace.counts["tokenized"]:
            return
        try:
            self._store_blocks(corpus)
        except WorkerLost:
            raise
        except BertError as error:
            raise UnusableCorpus(str(error)) from error
        if not self._count(self.training, "documents"):
            if not (held_out := self._count(self.held_out, "documents")):
                raise UnusableCorpus(f"{corpus} holds no text. Check --input_file.")
            raise UnusableCorpus(
                f"Whole documents are held out, and {corpus} has only {held_out:,}, which leaves "
                "none to train on. Put blank lines between documents, or drop --held_out_file."
            )
        if self.options.held_out_fraction and not self._count(self.held_out, "documents"):
            raise UnusableCorpus("No text was held out. Raise --held_out_fraction.")
        endings = self.training.ending(workspace) | self.held_out.ending(workspace)
        workspace.commit(endings, {"tokenized": 1})

    def _store_blocks(self, corpus: Corpus) -> None:
        workspace, options, tokenizer = self.workspace, self.options, self.tokenizer
        separator = tokenizer.sep_id if options.masked_lm_only else None
        tokenize = functools.partial(
            tokenize_block, language=corpus.language, longest=options.text_length
        )
        blocks = itertools.islice(read_blocks(corpus), workspace.counts["blocks"], None)
        done = self._count(self.training, "tokens") + self._count(self.held_out, "tokens")
        with Progress("Tokenizing", None, "tokens", done) as progress:
            for block in self.workers.map(tokenize, blocks):
                new = block.sentences
                unknown = int((new.ids == tokenizer.unk_id).sum())
                appended: dict[str, bytes] = {}
                added = {"blocks": 1, "over_long": block.over_long, "unknown": unknown}
                held_out = _is_held_out(new.documents, options.held_out_fraction)
                for store, chosen in ((self.training, ~held_out), (self.held_out, held_out)):
                    content, counts = store.extension(workspace, new.where(chosen), separator)
                    appended, added = appended | content, added | counts
                workspace.commit(appended, added)
                progress.advance(
                    len(new.ids), f"file {block.file_number:,} of {len(corpus.paths):,}"
                )

    def survey(self) -> bool:
        """Looks at the lengths of the documents, and returns whether to pack them."""
        options, room = self.options, self.options.text_length
        if not self.workspace.counts["fewest_unpacked_records"]:
            singles = records = 0
            for sentences, tokens in self.training.document_lengths():
                singles += int((sentences == 1).sum())
                records += int(np.ceil(tokens / room).sum())
            found = {"single_sentence_documents": singles, "fewest_unpacked_records": records}
            self.workspace.commit({}, found)
        if options.pack_documents != AUTO:
            return options.pack_documents == ALWAYS
        places = self.workspace.counts["fewest_unpacked_records"] * room
        sparse = self._count(self.training, "tokens") < _FILL_THAT_NEEDS_PACKING * places
        return options.masked_lm_only or (
            sparse and options.max_seq_length > _DEFAULT_LENGTH_IN_2018
        )

    def plan(self, store: Store, passes: int, pack: bool) -> None:
        sentences, done = self._count(store, "sentences"), self._count(store, "plan_steps")
        starts = range(0, sentences, SENTENCES_PER_TASK)
        tasks = (
            (range(sentences)[start : start + starts.step], self._seed(store.split, start, number))
            for start in starts
            for number in range(passes)
        )
        plan = functools.partial(_plan_task, store=store, options=self.options, pack=pack)
        with Progress(f"Planning {_title(store)}", len(starts) * passes, "parts", done) as progress:
            for plans, trimmed in self.workers.map(plan, itertools.islice(tasks, done, None)):
                added = {
                    "plan_steps": 1,
                    "plans": len(plans),
                    "planned_tokens": int(plans["lengths"].sum()),
                    "trimmed": trimmed,
                }
                self.workspace.commit(
                    {store.name("plans"): plans.tobytes()},
                    {store.name(key): count for key, count in added.items()},
                )
                progress.advance()
        if not self._count(store, "plans"):
            raise UnusableCorpus(
                f"There are no {_title(store)} to write: a document of one token cannot be cut "
                "in two. Remove the blank lines between words."
            )

    def write(self, store: Store, targets: Mapping[int, str], shards: int) -> dict[str, str]:
        """Takes {shard number: target}, and returns {target: finished file}."""
        total, done = self._count(store, "plans"), self._count(store, "write_steps")
        names = {index: store.name(f"records-{index}") for index in targets}
        shares = {
            name: range(total * index // shards, total * (index + 1) // shards)
            for index, name in names.items()
        }
        self.workspace.commit(dict.fromkeys(shares, b""), {})  # a shard may get no record
        steps = ((name, b) for name, share in shares.items() for b in self._batches(store, share))
        for_names, for_batches = itertools.tee(itertools.islice(steps, done, None))
        make = functools.partial(make_batch, store=store, options=self.options)
        results = self.workers.map(make, (batch for _, batch in for_batches))
        own, written = sum(map(len, shares.values())), self._count(store, "records")
        with Progress(f"Writing {_title(store)}", own, "records", written) as progress:
            for (name, _), (content, counts) in zip(for_names, results, strict=True):
                self.workspace.commit({name: content}, counts | {store.name("write_steps"): 1})
                self.workspace.start_syncing(name, len(content))
                progress.advance(counts[store.name("records")])
        return {targets[index]: self.workspace.path(name) for index, name in names.items()}

    def _batches(self, store: Store, share: range) -> Iterator[Batch]:
        size = TOKENS_PER_BATCH // self.options.max_seq_length
        places, order_seed = range(self._count(store, "plans")), self._seed(store.split, "order")
        for start in range(share.start // size * size, share.stop if share else 0, size):
            wanted = slice(max(0, share.start - start), share.stop - start)
            mask_seed = self._seed(store.split, "masks", start)
            yield Batch(places[start : start + size], wanted, order_seed, mask_seed)


def _title(store: Store) -> str:
    return "held-out records" if store.split == HELD_OUT else "records"
