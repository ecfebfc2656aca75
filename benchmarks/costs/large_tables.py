"""Trains on a workbook of 100,000 rows sorted by label, and measures the memory of prediction.

  python -m benchmarks large_tables train SST-2/train.tsv goemotions/train.tsv scratch
  python -m benchmarks large_tables predict SST-2/train.tsv MODEL scratch

The workbook has SST-2's negative and positive phrases, and GoEmotions' comments as a third class.
"""

import csv
import itertools
import os
import subprocess
import sys
from pathlib import Path

import openpyxl

from official_bert.io.tables import open_table

SCRIPT = Path(__file__).resolve().parents[2] / "run_classifier.py"


def peak_megabytes(*flags: str) -> float:
    """Runs the script, and returns its peak resident memory as Linux reports it."""
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, SCRIPT, *flags]).pid, 0)
    if status:
        sys.exit("run_classifier.py failed.")
    return usage.ru_maxrss / 1024


def train(sst2: str, goemotions: str, folder: Path) -> None:
    phrases = (row.cells for row in open_table(sst2))
    rows = [(text, "positive" if label == "1" else "negative") for text, label in phrases]
    comments = itertools.islice(open_table(goemotions), 100_000 - len(rows))
    rows += [(row.cells[0], "comment") for row in comments]
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for text, label in [("Text", "Label"), *sorted(rows, key=lambda row: row[1])]:
        sheet.append([text.lstrip("="), label])
    book.save(folder / "sorted.xlsx")
    peak = peak_megabytes(
        *("--do_train", "--do_eval", "--init_checkpoint=google/bert_uncased_L-2_H-128_A-2"),
        *("--train_batch_size=128", "--learning_rate=3e-4", "--num_train_epochs=1"),
        f"--train_file={folder / 'sorted.xlsx'}",
        f"--output_dir={folder / 'model'}",
    )
    print(f"Training: {peak:,.0f} MB")


def predict(sst2: str, model: str, folder: Path) -> None:
    texts = [row.cells[0] for row in open_table(sst2) if row.cells[0].count(" ") <= 5]
    for count in (100_000, 1_000_000):
        with open(folder / "new.csv", "w", encoding="utf-8", newline="") as stream:
            rows = ((i, f"{texts[i % len(texts)]}{i}") for i in range(count))  # no two alike
            csv.writer(stream).writerows(itertools.chain([("id", "text")], rows))
        peak = peak_megabytes(
            *("--do_predict", f"--init_checkpoint={model}", "--max_seq_length=16"),
            f"--predict_file={folder / 'new.csv'}",
            f"--output_dir={folder / 'predictions'}",
        )
        written = sum(1 for _ in open_table(str(folder / "predictions/predictions.csv")))
        print(f"{count:,} rows in, {written:,} out: {peak:,.0f} MB", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 5 or sys.argv[1] not in ("train", "predict"):
        sys.exit(__doc__)
    os.makedirs(sys.argv[4], exist_ok=True)
    (train if sys.argv[1] == "train" else predict)(sys.argv[2], sys.argv[3], Path(sys.argv[4]))
