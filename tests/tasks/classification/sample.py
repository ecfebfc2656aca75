"""Each text's label follows from one or two of its words."""

import csv
import random

import numpy as np

from tests.samples import WORDS
from tests.support import MINI_BERT
from tests.tasks.sample import Sample

GOOD, BAD, *FILLER = WORDS[:12]


def write_table(path, header, rows):
    with open(path, "w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([header, *rows])
    return path


def read_table(path):
    with open(path, encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def filler(draw, least, most):
    return " ".join(draw.choices(FILLER, k=draw.randint(least, most)))


class TextSample(Sample):
    script, dev = "run_classifier", None
    config = {"initializer_range": 0.1}
    settings = {"learning_rate": 1e-3, "num_train_epochs": 8, "keep_best": True}
    settings |= {"max_seq_length": 12, "doc_stride": 6}
    short = {"num_train_epochs": 0.04}
    header: list[str]
    metric: str

    def __init__(self, folder):
        super().__init__(folder)
        rows = self.rows(draw := random.Random(0))
        self.train = [dict(zip(self.header, row, strict=True)) for row in rows]
        texts = [row[:-1] for row in rows[::50]]
        awkward = ["", "=1+1", "中文 é", filler(draw, 40, 40), f"{filler(draw, 25, 25)} {GOOD}"]
        texts += [(a, b)[: len(self.header) - 1] for a in awkward for b in awkward]
        columns = ["id", *self.header[:-1]]
        self.test = [dict(zip(columns, (i, *t), strict=True)) for i, t in enumerate(texts)]
        by_column = map(list, zip(*texts, strict=True))
        self.texts = dict(zip(["text", "text_b"], by_column, strict=False))

    def start(self):
        return {"vocab_file": MINI_BERT / "vocab.txt"}

    def write_files(self):
        return {
            flag: write_table(self.folder / f"{flag}.csv", rows[0], map(dict.values, rows))
            for flag, rows in {"train_file": self.train, "predict_file": self.test}.items()
        }

    def has_learnt(self, scores):
        assert scores[self.metric] > 0.97

    def predicted(self, rows):
        return [{key: row[key] for key in row.keys() - self.test[0].keys()} for row in rows]


class SingleLabel(TextSample):
    task, header, metric = "classification", ["Review", "Label"], "eval_macro_f1"
    short = {"num_train_epochs": 0.02}

    def rows(self, draw):
        """Sorted by label. The deciding word is past the first window."""
        return [(f"{filler(draw, 11, 16)} {w}", w) for w in (GOOD, BAD) for _ in range(200)]

    def loaded(self, model):
        answers = [(a["label"], [*a["probabilities"].values()]) for a in model(**self.texts)]
        return [{"prediction": a, "probabilities": p, "confidence": max(p)} for a, p in answers]

    def written(self, output_dir):
        rows = read_table(output_dir / "predictions.csv")
        probabilities = np.loadtxt(output_dir / "test_results.tsv").tolist()
        return [
            {"prediction": row["prediction"], "probabilities": own}
            for row, own in zip(rows, probabilities, strict=True)
        ]

    def served(self, session):
        outputs = session(**self.texts)
        pairs = zip(outputs["label"], outputs["probabilities"].tolist(), strict=True)
        return [{"prediction": label, "probabilities": own} for label, own in pairs]


class MultiLabel(SingleLabel):
    task, header, metric = "multi_label", ["text", "tags"], "eval_f1"
    dropout = {}  # only the head's. With more, average precision peaks before F1 does
    short = TextSample.short

    def rows(self, draw):
        sets = [[word for word in (GOOD, BAD) if draw.random() < 0.4] for _ in range(600)]
        return [(" ".join([filler(draw, 2, 6), *s]), "; ".join(s)) for s in sets]

    def loaded(self, model):
        answers = [(a["labels"], [*a["probabilities"].values()]) for a in model(**self.texts)]
        return [
            {"prediction": a, "probabilities": own, "confidence": min(max(p, 1 - p) for p in own)}
            for a, own in answers
        ]

    def written(self, output_dir):
        return [
            row | {"prediction": row["prediction"].split(", ") if row["prediction"] else []}
            for row in super().written(output_dir)
        ]

    def served(self, session):
        outputs = session(**self.texts)
        pairs = zip(outputs["labels"], outputs["probabilities"].tolist(), strict=True)
        return [{"prediction": [*filter(None, names)], "probabilities": p} for names, p in pairs]


class Regression(TextSample):
    task, header, metric = "regression", ["text_a", "text_b", "price"], "eval_pearson"
    short = {"num_train_epochs": 0.06}
    tolerance = {"rel": 1e-5}

    def rows(self, draw):
        return [
            (filler(draw, 1, 3), f"{word} {filler(draw, 1, 3)}", f"{price + draw.random():.2f}")
            for word, price in [(GOOD, 250_000), (BAD, 90_000)] * 200
        ]

    def loaded(self, model):
        return [{"prediction": score, "score": score} for score in model(**self.texts)]

    def written(self, output_dir):
        rows = read_table(output_dir / "predictions.csv")
        scores = np.loadtxt(output_dir / "test_results.tsv").tolist()
        return [
            {"prediction": float(row["prediction"]), "score": score}
            for row, score in zip(rows, scores, strict=True)
        ]

    def served(self, session):
        return [{"score": score} for score in session(**self.texts)["score"].tolist()]


SAMPLES = [SingleLabel, MultiLabel, Regression]
