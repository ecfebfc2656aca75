"""Of two to five choices, the right one has a certain word."""

import random

from tests.samples import WORDS
from tests.task_support import text_of
from tests.tasks.sample import Sample

MARK, *PLAIN = WORDS[:12]


def questions(count, seed):
    draw = random.Random(seed)
    for _ in range(count):
        choices = [draw.choices(PLAIN, k=draw.randint(1, 4)) for _ in range(draw.randint(2, 5))]
        label = draw.randrange(len(choices))
        choices[label][draw.randrange(len(choices[label]))] = MARK
        context = " ".join(draw.choices(PLAIN, k=draw.randint(1, 6)))
        yield {"context": context, "choices": list(map(" ".join, choices)), "label": label}


DEV = list(questions(40, seed=1))


class MultipleChoice(Sample):
    task, script = "multiple_choice", "run_swag"
    train = list(questions(160, seed=0))
    dev = [*DEV, {"context": "<b>", "choices": [MARK, PLAIN[0]], "label": 1}]
    test = [*DEV, {"context": "the " * 50, "choices": [f"{MARK} " * 29 + MARK, "\u200b"]}]
    settings = {"learning_rate": 3e-3, "train_batch_size": 16, "num_train_epochs": 10}
    settings |= {"max_seq_length": 16}
    short = {"num_train_epochs": 0.1}

    def asked(self):
        return ([row[name] for row in self.test] for name in ("context", "choices"))

    def has_learnt(self, scores):
        assert scores["eval_accuracy"] > 0.9

    def loaded(self, model):
        return [
            answer | {"confidence": max(own), "padded": (own + [0.0] * 5)[:5]}
            for answer in model(*self.asked())
            for own in [answer["probabilities"]]
        ]

    def predicted(self, rows):
        names = {"choice": "prediction", "label": "choice_index", "confidence": "confidence"}
        return [{key: row[column] for key, column in names.items()} for row in rows]

    def served(self, session):
        contexts, choices = self.asked()
        outputs = session(context=contexts, choices=[(own + [""] * 5)[:5] for own in choices])
        columns = outputs["label"], text_of(outputs["choice"]), outputs["probabilities"].tolist()
        keys = "label", "choice", "padded"
        return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


SAMPLES = [MultipleChoice]
