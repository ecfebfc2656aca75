"""SQuAD's exact match and F1, in percent, and the files and report that are made of answers."""

import collections
import dataclasses
import functools
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from official_bert.io.sources import Dataset
from official_bert.report import Confusion, Mistake, Report
from official_bert.tasks.base import Scores
from official_bert.tasks.question_answering.data import Question
from official_bert.tasks.question_answering.decoding import Decoded

Answers = Sequence[Decoded]  # one a question, in order
# By question id. An unanswerable question has no truths.
Truths = Mapping[str, Sequence[str]]

_ARTICLES = re.compile(r"\b(a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_METRICS = ("exact_match", "f1")
_NO_ANSWER = "(no answer)"


@functools.lru_cache(maxsize=100_000)  # intervals score the same answers many times
def _words(answer: str) -> tuple[str, ...]:
    return tuple(_ARTICLES.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split())


def question_scores(
    prediction: str, answers: Sequence[str], version_2: bool
) -> tuple[float, float]:
    """Exact match and F1 against the closest of the answers."""
    guess, truths = _words(prediction), [_words(answer) for answer in answers]
    if version_2:
        truths = [truth for truth in truths if truth] or [()]
    counts, f1 = collections.Counter(guess), 0.0
    for truth in truths:
        if truth or guess:
            shared = (counts & collections.Counter(truth)).total()
            f1 = max(f1, 2 * shared / (len(truth) + len(guess)))
        elif version_2:  # in 1.1, two empty answers share no word and get no F1
            f1 = 1.0
    return float(guess in truths), f1


def _all_scores(answers: Truths, predictions: Mapping[str, str], version_2: bool) -> np.ndarray:
    """[questions, 2]. A question with no prediction scores zero."""
    scores = [
        question_scores(predictions[key], truths, version_2) if key in predictions else (0, 0)
        for key, truths in answers.items()
    ]
    return 100 * np.array(scores)


def score(answers: Truths, predictions: Mapping[str, str], version_2: bool = False) -> Scores:
    scores = _all_scores(answers, predictions, version_2)
    answerable = np.array([bool(truths) for truths in answers.values()])
    groups = {"": scores}
    if version_2:
        groups |= {"has_answer_": scores[answerable], "no_answer_": scores[~answerable]}
    return {
        prefix + metric: float(group[:, column].mean())
        for prefix, group in groups.items()
        for column, metric in enumerate(_METRICS)
        if len(group)
    }


def best_null_thresholds(
    answers: Truths, best_spans: Mapping[str, str], null_odds: Mapping[str, float]
) -> Scores:
    """The best score of each metric, and a `null_score_diff_threshold` that gives it."""
    answering = _all_scores(answers, best_spans, version_2=True)
    abstaining = _all_scores(answers, dict.fromkeys(answers, ""), version_2=True)
    odds, rank = np.unique([null_odds[key] for key in answers], return_inverse=True)
    # Midway between neighbours, so that rounding the threshold does not change the result.
    thresholds = np.concatenate([[odds[0] - 1], (odds[:-1] + odds[1:]) / 2, [odds[-1] + 1]])
    results = {}
    for column, metric in enumerate(_METRICS):
        gains = np.bincount(rank, answering[:, column] - abstaining[:, column])
        totals = abstaining[:, column].sum() + np.concatenate([[0], np.cumsum(gains)])
        results[f"best_{metric}"] = float(totals.max() / len(answers))
        results[f"best_{metric}_threshold"] = float(thresholds[totals.argmax()])
    return results


def _by_id(questions: Sequence[Question], answers: Answers) -> dict[str, Decoded]:
    return {question.id: answer for question, answer in zip(questions, answers, strict=True)}


def prediction_files(
    questions: Sequence[Question], answers: Answers, version_2: bool
) -> dict[str, Any]:
    """The content of each JSON file, by its name."""
    contents: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for key, decoded in _by_id(questions, answers).items():
        contents["predictions.json"][key] = decoded.answer.text
        contents["nbest_predictions.json"][key] = [
            {"text": candidate.text, "probability": probability, **candidate._asdict()}
            for candidate, probability in zip(decoded.n_best, decoded.probabilities(), strict=True)
        ]
        if version_2:
            contents["null_odds.json"][key] = decoded.null_odds
    return contents


def score_answers(questions: Sequence[Question], answers: Answers, version_2: bool) -> Scores:
    """Over the questions whose answers the file gives. Empty if it gives none."""
    truths = {q.id: q.answers for q in questions if q.answers is not None}
    if not truths:
        return {}
    found = _by_id(questions, answers).items()
    scores = score(truths, {key: a.answer.text for key, a in found}, version_2)
    if version_2:
        best = {key: a.best_span.text if a.best_span else "" for key, a in found}
        odds = {key: a.null_odds for key, a in found}
        scores |= best_null_thresholds(truths, best, odds)
    return {**scores, "questions": len(truths)}


def report(dev: Dataset[Question], answers: Answers, scores: Scores, version_2: bool) -> Report:
    """A mistake is an answer that shares no word with any right one."""
    scored = [(q, a) for q, a in zip(dev.records, answers, strict=True) if q.answers is not None]
    mistakes = [
        Mistake(
            f"{question.text}\n{question.context}",
            " | ".join(dict.fromkeys(question.answers or [_NO_ANSWER])),
            decoded.answer.text or _NO_ANSWER,
            decoded.probabilities()[decoded.n_best.index(decoded.answer)],
            question.id,
        )
        for question, decoded in scored
        if not any(question_scores(decoded.answer.text, question.answers or (), version_2))
    ]
    page = Report("Question answering", scores, mistakes=mistakes, facts={"Dev file": dev.path})
    if not version_2:
        return page
    abstentions = np.array([(not q.answers, not d.answer.text) for q, d in scored], np.int64)
    confusion = Confusion.from_ids(["an answer", "no answer"], *abstentions.T)
    return dataclasses.replace(page, classes=confusion.class_scores(), confusion=confusion)
