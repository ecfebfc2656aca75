"""Pretraining metrics, under their `eval_results.txt` keys."""

from collections.abc import Mapping

import numpy as np

Arrays = Mapping[str, np.ndarray]

# ELECTRA's: a choice between two has a far smaller loss than one among the whole vocabulary.
REPLACED_TOKEN_WEIGHT = 50.0


def score_pretraining(
    outputs: Arrays, targets: Arrays, count: int, batch_size: int
) -> dict[str, float]:
    """Over `count` records, wrapping round as the 2018 release did if there are fewer."""
    weights = targets["masked_lm_weights"].astype(np.float64)
    order = np.arange(count) % len(weights)
    right = outputs["masked_lm_guess"] == targets["masked_lm_ids"]
    losses, hits, totals = (
        (values * weights).sum(axis=1)[order] for values in (outputs["masked_lm_loss"], right, 1)
    )
    firsts = np.arange(0, count, batch_size)  # the 2018 `loss` is a mean over batches
    batch_losses = np.add.reduceat(losses, firsts) / (np.add.reduceat(totals, firsts) + 1e-5)
    scores = {
        "loss": batch_losses.mean(),
        "masked_lm_accuracy": _ratio(hits.sum(), totals.sum()),
        "masked_lm_loss": _ratio(losses.sum(), totals.sum()),
    }
    if "next_sentence_loss" in outputs:
        right = outputs["next_sentence_guess"] == targets["next_sentence_labels"]
        scores["next_sentence_accuracy"] = right[order].mean()
        scores["next_sentence_loss"] = outputs["next_sentence_loss"][order].mean(dtype=np.float64)
        scores["loss"] += scores["next_sentence_loss"]
    if "span_boundary_loss" in outputs:
        right = outputs["span_boundary_guess"] == targets["masked_lm_ids"]
        for name, values in (("accuracy", right), ("loss", outputs["span_boundary_loss"])):
            scores[f"span_boundary_{name}"] = _ratio((values * weights)[order].sum(), totals.sum())
        scores["loss"] += scores["span_boundary_loss"]
    if "replaced_token_loss" in outputs:
        scores |= _replaced_token_scores({name: values[order] for name, values in outputs.items()})
        scores["loss"] += REPLACED_TOKEN_WEIGHT * scores["replaced_token_loss"]
    return {name: float(value) for name, value in scores.items()}


def _ratio(part: float, whole: float) -> float:
    return part / max(whole, 1e-5)


def _replaced_token_scores(outputs: Arrays) -> dict[str, float]:
    tokens, replaced, flagged, found = (
        outputs[name].sum(dtype=np.float64) for name in ("tokens", "replaced", "flagged", "found")
    )
    losses = outputs["replaced_token_loss"]
    return {
        "replaced_token_loss": np.average(losses, weights=outputs["tokens"]),
        "replaced_token_accuracy": 1 - (replaced + flagged - 2 * found) / tokens,
        "replaced_token_precision": _ratio(found, flagged),
        "replaced_token_recall": _ratio(found, replaced),
        "replaced_token_share": replaced / tokens,
    }
