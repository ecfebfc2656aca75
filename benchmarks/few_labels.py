"""Banking77 with ten labelled rows a class: self-training, and distillation on augmented copies.

  python -m benchmarks.few_labels banking77

The teacher of the self-training also teaches BERT-Tiny, with and without copies, for one number
of steps. An interrupted benchmark continues where it stopped.
"""

import argparse
import csv
import itertools
import random
import time
from pathlib import Path
from typing import Any

import official_bert

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
STUDENT = "google/bert_uncased_L-2_H-128_A-2"
ROWS_PER_CLASS, UNLABELLED_ROWS = 10, 3000
COPIES, STUDENT_STEPS = 10, 800


def split(path: Path, seed: int) -> tuple[list[dict[str, str]], list[str]]:
    """The first rows of each class, and a sample of the other texts."""
    labelled, others = [], []
    with path.open(encoding="utf-8", newline="") as stream:
        for _, rows in itertools.groupby(csv.DictReader(stream), lambda row: row["category"]):
            labelled += list(itertools.islice(rows, ROWS_PER_CLASS))
            others += [row["text"] for row in rows]  # noqa: B031
    return labelled, random.Random(seed).sample(others, UNLABELLED_ROWS)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains on ten rows a class, and on more texts.")
    parser.add_argument("data_dir", type=Path, help="The folder with train.csv and test.csv.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output_root", type=Path, default=Path("bench_output/few_labels"))
    arguments = parser.parse_args()
    labelled, unlabelled = split(arguments.data_dir / "train.csv", arguments.seed)
    root, results = arguments.output_root / f"seed-{arguments.seed}", []

    def train(task: Any, name: str, **settings: Any) -> None:
        started = time.process_time()
        settings |= {"eval_data": arguments.data_dir / "test.csv", "seed": arguments.seed}
        official_bert.train(task, labelled, output_dir=root / name, **settings)
        lines = (root / name / "eval_results.txt").read_text().splitlines()
        scores = ", ".join(line for line in lines if "eval_accuracy" in line)
        results.append(f"{name}: {scores}, {time.process_time() - started:.0f} processor seconds")

    train("classification", "self-training", init_checkpoint=MODEL, unlabeled_file=unlabelled)
    taught = {"teacher_checkpoint": root / "self-training" / "teacher", "init_checkpoint": STUDENT}
    taught |= {"teacher_cache_dir": root / "cache", "num_train_steps": STUDENT_STEPS}
    train("distillation", "distilled", **taught)
    train("distillation", "augmented", augment_factor=COPIES, **taught)
    print(*results, sep="\n")


if __name__ == "__main__":
    main()
