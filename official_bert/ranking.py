"""Exact search among vectors, and trec_eval's measures of a ranking."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

DEPTH = 100  # the measures look no further down a ranking
_SIMILARITIES_PER_CHUNK = 1 << 24


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def similarities(queries: Any, documents: Any) -> Iterator[tuple[int, np.ndarray]]:
    """Each query's number and its dot products with all documents. Either may be sparse."""
    step = max(1, _SIMILARITIES_PER_CHUNK // documents.shape[0])
    for first in range(0, queries.shape[0], step):
        chunk = queries[first : first + step] @ documents.T
        yield from enumerate(chunk if isinstance(chunk, np.ndarray) else chunk.toarray(), first)


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` highest scores, highest first."""
    best = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    return best[np.argsort(-scores[best], kind="stable")]


def measures(queries: Iterable[Iterable[tuple[float, float]]]) -> dict[str, float]:
    """Means over queries. Each has a (rank from 1, relevance) for each of its judged documents.

    These are trec_eval's ndcg_cut.10, recall.10, recall.100 and recip_rank, on the first `DEPTH`.
    """
    each = []
    for judged in queries:
        ranks, gains = np.array([pair for pair in judged if pair[1] > 0], float).reshape(-1, 2).T
        if not len(ranks):
            each.append([0.0] * 4)
            continue
        ideal = np.sort(gains)[::-1][:10]
        best = (ideal / np.log2(np.arange(len(ideal)) + 2)).sum()
        gain = (gains / np.log2(ranks + 1))[ranks <= 10].sum()
        reciprocal = (ranks.min() <= DEPTH) / ranks.min()
        each.append([gain / best, np.mean(ranks <= 10), np.mean(ranks <= DEPTH), reciprocal])
    names = "ndcg_at_10", "recall_at_10", f"recall_at_{DEPTH}", "mrr"
    return dict(zip(names, np.mean(each, axis=0).tolist(), strict=True))
