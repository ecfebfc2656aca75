"""The measures of the CoNLL-2012 reference scorer (Pradhan et al., 2014), and GAP's F1."""

from collections.abc import Iterable, Sequence

import numpy as np
import scipy.optimize

from official_bert.report.content import Counts
from official_bert.tasks.coreference.conll import Clusters, Document, Span

_IN_CONLL_SCORE = ("muc", "bcub", "ceafe")
_FEMININE = ("she", "her", "hers")

# For each measure: the numerator and the denominator of recall, and then those of precision.
Tallies = dict[str, np.ndarray]


def _pairs(counts: np.ndarray) -> float:
    return float((counts * (counts - 1)).sum()) / 2


def tallies(key: Clusters, response: Clusters) -> Tallies:
    """Of one document. Those of several documents add up."""
    owners = {span: number for number, own in enumerate(response) for span in own}
    cells = [(row, owners[span]) for row, own in enumerate(key) for span in own if span in owners]
    shared = np.zeros((len(key), len(response)))  # mentions that two clusters have in common
    np.add.at(shared, tuple(np.array(cells, int).reshape(-1, 2).T), 1)
    sizes = [np.array([len(own) for own in side], float) for side in (key, response)]
    totals, links = [own.sum() for own in sizes], _pairs(shared)

    def aligned(similarity: np.ndarray) -> float:
        return similarity[scipy.optimize.linear_sum_assignment(similarity, maximize=True)].sum()

    def both(right: float, wanted: float, given: float) -> list[float]:
        return [right, wanted, right, given]

    squares = shared**2
    apart = _pairs(shared.sum()) - _pairs(shared.sum(0)) - _pairs(shared.sum(1)) + links
    found = {
        "mention": both(shared.sum(), *totals),
        "muc": both(shared.sum() - np.count_nonzero(shared), *((own - 1).sum() for own in sizes)),
        "bcub": [
            *((squares.sum(1) / sizes[0]).sum(), totals[0]),
            *((squares.sum(0) / sizes[1]).sum(), totals[1]),
        ],
        "ceafm": both(aligned(shared), *totals),
        "ceafe": both(aligned(2 * shared / np.add.outer(*sizes)), len(key), len(response)),
        "links": both(links, *map(_pairs, sizes)),
        "non_links": both(apart, *(_pairs(own.sum()) - _pairs(own) for own in sizes)),
    }
    return {name: np.array(values, float) for name, values in found.items()}


def measures(documents: Iterable[Tallies]) -> dict[str, np.ndarray]:
    """Each measure's recall, precision and F1."""
    documents, found, wanted = list(documents), {}, {}
    for name in documents[0]:
        right, wanted[name], also_right, given = np.sum([d[name] for d in documents], 0)
        recall, precision = right / max(wanted[name], 1), also_right / max(given, 1)
        f1 = 2 * recall * precision / (recall + precision or 1)
        found[name] = np.array([recall, precision, f1])
    # BLANC is the mean over the two kinds of pair, of which the key may have only one.
    kinds = {name: found.pop(name) for name in ("links", "non_links")}
    present = [values for name, values in kinds.items() if wanted[name]]
    return found | {"blanc": np.mean(present, 0) if present else np.zeros(3)}


def score(documents: Iterable[Tallies]) -> dict[str, float]:
    """`eval_f1` is the CoNLL score."""
    f1 = {name: float(values[2]) for name, values in measures(documents).items()}
    conll = sum(f1[name] for name in _IN_CONLL_SCORE) / len(_IN_CONLL_SCORE)
    return {"eval_f1": conll, **{f"eval_{name}_f1": value for name, value in f1.items()}}


def overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def gap_guesses(document: Document, clusters: Clusters) -> list[bool]:
    """For each name: whether a mention in the pronoun's cluster is that name or a part of it.

    A longer mention counts too if it ends with the name, as one with a title does.
    """
    own = next((own for own in clusters if document.pronoun in own), [])
    return [
        any(overlap(span, name) and name[0] < span[1] <= name[1] for span in own)
        for name, _ in document.names
    ]


def gap_score(documents: Sequence[Document], guesses: Sequence[Sequence[bool]]) -> dict[str, float]:
    counts = {"feminine": np.zeros(3), "masculine": np.zeros(3)}
    for document, own in zip(documents, guesses, strict=True):
        pronoun = document.text[slice(*document.pronoun or ())].lower()
        for (_, truth), guess in zip(document.names, own, strict=True):
            counts["feminine" if pronoun in _FEMININE else "masculine"] += (
                truth and guess,
                guess,
                truth,
            )
    total = Counts(*(counts["feminine"] + counts["masculine"]))
    scores = {"eval_f1": total.f1, "eval_precision": total.precision, "eval_recall": total.recall}
    scores |= {f"eval_{name}_f1": Counts(*own).f1 for name, own in counts.items()}
    return {name: float(value) for name, value in scores.items()}
