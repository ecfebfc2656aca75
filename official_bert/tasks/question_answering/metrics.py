"""SQuAD's exact match and F1, in percent, as its authors define them."""

import collections
import re
import string
from collections.abc import Mapping, Sequence

import numpy as np

_ARTICLES = re.compile(r"\b(a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_METRICS = ("exact_match", "f1")


def _words(answer: str) -> list[str]:
    return _ARTICLES.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split()


def question_scores(
    prediction: str, answers: Sequence[str], version_2: bool
) -> tuple[float, float]:
    """Exact match and F1 against the closest of the answers."""
    guess, truths = _words(prediction), [_words(answer) for answer in answers]
    if version_2:
        truths = [truth for truth in truths if truth] or [[]]
    counts, f1 = collections.Counter(guess), 0.0
    for truth in truths:
        if truth or guess:
            shared = (counts & collections.Counter(truth)).total()
            f1 = max(f1, 2 * shared / (len(truth) + len(guess)))
        elif version_2:  # in 1.1, two empty answers share no word and get no F1
            f1 = 1.0
    return float(guess in truths), f1


def _all_scores(
    answers: Mapping[str, Sequence[str]], predictions: Mapping[str, str], version_2: bool
) -> np.ndarray:
    """[questions, 2]. A question with no prediction scores zero."""
    return 100 * np.array(
        [
            question_scores(predictions[key], truths, version_2) if key in predictions else (0, 0)
            for key, truths in answers.items()
        ]
    )


def score(
    answers: Mapping[str, Sequence[str]], predictions: Mapping[str, str], version_2: bool = False
) -> dict[str, float]:
    """Both mappings are by question id. An unanswerable question has no answers."""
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
    answers: Mapping[str, Sequence[str]],
    best_spans: Mapping[str, str],
    null_odds: Mapping[str, float],
) -> dict[str, float]:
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
