"""Real data, cut into the rounds that every contender gets."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import official_bert
from benchmarks.speed import environments
from benchmarks.speed.contest import CONTENDERS, ROOT
from official_bert.batching.examples import Examples, ShuffledStream
from official_bert.batching.windows import encode_texts
from official_bert.checkpoints.source import open_model
from official_bert.tasks.classification import glue, glue_tasks
from official_bert.tasks.pretraining.records import PretrainingRecords
from official_bert.tasks.question_answering.data import read_training_questions
from official_bert.tasks.question_answering.settings import QuestionAnsweringSettings
from official_bert.tasks.question_answering.windows import make_windows

BASE = "google-bert/bert-base-uncased"
TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
CALLS_PER_ROUND = 50
_BATCHES_PER_GROUP = 50  # that transformers sorts together, with group_by_length

Workload = dict[str, Any]


def command(script: str, root: Path = ROOT, **flags: Any) -> list[str]:
    arguments = (f"--{name}={value}" for name, value in flags.items())
    return [sys.executable, str(root / f"{script}.py"), *arguments]


def _run(script: str, **flags: Any) -> None:
    subprocess.run(command(script, **flags), check=True, capture_output=True)


def padded(examples: Examples) -> dict[str, Any]:
    mask = np.arange(examples.lengths.max()) < examples.lengths[:, None]
    grids = np.zeros((3, *mask.shape), np.int32)
    grids[:, mask] = [examples.token_ids, np.ones_like(examples.token_ids), examples.segment_ids]
    targets = {name: values.tolist() for name, values in examples.targets.items()}
    return {**dict(zip(INPUTS, grids.tolist(), strict=True)), "targets": targets}


class Workloads:
    """`data_dir` has glue/, squad/ and wikipedia/. Each workload has a round of warm-up first."""

    def __init__(self, data_dir: Path, scratch: Path, rounds: int) -> None:
        self.data_dir, self.scratch, self.rounds = data_dir, scratch, rounds
        self._base = open_model(BASE)
        self._wikipedia = sorted(data_dir.glob("wikipedia/*/wiki_*"))

    def _glue(self, name: str) -> Any:
        task = glue_tasks.find_task(name)
        return glue.read_table(str(self.data_dir / "glue" / name), task.train, task.labels)

    def _training(self, head: str, examples: Examples, length: int, size: int = 32) -> Workload:
        """`grouped` has, for each random batch, the sorted one with the nearest count of tokens."""
        stream = ShuffledStream.in_memory(examples, seed=0)
        rounds = [padded(stream.read(i * size, size)) for i in range(1 + self.rounds)]
        group = stream.read(0, _BATCHES_PER_GROUP * size)
        batches = np.argsort(group.lengths).reshape(-1, size)
        tokens = group.lengths[batches].sum(axis=1)
        nearest = (np.abs(tokens - np.sum(one["attention_mask"])).argmin() for one in rounds[1:])
        return {
            "grouped": [rounds[0], *(padded(group.take(batches[index])) for index in nearest)],
            "dtype": "fp32",
            "model": BASE,
            "head": head,
            "max_seq_length": length,
            "inputs": INPUTS,
            "rounds": rounds,
        }

    def fine_tuning(self, name: str) -> Workload:
        rows, tokenizer = self._glue(name), self._base.tokenizer()
        examples, _ = encode_texts(tokenizer, rows.texts, 128, {"labels": rows.labels})
        return self._training("classifier", examples, 128)

    def squad(self) -> Workload:
        path = min(self.data_dir.glob("squad/train-v1.1*.json"))
        questions = read_training_questions(str(path), allow_no_answer=False)
        cut = make_windows(self._base.tokenizer(), questions, QuestionAnsweringSettings())
        return self._training("span", cut.examples, 384, size=12)

    def pretraining(self) -> Workload:
        path = self.scratch / "records"
        flags = {"input_file": self._wikipedia[0], "output_file": path, "dupe_factor": 1}
        _run("create_pretraining_data", init_checkpoint=BASE, **flags)
        examples = PretrainingRecords([str(path)], 30522, 2).first(2000)
        return self._training("pretraining", examples, 128)

    def matrix_products(self) -> Workload:
        """Forty products a round, of the shape of BERT-Base's feed-forward layer."""
        return {"shapes": [[2048, 768], [768, 3072]], "rounds": [40] * (1 + self.rounds)}

    def with_peer_files(self, workload: Workload, kept: Path) -> Workload:
        """They are kept from run to run, with a classifier's head. Our exports are made anew."""
        model, embeds = workload["model"], workload["embeds"]
        folder = kept / "models" / model.rpartition("/")[2]
        if not (ready := folder / "ready").exists():
            python = environments.python_of("pytorch", kept)
            use = "embed" if embeds else "classify"
            subprocess.run([python, CONTENDERS / "peer_exports.py", model, use, folder], check=True)
            ready.touch()
        return {**workload, "peer_files": str(folder), "model": model if embeds else str(folder)}

    def exported(self, workload: Workload, format: str, int8: bool = False) -> str:
        folder = tempfile.mkdtemp(dir=self.scratch)
        official_bert.load(workload["model"]).export(folder, format, int8=int8)
        return folder

    def prediction(
        self, model: str, embeds: bool, bulk_size: int, calls: int = CALLS_PER_ROUND
    ) -> Workload:
        """A round of many MRPC sentences in one call, then one of short SST-2 texts, one a call."""
        generator = np.random.default_rng(0)

        def draw(texts: list[str], count: int) -> list[str]:
            return [texts[index] for index in generator.choice(len(texts), count)]

        sentences = [first for first, _ in self._glue("MRPC").texts]
        short = [text for text, _ in self._glue("SST-2").texts]
        rounds = []
        for _ in range(1 + self.rounds):
            rounds += [[draw(sentences, bulk_size)] if bulk_size else []]
            rounds += [[[text] for text in draw(short, calls)]]
        return {
            "model": model,
            "embeds": embeds,
            "max_seq_length": 128,
            "threads": os.cpu_count(),
            "sample": draw(sentences, 8 if bulk_size else 1),
            "rounds": rounds,
        }

    def tokenizing(self) -> Workload:
        """A file of Wikipedia a round, none seen before."""
        rounds = [path.read_text().splitlines() for path in self._wikipedia[: 1 + self.rounds]]
        vocab_file = self._base.tokenizer().vocabulary.path
        return {"vocab_file": vocab_file, "sample": " ".join(rounds[0][:50]), "rounds": rounds}
