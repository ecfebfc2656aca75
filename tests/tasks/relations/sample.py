"""A thing is owned by the one person of its text, wherever that stands."""

import random

from tests.samples import WORDS
from tests.tasks.sample import Sample

PEOPLE, THINGS, OTHERS = WORDS[:3], WORDS[3:6], WORDS[6:12]


def annotated(count, seed):
    draw = random.Random(seed)
    for _ in range(count):
        words = [draw.choice(own) for own in (PEOPLE, THINGS, OTHERS)]
        text = " ".join(draw.sample(words, 3))
        entities = [
            {"id": 7 + i, "label": "X", "start_offset": at, "end_offset": at + len(word)}
            for i, word in enumerate(words)
            for at in [f" {text} ".index(f" {word} ")]
        ]
        owns = {"id": 1, "from_id": 7, "to_id": 8, "type": "owns"}
        yield {"text": text, "entities": entities, "relations": [owns]}


class Relations(Sample):
    task, script, is_served = "relations", "run_relations", False
    train, dev = list(annotated(64, seed=0)), list(annotated(16, seed=1))
    test = [{"text": row["text"], "entities": row["entities"]} for row in dev]
    test += [{"text": "nothing here", "entities": []}]
    settings = {"learning_rate": 3e-3, "train_batch_size": 16, "num_train_epochs": 10}
    settings |= {"max_seq_length": 16}
    short = {"num_train_epochs": 0.1}

    def has_learnt(self, scores):
        assert scores["eval_f1"] > 0.9

    def loaded(self, model):
        columns = ([row[name] for row in self.test] for name in ("text", "entities"))
        return [{"triples": triples} for triples in model.extract(*columns)]

    def predicted(self, rows):
        return [{"triples": row["prediction"]} for row in rows]


SAMPLES = [Relations]
