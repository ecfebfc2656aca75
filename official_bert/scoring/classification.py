"""Metrics of classifiers and regressors, under their `eval_results.txt` keys."""

import warnings

import numpy as np
import scipy.special
import scipy.stats
import sklearn.metrics

from official_bert.scoring.batches import batch_sums


def probabilities(logits: np.ndarray) -> np.ndarray:
    return scipy.special.softmax(logits, axis=-1)


def _losses(losses: np.ndarray, batch_size: int) -> dict[str, float]:
    """`loss` is the 2018 mean of batch means, in which a short last batch counts in full."""
    batch_means = batch_sums(losses, batch_size) / batch_sums(np.ones(len(losses)), batch_size)
    return {"eval_loss": float(losses.mean()), "loss": float(batch_means.mean())}


def score_classes(logits: np.ndarray, labels: np.ndarray, batch_size: int) -> dict[str, float]:
    """F1 is that of class 1 if there are two classes, and otherwise the mean over classes."""
    log_probabilities = scipy.special.log_softmax(logits.astype(np.float64), axis=-1)
    guesses = logits.argmax(axis=-1)
    average = "binary" if logits.shape[1] == 2 else "macro"
    with warnings.catch_warnings(action="ignore"):  # with one class only, both are zero
        f1 = sklearn.metrics.f1_score(labels, guesses, average=average)
        mcc = sklearn.metrics.matthews_corrcoef(labels, guesses)
    return {
        "eval_accuracy": float((guesses == labels).mean()),
        "eval_f1": float(f1),
        "eval_mcc": float(mcc),
        **_losses(-log_probabilities[np.arange(len(labels)), labels], batch_size),
    }


def score_regression(logits: np.ndarray, labels: np.ndarray, batch_size: int) -> dict[str, float]:
    """The correlations are zero where either side is constant."""
    scores = logits[:, 0].astype(np.float64)
    varied = np.ptp(scores) > 0 and np.ptp(labels) > 0
    with warnings.catch_warnings(action="ignore"):
        pearson = scipy.stats.pearsonr(scores, labels).statistic if varied else 0
        spearman = scipy.stats.spearmanr(scores, labels).statistic if varied else 0
    return {
        "eval_pearson": float(pearson),
        "eval_spearman": float(spearman),
        **_losses((scores - labels) ** 2, batch_size),
    }
