"""The summary is always the third and the last of six sentences."""

import random

from tests.samples import WORDS
from tests.task_support import text_of
from tests.tasks.sample import Sample


def articles(count, seed):
    draw = random.Random(seed)
    for _ in range(count):
        texts = [" ".join(draw.sample(WORDS, 3)).capitalize() + "." for _ in range(6)]
        yield {"article": " ".join(texts), "highlights": [texts[2], texts[5]]}


DEV = list(articles(20, seed=1))
TEXTS = [each["article"] for each in DEV]
TEXTS += ["", "...", "Née à Paris", "the " * 90, " ".join(TEXTS[:5]), "It is so. It is so. No."]


class Summarization(Sample):
    task, script = "summarization", "run_summarizer"
    train, dev = list(articles(64, seed=0)), DEV
    test = [{"id": index, "article": text} for index, text in enumerate(TEXTS)]
    settings = {"learning_rate": 3e-3, "train_batch_size": 16, "num_train_epochs": 15}
    settings |= {"max_seq_length": 40, "num_sentences": 2}
    short = {"num_train_epochs": 0.25}

    def has_learnt(self, scores):
        assert scores["oracle_rouge2"] == 1
        assert scores["eval_rouge2"] > 0.9 > 0.1 > scores["lead2_rouge2"]

    def loaded(self, model):
        return model(TEXTS)

    def predicted(self, rows):
        return [{"summary": row["prediction"]} for row in rows]

    def served(self, session):
        return [{"summary": summary} for summary in text_of(session(text=TEXTS)["summary"])]


def echoes(count, seed):
    """The target is the source's first word, between two that are always there."""
    draw = random.Random(seed)
    for _ in range(count):
        words = [draw.choice(WORDS[:4]), *draw.sample(WORDS[10:], draw.randint(1, 3))]
        yield {"source": " ".join(words), "target": f"the {words[0]} is"}


class Abstractive(Sample):
    task, script, is_served = "abstractive_summarization", "run_summarizer", False
    train, dev = list(echoes(64, seed=0)), list(echoes(16, seed=1))
    test = [{"source": text} for text in [*(one["source"] for one in dev), "?", "the " * 90]]
    settings = {"abstractive": True, "learning_rate": 2e-3, "train_batch_size": 16}
    settings |= {"num_train_epochs": 50, "max_seq_length": 16, "max_summary_length": 6}
    short = {"num_train_epochs": 0.25, "learning_rate": 1e-4}

    def has_learnt(self, scores):
        assert scores["eval_rouge2"] > 0.9 > 0.1 > scores["lead1_rouge2"]

    def loaded(self, model):
        return model([row["source"] for row in self.test])

    def predicted(self, rows):
        return [{"summary": row["prediction"]} for row in rows]


SAMPLES = [Summarization, Abstractive]
