"""Trains on three small datasets with no flags but the seed, and scores on their test files.

  python -m benchmarks small_data DATA_DIR banking emotions eight

DATA_DIR holds banking77/ and goemotions/small/. With --setfit, run it in an environment that has
setfit; it needs nothing else from this project.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
NAMES = {"message": "text", "queue": "label", "category": "label"}
FILES = {
    "banking": ("banking77", "train.csv"),  # the first 10 rows of each class
    "banking-all": ("banking77", "train.csv"),
    "emotions": ("goemotions/small", "train.csv"),
    "eight": ("goemotions/small", "eight_a_class.csv"),
}


def tables(data_dir: Path, name: str) -> tuple[pandas.DataFrame, pandas.DataFrame]:
    folder, file = FILES[name]
    train, test = (
        pandas.read_csv(data_dir / folder / own).rename(columns=NAMES)[["text", "label"]]
        for own in (file, "test.csv")
    )
    return train.groupby("label").head(10) if name == "banking" else train, test


def ours(train: pandas.DataFrame, seed: int, options: argparse.Namespace) -> Any:
    import official_bert

    with tempfile.TemporaryDirectory() as folder:
        settings = {"init_checkpoint": options.model, "output_dir": folder, "seed": seed}
        model = official_bert.train("classification", train, do_eval=options.calibrate, **settings)
    return lambda texts: pandas.DataFrame(answer["probabilities"] for answer in model(texts))


def setfit(train: pandas.DataFrame, seed: int, options: argparse.Namespace) -> Any:
    import datasets
    import setfit

    with tempfile.TemporaryDirectory() as folder:
        model = setfit.SetFitModel.from_pretrained(options.model)
        arguments = setfit.TrainingArguments(
            folder, num_iterations=options.setfit, seed=seed, save_strategy="no", report_to="none"
        )
        rows = datasets.Dataset.from_pandas(train, preserve_index=False)
        setfit.Trainer(model=model, args=arguments, train_dataset=rows).train()
    labels = model.model_head.classes_
    return lambda texts: pandas.DataFrame(model.predict_proba(texts, as_numpy=True), columns=labels)


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """Over 15 bins of equal width."""
    gaps = np.bincount(np.minimum(confidence * 15, 14).astype(int), confidence - is_right)
    return float(np.abs(gaps).sum() / len(confidence))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks small_data", description=__doc__)
    add = parser.add_argument
    add("data_dir", type=Path)
    add("datasets", nargs="+", choices=FILES)
    add("--model", default=MINILM)
    add("--seeds", type=int, nargs="+", default=[1, 2, 3])
    add("--calibrate", action="store_true", help="hold out a tenth, as --do_eval does")
    add("--setfit", type=int, metavar="ITERATIONS", help="train SetFit instead; its paper has 20")
    options, lines = parser.parse_args(), []
    for name in options.datasets:
        (train, test), runs = tables(options.data_dir, name), []
        for seed in options.seeds:
            started = time.process_time()
            predict = (setfit if options.setfit else ours)(train, seed, options)
            seconds, found = time.process_time() - started, predict(list(test.text))
            is_right = found.idxmax(axis=1).to_numpy() == test.label.to_numpy()
            error = calibration_error(found.max(axis=1).to_numpy(), is_right)
            runs.append((is_right.mean(), error, seconds))
        accuracy, error, seconds = map(statistics.mean, zip(*runs, strict=True))
        by_seed = ", ".join(f"{run[0]:.4f}" for run in runs)
        lines.append(f"| {name} | {by_seed} | {accuracy:.4f} | {error:.3f} | {seconds:.0f} |")
    print("| Data | Accuracy by seed | Mean | Calibration error | Processor seconds |")
    print("|---" * 5 + "|", *lines, sep="\n")


if __name__ == "__main__":
    main()
