"""The rows of the table: who competes on what."""

import dataclasses
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.speed import environments, workloads
from benchmarks.speed.contest import CONTENDERS, ROOT, Entry, Record, hold
from benchmarks.speed.workloads import Workload, Workloads

OURS, TRANSFORMERS, GROUPED = "official_bert", "transformers", "transformers, grouped by length"
TENSORFLOW, ONNX, ONNX_INT8 = "TensorFlow", "ONNX Runtime", "ONNX Runtime, int8"
RELEASED = "53aec64"
_PYTORCH = ("pytorch", "pytorch.py")
_ONNX = ("pytorch", "onnx_runtime.py")
_OPENVINO = ("pytorch", "open_vino.py")
_OURS = ("ours", "ours.py")
_ROUGH = 0.25  # how far int8 or bfloat16 may move a probability, or a value of a unit vector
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
    runtime: str = TENSORFLOW  # which of ours

    def ratios(self) -> np.ndarray:
        return np.array(self.theirs) / np.array(self.ours)


class Benchmarks:
    """Each public method gives rows, and remarks on them."""

    def __init__(self, data: Workloads, environments_dir: Path) -> None:
        self._data, self._folder = data, environments_dir

    def _train(
        self, workload: Workload, tolerance: float = 1e-4, **others: Entry
    ) -> dict[str, Record]:
        entries = {OURS: Entry(*_OURS, "train", workload)}
        entries[TRANSFORMERS] = Entry(*_PYTORCH, "train", workload)
        entries[GROUPED] = Entry(*_PYTORCH, "train", {**workload, "rounds": workload["grouped"]})
        return hold(entries | others, self._folder, tolerance)

    def mrpc(self) -> Iterator[Row | str]:
        workload, products = self._data.fine_tuning("MRPC"), self._data.matrix_products()
        records = self._train(
            workload,
            TensorFlow=Entry(*_OURS, "multiply", products),
            PyTorch=Entry(*_PYTORCH, "multiply", products),
        )
        yield from _steps("BERT-Base fine-tuning, MRPC, a step of 32", records)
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

    def bf16(self) -> Iterator[Row | str]:
        """Slow for both on a processor that has no bfloat16 instructions."""
        records = self._train({**self._data.fine_tuning("MRPC"), "dtype": "bf16"}, tolerance=0.5)
        yield from _steps("BERT-Base fine-tuning, MRPC, in bfloat16", records)

    def padding(self) -> Iterator[Row | str]:
        workload, peer = self._data.fine_tuning("MRPC"), "ours, padded to 128"
        entries = {OURS: Entry(*_OURS, "train", workload)}
        entries[peer] = Entry(*_OURS, "train_padded", workload)
        yield _row("BERT-Base fine-tuning, MRPC", peer, hold(entries, self._folder, 1e-4))

    def sst2(self) -> Iterator[Row | str]:
        records = self._train(self._data.fine_tuning("SST-2"))
        yield from _steps("The same on SST-2", records)

    def squad(self) -> Iterator[Row | str]:
        records = self._train(self._data.squad())
        yield from _steps("The same on SQuAD, length 384, a step of 12", records)

    def keras_hub(self) -> Iterator[Row | str]:
        workload = self._data.fine_tuning("MRPC")
        entries = {OURS: Entry(*_OURS, "train", workload)}
        entries["keras-hub"] = Entry("keras-hub", "keras_hub_bert.py", "train", workload)
        records = hold(entries, self._folder, tolerance=0.02)  # it uses the tanh form of GELU
        yield _row("BERT-Base fine-tuning, MRPC", "keras-hub", records)

    def pretraining(self) -> Iterator[Row | str]:
        records = self._train(self._data.pretraining())
        yield from _steps("BERT-Base pretraining, length 128, a step of 32", records)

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

    def _predict(self, title: str, workload: Workload) -> Iterator[Row | str]:
        """Each of our runtimes against the fastest peer of its precision."""
        workload = self._data.with_peer_files(workload, self._folder)

        def own(int8: bool) -> Workload:
            return {**workload, "model": self._data.exported(workload, "onnx", int8)}

        exact = {
            TRANSFORMERS: Entry(*_PYTORCH, "predict", workload),
            ONNX: Entry(*_ONNX, "plain", workload),
            f"{ONNX} after its optimizer": Entry(*_ONNX, "fused", workload),
            "OpenVINO": Entry(*_OPENVINO, "f32", workload),
        }
        if workload["embeds"]:
            exact["sentence-transformers"] = Entry(*_PYTORCH, "sentence_transformer", workload)
        rough = {
            ONNX_INT8: Entry(*_ONNX, "int8", workload, _ROUGH),
            "OpenVINO, bfloat16": Entry(*_OPENVINO, "bf16", workload, _ROUGH),
        }
        ours = {
            f"ours on {TENSORFLOW}": Entry(*_OURS, "predict", workload),
            f"ours on {ONNX}": Entry(*_OURS, "predict", own(False)),
            f"ours on {ONNX_INT8}": Entry(*_OURS, "predict", own(True), _ROUGH),
        }
        records = hold(exact | rough | ours, self._folder, tolerance=1e-4, warm_up=2)
        for work, unit, times in (
            (f"{len(workload['rounds'][0][0]):,} sentences, {title}", "s", _bulk_seconds),
            (f"One short text from Python, {title}", "ms", _call_milliseconds),
        ):
            found = {name: times(record) for name, record in records.items()}
            medians = {name: statistics.median(each) for name, each in found.items()}
            for name, entry in ours.items():
                peer = min(exact | rough if entry.tolerance else exact, key=medians.__getitem__)
                yield Row(work, peer, found[name], found[peer], unit, name.removeprefix("ours on "))
            yield f"{work}: {'; '.join(f'{n} {t:.3g} {unit}' for n, t in medians.items())}."
        listed = "; ".join(f"{name} {each.difference:.1e}" for name, each in records.items())
        yield f"{title}, largest difference from transformers: {listed}."

    def minilm(self) -> Iterator[Row | str]:
        return self._predict("MiniLM", self._data.prediction(workloads.MINILM, True, 1000))

    def base(self) -> Iterator[Row | str]:
        workload = self._data.prediction(workloads.BASE, False, 250)
        return self._predict("BERT-Base classifier", workload)

    def other_exports(self) -> Iterator[Row | str]:
        workload = self._data.prediction(workloads.BASE, False, 0)
        workload = self._data.with_peer_files(workload, self._folder)
        workload["serving"] = f"{self._data.exported(workload, 'serving')}/1"
        workload["litert"] = self._data.exported(workload, "litert", int8=True)
        for runtime, kind, peer, form, tolerance in (
            ("SavedModel", "saved_model", f"{ONNX} after its optimizer", "fused", 1e-4),
            ("LiteRT, int8", "litert", ONNX_INT8, "int8", _ROUGH),
        ):
            entries = {OURS: Entry(*_OURS, kind, workload), peer: Entry(*_ONNX, form, workload)}
            records = hold(entries, self._folder, tolerance, warm_up=2)
            own, theirs = map(_call_milliseconds, records.values())
            yield Row("One short text, BERT-Base classifier", peer, own, theirs, "ms", runtime)

    def tokenizer(self) -> Iterator[Row | str]:
        workload, peer = self._data.tokenizing(), "the 2018 tokenizer"
        entries = {OURS: Entry(*_OURS, "tokenize", workload)}
        entries[peer] = Entry("2018", "tokenizer_2018.py", "tokenize", workload)
        row = _row("Tokenizing 1 MB of Wikipedia", peer, hold(entries, self._folder, 0))
        yield dataclasses.replace(row, runtime="Python")

    def start_up(self) -> Iterator[Row | str]:
        started = time.perf_counter()
        subprocess.run(workloads.command("run_classifier") + ["--help"], capture_output=True)
        yield f"--help answers in {time.perf_counter() - started:.2f} s."
        roots = {OURS: ROOT, RELEASED: self._released()}
        seconds: dict[str, list[float]] = {name: [] for name in roots}
        for _ in range(min(self._data.rounds, 3)):
            for name, root in roots.items():
                seconds[name].append(self._until_first_step(root))
        work = "From the command to the end of the first step, BERT-Base on MRPC"
        yield Row(work, f"our release {RELEASED}", seconds[OURS], seconds[RELEASED])

    def _released(self) -> Path:
        if not (folder := self._folder / RELEASED).exists():
            archive = self._data.scratch / "released.tar"
            if subprocess.run(["git", "archive", "-o", archive, RELEASED], cwd=ROOT).returncode:
                raise environments.Unavailable(f"this checkout has no commit {RELEASED}.")
            shutil.unpack_archive(archive, folder, filter="data")
        return folder

    def _until_first_step(self, root: Path) -> float:
        """The run has one step, which has ended when it begins to save its state."""
        folder = Path(tempfile.mkdtemp(dir=self._data.scratch))
        flags = {"data_dir": self._data.data_dir / "glue" / "MRPC", "task_name": "MRPC"}
        flags |= {"init_checkpoint": workloads.BASE, "output_dir": folder, "do_train": True}
        command = workloads.command("run_classifier", root, num_train_epochs=0.01, **flags)
        environment, started = {**os.environ, "PYTHONPATH": str(root)}, time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
            while not any(folder.glob("resume/state-*")):
                if process.poll() is not None:
                    raise RuntimeError(f"{root}/run_classifier.py saved no state.")
                time.sleep(0.05)
            seconds = time.perf_counter() - started
            process.kill()
        shutil.rmtree(folder)
        return seconds


def _row(work: str, peer: str, records: dict[str, Record]) -> Row:
    return Row(work, peer, records[OURS].seconds, records[peer].seconds)


def _steps(work: str, records: dict[str, Record]) -> list[Row]:
    return [_row(work, peer, records) for peer in (GROUPED, TRANSFORMERS)]


def _bulk_seconds(record: Record) -> list[float]:
    return record.seconds[::2]


def _call_milliseconds(record: Record) -> list[float]:
    return [1000 * seconds / workloads.CALLS_PER_ROUND for seconds in record.seconds[1::2]]


NAMES: dict[str, Callable[[Benchmarks], Iterator[Row | str]]] = {
    name: method for name, method in vars(Benchmarks).items() if not name.startswith("_")
}
