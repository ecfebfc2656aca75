"""The answer is always the same word. A context without it has no answer."""

import json

from tests.samples import WORDS, marked_questions, question, write_squad
from tests.task_support import text_of
from tests.tasks.sample import Sample

WINDOWS = {"max_seq_length": 32, "doc_stride": 8, "max_query_length": 4}
UNANSWERABLE = [
    question(f"n{i}", " ".join(WORDS[i + 5 : i + 15]), is_impossible=True) for i in range(30)
]
TRAIN = marked_questions(90) + UNANSWERABLE
DEV = marked_questions(20, 1) + UNANSWERABLE[:5]


def as_rows(paragraphs):
    return [{"context": each["context"], **each["qas"][0]} for each in paragraphs]


class QuestionAnswering(Sample):
    task, script = "question_answering", "run_squad"
    train, dev, test = as_rows(TRAIN), as_rows(DEV), as_rows(DEV)
    settings = {"learning_rate": 3e-3, "train_batch_size": 8, "num_train_epochs": 16}
    settings |= {"version_2_with_negative": True, **WINDOWS}
    short = {"num_train_epochs": 0.2}
    actions = ("--do_predict",)  # as in 2018, a predict_file with answers is scored
    asked = {key: [row[key] for row in as_rows(DEV)] for key in ("question", "context")}

    def write_files(self):
        return {
            "train_file": write_squad(self.folder / "train.json", TRAIN),
            "predict_file": write_squad(self.folder / "dev.json", DEV),
        }

    def has_learnt(self, scores):
        assert scores["f1"] >= 90 and scores["no_answer_f1"] >= 80

    def loaded(self, model):
        return model(**self.asked)

    def written(self, output_dir):
        answers = json.loads((output_dir / "predictions.json").read_text())
        return [{"answer": answer} for answer in answers.values()]

    def predicted(self, rows):
        keys = "start", "end", "score"
        return [{"answer": row["prediction"], **{key: row[key] for key in keys}} for row in rows]

    def served(self, session):
        outputs = session(**self.asked)
        columns = {key: outputs[key].tolist() for key in ("start", "end", "score")}
        return [
            {"answer": answer, **{key: values[row] for key, values in columns.items()}}
            for row, answer in enumerate(text_of(outputs["answer"]))
        ]


SAMPLES = [QuestionAnswering]
