"""Corrects text by tagging each word with an edit, in several passes (Omelianchuk et al., 2020)."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import random
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.special

from official_bert.batching import passages
from official_bert.batching.examples import UNLABELLED, Examples
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import log, require
from official_bert.io import formats, sources
from official_bert.io.sources import Dataset
from official_bert.io.tables import Row
from official_bert.report import Mistake, Report
from official_bert.report.content import Baseline
from official_bert.settings import Source
from official_bert.tasks.base import TEST, TRAIN, Scores, Task
from official_bert.tasks.correction import data, edits, metrics
from official_bert.tasks.correction.data import Sentence
from official_bert.tasks.correction.edits import KEEP, Lexicon, Words
from official_bert.tasks.correction.noise import ErrorMaker
from official_bert.tasks.correction.settings import CorrectionSettings
from official_bert.tasks.model import Model, Texts, for_each
from official_bert.tokenization.sentence_ends import sentence_starts
from official_bert.training.runtime import Runtime

if TYPE_CHECKING:
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import Network

_LEAST_TAG_COUNT = 2
_MOST_REPEATS = 3  # of real pairs, so that they are not lost among made ones
_ENOUGH_SENTENCES, _MOST_COPIES = 4000, 50  # a short text is used again, with other errors
_WORDS_PER_CALL = 5000  # each token has a logit for every tag
_TAGS_TRIED = 3

Correction = dict[str, Any]  # has `corrected` and `edits`


class Corrector(Model):
    def correct(self, text: Texts, min_edit_probability: float | None = None) -> Any:
        """`{"corrected", "edits"}` for a text of any length, or a list of them.

        An edit is `{"start", "end", "original", "replacement"}`, with offsets into `text`. All else
        stays as it was typed. A higher `min_edit_probability` gives fewer and surer edits.
        """
        least = min_edit_probability
        require(
            least is None or (type(least) in (int, float) and 0 <= least <= 1),
            f"min_edit_probability is {least!r}. Give a number from 0 to 1.",
        )
        return for_each(lambda texts: self._task.predict(texts, self._predictor, least), text=text)

    __call__ = correct


class CorrectionTask(Task):
    """Inputs are raw texts, since each pass tokenizes anew."""

    names = ("correction",)
    model_type = Corrector
    text_columns = data.TEXT_COLUMNS
    best_metric = "eval_gleu"
    label_key = staticmethod(str)
    decodes_in_python = True
    settings: CorrectionSettings

    def __init__(self, settings: Any, model: ModelSource) -> None:
        super().__init__(settings, model)
        is_own = model.metadata.task in self.names
        self.labels: list[str] = (model.metadata.labels or []) if is_own else []
        self.lexicon = Lexicon(model.metadata.lexicon or [])

    def read(self, source: Source, split: str) -> Any:
        if split == TEST:
            data.refuse_m2(source, self.settings.encoding)
            return super().read(source, split)
        with formats.taking(*data.FORMATS):
            file = data.read(source, self.settings)
        require(file.records, f"{file.path} has no sentences. Check the path.")
        if split == TRAIN and not file.records[0].corrections:
            log.info(f"{file.path} has no corrections, so it is clean prose to make errors in.")
        return file if split == TRAIN else self._with_errors(file)

    def _with_errors(self, file: Dataset[Sentence]) -> Dataset[Sentence]:
        """A dev set of clean prose gets the same errors in every run."""
        if file.records[0].corrections:
            return file
        log.warning(f"{file.path} has no corrections, so the scores are on errors made in it.")
        split = [edits.words_in(one.text) for one in file.records]
        maker, draw = ErrorMaker(Lexicon.of(split), [], self.settings.error_rate), random.Random(0)
        pairs = ((" ".join(maker(words, draw)), [" ".join(words)]) for words in split)
        lines = (one.line for one in file.records)
        return file._replace(records=[Sentence(*p, n) for p, n in zip(pairs, lines, strict=True)])

    def prepare(self, records: Any) -> Any:
        if (records := super().prepare(records)) is not None:
            self.held_out = self.held_out and self._with_errors(self.held_out)
            self._learn_edits(records.records)
        require(self.labels, "The model has no trained head for corrections. Add --do_train.")
        self.metadata = self.metadata.updated(labels=self.labels, lexicon=self.lexicon.words)
        return records

    def _learn_words(self, corrections: Sequence[Words], clean: Sequence[Words]) -> None:
        """A correction may keep a misspelling, so beside clean prose only that counts a word."""
        witnesses = {word.lower() for words in clean for word in words}
        right = [[w for w in words if w.lower() in witnesses or not clean] for words in corrections]
        pieces = np.flatnonzero(~self.tokenizer.continuations).tolist()
        whole = (self.tokenizer.decode([piece]).lower() for piece in pieces)
        known = [word for word in whole if word.isalpha() and len(word) > 3]
        self.lexicon = Lexicon.of([*right, *clean], [*self.lexicon.words, *known])

    def _training_pairs(self, sentences: list[Sentence]) -> Sequence[tuple[Words, Words]]:
        """Real pairs and made ones. Their right sides are also where the lexicon comes from."""
        settings, split = self.settings, edits.words_in
        if settings.clean_file:
            data.refuse_m2(settings.clean_file, settings.encoding)
            prose = sources.Texts(
                settings.clean_file, None, sources.TEXT_COLUMNS, settings.encoding
            )
            sentences = sentences + data.clean_sentences(prose)
        real = [(split(one.text), split(own)) for one in sentences for own in one.corrections]
        clean = [split(one.text) for one in sentences if not one.corrections]
        self._learn_words([words for _, words in real], clean)
        maker = ErrorMaker(self.lexicon, real, settings.error_rate)
        draw = random.Random(settings.seed)
        copies = min(max(_ENOUGH_SENTENCES // (len(clean) or 1), 1), _MOST_COPIES)
        repeats = min(max(len(clean) // (4 * len(real) or 1), 1), _MOST_REPEATS)
        # The last pass reads what is already right, so the model must know that too.
        done = [(words := split(one.corrections[0]), words) for one in sentences if one.corrections]
        return (real + done) * repeats + [(maker(words, draw), words) for words in clean * copies]

    def _learn_edits(self, sentences: list[Sentence]) -> None:
        pairs = [pair for pair in self._training_pairs(sentences) if pair[0]]
        self._tagged = [
            (wrong, edits.tags_between(wrong, right, self.lexicon)) for wrong, right in pairs
        ]
        counts = collections.Counter(tag for _, tags in self._tagged for tag in tags if tag != KEEP)
        common = [tag for tag, count in counts.most_common() if count >= _LEAST_TAG_COUNT]
        require(
            common,
            "No edit occurs twice in the training set. Add more pairs, or prose as --clean_file.",
        )
        self.labels = list(dict.fromkeys([KEEP, *self.labels, *common]))[: self.settings.max_tags]
        share = sum(counts[tag] for tag in self.labels) / counts.total()
        log.info(
            f"{len(pairs):,} training sentences have {counts.total():,} edits. "
            f"{len(self.labels):,} tags cover {share:.0%} of them."
        )
        if self.tokenizer.do_lower_case:
            log.warning(
                "The model reads lower case, so it can only guess where a capital is missing."
            )

    def groups(self, records: Dataset[Sentence]) -> list[Hashable]:
        return [one.text for one in records.records]

    def as_rows(self, records: Dataset[Sentence]) -> list[dict[str, Any]]:
        return [dict(zip(data.HELD_OUT_COLUMNS, one[:2], strict=True)) for one in records.records]

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"head_learning_rate": self.settings.head_learning_rate}

    def build(self, encoder: BertModel) -> Network:
        from official_bert.tasks.correction.head import EditTagging

        factor = self.settings.head_learning_rate / (self.settings.learning_rate or 1)
        return EditTagging(encoder, self.length, len(self.labels), factor)

    def _windows(self, sentences: Sequence[Words]) -> passages.PassageWindows:
        each = [passages.passage_of_words(self.tokenizer, words) for words in sentences]
        return passages.make_windows(self.tokenizer, each, self.length)

    def encode(self, records: Dataset[Sentence]) -> list[str]:
        return [one.text for one in records.records]

    def training_examples(self, records: Dataset[Sentence]) -> Examples:
        """A word whose edit is too rare to learn has no target."""
        windows = self._windows([words for words, _ in self._tagged])
        ids = {tag: index for index, tag in enumerate(self.labels)}
        tags = np.array([ids.get(tag, UNLABELLED) for _, own in self._tagged for tag in own])
        targets = windows.examples.token_targets(windows.word_tokens, tags, self.length)
        return dataclasses.replace(windows.examples, targets={"tags": targets})

    def _tag(self, word: str, probabilities: np.ndarray, least: float) -> str:
        """The likeliest edit that changes the word, if the word is likely enough to be wrong."""
        if 1 - probabilities[0] >= least:
            for index in np.argsort(-probabilities[1:], kind="stable")[:_TAGS_TRIED] + 1:
                tag, is_likely = self.labels[index], probabilities[index] >= least / 2
                if is_likely and (
                    tag == edits.MERGE or edits.edited(word, tag, self.lexicon) != [word]
                ):
                    return tag
        return KEEP

    def _one_pass(self, sentences: list[Words], runtime: Any, least: float) -> list[Words]:
        windows = self._windows(sentences)
        rows = iter(
            scipy.special.softmax(
                runtime(windows.examples, title=None)["logits"][windows.word_tokens], 1
            )
        )
        tags = ([self._tag(word, next(rows), least) for word in words] for words in sentences)
        return list(map(edits.apply, sentences, tags, itertools.repeat(self.lexicon)))

    def _corrected(self, sentences: list[Words], runtime: Runtime, least: float) -> list[Words]:
        """A sentence is read again until it stays the same, or becomes what it has been before."""
        versions = [[words] for words in sentences]
        changing = versions
        for _ in range(self.settings.max_passes):
            if not changing:
                break
            passed = self._one_pass([own[-1] for own in changing], runtime, least)
            both = [
                (own, new)
                for own, new in zip(changing, passed, strict=True)
                if new and new not in own
            ]
            changing = [own for own, _ in both]
            for own, new in both:
                own.append(new)
        return [own[-1] for own in versions]

    def predict(self, inputs: list[str], runtime: Runtime, least: Any = None) -> list[Correction]:
        least = self.settings.min_edit_probability if least is None else least
        places = []  # of each sentence: its text's number, and its words' offsets
        for number, text in enumerate(inputs):
            spans = edits.word_spans(text)
            cuts = np.searchsorted(
                [start for start, _ in spans], sentence_starts(text)[1:]
            ).tolist()
            bounds = itertools.pairwise([0, *cuts, len(spans)])
            places += [(number, spans[first:stop]) for first, stop in bounds if first < stop]
        found: list[list[edits.Edit]] = [[] for _ in inputs]
        calls = np.cumsum([len(spans) for _, spans in places]) // _WORDS_PER_CALL
        firsts = np.unique(calls, return_index=True)[1]
        for first, stop in itertools.pairwise([*firsts, len(places)]):
            part = places[first:stop]
            sentences: list[Words] = [[inputs[n][a:b] for a, b in spans] for n, spans in part]
            for (n, spans), words in zip(
                part, self._corrected(sentences, runtime, least), strict=True
            ):
                found[n] += edits.text_edits(inputs[n], spans, words)
        return [
            {"corrected": edits.with_edits(text, own), "edits": [each._asdict() for each in own]}
            for text, own in zip(inputs, found, strict=True)
        ]

    def score(self, records: Dataset[Sentence], answers: list[Correction]) -> Scores:
        return metrics.score(records.records, [one["corrected"] for one in answers])

    def compared_with(self, train: Any, dev: Dataset[Sentence]) -> list[Baseline]:
        unchanged = {"eval_gleu": metrics.gleu(dev.records, self.encode(dev))}
        return [Baseline("unchanged", unchanged, ["eval_gleu"])]

    def report(
        self, records: Dataset[Sentence], answers: list[Correction], scores: Scores
    ) -> Report:
        """Sentences that the model changed, but not into a correction, come first."""
        both = sorted(zip(records.records, answers, strict=True), key=lambda b: -len(b[1]["edits"]))
        mistakes = [
            Mistake(one.text, one.corrections[0], own["corrected"], where=records.where(one.line))
            for one, own in both
            if own["corrected"].split() not in map(str.split, one.corrections)
        ]
        facts = {"Dev file": records.path, "Sentences": f"{len(answers):,}"}
        return Report("Corrections", scores, mistakes=mistakes, facts=facts)

    def answer_rows(self, texts: sources.Texts, rows: list[Row], runtime: Runtime) -> Any:
        return self.predict([row.cells[texts.column] for row in rows], runtime)

    def columns(self, answer: Correction) -> dict[str, Any]:
        return {"prediction": answer["corrected"], "edits": answer["edits"]}
