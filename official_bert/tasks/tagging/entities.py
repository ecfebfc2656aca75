"""Entities from tags in any of the usual schemes, and a tagger's scores and report."""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from official_bert.io.sources import Dataset
from official_bert.report.content import Baseline, ClassScores, Confusion, Counts, Mistake, Report
from official_bert.tasks.tagging.conll import Sentence

Tags = Sequence[Sequence[str]]  # of each word in each sentence

OUTSIDE = "O"
# Begin, inside, end and single. BILOU says last and unit, and BMES says middle.
_PREFIXED = re.compile(r"([BIESLUM])(?:-(.+))?", re.DOTALL)
_STARTING, _ENDING = ("B", "S", "U"), ("E", "S", "L", "U")
_WORDS_AROUND = 8


class Span(NamedTuple):
    """The words from `first` up to, but not including, `stop`."""

    label: str
    first: int
    stop: int


class Role(NamedTuple):
    """What a tag says of its word. A word outside any entity has no label."""

    label: str | None
    starts: bool
    ends: bool


def has_prefix(tag: str) -> bool:
    return bool(_PREFIXED.fullmatch(tag))


def marks_entities(labels: Iterable[str]) -> bool:
    """Whether these tags mark spans of words, and not each word alone as parts of speech do."""
    tags = set(labels) - {OUTSIDE}
    return all(map(has_prefix, tags)) and any(tag[0] in "BI" for tag in tags)


def role(tag: str, entities: bool = True) -> Role:
    """Without `entities`, each word is a span of its own."""
    if not entities:
        return Role(tag, True, True)
    if tag == OUTSIDE:
        return Role(None, True, True)
    return Role(tag[2:], tag[0] in _STARTING, tag[0] in _ENDING)


def spans(tags: Sequence[str], entities: bool = True) -> list[Span]:
    """As in the CoNLL scorer, an inside tag that continues nothing starts an entity."""
    found: list[Span] = []
    before = role(OUTSIDE)
    for index, now in enumerate(role(tag, entities) for tag in tags):
        if now.label == before.label and not now.starts and not before.ends:
            found[-1] = found[-1]._replace(stop=index + 1)
        elif now.label is not None:
            found.append(Span(now.label, index, index + 1))
        before = now
    return found


def prefixed(prefix: str, label: str) -> str:
    return f"{prefix}-{label}" if label else prefix


def to_iob2(tags: Sequence[str]) -> list[str]:
    """The same entities, each starting with `B-` and going on with `I-`."""
    result = [OUTSIDE] * len(tags)
    for label, first, stop in spans(tags):
        result[first:stop] = [prefixed("B", label)] + [prefixed("I", label)] * (stop - first - 1)
    return result


def count_by_label(truths: Tags, guesses: Tags, entities: bool = True) -> dict[str, Counts]:
    """A guess is correct only if its label and both its ends are."""
    correct, guessed, true = (collections.Counter[str]() for _ in range(3))
    for truth, guess in zip(truths, guesses, strict=True):
        wanted, found = set(spans(truth, entities)), set(spans(guess, entities))
        for counter, counted in ((correct, wanted & found), (guessed, found), (true, wanted)):
            counter.update(span.label for span in counted)
    labels = sorted(true | guessed)
    return {label: Counts(correct[label], guessed[label], true[label]) for label in labels}


def score(truths: Tags, guesses: Tags, entities: bool = True) -> dict[str, float]:
    """F1 is over all entities together. For tags of single words, it is the mean over the tags."""
    pairs = [pair for both in zip(truths, guesses, strict=True) for pair in zip(*both, strict=True)]
    scores = {"eval_accuracy": sum(truth == guess for truth, guess in pairs) / len(pairs)}
    counts = count_by_label(truths, guesses, entities).values()
    if not entities:
        return {**scores, "eval_f1": sum(each.f1 for each in counts) / len(counts)}
    total = Counts(*map(sum, zip((0, 0, 0), *counts, strict=True)))
    scores |= {"eval_precision": total.precision, "eval_recall": total.recall}
    return {**scores, "eval_f1": total.f1}


def baselines(
    train: Sequence[Sentence] | None, dev: Sequence[Sentence], entities: bool
) -> list[Baseline]:
    """The most common tag for every word; and for each word, its most common in training."""
    known = train or dev
    usual = collections.Counter(tag for each in known for tag in each.tags).most_common(1)[0][0]

    def scored(tags: dict[str, str]) -> dict[str, float]:
        guesses = [[tags.get(word, usual) for word in each.words] for each in dev]
        return score([each.tags for each in dev], guesses, entities)

    found = [Baseline("majority", scored({}), ["eval_f1"], chance="eval_f1")]
    if train:
        pairs = (pair for each in train for pair in zip(each.words, each.tags, strict=True))
        by_word = dict(pair for pair, _ in reversed(collections.Counter(pairs).most_common()))
        found.append(Baseline("word lookup", scored(by_word), ["eval_f1"]))
    return found


def _mistakes(
    sentence: Sentence, guess: Sequence[str], confidences: np.ndarray, dev: Dataset[Sentence]
) -> Iterator[Mistake]:
    """One for each span of wrong tags in a sentence, which is shown in double brackets."""
    words, truth = sentence.words, sentence.tags
    wrong = np.array([False, *(a != b for a, b in zip(truth, guess, strict=True)), False])
    for first, stop in np.flatnonzero(np.diff(wrong)).reshape(-1, 2).tolist():
        before = words[max(0, first - _WORDS_AROUND) : first]
        shown = [*before, f"⟦{' '.join(words[first:stop])}⟧", *words[stop : stop + _WORDS_AROUND]]
        yield Mistake(
            " ".join(shown),
            expected=" ".join(truth[first:stop]),
            predicted=" ".join(guess[first:stop]),
            confidence=float(confidences[first:stop].mean()),
            where=dev.where(sentence.line_numbers[first]),
        )


def tagging_report(
    dev: Dataset[Sentence], answers: Sequence[Any], scores: dict[str, float], marks_entities: bool
) -> Report:
    """The confusion matrix counts words, by the kind of entity that each is in."""
    truths, guesses = [each.tags for each in dev.records], [each.tags for each in answers]
    mistakes = [
        mistake
        for sentence, answer in zip(dev.records, answers, strict=True)
        for mistake in _mistakes(sentence, answer.tags, answer.confidences, dev)
    ]
    counts = count_by_label(truths, guesses, marks_entities)
    kinds = [role(tag, marks_entities).label or tag for tags in (*truths, *guesses) for tag in tags]
    names, ids = np.unique(kinds, return_inverse=True)
    return Report(
        "Named entities" if marks_entities else "Word tags",
        scores,
        classes=[ClassScores.from_counts(label, *each) for label, each in counts.items()],
        confusion=Confusion.from_ids(names.tolist(), *ids.reshape(2, -1)),
        mistakes=mistakes,
        facts={"Dev file": dev.path, "Sentences": f"{len(truths):,}"},
    )
