"""A tagger's report: scores for each kind of entity, and the stretches of words it got wrong."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from official_bert.report.content import ClassScores, Confusion, Mistake, Report
from official_bert.tasks.tagging import entities

_WORDS_AROUND = 8


def find_mistakes(
    words: Sequence[str],
    line_numbers: Sequence[int],
    truth: Sequence[str],
    guess: Sequence[str],
    confidences: np.ndarray,
) -> Iterator[Mistake]:
    """One for each run of wrong tags in a sentence, which is shown in double brackets."""
    wrong = np.array([False, *(a != b for a, b in zip(truth, guess, strict=True)), False])
    for first, stop in np.flatnonzero(np.diff(wrong)).reshape(-1, 2).tolist():
        shown = [
            *words[max(0, first - _WORDS_AROUND) : first],
            f"⟦{' '.join(words[first:stop])}⟧",
            *words[stop : stop + _WORDS_AROUND],
        ]
        yield Mistake(
            " ".join(shown),
            expected=" ".join(truth[first:stop]),
            predicted=" ".join(guess[first:stop]),
            confidence=float(confidences[first:stop].mean()),
            where=f"line {line_numbers[first]}",
        )


def tagging_report(
    scores: Mapping[str, float],
    truths: Sequence[Sequence[str]],
    guesses: Sequence[Sequence[str]],
    marks_entities: bool,
    mistakes: Sequence[Mistake],
) -> Report:
    """The confusion matrix counts words, by the kind of entity that each is in."""
    counts = entities.count_by_label(truths, guesses, marks_entities)
    kinds = [
        entities.role(tag, marks_entities).label or tag
        for tags in (*truths, *guesses)
        for tag in tags
    ]
    names, ids = np.unique(kinds, return_inverse=True)
    return Report(
        "Named entities" if marks_entities else "Word tags",
        scores,
        classes=[ClassScores.from_counts(label, *each) for label, each in counts.items()],
        confusion=Confusion.from_ids(names.tolist(), *ids.reshape(2, -1)),
        mistakes=mistakes,
        facts={"Sentences": f"{len(truths):,}"},
    )
