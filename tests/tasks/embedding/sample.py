"""An anchor names a thing by one word, and its positive by another."""

import random

import numpy as np

from tests.samples import WORDS
from tests.tasks.sample import Sample

NAMES, OTHER_NAMES, PLAIN = WORDS[:8], WORDS[8:16], WORDS[16:22]


def text(draw, word):
    return " ".join([*draw.choices(PLAIN, k=draw.randint(0, 3)), word])


def triplets(count, seed):
    """Every third row has no negative."""
    draw = random.Random(seed)
    for index in range(count):
        right, wrong = draw.sample(range(len(NAMES)), 2)
        yield {
            "anchor": text(draw, NAMES[right]),
            "positive": text(draw, OTHER_NAMES[right]),
            "negative": text(draw, OTHER_NAMES[wrong]) if index % 3 else "",
        }


class Embedding(Sample):
    task, script = "embedding", "run_embedder"
    train = list(triplets(160, seed=0))
    dev = list(triplets(45, seed=1))
    test = [{"text": row["anchor"]} for row in dev[:8]] + [{"text": "the " * 50}]
    settings = {"learning_rate": 3e-3, "train_batch_size": 8, "num_train_epochs": 4}
    settings |= {"max_seq_length": 16, "matryoshka_dims": "8", "num_hard_negatives": 1}
    settings |= {"query_prompt": f"{PLAIN[0]} {PLAIN[0]} "}
    short = {"num_train_epochs": 0.15}

    def has_learnt(self, scores):
        assert scores["eval_triplet_accuracy"] > 0.9

    def loaded(self, model):
        return [{"vector": v} for v in model([row["text"] for row in self.test]).tolist()]

    def predicted(self, rows):
        return [{"vector": np.asarray(row["vector"]).tolist()} for row in rows]

    def served(self, session):
        vectors = session(text=[row["text"] for row in self.test])["vector"]
        return [{"vector": vector} for vector in vectors.tolist()]


SAMPLES = [Embedding]
