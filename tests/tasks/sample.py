"""What a task gives `test_contract.py`. Each folder's `sample.py` lists its own in `SAMPLES`."""

import functools
from unittest import mock

import numpy as np

import official_bert
from official_bert.checkpoints.source import open_model
from official_bert.tasks.classification import head as classification
from tests.export_support.session_loader import Session
from tests.samples import write_config
from tests.support import MINI_BERT, run
from tests.task_support import read_predictions, write_json_lines

SPLIT = {"distribution_strategy": "mirrored", "gradient_accumulation_steps": 2}


def weights_in(folder):
    weights = open_model(folder).weights
    return {name: weights.read(name) for name in weights.shapes}


def largest_difference(first, second):
    assert first.keys() == second.keys()
    return max(np.abs(first[name] - second[name]).max() for name in first)


class Sample:
    """Rows that a one-layer model can learn, and the runs on them. Each run is made once.

    The four methods that give answers return a dict for each row of `test`. That of `loaded` has
    every key, and the others have those that their output holds.
    """

    task: str  # as `official_bert.train` takes it
    script: str
    train: list[dict]
    dev: list[dict] | None  # None if the task holds rows out
    test: list[dict]
    settings: dict  # of the script and of `official_bert.train` alike
    short = {}  # the settings of a run of a few steps, where they differ
    config = {}
    dropout = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
    actions = ("--do_eval", "--do_predict")
    writes_predictions = is_served = True
    tolerance = {"abs": 1e-5}

    def __init__(self, folder):
        self.folder, self.output_dir = folder, folder / "model"
        self.export_dir = folder / "served"

    def start(self):
        """The settings that name the first weights."""
        return {"init_checkpoint": MINI_BERT}

    def write_files(self):
        """The flags that name the rows as files."""
        named = {"train_file": self.train, "eval_file": self.dev, "predict_file": self.test}
        return {
            flag: write_json_lines(self.folder / f"{flag}.jsonl", rows)
            for flag, rows in named.items()
        }

    def has_learnt(self, scores):
        """Asserts on `eval_results.txt`."""
        raise NotImplementedError

    def own_scores(self, scores):
        """Those of `eval_results.txt` that the model can give by itself."""
        return scores

    def loaded(self, model):
        raise NotImplementedError

    def written(self, output_dir):
        """The answers, without the line and the row's own columns, which must be there."""
        answers = read_predictions(output_dir)
        for answer, given in zip(answers, self.test, strict=True):
            del answer["line"]
            for name in self.test[0]:
                assert answer.pop(f"{name}_2" if f"{name}_2" in answer else name) == given.get(name)
        return answers

    def predicted(self, rows):
        """`rows` are what `official_bert.predict` returned."""
        raise NotImplementedError

    def served(self, session):
        raise NotImplementedError

    @functools.cached_property
    def files(self):
        return self.write_files()

    def _config_file(self, name, **changes):
        return write_config(self.folder / name, num_hidden_layers=1, **self.config, **changes)

    @functools.cached_property
    def training(self):
        """Every setting of the main run but its data and its folders."""
        config = self._config_file("config.json", **self.dropout)
        common = {"bert_config_file": config, "save_checkpoints_steps": 25}
        return self.start() | common | self.settings

    def run(self, *arguments, **flags):
        return run(self.script, "--do_train", *arguments, **self.files | flags)

    @functools.cached_property
    def result(self):
        """Of the main run, which trains, evaluates, predicts and exports."""
        export = {"export_dir": self.export_dir} if self.is_served else {}
        return self.run(*self.actions, **self.training, **export, output_dir=self.output_dir)

    @functools.cached_property
    def model(self):
        return official_bert.load(self.output_dir)

    @functools.cached_property
    def session(self):
        return Session(self.export_dir / "1")

    def short_run(self, name, *arguments, **changes):
        """A few steps of seven examples. Replicas draw their own masks, so nothing is dropped."""
        flags = self.training | {"bert_config_file": self._config_file("no_dropout.json")}
        flags = {key: value for key, value in flags.items() if key != "keep_best"}
        flags |= {"train_batch_size": 7, "learning_rate": 5e-4, **self.short, **changes}
        with mock.patch.object(classification, "_POOLED_DROPOUT", 0):
            self.run(*arguments, **flags, output_dir=self.folder / name)
        return self.folder / name

    @functools.cached_property
    def split_run(self):
        """On two replicas, each with two micro-batches."""
        return self.short_run("split", *["--do_predict"] * self.writes_predictions, **SPLIT)


def assert_xla_changes_nothing(sample, weight):
    """One device under XLA ends as two replicas that accumulate. Returns both's predictions."""
    folders = sample.short_run("compiled", "--do_predict", xla=True), sample.split_run
    compiled, split = map(weights_in, folders)
    assert largest_difference(compiled, split) < 2e-5
    first = weights_in((sample.training | sample.short)["init_checkpoint"])
    assert np.abs(compiled[weight] - first[weight]).max() > 5e-4
    return map(read_predictions, folders)
