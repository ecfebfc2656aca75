"""The records that a run names, checked against its settings and its models."""

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from typing import Any

from official_bert.batching.examples import Examples
from official_bert.checkpoints.source import ModelSource
from official_bert.corpus.commands import create_pretraining_data
from official_bert.corpus.objectives import BERT, Objective, RecordKind
from official_bert.corpus.settings import RecordSettings
from official_bert.errors import require
from official_bert.io import files, sources
from official_bert.settings import Source
from official_bert.tasks.pretraining.records import PretrainingRecords, common_shape

_TEXT_SUFFIXES = (".txt", *sources.TABLE_SUFFIXES)


def _is_text(source: Source) -> bool:
    if not isinstance(source, str):
        return True
    with files.open_binary(first := files.expand(source)[0]) as stream:
        # A record starts with its length in 8 bytes, and no text has four zero bytes in a row.
        return sources.is_table(first, _TEXT_SUFFIXES) and stream.read(8)[4:] != bytes(4)


class RecordFiles:
    """`models` are by the names that messages give them. They all tokenize alike.

    Texts become temporary records for `objective`, with `create_pretraining_data.py`'s defaults.
    """

    def __init__(
        self, settings: Any, models: Mapping[str, ModelSource], objective: Objective = BERT
    ) -> None:
        self._settings, self._models, self.from_texts = settings, list(models.values()), False
        self._train = self._paths(settings.input_file, objective)
        self._dev = self._paths(settings.eval_file, objective) or self._train
        self.overlap = not set(self._train).isdisjoint(self._dev)
        paths = list(dict.fromkeys(self._train + self._dev))
        self.first, self.shape = paths[0], common_shape(paths)
        for name in ("max_seq_length", "max_predictions_per_seq"):
            require(
                settings.given(name, found := getattr(self.shape, name)) == found,
                f"{self.first} has {name} {found}, but --{name} is {settings.given(name)}. "
                "Drop it: it is read from the records.",
            )
        for role, model in models.items():
            limit = model.require_config().max_position_embeddings
            require(
                self.shape.max_seq_length <= limit,
                f"{self.first} has max_seq_length {self.shape.max_seq_length}, but the {role} "
                f"has {limit} positions. Make shorter records.",
            )

    def _paths(self, source: Source, objective: Objective) -> list[str]:
        if not source or not _is_text(source):
            return files.expand(str(source)) if source else []
        settings, folder = self._settings, tempfile.mkdtemp(prefix="official_bert-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        recorded = None if settings.do_train else self._models[0].metadata.max_seq_length
        length = settings.given("max_seq_length", recorded or RecordSettings.max_seq_length)
        most = max(RecordSettings.max_predictions_per_seq, math.ceil(0.15 * length))
        values = {"max_seq_length": length, "encoding": settings.encoding}
        values["max_predictions_per_seq"] = settings.given("max_predictions_per_seq", most)
        self.from_texts = True
        if isinstance(source, str):
            values |= {"text_column": settings.text_column, "delimiter": settings.delimiter}
        elif objective.records == RecordKind.TRANSLATIONS:
            values["text_column"], table = settings.text_column, sources.open_source(source, [])
            del values["encoding"]
            rows = (dict(zip(table.columns, row.cells, strict=True)) for row in table)
            sources.write_json_lines(source := os.path.join(folder, "rows.jsonl"), rows)
        else:  # each row is a document
            del values["encoding"]
            texts = sources.Texts(source, settings.text_column, sources.TEXT_COLUMNS, None)
            source = os.path.join(folder, f"{os.path.basename(texts.table.path)}.jsonl")
            sources.write_json_lines(source, ({"text": r.cells[texts.column]} for r in texts.table))
        values |= {"input_file": source, "output_file": os.path.join(folder, "records")}
        own = RecordSettings.of(values | {"objective": objective.name})
        self._models[0].check_input(own.max_seq_length)
        create_pretraining_data(own, self._models[0].tokenizer())
        return [own.output_file]

    def training_records(self, objective: Objective = BERT) -> PretrainingRecords:
        return self._open(self._train, objective)

    def dev_examples(self, objective: Objective = BERT) -> Examples:
        count = self._settings.max_eval_steps * self._settings.eval_batch_size
        return self._open(self._dev, objective).first(count)

    def _open(self, paths: list[str], objective: Objective) -> PretrainingRecords:
        """Their ids must fit every model."""
        configs = [model.require_config() for model in self._models]
        limits = min(c.vocab_size for c in configs), min(c.segment_limit for c in configs)
        records = PretrainingRecords(paths, *limits, objective, configs[0].language_codes)
        records.check_vocabulary(self._models[0].vocabulary)
        return records
