"""Measures the label audit and the choice of rows to label, on Banking77 with MiniLM.

python -m benchmarks labelling audit|select banking77
"""

import sys
from pathlib import Path

import numpy as np
import pandas
from sklearn.linear_model import LogisticRegression

import official_bert

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def audit(train: pandas.DataFrame) -> None:
    """Gives 8% of random rows another label, and counts those among as many of the first rows."""
    names = sorted(set(train.category))
    for count, model in [(770, MODEL), (2000, MODEL), (2000, None)]:
        found = []
        for seed in range(3):
            draw = np.random.default_rng(seed)
            rows = train.sample(count, random_state=seed).reset_index(drop=True)
            flipped = draw.choice(count, round(0.08 * count), replace=False)
            for row in flipped:
                others = [name for name in names if name != rows.category[row]]
                rows.loc[row, "category"] = draw.choice(others)
            first = official_bert.audit(rows, init_checkpoint=model).index[: len(flipped)]
            found.append(np.isin(first, flipped).mean())
        print(f"{count} rows, {model}: {np.mean(found):.3f} of {np.round(found, 3)}", flush=True)


def select(train: pandas.DataFrame, test: pandas.DataFrame) -> None:
    """Adds 200 of 2,000 rows to 300 random ones, and scores a head on frozen vectors."""
    model = official_bert.load(MODEL)
    test_vectors, results = model.embed(test.text), []
    for seed in range(5):
        rows = train.sample(2300, random_state=seed)
        first, pool = rows[:300], rows[300:]
        chosen = official_bert.select_to_label(pool[["text"]], 200, first, init_checkpoint=MODEL)
        scores = {}
        for name, more in {"random": pool[:200], "chosen": pool.loc[chosen.index]}.items():
            both = pandas.concat([first, more])
            head = LogisticRegression(C=30).fit(model.embed(both.text), both.category)
            scores[name] = head.score(test_vectors, test.category)
        results.append(scores)
        print(f"seed {seed}: {scores}", flush=True)
    print(pandas.DataFrame(results).agg(["mean", "std"]))


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("audit", "select"):
        sys.exit(__doc__)
    train, test = (pandas.read_csv(Path(sys.argv[2], f"{name}.csv")) for name in ("train", "test"))
    audit(train) if sys.argv[1] == "audit" else select(train, test)
