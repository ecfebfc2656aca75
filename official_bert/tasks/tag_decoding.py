"""Words or raw text in, tags or entities out."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

from official_bert.tasks.tagging import entities
from official_bert.tasks.tagging.conll import Sentence
from official_bert.tasks.tagging.data import Passage, make_windows, passages_of
from official_bert.tokenization import Tokenizer
from official_bert.training.predictor import Predictor


@dataclasses.dataclass(frozen=True)
class TagDecoder:
    tokenizer: Tokenizer
    labels: Sequence[str]
    max_seq_length: int
    predictor: Predictor

    def _log_probabilities(
        self, passages: list[Passage], sizes: list[int], title: str | None = None
    ) -> list[np.ndarray]:
        """[size, labels] for each run of `size` words."""
        windows = make_windows(self.tokenizer, passages, self.max_seq_length)
        logits = self.predictor(windows.examples, title)["logits"][windows.word_tokens]
        values = scipy.special.log_softmax(logits, axis=-1) if len(logits) else logits
        return np.split(values, np.cumsum(sizes)[:-1])

    def rate(
        self, sentences: Sequence[Sentence], document_context: bool, title: str | None = None
    ) -> list[np.ndarray]:
        """Each sentence's log-probabilities, [words, labels]. A `title` shows progress."""
        passages = passages_of(self.tokenizer, sentences, document_context)
        return self._log_probabilities(passages, [len(each.words) for each in sentences], title)

    def best_tags(self, log_probabilities: np.ndarray) -> list[str]:
        """Entities come out in IOB2, whatever the model's own scheme."""
        tags = [self.labels[index] for index in log_probabilities.argmax(axis=1)]
        return entities.to_iob2(tags) if entities.marks_entities(self.labels) else tags

    def score(self, sentences: Sequence[Sentence], rated: Sequence[np.ndarray]) -> dict[str, float]:
        """There is a loss only if the model's labels are the sentences' own scheme, IOB2."""
        truths, marks = [each.tags for each in sentences], entities.marks_entities(self.labels)
        scores = entities.score(truths, [self.best_tags(values) for values in rated], marks)
        ids = {label: index for index, label in enumerate(self.labels)}
        targets = [ids.get(tag, -1) for tags in truths for tag in tags]
        if min(targets) >= 0 and not (marks and any(label[0] not in "BIO" for label in ids)):
            chosen = np.concatenate(rated)[np.arange(len(targets)), targets]
            scores["eval_loss"] = -float(chosen.mean(dtype=np.float64))
        return scores

    def find(self, texts: Sequence[str]) -> list[list[dict[str, Any]]]:
        """Each text's entities, or its words if the tags are not those of entities."""
        encodings = [self.tokenizer.encode_as_words(text) for text in texts]
        passages = [Passage(e.ids, self.tokenizer.word_starts(e.ids)) for e in encodings]
        rated = self._log_probabilities(passages, [len(each.first_pieces) for each in passages])
        marks = entities.marks_entities(self.labels)
        results: list[list[dict[str, Any]]] = []
        for text, encoding, passage, values in zip(texts, encodings, passages, rated, strict=True):
            bounds, scores = [*passage.first_pieces, len(passage.ids)], np.exp(values.max(axis=1))
            results.append([])
            for label, first, stop in entities.spans(self.best_tags(values), marks):
                start, end = encoding.starts[bounds[first]], encoding.ends[bounds[stop] - 1]
                found = {"text": text[start:end], "label": label, "start": start, "end": end}
                results[-1].append({**found, "score": float(scores[first:stop].mean())})
        return results
