"""Each document repeats one word, so the words around a mask tell what it hides."""

from tests.samples import WORDS
from tests.support import MINI_BERT
from tests.task_support import write_json_lines
from tests.tasks.sample import Sample


def documents(count):
    for index in range(count):
        sentence = " ".join([WORDS[index % 4]] * (3 + index % 5))
        yield {"text": "\n".join([sentence] * 4)}


class Pretraining(Sample):
    task, script = "pretraining", "run_pretraining"
    train, dev = list(documents(20)), list(documents(8))
    test = [{"text": f"{word} {word} [MASK] {word} {word}"} for word in WORDS[:4]]
    config = {"initializer_range": 0.1}
    settings = {"learning_rate": 5e-3, "train_batch_size": 16, "max_seq_length": 24}
    settings |= {"num_train_steps": 80, "num_warmup_steps": 0}
    short = {"num_train_steps": 3}
    actions = ("--do_eval",)
    writes_predictions = is_served = False

    def start(self):
        return {"vocab_file": MINI_BERT / "vocab.txt"}

    def write_files(self):
        return {
            "input_file": write_json_lines(self.folder / "train.jsonl", self.train),
            "eval_file": write_json_lines(self.folder / "dev.jsonl", self.dev),
        }

    def has_learnt(self, scores):
        assert scores["masked_lm_accuracy"] > 0.6  # a quarter without the context

    def loaded(self, model):
        answers = model([row["text"] for row in self.test])
        return [{"tokens": [mask["token"] for mask in masks]} for masks in answers]

    def predicted(self, rows):
        return [{"tokens": row["prediction"]} for row in rows]


SAMPLES = [Pretraining]
