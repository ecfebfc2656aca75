"""Tagging: named entities or parts of speech, from split words or from raw text."""

import itertools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from official_bert.batching.examples import Examples
from official_bert.errors import BertError, log, require
from official_bert.io import sources, text_files
from official_bert.io.sources import Dataset
from official_bert.io.tables import Row, as_list
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network
from official_bert.report import Report
from official_bert.settings import Source
from official_bert.tasks.base import TEST, TRAIN, Annotated, Scores, Task, predicting
from official_bert.tasks.model import Model, Texts, for_each
from official_bert.tasks.tagging import conll, data, entities, serving, windows
from official_bert.tasks.tagging.conll import ConllFile, Sentence
from official_bert.tasks.tagging.head import FeatureTagging, Tagging
from official_bert.tasks.tagging.settings import TaggingSettings
from official_bert.tasks.tagging.windows import Passage, TagWindows
from official_bert.tokenization.base import Encoding
from official_bert.training.predictor import Runtime
from official_bert.training.run import Run

# Any other file may be CoNLL, whatever it is called.
_LIST_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet")
_LINES_SNIFFED = 500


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
    signatures = serving.signatures
    text_columns = (*sources.TEXT_COLUMNS, *data.WORD_COLUMNS)
    settings: TaggingSettings
    # Most taggers have seen only sentences, and do worse at later positions.
    usual_length = TaggingSettings.max_seq_length

    def _read_conll(self, path: str, tagged: bool) -> ConllFile:
        settings, column = self.settings, self.settings.text_column
        if sources.is_table(settings.predict_file) and not (column or "").isdigit():
            column = None  # the name is meant for the table
        # A column that was recorded from a table has no place in a CoNLL file.
        tags = settings.label_column or ""
        if not tags.isdigit() and tags.lower() not in conll.CONLLU_FIELDS:
            tags = settings.given("label_column")
        return conll.read_conll(path, column, tags, tagged, settings.encoding)

    def _read_tagged(self, source: Source) -> tuple[Dataset[Sentence], str]:
        """Also the name of the tags' column."""
        if not sources.is_table(source, _LIST_SUFFIXES):
            file = self._read_conll(str(source), tagged=True)
            return Dataset(file.sentences, file.path), str(file.tag_index + 1)
        settings = self.settings
        table = sources.open_source(source, (), settings.encoding)
        usual = [*filter(None, [settings.label_column]), *data.TAG_COLUMNS]
        tags = table.choose_column(settings.given("label_column"), usual, "label_column")
        words = table.choose_column(settings.text_column, data.WORD_COLUMNS, "text_column")
        return data.read_sentences(table, words, tags), repr(table.columns[tags])

    def _is_conll(self, source: Source) -> bool:
        if not isinstance(source, str) or self.settings.predict_format != "auto":
            return isinstance(source, str) and self.settings.predict_format == "conll"
        suffix = os.path.splitext(source.lower().removesuffix(".gz"))[1]
        if suffix.startswith(".conll") or (sources.is_table(source) and suffix != ".tsv"):
            return suffix.startswith(".conll")
        text_files.refuse_pipe(source)
        lines = text_files.read_lines(source, encoding=self.settings.encoding)
        found = conll.looks_like_conll(list(itertools.islice(lines, _LINES_SNIFFED)), self.labels)
        log.info(f"Reading {source} as {'CoNLL' if found else 'raw text'}; see --predict_format.")
        return found

    def read(self, source: Source, split: str) -> Any:
        if split != TEST:
            found = self._read_tagged(source)
            return found if split == TRAIN else self._respelled(found[0])
        if self._is_conll(source):
            return self._read_conll(str(source), tagged=False)
        return super().read(source, split)

    def _respelled(self, file: Dataset[Sentence]) -> Dataset[Sentence]:
        return file._replace(records=data.in_model_spelling(file, self.labels))

    def prepare(self, records: Any) -> Any:
        labels = self.model.metadata.labels if self.model.metadata.task in self.names else None
        if records:
            found = data.find_labels(*records)
            # A stored head keeps its order, and so what it has learnt, if it has just these tags.
            labels = labels if sorted(labels or []) == sorted(found) else found
        if not labels:
            raise BertError("The model has no trained head for tagging. Add --do_train.")
        self.labels, self.metadata = labels, self.metadata.updated(labels=labels)
        self.marks_entities = entities.marks_entities(self.labels)
        self.best_metric = "eval_f1" if self.marks_entities else "eval_accuracy"
        return records and self._respelled(records[0])

    def build(self, encoder: BertModel) -> Network:
        kind = FeatureTagging if self.settings.freeze_encoder else Tagging
        return kind(encoder, self.length, len(self.labels))

    def encode(self, records: Dataset[Sentence]) -> tuple[TagWindows, list[int]]:
        """The windows, and how many words each sentence has."""
        sentences = records.records
        passages = windows.passages_of(self.tokenizer, sentences, self.settings.document_context)
        sizes = [len(sentence.words) for sentence in sentences]
        return windows.make_windows(self.tokenizer, passages, self.length), sizes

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

    def predict(self, inputs: tuple[TagWindows, list[int]], runtime: Runtime) -> list[Tagged]:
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
        return [answer.tags for answer in self.answers(Dataset(records), runtime)]

    def find_spans(self, texts: Sequence[str], runtime: Runtime) -> list[list[dict[str, Any]]]:
        """Each raw text's entities, or its words if the tags are not those of entities."""
        encodings = [self.tokenizer.encode_as_words(text) for text in texts]
        passages = [Passage(e.ids, self.tokenizer.word_starts(e.ids)) for e in encodings]
        encoded = windows.make_windows(self.tokenizer, passages, self.length)
        answers = self.predict((encoded, [len(each.first_pieces) for each in passages]), runtime)
        return list(map(self._spans, texts, encodings, passages, answers))

    def _spans(self, text: str, pieces: Encoding, passage: Passage, answer: Tagged) -> list[Any]:
        bounds, scores, spans = [*passage.first_pieces, len(passage.ids)], answer.confidences, []
        for label, first, stop in entities.spans(answer.tags, self.marks_entities):
            start, end = pieces.starts[bounds[first]], pieces.ends[bounds[stop] - 1]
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

    def answer_rows(self, texts: sources.Texts, rows: list[Row], runtime: Runtime) -> Any:
        """Lists in a column called tokens or words are split sentences. All else is raw text."""
        cells = [row.cells[texts.column] for row in rows]
        if texts.column == texts.table.find(*data.WORD_COLUMNS) and as_list(cells[0]) is not None:
            words = [data.listed_cell(texts.table, row, texts.column) for row in rows]
            tagged = zip(words, self.tag_words(words, runtime), strict=True)
            return [{"words": own, "tags": tags} for own, tags in tagged]
        found = zip(cells, self.find_spans(cells, runtime), strict=True)
        return [{"text": text, "spans": spans} for text, spans in found]

    def write(self, records: Any, run: Run) -> None:
        if not isinstance(records, ConllFile):
            return super().write(records, run)
        tags = [answer.tags for answer in self.answers(Dataset(records.sentences), predicting(run))]
        run.write("predictions.conll", text_files.write_lines, records.with_tags(tags))

    def columns(self, answer: dict[str, Any]) -> dict[str, Any]:
        return {"prediction": answer.get("tags", answer.get("spans"))}

    def annotate(self, records: Any, runtime: Runtime) -> Annotated:
        if not isinstance(records, ConllFile):
            return super().annotate(records, runtime)
        tags = [{"prediction": a.tags} for a in self.answers(Dataset(records.sentences), runtime)]
        return [{"words": sentence.words} for sentence in records.sentences], tags
