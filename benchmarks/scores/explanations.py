"""Removes the words that `explain` weights most, or as many at random, from 100 texts.

python -m benchmarks explanations CLASSIFIER test.csv TEXT_COLUMN
"""

import random
import sys
from typing import Any

import numpy as np
import pandas

import official_bert


def without(text: str, words: list[dict[str, Any]]) -> str:
    for word in sorted(words, key=lambda word: -word["start"]):
        text = f"{text[: word['start']]} {text[word['end'] :]}"
    return text


def main(folder: str, table: str, column: str) -> None:
    model: Any = official_bert.load(folder)
    texts, draw = pandas.read_csv(table)[column].sample(100, random_state=0), random.Random(0)
    explained = model.explain(texts)
    weights = [np.array([word["weight"] for word in one["words"]]) for one in explained]
    changes = [one["score"] - one["baseline"] for one in explained]
    gaps = [abs(w.sum() - c) / abs(w).sum() for w, c in zip(weights, changes, strict=True)]
    print(f"Largest gap in a sum of weights: {max(gaps):.1%}")
    for count in (0, 1, 3):
        for name, key in {"top": lambda w: -w["weight"], "random": lambda _: draw.random()}.items():
            removed = (sorted(one["words"], key=key)[:count] for one in explained)
            answers = zip(model(map(without, texts, removed)), explained, strict=True)
            mean = np.mean([answer["probabilities"][one["label"]] for answer, one in answers])
            print(f"Without {count} {name} word(s), the label's mean probability is {mean:.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
