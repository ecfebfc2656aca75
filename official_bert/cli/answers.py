"""The files, scores and report that `run_squad.py` makes of decoded answers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from official_bert.report import Confusion, Mistake, Report
from official_bert.tasks.question_answering import metrics as squad
from official_bert.tasks.question_answering.data import Question
from official_bert.tasks.question_answering.decoding import Decoded

_NO_ANSWER = "(no answer)"


def prediction_files(answers: Mapping[str, Decoded], version_2: bool) -> dict[str, Any]:
    """The content of each JSON file, by its name."""

    def n_best(decoded: Decoded) -> list[dict[str, Any]]:
        return [
            {"text": candidate.text, "probability": probability, **candidate._asdict()}
            for candidate, probability in zip(decoded.n_best, decoded.probabilities(), strict=True)
        ]

    contents: dict[str, Any] = {
        "predictions.json": {key: decoded.answer.text for key, decoded in answers.items()},
        "nbest_predictions.json": {key: n_best(decoded) for key, decoded in answers.items()},
    }
    if version_2:
        contents["null_odds.json"] = {key: decoded.null_odds for key, decoded in answers.items()}
    return contents


def score_answers(
    questions: Sequence[Question], answers: Mapping[str, Decoded], version_2: bool
) -> dict[str, float]:
    """Over the questions whose answers the file gives. Empty if it gives none."""
    truths = {q.id: q.answers for q in questions if q.answers is not None}
    if not truths:
        return {}
    scores = squad.score(truths, {key: a.answer.text for key, a in answers.items()}, version_2)
    if version_2:
        best = {key: a.best_span.text if a.best_span else "" for key, a in answers.items()}
        odds = {key: a.null_odds for key, a in answers.items()}
        scores |= squad.best_null_thresholds(truths, best, odds)
    return {**scores, "questions": len(truths)}


def report(
    questions: Sequence[Question],
    answers: Mapping[str, Decoded],
    scores: Mapping[str, float],
    version_2: bool,
) -> Report:
    """A mistake is an answer that shares no word with any right one."""
    scored = [(q, answers[q.id]) for q in questions if q.answers is not None]
    mistakes = [
        Mistake(
            f"{question.text}\n{question.context}",
            " | ".join(dict.fromkeys(question.answers or [_NO_ANSWER])),
            decoded.answer.text or _NO_ANSWER,
            decoded.probabilities()[decoded.n_best.index(decoded.answer)],
            question.id,
        )
        for question, decoded in scored
        if not any(squad.question_scores(decoded.answer.text, question.answers or (), version_2))
    ]
    page = Report("Question answering", scores, mistakes=mistakes)
    if not version_2:
        return page
    abstentions = np.array([(not q.answers, not d.answer.text) for q, d in scored], np.int64)
    confusion = Confusion.from_ids(["an answer", "no answer"], *abstentions.T)
    return dataclasses.replace(page, classes=confusion.class_scores(), confusion=confusion)
