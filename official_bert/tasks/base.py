"""What differs between tasks. `training/run.py` calls these methods in the order they stand in.

Records are a task's plain data, such as texts with labels. Inputs are records after tokenizing:
`Examples`, or an object with `examples` and what decoding needs. Answers are decoded outputs.

An ONNX export answers through the same tasks, without TensorFlow. So this file and each `task.py`
import heads, serving and training inside the methods that use them.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from official_bert import tasks
from official_bert.batching.examples import Examples, ShuffledStream, TrainingSet
from official_bert.batching.windows import TextPair, encode_texts, report_truncation
from official_bert.checkpoints.metadata import METADATA_FILE, Metadata
from official_bert.checkpoints.source import ModelSource, Overrides
from official_bert.errors import BertError, log, require
from official_bert.io import files, sources
from official_bert.io.sources import HELD_OUT_FILE
from official_bert.io.tables import Row, Table
from official_bert.process import seeded
from official_bert.progress import Progress
from official_bert.report import Report
from official_bert.report.content import Baseline, History
from official_bert.settings import FineTuningSettings, Source
from official_bert.tokenization import Tokenizer
from official_bert.training import splits
from official_bert.training.runtime import Runtime

if TYPE_CHECKING:
    from official_bert.export.signatures import Served, Signatures
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import Network
    from official_bert.training.hardware import Hardware
    from official_bert.training.output_dir import OutputDir
    from official_bert.training.run import Run


TRAIN, DEV, TEST = "train", "dev", "test"
Scores = dict[str, float]
# The rows that were read, and for each the columns that `official_bert.predict` adds.
Annotated = tuple[Table | list[dict[str, Any]], list[dict[str, Any]]]


def load_network(model: ModelSource, build: Callable[[BertModel], Network]) -> Any:
    """A network with all its weights from a trained model."""
    from official_bert.modeling import BertModel

    with seeded():
        network = build(BertModel.for_loading(model.require_config()))
    model.load_into(network, may_be_new=network.idle_weights)
    return network


def predicting(run: Run) -> Runtime:
    """The runtime for `TEST` records that are all in memory. It shows progress."""
    return functools.partial(run.predictor("predict"), title="Predicting")


def in_chunks(table: Table, count: int) -> Iterator[list[Row]]:
    """The `count` rows of a table to predict on, with progress."""
    with Progress("Predicting", count, "rows") as progress:
        for rows in sources.chunks(table):
            yield rows
            progress.update(len(rows))


class Task:
    """`model` is what the task starts from, and `metadata` is what the result will record."""

    names: ClassVar[tuple[str, ...]]  # as models store them; the first is the usual one
    model_type: Any  # the subclass of `Model` that `load` returns
    usual_length = sys.maxsize  # of a loaded model that records none, if it has as many positions
    text_columns: Sequence[str] = sources.TEXT_COLUMNS  # where `read` looks for raw text
    takes_pairs = False
    best_metric = "eval_accuracy"  # the default of `--best_metric`
    subset_size = 250  # the most records in one of the subsets that give intervals
    label_key: Callable[[str], str] = staticmethod(str.casefold)  # equal for a label's spellings
    decodes_in_python = False  # so there is no export for TF Serving
    held_out: Any = None  # the dev records, if they were taken from the training file

    def __init__(self, settings: Any, model: ModelSource) -> None:
        self.settings, self.model = self._with_recorded(settings, model), model
        self.length: int = self.settings.max_seq_length
        self.metadata = Metadata(self.names[0]).updated(**self.settings.stored())
        self._warned_of_truncation = False
        self._examples: Examples | None = None  # the training set, once it is tokenized

    @classmethod
    def create(cls, settings: Any, model: ModelSource) -> Task:
        """A task of several kinds chooses the subclass here."""
        return cls(settings, model)

    @classmethod
    def open(cls, settings: Any, output_dir: OutputDir) -> Task:
        """For a run, on the model in `output_dir` or else on `init_checkpoint`."""
        return cls.create(settings, output_dir.model().resolved(Overrides.of(settings)))

    @classmethod
    def data_setting(cls, settings_type: Any, values: Mapping[str, Any]) -> str:
        """The setting that the `data` of `official_bert.train` stands for."""
        return "train_file" if "train_file" in settings_type.fields() else "input_file"

    @classmethod
    def completed(cls, model: ModelSource) -> ModelSource:
        """For `load`: the model with a default for each setting that it does not record."""
        usual = min(cls.usual_length, model.require_config().max_position_embeddings)
        return model.with_metadata(max_seq_length=model.metadata.max_seq_length or usual)

    def _with_recorded(self, settings: Any, model: ModelSource) -> Any:
        """What a model of this task records replaces each default."""
        recorded, stored = model.metadata.to_dict(), settings.stored()
        is_own = model.metadata.task in self.names
        known = [stored] if is_own else [tasks.settings_type(n)().stored() for n in tasks.FOLDERS]
        try:
            for name in set(model.metadata.settings).difference(*known):
                raise BertError(f"--{name} is unknown.")
            if not is_own:
                return settings
            settings.of({name: recorded[name] for name in model.metadata.settings})
        except BertError as error:
            raise BertError(f"{METADATA_FILE}: {str(error)[2:]} Restore the file.") from None
        names = (stored.keys() & recorded.keys()) - settings.given_names
        return dataclasses.replace(settings, **{name: recorded[name] for name in names})

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return self.model.tokenizer()

    def read(self, source: Source, split: str) -> Any:
        """A path, or rows in memory, to records. A `TEST` split is checked now but may stream.

        The default reads raw texts, as `write` and `annotate` expect by default.
        """
        settings = self.settings
        options = settings.encoding, settings.delimiter
        return sources.Texts(source, settings.text_column, self.text_columns, *options)

    def prepare(self, records: Any) -> Any:
        """Learns labels, columns and scales from the training records, and returns those to use.

        Without training, `records` is None and they come from the model. A subclass ends by calling
        this, which holds out the dev set.
        """
        settings = self.settings
        if records is None or not isinstance(settings, FineTuningSettings):
            return records
        if settings.fold is not None:
            is_held = self._folds(records) == settings.fold
        elif settings.holds_out:
            keys = self.groups(records), self.strata(records)
            is_held = splits.hold_out(*keys, settings.held_out_fraction)
            require(
                is_held.any(), f"{records.path} has too few rows to hold any out. Give --eval_file."
            )
            log.info(f"No --eval_file: {is_held.sum():,} of {len(is_held):,} rows are held out.")
        if settings.num_folds:
            self._folds(records)  # refuses too few rows before any training
        if settings.fold is None and not settings.holds_out:
            return records
        self.held_out = self.take(records, np.flatnonzero(is_held))
        return self.take(records, np.flatnonzero(~is_held))

    def _folds(self, records: Any) -> np.ndarray:
        folds = splits.folds(self.groups(records), self.strata(records), self.settings.num_folds)
        require(
            folds.max() == self.settings.num_folds - 1,
            f"{records.path} has too few rows for {self.settings.num_folds} folds: at most "
            f"{folds.max() + 1} can be held out in turn. Lower --num_folds, or add rows.",
        )
        return folds

    def strata(self, records: Any) -> np.ndarray | None:
        """A class id or a score for each record, which every split should have in proportion."""
        return None

    def groups(self, records: Any) -> Sequence[Hashable]:
        """A key for each record. Records with one key are held out together, or not at all."""
        return range(len(records.records))

    def take(self, records: Any, indices: Any) -> Any:
        """Some of the records, as `read` would give them."""
        return records._replace(records=[records.records[i] for i in indices], table=None)

    def as_rows(self, records: Any) -> list[dict[str, Any]]:
        """Labelled records as JSON objects, which `read` reads back whatever the column flags."""
        raise NotImplementedError

    def read_dev(self) -> dict[str, Any]:
        """Each dev set, by the suffix of its scores' names. The main one has none."""
        if self.held_out is not None:
            return {"": self.held_out}
        return {"": self.read(self.settings.dev_source or self.held_out_file(), DEV)}

    def held_out_file(self) -> str:
        path = os.path.join(self.settings.output_dir, HELD_OUT_FILE)
        require(files.exists(path), "No rows were held out from training. Give --eval_file.")
        return path

    def described_model(self) -> ModelSource:
        """The model as this task will store it, checked to fit the task's input."""
        self.model.check_input(self.length, self.takes_pairs)
        return self.model.described_as(self.metadata.updated(max_seq_length=self.length))

    def build(self, encoder: BertModel) -> Network:
        """The encoder with this task's head and loss."""
        raise NotImplementedError

    def initial_model(self, network: Network) -> ModelSource:
        """What a new run loads into the network. The rows of a head follow their labels' names."""
        from official_bert.checkpoints.label_rows import HeadByLabel

        model, labels = self.model, self.metadata.labels
        if not (model.weights and labels and hasattr(network, "head")):
            return model
        weights = HeadByLabel(model.weights, model.metadata.labels, network, labels, self.label_key)
        return dataclasses.replace(model, weights=weights)

    def predictor(self, network: Network, hardware: Hardware, use: str) -> Callable[..., Any]:
        """The runtime for the use "eval" or "predict"."""
        from official_bert.training.predictor import Predictor

        return Predictor(network, hardware, self.settings.batch_size(use))

    def encode(self, records: Any) -> Any:
        """Records to inputs."""
        return records

    def training_examples(self, records: Any) -> Examples:
        """With the targets that the network's loss reads."""
        inputs = self.encode(records)
        return inputs if isinstance(inputs, Examples) else inputs.examples

    def training_set(self, records: Any, network: Network) -> TrainingSet:
        examples, seed = self._examples or self.training_examples(records), self.settings.seed
        stream = functools.partial(ShuffledStream.in_memory, examples, seed)
        return TrainingSet(len(examples), examples.digest(), stream)

    def chosen_settings(self, records: Any) -> dict[str, Any]:
        """Values in place of defaults, for a new run on these training records."""
        from official_bert.training import defaults

        settings, chosen = self.settings, {}
        if defaults.may_choose(settings, self.model):
            self._examples = self.training_examples(records)
            config = self.model.require_config()
            chosen = defaults.for_few_examples(settings, config, len(self._examples))
        return defaults.for_lora(chosen) if settings.lora_rank else chosen

    def identity(self) -> dict[str, Any]:
        """What a resumed run may not change, beside the model, the data and the optimizer.

        Resume states store these keys, so none may be renamed.
        """
        settings = self.settings
        return {
            # Scores on two dev sets cannot be compared.
            "dev data": self.dev_digest() if settings.keeps_best else None,
            "warmup_proportion": settings.warmup_proportion,
            "keep_best": settings.keeps_best and (settings.best_metric or self.best_metric),
        }

    def dev_digest(self) -> str | None:
        return sources.digest(source) if (source := self.settings.dev_source) else None

    def on_training_start(self, run: Run) -> None:
        """Writes any files of the task's own, once the run is accepted."""
        if self.held_out is None:
            files.remove(run.folder.file(HELD_OUT_FILE))
        else:
            run.write(HELD_OUT_FILE, sources.write_json_lines, self.as_rows(self.held_out))

    def before_first_step(self, run: Run, history: History) -> None:
        """On every worker, unless the run resumes. The resume state keeps `history`."""

    def before_resuming(self, run: Run) -> None:
        """On every worker, in place of `before_first_step`, if the run resumes."""

    def calibrated(self, network: Network, runtime: Runtime, dev: Any) -> dict[str, np.ndarray]:
        """Weights, by name, that the finished model gets in place of the trained ones."""
        return {}

    def predict(self, inputs: Any, runtime: Runtime) -> Any:
        """Inputs to answers. `runtime` gives the network's outputs, and may be called often."""
        return runtime(inputs)

    def score(self, records: Any, answers: Any) -> Scores:
        """Under their keys in `eval_results.txt`."""
        raise NotImplementedError

    def score_subset(self, records: Any, answers: Any, indices: Any) -> Scores:
        """`score` for some of the records. Its spread gives each score's interval."""
        from official_bert.training import intervals

        return self.score(self.take(records, indices), intervals.take(answers, indices))

    def compared_with(self, train: Any, dev: Any) -> list[Baseline]:
        """Simple methods that the model should beat. `train` is None if the run does not train."""
        return []

    def explained(self, report: Report, network: Network) -> Report:
        """The report with the words of its mistakes weighted, if the task can do that."""
        return report

    def baselines(self, records: Any, inputs: Any) -> Scores:
        """Scores that do not depend on the weights. Only the last evaluation adds them."""
        return {}

    def on_evaluated(self, run: Run, records: Any, inputs: Any, answers: Any) -> None:
        """After the last evaluation, for the main dev set."""

    def report(self, records: Any, answers: Any, scores: Scores) -> Report | None:
        return None

    def training_report(self) -> Report | None:
        """For a run with no evaluation, which has only learning curves to show."""
        return None

    def answer_rows(self, texts: sources.Texts, rows: list[Row], runtime: Runtime) -> Any:
        """An answer for each row of one chunk of raw texts."""
        return self.answers([row.cells[texts.column] for row in rows], runtime)

    def _row_answers(self, texts: sources.Texts, runtime: Runtime) -> Iterator[tuple[Row, Any]]:
        for rows in in_chunks(texts.table, texts.count):
            yield from zip(rows, self.answer_rows(texts, rows, runtime), strict=True)

    def write(self, records: Any, run: Run) -> None:
        """Predicts the `TEST` records, and writes the answers to files."""
        found = self._row_answers(records, run.predictor("predict"))
        objects = (
            sources.with_columns(records.table, row, answer, records.column)
            for row, answer in found
        )
        run.stream("predictions.jsonl", sources.write_json_lines, objects)

    def finish(self, run: Run) -> None:
        """The end of a run."""

    def columns(self, answer: Any) -> dict[str, Any]:
        """What `official_bert.predict` adds to the row that has this answer."""
        return {"prediction": answer}

    def annotate(self, records: Any, runtime: Runtime) -> Annotated:
        """`write`, for `official_bert.predict`."""
        return records.table, [self.columns(a) for _, a in self._row_answers(records, runtime)]

    def signatures(self, served: Served) -> Signatures:
        """What TF Serving can be asked."""
        raise BertError(
            f"The model has no head that can be served: its task is {self.model.metadata.task}. "
            "Fine-tune it first, or export its encoder with --format=hub."
        )

    # What the tasks share.

    def require_serving_export(self) -> None:
        require(
            not self.decodes_in_python,
            f"A model for {self.metadata.task} needs Python to answer, so it has no export for TF "
            "Serving. serve_model.py serves its folder with the same protocol.",
        )

    @property
    def result_files(self) -> set[str]:
        """Of every task, since a folder may have held another's model."""
        every = (tasks.settings_type(name).result_files for name in tasks.FOLDERS)
        return {"eval_results.txt", "evaluation.json", "report.html"}.union(*every)

    def answers(self, records: Any, runtime: Runtime, *options: Any) -> Any:
        """`options` are for a task whose `predict` takes more."""
        return self.predict(self.encode(records), runtime, *options)

    def encode_texts(self, texts: Sequence[TextPair]) -> Examples:
        examples, truncated = encode_texts(self.tokenizer, texts, self.length)
        self.note_truncation("", truncated, len(texts))
        return examples

    def note_truncation(self, path: str, truncated: int, total: int, advice: str = "") -> None:
        """Without a `path`, as for the calls of a loaded model, there is only one warning."""
        if path:
            report_truncation(path, truncated, total, self.length, advice)
        elif truncated and not self._warned_of_truncation:
            self._warned_of_truncation = True
            log.warning(f"Texts of more than max_seq_length={self.length} are truncated.")
