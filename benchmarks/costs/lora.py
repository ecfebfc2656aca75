"""LoRA against full fine-tuning of BERT-Base on MRPC: the time of a step, and the peak memory.

  python -m benchmarks lora DATA_DIR

DATA_DIR holds glue/MRPC. Each side is a process that runs `run_classifier.py` on the same batches.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from typing import Any
from unittest import mock

import run_classifier
from benchmarks.scores.reproduce import UNCASED
from official_bert.process import import_tensorflow_quietly

_MRPC_STEPS_PER_EPOCH = 3668 / 32
_WARM_UP = 2  # the first step traces, and the next still allocates


def measure(flags: list[str]) -> tuple[list[float], list[float], float]:
    """Each step's seconds and processor seconds, and the peak resident gigabytes."""
    import_tensorflow_quietly()
    from official_bert.training.loop import Trainer

    untimed, seconds, processor_seconds = Trainer.run, [], []

    def timed(*arguments: Any, **options: Any) -> Any:
        started, used = time.perf_counter(), time.process_time()
        outcome = untimed(*arguments, **options)
        seconds.append(time.perf_counter() - started)
        processor_seconds.append(time.process_time() - used)
        return outcome

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Trainer, "run", timed):
        if run_classifier.main([*flags, f"--output_dir={folder}"]):
            raise RuntimeError("The run failed.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return seconds[_WARM_UP:], processor_seconds[_WARM_UP:], peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares LoRA's step with full fine-tuning's.")
    parser.add_argument("data_dir")
    parser.add_argument("--steps", type=int, default=8, help="Timed steps.")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--model", default=UNCASED)
    arguments = parser.parse_args()
    epochs = (_WARM_UP + arguments.steps + 0.5) / _MRPC_STEPS_PER_EPOCH
    flags = ["--do_train", "--task_name=MRPC", f"--data_dir={arguments.data_dir}/glue/MRPC"]
    flags += [f"--init_checkpoint={arguments.model}", f"--num_train_epochs={epochs}"]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        full, lora = (
            pool.apply(measure, [[*flags, f"--lora_rank={r}"]]) for r in (0, arguments.rank)
        )
    for name, times in ("Seconds", (full[0], lora[0])), ("Processor seconds", (full[1], lora[1])):
        ratios = [slow / fast for slow, fast in zip(*times, strict=True)]
        slow, fast, ratio = map(statistics.median, (*times, ratios))
        print(
            f"{name} a step: full {slow:.2f}, LoRA {fast:.2f}, {ratio:.2f} times as fast "
            f"({min(ratios):.2f} to {max(ratios):.2f})"
        )
    print(f"Peak memory: full {full[2]:.2f} GB, LoRA {lora[2]:.2f} GB, {lora[2] / full[2]:.0%}")


if __name__ == "__main__":
    main()
