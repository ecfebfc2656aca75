"""Reruns rows of the table of published scores in docs/results.md, with the public scripts.

  python -m benchmarks.reproduce DATA_DIR [ROW ...]

DATA_DIR holds glue/, conll2003/ and squad/. A run that is interrupted continues where it stopped.
"""

import argparse
import json
import resource
import shlex
import subprocess
import sys
import time
from pathlib import Path

CASED, UNCASED = "google-bert/bert-base-cased", "google-bert/bert-base-uncased"
TINY = "google/bert_uncased_L-2_H-128_A-2"
GLUE_TASKS = ("CoLA", "SST-2", "MRPC", "STS-B", "QQP", "MNLI", "QNLI", "RTE", "WNLI")
_TRAIN = "--do_train --save_checkpoints_steps=200"


def _glue(model: str, task: str, learning_rate: str) -> str:
    return (
        f"run_classifier.py --init_checkpoint={model} --task_name={task} {_TRAIN} --do_eval "
        f"--data_dir={{data}}/glue/{task} --learning_rate={learning_rate}"
    )


_SQUAD_DEV = "--do_predict --predict_file={data}/squad/dev-v1.1.json"
ROWS = {
    "mrpc": _glue(UNCASED, "MRPC", "2e-5"),
    "mrpc-lora": _glue(UNCASED, "MRPC", "2e-4") + " --lora_rank=8",
    "cola": _glue(CASED, "CoLA", "2e-5"),
    "sts-b": _glue(CASED, "STS-B", "2e-5"),
    "rte": _glue(CASED, "RTE", "2e-5"),
    "conll": f"run_tagger.py --init_checkpoint={CASED} {_TRAIN} --do_eval --learning_rate=5e-5 "
    "--train_file={data}/conll2003/eng.train --eval_file={data}/conll2003/eng.testb",
    "squad": "run_squad.py --init_checkpoint=distilbert/distilbert-base-cased-distilled-squad "
    + _SQUAD_DEV,
    "tiny-squad": f"run_squad.py --init_checkpoint={TINY} {_TRAIN} --learning_rate=5e-5 "
    f"--train_file={{data}}/squad/train-v1.1.subset.json {_SQUAD_DEV}",
    **{f"tiny-{task.lower()}": _glue(TINY, task, "5e-5") for task in GLUE_TASKS},
}


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(row: str, seed: int, data_dir: Path, output_root: Path) -> dict[str, object]:
    output_dir = output_root / f"{row}-{seed}"
    script, *flags = (word.format(data=data_dir) for word in ROWS[row].split())
    flags += [f"--seed={seed}", f"--output_dir={output_dir}"]
    print("python", script, shlex.join(flags), flush=True)
    started, used = time.monotonic(), _processor_seconds()
    subprocess.run([sys.executable, Path(__file__).parents[1] / script, *flags], check=True)
    lines = (output_dir / "eval_results.txt").read_text().splitlines()
    return {
        "row": row,
        "seed": seed,
        "minutes": round((time.monotonic() - started) / 60, 1),
        "processor_minutes": round((_processor_seconds() - used) / 60, 1),
        **dict(line.split(" = ") for line in lines),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Reruns rows of the table of published scores.")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("rows", nargs="*", help=f"Of {', '.join(ROWS)}. Default: all.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--output_root", type=Path, default=Path("bench_output/reproduce"))
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row is called {', '.join(sorted(unknown))}")
    for row in arguments.rows or ROWS:
        for seed in arguments.seeds:
            result = json.dumps(run(row, seed, arguments.data_dir, arguments.output_root))
            print(result, flush=True)
            with open(arguments.output_root / "results.jsonl", "a") as results:
                print(result, file=results)


if __name__ == "__main__":
    main()
