"""The rows of the table: who competes on what."""

import dataclasses
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.speed import environments, workloads
from benchmarks.speed.contest import CONTENDERS, Entry, Record, hold
from benchmarks.speed.workloads import Workload, Workloads

OURS, TRANSFORMERS, ONNX = "official_bert", "transformers", "ONNX Runtime"
_PYTORCH = ("pytorch", "pytorch.py")
_ONNX = ("pytorch", "onnx_runtime.py")
_OURS = ("ours", "ours.py")
# Of BERT-Base: three products (forward, and two backward) of 12 * 768² weights in each layer.
_FLOP_PER_TOKEN_AND_LAYER = 3 * 2 * 12 * 768**2
# A classifier's last layer computes only queries, keys and values for every token.
_CLASSIFIER_LAYERS = 11.25


@dataclasses.dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: list[float]  # one value a round
    theirs: list[float]
    unit: str = "s"

    def ratios(self) -> np.ndarray:
        return np.array(self.theirs) / np.array(self.ours)


class Benchmarks:
    """Each public method gives rows, and remarks on them."""

    def __init__(self, data: Workloads, environments_dir: Path) -> None:
        self._data, self._folder = data, environments_dir

    def _train(self, workload: Workload, **others: Entry) -> dict[str, Record]:
        entries = {OURS: Entry(*_OURS, "train", workload)}
        entries[TRANSFORMERS] = Entry(*_PYTORCH, "train", workload)
        return hold(entries | others, self._folder, tolerance=1e-4)

    def mrpc(self) -> Iterator[Row | str]:
        workload, products = self._data.fine_tuning("MRPC"), self._data.matrix_products()
        records = self._train(
            workload,
            TensorFlow=Entry(*_OURS, "multiply", products),
            PyTorch=Entry(*_PYTORCH, "multiply", products),
        )
        yield _row("BERT-Base fine-tuning, MRPC, a step of 32", TRANSFORMERS, records)
        peaks = ([records[name].peak_bytes / 1e9] for name in (OURS, TRANSFORMERS))
        yield Row("Peak memory of those steps", TRANSFORMERS, next(peaks), next(peaks), "GB")
        (rows, inner), (_, columns) = products["shapes"]
        flop = 2 * rows * inner * columns * products["rounds"][0]
        rates = {n: flop / statistics.median(records[n].seconds) for n in ("TensorFlow", "PyTorch")}
        tokens = np.array([np.sum(batch["attention_mask"]) for batch in workload["rounds"][1:]])
        needed = tokens * _FLOP_PER_TOKEN_AND_LAYER * _CLASSIFIER_LAYERS
        share = np.median(needed / max(rates.values()) / records[OURS].seconds)
        listed = ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {name}" for name, rate in rates.items())
        yield f"Matrix products run at {listed}. Our MRPC step reaches {share:.0%} of the best."

    def padding(self) -> Iterator[Row | str]:
        workload, peer = self._data.fine_tuning("MRPC"), "ours, padded to 128"
        entries = {OURS: Entry(*_OURS, "train", workload)}
        entries[peer] = Entry(*_OURS, "train_padded", workload)
        yield _row("BERT-Base fine-tuning, MRPC", peer, hold(entries, self._folder, 1e-4))

    def sst2(self) -> Iterator[Row | str]:
        records = self._train(self._data.fine_tuning("SST-2"))
        yield _row("The same on SST-2", TRANSFORMERS, records)

    def squad(self) -> Iterator[Row | str]:
        records = self._train(self._data.squad())
        yield _row("The same on SQuAD, length 384, a step of 12", TRANSFORMERS, records)

    def keras_hub(self) -> Iterator[Row | str]:
        workload = self._data.fine_tuning("MRPC")
        entries = {OURS: Entry(*_OURS, "train", workload)}
        entries["keras-hub"] = Entry("keras-hub", "keras_hub_bert.py", "train", workload)
        records = hold(entries, self._folder, tolerance=0.02)  # it uses the tanh form of GELU
        yield _row("BERT-Base fine-tuning, MRPC", "keras-hub", records)

    def pretraining(self) -> Iterator[Row | str]:
        records = self._train(self._data.pretraining())
        yield _row("BERT-Base pretraining, length 128, a step of 32", TRANSFORMERS, records)

    def command(self) -> Iterator[Row | str]:
        data, output = self._data.data_dir / "glue" / "SST-2", self._data.scratch / "tiny"
        peer = [environments.python_of("pytorch", self._folder), f"{CONTENDERS}/pytorch_sst2.py"]
        peer += [workloads.TINY, str(data), str(output), "1", "1e-4"]
        ours = workloads.command("run_classifier", init_checkpoint=workloads.TINY, data_dir=data)
        ours += ["--task_name=SST-2", "--do_train", "--do_eval"]
        ours += ["--num_train_epochs=1", "--learning_rate=1e-4"]
        seconds: dict[str, list[float]] = {OURS: [], TRANSFORMERS: []}
        scores: dict[str, list[str]] = {OURS: [], TRANSFORMERS: []}
        for seed in "123":
            own = [*ours, f"--seed={seed}", f"--output_dir={output}-{seed}"]
            for name, command in ((OURS, own), (TRANSFORMERS, [*peer, seed])):
                started = time.perf_counter()
                printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
                seconds[name].append(time.perf_counter() - started)
                scores[name].append(
                    format(float(re.findall(r"eval_accuracy = (\S+)", printed)[0]), ".3f")
                )
        work = "BERT-Tiny on SST-2, an epoch, the whole command"
        yield Row(work, TRANSFORMERS, seconds[OURS], seconds[TRANSFORMERS])
        listed = "; ".join(f"{name} {', '.join(own)}" for name, own in scores.items())
        yield f"Dev accuracy of those commands, seeds 1 to 3: {listed}."

    def bulk(self) -> Iterator[Row | str]:
        for work, kind, workload in (
            ("BERT-Base, classifying 128 MRPC pairs", "classify", self._data.bulk_classification()),
            ("MiniLM, embedding 1,024 sentences", "embed", self._data.bulk_embedding()),
        ):
            entries = {OURS: Entry(*_OURS, kind, workload)}
            entries[TRANSFORMERS] = Entry(*_PYTORCH, "predict", workload)
            entries[ONNX] = Entry(*_ONNX, "predict", workload)
            records = hold(entries, self._folder, tolerance=1e-4)
            for peer in (TRANSFORMERS, ONNX):
                yield _row(work, peer, records)

    def request(self) -> Iterator[Row | str]:
        workload = self._data.requests()
        for work, ours, peer, entry, tolerance in (
            ("SavedModel", "saved_model", TRANSFORMERS, (*_PYTORCH, "predict"), 1e-4),
            ("int8 LiteRT file", "int8", f"{ONNX}, int8", (*_ONNX, "int8"), 0.1),
        ):
            entries = {OURS: Entry(*_OURS, ours, workload), peer: Entry(*entry, workload)}
            records = hold(entries, self._folder, tolerance, warm_up=10)
            for name, percent in (("median", 50), ("99th percentile", 99)):
                own, theirs = (1000 * np.percentile(r.seconds, percent) for r in records.values())
                title = f"One short request, BERT-Base {work}, {name}"
                yield Row(title, peer, [own], [theirs], "ms")

    def tokenizer(self) -> Iterator[Row | str]:
        workload, peer = self._data.tokenizing(), "the 2018 tokenizer"
        entries = {OURS: Entry(*_OURS, "tokenize", workload)}
        entries[peer] = Entry("2018", "tokenizer_2018.py", "tokenize", workload)
        yield _row("Tokenizing 1 MB of Wikipedia", peer, hold(entries, self._folder, 0))

    def start_up(self) -> Iterator[Row | str]:
        started = time.perf_counter()
        subprocess.run(workloads.command("run_classifier") + ["--help"], capture_output=True)
        yield f"--help answers in {time.perf_counter() - started:.2f} s."
        flags = {"data_dir": self._data.data_dir / "glue" / "MRPC", "task_name": "MRPC"}
        folder = self._data.scratch / "one_step"
        flags |= {"output_dir": folder, "num_train_epochs": 0.01}
        command = workloads.command("run_classifier", init_checkpoint=workloads.BASE, **flags)
        started = time.perf_counter()
        with subprocess.Popen([*command, "--do_train"], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not any(folder.glob("resume/state-*")):
                time.sleep(0.05)
            seconds = time.perf_counter() - started
        if process.returncode:
            raise RuntimeError("run_classifier.py failed.")
        yield f"BERT-Base on MRPC has finished its first step {seconds:.1f} s after the command."


def _row(work: str, peer: str, records: dict[str, Record]) -> Row:
    return Row(work, peer, records[OURS].seconds, records[peer].seconds)


NAMES: dict[str, Callable[[Benchmarks], Iterator[Row | str]]] = {
    name: method for name, method in vars(Benchmarks).items() if not name.startswith("_")
}
