"""One word is always wrong for another, one is always too many, and a comma is missing."""

import random

from tests.samples import WORDS
from tests.tasks.sample import Sample

WRONG, RIGHT, EXTRA, OPENER = WORDS[:4]
_CORRECTED = {WRONG: RIGHT, EXTRA: "", OPENER: f"{OPENER},"}


def pairs(count, seed):
    draw = random.Random(seed)
    for _ in range(count):
        words = [*draw.sample([WRONG, EXTRA, OPENER, *WORDS[4:12]], 5), WORDS[12]]
        corrected = filter(None, (_CORRECTED.get(word, word) for word in words))
        yield {"text": " ".join(words), "correction": " ".join(corrected)}


class Correction(Sample):
    task, script, is_served = "correction", "run_corrector", False
    train, dev = list(pairs(64, seed=0)), list(pairs(16, seed=1))
    test = [{"text": text} for text in [*(row["text"] for row in dev), "…", f"{WRONG} " * 40]]
    settings = {"learning_rate": 3e-3, "head_learning_rate": 1e-2, "train_batch_size": 16}
    settings |= {"num_train_epochs": 15, "max_seq_length": 16}
    short = {"num_train_epochs": 0.25, "head_learning_rate": 5e-4}

    def has_learnt(self, scores):
        assert scores["eval_gleu"] > 0.9 and scores["eval_f05"] > 0.9

    def loaded(self, model):
        return model([row["text"] for row in self.test])

    def predicted(self, rows):
        return [{"corrected": row["prediction"], "edits": row["edits"]} for row in rows]


SAMPLES = [Correction]
