"""A person is one certain word, and a city two."""

import random

from tests.samples import WORDS
from tests.task_support import text_of, write_json_lines
from tests.tasks.sample import Sample

PERSON, CITY, CITY_END, *PLAIN = WORDS[:9]
SETTINGS = {"learning_rate": 5e-3, "train_batch_size": 16, "max_seq_length": 16}


def sentence(draw, parts):
    """In IOB1."""
    choices = [
        [(PERSON, "I-PER"), (PLAIN[0], "O")],
        [(CITY, "I-LOC"), (CITY_END, "I-LOC"), (",", "O")],
    ]
    choices += [[(word, "O")] for word in PLAIN]
    return [pair for part in draw.choices(choices, k=parts) for pair in part]


def as_rows(sentences):
    return [{"tokens": [w for w, _ in pairs], "tags": [t for _, t in pairs]} for pairs in sentences]


def write_conll(path, rows):
    pairs = (zip(row["tokens"], row["tags"], strict=True) for row in rows)
    blocks = ("".join(f"{word} {tag}\n" for word, tag in own) for own in pairs)
    path.write_text("-DOCSTART- O\n\n" + " \n".join(blocks))
    return path


def awkward_texts():
    draw = random.Random(1)
    texts = ["", f"é😀 {PERSON}", f"{CITY_END} zqxjk{PERSON}", CITY, CITY_END, " "]
    return texts + [" ".join(word for word, _ in sentence(draw, parts)) for parts in (3, 10, 90)]


def served_spans(session, texts):
    outputs = session(text=texts)
    columns = {name: text_of(outputs[name]) for name in ("text", "label")}
    columns |= {name: outputs[name].tolist() for name in ("start", "end", "score")}
    for row, count in enumerate(outputs["count"]):
        assert not any(any(values[row][count:]) for values in columns.values())
        yield [{name: values[row][i] for name, values in columns.items()} for i in range(count)]


class Tagging(Sample):
    task, script = "tagging", "run_tagger"
    settings = {**SETTINGS, "num_train_epochs": 12, "keep_best": True}

    def __init__(self, folder):
        super().__init__(folder)
        draw = random.Random(0)
        self.train = as_rows([sentence(draw, draw.randint(1, 12)) for _ in range(160)])
        awkward = [[("\u200b", "O"), (PERSON, "I-PER")], sentence(draw, 700)[:700]]
        mislabelled = [[("<script>", "O"), (PLAIN[1], "I-PER")]]
        self.dev = as_rows([sentence(draw, 5) for _ in range(20)] + awkward + mislabelled)
        self.texts = [f"{PLAIN[1]} {PERSON} {PLAIN[0]} " * 9, *awkward_texts()]
        self.test = [{"id": index, "text": text} for index, text in enumerate(self.texts)]
        self.short = {"num_train_epochs": 0.1, "init_checkpoint": self.output_dir}

    def write_files(self):
        return {
            "train_file": write_conll(self.folder / "train", self.train),
            "eval_file": write_conll(self.folder / "dev", self.dev),
            "predict_file": write_json_lines(self.folder / "texts.jsonl", self.test),
        }

    def has_learnt(self, scores):
        assert scores["eval_f1"] > 0.95

    def loaded(self, model):
        return [{"text": t, "spans": s} for t, s in zip(self.texts, model(self.texts), strict=True)]

    def written(self, output_dir):
        return [{"spans": row["spans"]} for row in super().written(output_dir)]

    def predicted(self, rows):
        return [{"spans": row["prediction"]} for row in rows]

    def served(self, session):
        return [{"spans": spans} for spans in served_spans(session, self.texts)]


SAMPLES = [Tagging]
