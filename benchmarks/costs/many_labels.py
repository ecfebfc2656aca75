"""The peak memory of evaluating many rows with 5,000 labels, on the tests' small model.

python -m benchmarks many_labels scratch ROWS [CHECKOUT]
"""

import os
import random
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LABELS = 5000


def write_rows(path: Path, count: int, labels_a_row: int) -> None:
    draw, words = random.Random(count), ["the", "of", "and", "in", "to", "was", "is", "for"]
    lines = ["text,label"]
    for row in range(count):
        labels = [row % LABELS, *draw.sample(range(LABELS), labels_a_row - 1)]
        lines.append(f"{' '.join(draw.choices(words, k=6))},{';'.join(f'c{n}' for n in labels)}")
    path.write_text("\n".join(lines))


def peak_megabytes(checkout: Path, *flags: str) -> float:
    command = [sys.executable, "run_classifier.py", *flags]
    process = subprocess.Popen(command, cwd=checkout, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("run_classifier.py failed.")
    return usage.ru_maxrss / 1024


def main(scratch: Path, rows: int, checkout: Path = ROOT) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    for kind, labels_a_row in {"single_label": 1, "multi_label": 2}.items():
        write_rows(train := scratch / "train.csv", 2 * LABELS, labels_a_row)
        write_rows(dev := scratch / "dev.csv", rows, labels_a_row)
        if not (folder := scratch / kind).exists():
            peak_megabytes(
                checkout,
                *("--do_train", f"--train_file={train}", f"--output_dir={folder}"),
                f"--init_checkpoint={ROOT / 'tests/fixtures/mini_bert'}",
                *(f"--problem_type={kind}", "--num_train_epochs=0.01"),
            )
        peak = peak_megabytes(checkout, "--do_eval", f"--eval_file={dev}", f"--output_dir={folder}")
        print(f"{kind}: {peak:,.0f} MB", flush=True)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]), *map(Path, sys.argv[3:]))
