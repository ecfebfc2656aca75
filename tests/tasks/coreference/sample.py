"""Three names recur among other words, and each is a cluster."""

import random

from tests.samples import WORDS
from tests.tasks.sample import Sample

NAMES, OTHERS = WORDS[:3], WORDS[3:12]


def documents(count, seed):
    draw = random.Random(seed)
    for _ in range(count):
        text, clusters = "", {}
        for word in draw.choices(NAMES + OTHERS, k=draw.randint(12, 30)):
            if word in NAMES:
                clusters.setdefault(word, []).append([len(text), len(text) + len(word)])
            text += f"{word} "
        yield {"text": text, "clusters": list(clusters.values())}


class Coreference(Sample):
    task, script, is_served = "coreference", "run_coreference", False
    train, dev = list(documents(32, seed=0)), list(documents(8, seed=1))
    test = [{"text": text} for text in [*(row["text"] for row in dev), "...", dev[0]["text"] * 9]]
    settings = {"learning_rate": 3e-3, "head_learning_rate": 3e-3, "train_batch_size": 4}
    settings |= {"num_train_epochs": 8, "max_seq_length": 8}
    short = {"num_train_epochs": 0.4, "head_learning_rate": 1e-4}

    def has_learnt(self, scores):
        assert scores["eval_f1"] > 0.9

    def loaded(self, model):
        return [{"clusters": clusters} for clusters in model([row["text"] for row in self.test])]

    def predicted(self, rows):
        return [{"clusters": row["prediction"]} for row in rows]


SAMPLES = [Coreference]
