"""BERT-Tiny on 2,000 labelled rows of SST-2: fine-tuned on the labels, and distilled.

  python -m benchmarks distillation glue/SST-2

Each seed draws its own 2,000 rows, and the other 65,349 are the unlabelled text. The teacher's
predictions are computed once for all runs. An interrupted benchmark continues where it stopped.
"""

import argparse
import itertools
import json
import random
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
STUDENT = "google/bert_uncased_L-2_H-128_A-2"
LABELLED_ROWS = 2000
# Tried for the baseline on the first seed. The pair that scores best on dev is its setting.
LEARNING_RATES, EPOCHS = (3e-5, 1e-4, 3e-4, 1e-3), (3, 10)


def read_rows(path: Path) -> list[dict[str, str]]:
    cells = (line.split("\t") for line in path.read_text("utf-8").splitlines()[1:])
    return [{"text": text, "label": label} for text, label in cells]


def write_rows(path: Path, rows: list[dict[str, str]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class Trial:
    """One seed's split of the data, and its runs."""

    def __init__(self, data_dir: Path, root: Path, seed: int) -> None:
        self._seed, self._folder = seed, root / f"seed-{seed}"
        self._teacher: dict[str, Any] = {
            "teacher_checkpoint": TEACHER,
            "teacher_cache_dir": root / "teacher_cache",
        }
        self._folder.mkdir(parents=True, exist_ok=True)
        random.Random(seed).shuffle(rows := read_rows(data_dir / "train.tsv"))
        self._train = write_rows(self._folder / "train.jsonl", rows[:LABELLED_ROWS])
        self._dev = write_rows(self._folder / "dev.jsonl", read_rows(data_dir / "dev.tsv"))
        texts = [{"text": row["text"]} for row in rows[LABELLED_ROWS:]]
        self._unlabelled = write_rows(self._folder / "unlabelled.jsonl", texts)

    def _accuracy(self, script: str, name: str, **flags: object) -> float:
        output_dir = self._folder / name
        if not (results := output_dir / "eval_results.txt").exists():
            flags |= {"init_checkpoint": STUDENT, "train_file": self._train, "eval_file": self._dev}
            flags |= {"seed": self._seed, "output_dir": output_dir}
            words = [
                "--do_train",
                "--do_eval",
                *(f"--{key}={value}" for key, value in flags.items()),
            ]
            print("python", script, *words, flush=True)
            subprocess.run([sys.executable, Path(__file__).parents[2] / script, *words], check=True)
        scores = dict(line.split(" = ") for line in results.read_text().splitlines())
        return float(scores["eval_accuracy"])

    def labelled_only(self, learning_rate: float, epochs: int, taught: bool = False) -> float:
        """It keeps its best epoch on dev, which the student of all the rows does not."""
        return self._accuracy(
            "run_distillation.py" if taught else "run_classifier.py",
            f"{'taught' if taught else 'labels'}-{learning_rate:g}-{epochs}",
            learning_rate=learning_rate,
            num_train_epochs=epochs,
            best_metric="eval_accuracy",
            **(self._teacher if taught else {}),
        )

    def distilled(self) -> float:
        return self._accuracy(
            "run_distillation.py",
            "distilled",
            unlabeled_file=self._unlabelled,
            train_batch_size=64,
            num_train_epochs=2,
            **self._teacher,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Distils BERT-Tiny on SST-2, beside a baseline.")
    parser.add_argument("data_dir", type=Path, help="The folder with train.tsv and dev.tsv.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--output_root", type=Path, default=Path("bench_output/distillation"))
    arguments = parser.parse_args()
    trials = [Trial(arguments.data_dir, arguments.output_root, seed) for seed in arguments.seeds]
    tried = {
        one: trials[0].labelled_only(*one) for one in itertools.product(LEARNING_RATES, EPOCHS)
    }
    best = max(tried, key=tried.__getitem__)
    for (learning_rate, epochs), accuracy in tried.items():
        print(f"Labels alone at rate {learning_rate:g} for {epochs} epochs: {accuracy:.3f}")
    rows = {
        "Labels alone": [trial.labelled_only(*best) for trial in trials],
        "Distilled on the labelled rows": [trial.labelled_only(*best, True) for trial in trials],
        "Distilled on all rows": [trial.distilled() for trial in trials],
    }
    for name, scores in rows.items():
        listed = ", ".join(f"{score:.3f}" for score in scores)
        print(f"{name}: {listed}; mean {statistics.mean(scores):.3f}")


if __name__ == "__main__":
    main()
