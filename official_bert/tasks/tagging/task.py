"""Tagging: named entities or parts of speech, from split words or from raw text."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.special

from official_bert.batching import passages
from official_bert.batching.examples import Examples
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import log, require
from official_bert.io import formats, sources, text_files
from official_bert.io.sources import Dataset
from official_bert.io.tables import Row, as_list, name_key
from official_bert.report import Report
from official_bert.report.content import Baseline
from official_bert.settings import Source
from official_bert.tasks.base import TEST, TRAIN, Annotated, Scores, Task, predicting
from official_bert.tasks.model import Model, Texts, for_each
from official_bert.tasks.tagging import conll, data, entities, labels, windows
from official_bert.tasks.tagging.conll import ConllFile, Sentence
from official_bert.tasks.tagging.settings import TaggingSettings
from official_bert.training.runtime import Runtime

if TYPE_CHECKING:
    from official_bert.export.signatures import Served, Signatures
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import Network
    from official_bert.training.run import Run


class Tagged(NamedTuple):
    """The answer for one sentence. Entities are in IOB2, whatever the model's own scheme."""

    tags: list[str]
    log_probabilities: np.ndarray  # [words, labels]

    @property
    def confidences(self) -> np.ndarray:
        return np.exp(self.log_probabilities.max(axis=1))


class Tagger(Model):
    def tag(self, text: Texts) -> Any:
        """For a text of any length, a list of `{"text", "label", "start", "end", "score"}`.

        Each is an entity, `text[start:end]`, or a word if the model tags parts of speech. The score
        is the mean probability of its words' tags. A list of texts gives a list of such lists.
        """
        return for_each(lambda texts: self._task.find_spans(texts, self._predictor), text=text)

    __call__ = tag

    def tag_words(self, words: Sequence[str]) -> list[str]:
        """One tag for each word of a text that is already split. Entities are in IOB2."""
        is_split = isinstance(words, list | tuple) and all(isinstance(w, str) for w in words)
        require(is_split, "words must be a list of strings. For raw text, call tag().")
        return self._task.tag_words([words], self._predictor)[0]


class TaggingTask(Task):
    names = ("tagging",)
    model_type = Tagger
    text_columns = (*sources.TEXT_COLUMNS, "data.text", "tokens", "words")
    settings: TaggingSettings
    # Most taggers have seen only sentences, and do worse at later positions.
    usual_length = TaggingSettings.max_seq_length

    def __init__(self, settings: Any, model: ModelSource) -> None:
        known = model.metadata.labels if model.metadata.task in self.names else None
        self.labels = labels.of_a_model(known or [])
        super().__init__(settings, model.with_metadata(labels=self.labels) if known else model)

    def _read_conll(self, path: str, tagged: bool) -> ConllFile:
        settings, column = self.settings, self.settings.text_column
        if sources.is_table(settings.predict_file) and path != settings.predict_file:
            column = column if (column or "").isdigit() else None  # a name is meant for the table
        tags, recorded = settings.given("label_column"), settings.label_column
        return conll.read_conll(path, column, tags, tagged, settings.encoding, recorded)

    def _read_tagged(self, source: Source, split: str) -> Dataset[Sentence]:
        """In the model's spelling. A training file sets the labels, before any is held out."""
        settings = self.settings
        if any(sources.open_held_out(source, own) for own in data.ROW_COLUMNS):
            settings = TaggingSettings.of({"encoding": "utf-8"})  # flags are for the user's files
        if data.is_table(source, settings):
            file, columns = data.read_tagged(source, settings, self.tokenizer)
            table = file.table
        else:
            found = self._read_conll(str(source), tagged=True)
            file, table = Dataset(found.sentences, found.path), found.table
            columns = data.Columns(found.word_index, found.tag_index)
        column = table.columns[columns.tags or 0]
        file = labels.with_names(file, settings.labels, table.label_names.get(column))
        if split == TRAIN:
            own = labels.find_labels(file, repr(column))
            self.labels = labels.beside(own, self.labels, settings.keep_labels)
        file = labels.in_model_spelling(file, self.labels)
        counts = data.counts(file.records, entities.marks_entities(self.labels))
        sources.log_read(table, counts, columns._asdict(), self.labels if split == TRAIN else ())
        return file

    def _is_conll(self, source: Source) -> bool:
        if not isinstance(source, str) or self.settings.predict_format != "auto":
            return isinstance(source, str) and self.settings.predict_format == "conll"
        suffix = os.path.splitext(source.lower().removesuffix(".gz"))[1]
        if suffix.startswith(".conll") or (sources.is_table(source) and suffix != ".tsv"):
            return suffix.startswith(".conll")
        if formats.binary_format(source):
            return False
        lines = data.head_of(source, self.settings.encoding)
        found = not data.has_table_header(lines) and conll.looks_like_conll(lines, self.labels)
        log.info(f"Reading {source} as {'CoNLL' if found else 'raw text'}; see --predict_format.")
        return found

    def _read_untagged(self, source: Source) -> ConllFile | Dataset[Sentence] | sources.Texts:
        """A `Dataset` has the sentences of a table with a word in each row."""
        settings = self.settings
        if self._is_conll(source):
            file = self._read_conll(str(source), tagged=False)
            sources.log_read(file.table, data.counts(file.sentences), {"words": file.word_index})
            return file
        if not sources.has_columns(source, settings.encoding, settings.delimiter):
            return super().read(source, TEST)
        table = data.open_table(source, settings)
        if settings.predict_format == "auto" and (
            found := data.read_words(table, settings.text_column)
        ):
            sources.log_read(table, data.counts(found[0].records), found[1]._asdict())
            return found[0]
        texts = super().read(table, TEST)
        sources.log_read(table, {"texts": texts.count}, {"text": texts.column})
        return texts

    def read(self, source: Source, split: str) -> Any:
        if split == TEST:
            with formats.taking(data.FORMATS[0], formats.TABLES, formats.LINES):
                return self._read_untagged(source)
        with formats.taking(*data.FORMATS):
            return self._read_tagged(source, split)

    def prepare(self, records: Any) -> Any:
        require(self.labels, "The model has no trained head for tagging. Add --do_train.")
        self.metadata = self.metadata.updated(labels=self.labels)
        self.marks_entities = entities.marks_entities(self.labels)
        self.best_metric = "eval_f1" if self.marks_entities else "eval_accuracy"
        return super().prepare(records)

    def groups(self, records: Dataset[Sentence]) -> Sequence[int]:
        """A file that marks no documents is all one, so there each sentence stands alone."""
        documents = [sentence.document for sentence in records.records]
        return documents if len(set(documents)) > 1 else range(len(documents))

    def as_rows(self, records: Dataset[Sentence]) -> list[dict[str, Any]]:
        return [data.as_row(sentence, self.tokenizer) for sentence in records.records]

    def build(self, encoder: BertModel) -> Network:
        from official_bert.tasks.tagging.head import FeatureTagging, Tagging

        kind = FeatureTagging if self.settings.freeze_encoder else Tagging
        return kind(encoder, self.length, len(self.labels))

    def encode(self, records: Dataset[Sentence]) -> tuple[passages.PassageWindows, list[int]]:
        """The windows, and how many words each sentence has."""
        sentences = records.records
        texts = windows.passages_of(self.tokenizer, sentences, self.settings.document_context)
        sizes = [len(sentence.words) for sentence in sentences]
        return passages.make_windows(self.tokenizer, texts, self.length), sizes

    def training_examples(self, records: Dataset[Sentence]) -> Examples:
        tags = (tag for sentence in records.records for tag in sentence.tags)
        inputs, _ = self.encode(records)
        examples = windows.training_examples(self.tokenizer, inputs, tags, self.labels, self.length)
        log.info(
            f"{len(records.records):,} training sentences make {len(examples):,} windows, "
            f"with {len(self.labels)} tags."
        )
        return examples

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"freeze_encoder": self.settings.freeze_encoder}

    def predict(
        self, inputs: tuple[passages.PassageWindows, list[int]], runtime: Runtime
    ) -> list[Tagged]:
        encoded, sizes = inputs
        logits = runtime(encoded.examples)["logits"][encoded.word_tokens]
        values = scipy.special.log_softmax(logits, axis=-1) if len(logits) else logits
        convert: Any = entities.to_iob2 if self.marks_entities else list
        return [
            Tagged(convert([self.labels[index] for index in own.argmax(axis=1)]), own)
            for own in np.split(values, np.cumsum(sizes)[:-1])
        ]

    def tag_words(self, sentences: Sequence[Sequence[str]], runtime: Runtime) -> list[list[str]]:
        records = [Sentence(list(words), [], [], index) for index, words in enumerate(sentences)]
        return self._tags(records, runtime)

    def find_spans(self, texts: Sequence[str], runtime: Runtime) -> list[list[dict[str, Any]]]:
        """Each raw text's entities, or its words if the tags are not those of entities."""
        found = [passages.passage_of_text(self.tokenizer, text) for text in texts]
        encoded = passages.make_windows(self.tokenizer, [own for own, _ in found], self.length)
        answers = self.predict((encoded, [len(words) for _, words in found]), runtime)
        return list(map(self._spans, texts, (words for _, words in found), answers))

    def _spans(self, text: str, words: list[tuple[int, int]], answer: Tagged) -> list[Any]:
        scores, spans = answer.confidences, []
        for label, first, stop in entities.spans(answer.tags, self.marks_entities):
            start, end = words[first][0], words[stop - 1][1]
            found = {"text": text[start:end], "label": label, "start": start, "end": end}
            spans.append({**found, "score": float(scores[first:stop].mean())})
        return spans

    def score(self, records: Dataset[Sentence], answers: list[Tagged]) -> Scores:
        """There is a loss only if the model's labels are the sentences' own scheme, IOB2."""
        truths, marks = [each.tags for each in records.records], self.marks_entities
        scores = entities.score(truths, [each.tags for each in answers], marks)
        ids = {label: index for index, label in enumerate(self.labels)}
        targets = [ids.get(tag, -1) for tags in truths for tag in tags]
        if min(targets) >= 0 and not (marks and any(label[0] not in "BIO" for label in ids)):
            values = np.concatenate([each.log_probabilities for each in answers])
            chosen = values[np.arange(len(targets)), targets]
            scores["eval_loss"] = -float(chosen.mean(dtype=np.float64))
        return scores

    def report(self, records: Dataset[Sentence], answers: list[Tagged], scores: Scores) -> Report:
        return entities.tagging_report(records, answers, scores, self.marks_entities)

    def compared_with(self, train: Any, dev: Dataset[Sentence]) -> list[Baseline]:
        return entities.baselines(train and train.records, dev.records, self.marks_entities)

    def answer_rows(self, texts: sources.Texts, rows: list[Row], runtime: Runtime) -> Any:
        """A list is a split sentence, unless its column is named as text. All else is raw text."""
        table, column = texts.table, texts.column
        may_be_split = name_key(table.columns[column]) not in data.TEXT_COLUMNS
        cells = [row.cells[column] for row in rows]
        lists = [as_list(cell) if may_be_split else None for cell in cells]
        split = [words for words in lists if words is not None]
        raw = [cell for cell, words in zip(cells, lists, strict=True) if words is None]
        tags = iter(self.tag_words(split, runtime) if split else ())
        spans = iter(self.find_spans(raw, runtime) if raw else ())
        return [
            {"text": cell, "spans": next(spans)}
            if words is None
            else {"words": words, "tags": next(tags)}
            for cell, words in zip(cells, lists, strict=True)
        ]

    def _tags(self, sentences: list[Sentence], runtime: Runtime) -> list[list[str]]:
        return [answer.tags for answer in self.answers(Dataset(sentences), runtime)]

    def write(self, records: Any, run: Run) -> None:
        if isinstance(records, sources.Texts):
            super().write(records, run)
        elif isinstance(records, ConllFile):
            lines = records.with_tags(self._tags(records.sentences, predicting(run)))
            run.write("predictions.conll", text_files.write_lines, lines)
        else:
            table, tags = records.table, self._tags(records.records, predicting(run))
            rows = zip(table, itertools.chain.from_iterable(tags), strict=True)
            objects = (sources.with_columns(table, row, {"prediction": tag}) for row, tag in rows)
            run.write("predictions.jsonl", sources.write_json_lines, objects)

    def columns(self, answer: dict[str, Any]) -> dict[str, Any]:
        return {"prediction": answer.get("tags", answer.get("spans"))}

    def annotate(self, records: Any, runtime: Runtime) -> Annotated:
        if isinstance(records, sources.Texts):
            return super().annotate(records, runtime)
        if isinstance(records, ConllFile):
            answers = [{"prediction": own} for own in self._tags(records.sentences, runtime)]
            return [{"words": sentence.words} for sentence in records.sentences], answers
        tags = itertools.chain.from_iterable(self._tags(records.records, runtime))
        return records.table, [{"prediction": tag} for tag in tags]

    def signatures(self, served: Served) -> Signatures:
        from official_bert.tasks.tagging import serving

        return serving.signatures(self, served)
