"""Real data, cut into the rounds that every contender gets."""

import functools
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.contest import ROOT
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

Workload = dict[str, Any]


def command(script: str, **flags: Any) -> list[str]:
    arguments = (f"--{name}={value}" for name, value in flags.items())
    return [sys.executable, str(ROOT / f"{script}.py"), *arguments]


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
        stream = ShuffledStream.in_memory(examples, seed=0)
        rounds = [padded(stream.read(i * size, size)) for i in range(1 + self.rounds)]
        return {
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

    @functools.cached_property
    def _classifier(self) -> dict[str, str]:
        """BERT-Base after a few steps on SST-2, in each form that a contender reads."""
        folder, data = self.scratch / "classifier", self.data_dir / "glue" / "SST-2"
        training = {"task_name": "SST-2", "data_dir": data, "num_train_epochs": 0.002}
        _run("run_classifier", init_checkpoint=BASE, do_train=True, output_dir=folder, **training)
        for kind in ("huggingface", "serving", "litert"):
            flags = {"format": kind, "export_dir": self.scratch / kind, "int8": kind == "litert"}
            _run("export_model", init_checkpoint=folder, **flags)
        paths = {"model": "huggingface", "serving": "serving/1", "litert": "litert"}
        return {name: str(self.scratch / path) for name, path in paths.items()}

    def _prediction(self, name: str, size: int, rounds: int, columns: int) -> Workload:
        rows = self._glue(name).texts
        drawn = np.random.default_rng(0).choice(len(rows), (1 + rounds, size))
        parts = [[[rows[i][c] for i in part] for c in range(columns)] for part in drawn]
        sample = [column[:8] for column in parts[0]]
        fixed = {"max_seq_length": 128, "threads": os.cpu_count(), "embeds": False}
        return {**fixed, "sample": sample, "rounds": parts}

    def bulk_classification(self) -> Workload:
        return {**self._prediction("MRPC", 128, self.rounds, columns=2), **self._classifier}

    def bulk_embedding(self) -> Workload:
        workload = self._prediction("MRPC", 1024, self.rounds, columns=1)
        return {**workload, "model": MINILM, "embeds": True}

    def requests(self) -> Workload:
        return {**self._prediction("SST-2", 1, 60 * self.rounds, columns=1), **self._classifier}

    def tokenizing(self) -> Workload:
        """A file of Wikipedia a round, none seen before."""
        rounds = [path.read_text().splitlines() for path in self._wikipedia[: 1 + self.rounds]]
        vocab_file = self._base.tokenizer().vocabulary.path
        return {"vocab_file": vocab_file, "sample": " ".join(rounds[0][:50]), "rounds": rounds}
