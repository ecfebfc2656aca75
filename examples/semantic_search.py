"""Searches documents by meaning, then lets a cross-encoder reorder the best few.

  python examples/semantic_search.py notes.txt "how do I reset my password"

The file has a document on each line. Without a query, queries are read from standard input.
"""

import argparse
import sys
from collections.abc import Sequence

import numpy as np

import official_bert
from official_bert.io import text_files

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

# A document's number and its score.
Hits = list[tuple[int, float]]


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def best_first(numbers: Sequence[int], scores: Sequence[float], count: int) -> Hits:
    order = np.argsort(np.negative(scores), kind="stable")[:count]
    return [(numbers[index], float(scores[index])) for index in order]


class Search:
    def __init__(self, documents: Sequence[str], encoder: str, reranker: str) -> None:
        self._documents = documents
        self._encoder, self._reranker = official_bert.load(encoder), official_bert.load(reranker)
        if self._reranker.task != "regression":
            raise official_bert.BertError(f"{reranker} gives no single score for a pair of texts.")
        self._vectors = unit_length(self._encoder.embed(documents))

    def nearest(self, query: str, count: int) -> Hits:
        """By cosine. Quick, because each document was read once, without the query."""
        cosines = self._vectors @ unit_length(self._encoder.embed(query))
        return best_first(range(len(cosines)), cosines, count)

    def rerank(self, query: str, hits: Hits) -> Hits:
        """Slower and better, because the model reads the query and a document together."""
        numbers = [number for number, _ in hits]
        scores = self._reranker(query, [self._documents[number] for number in numbers])
        return best_first(numbers, scores, len(hits))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("documents")
    parser.add_argument("queries", nargs="*")
    parser.add_argument("--encoder", default=ENCODER)
    parser.add_argument("--reranker", default=RERANKER)
    parser.add_argument("--rerank_depth", type=int, default=20, help="documents to reorder")
    parser.add_argument("--top_k", type=int, default=5, help="documents to show")
    options = parser.parse_args(arguments)
    try:
        documents = [line for line in text_files.read_lines(options.documents) if line.strip()]
        search = Search(documents, options.encoder, options.reranker)
    except official_bert.BertError as error:
        sys.exit(f"Error: {error}")
    for query in options.queries or map(str.strip, sys.stdin):
        hits = search.nearest(query, max(options.rerank_depth, options.top_k))
        print(query)
        for number, score in search.rerank(query, hits)[: options.top_k]:
            print(f"{score:8.2f}  {documents[number][:200]}", flush=True)


if __name__ == "__main__":
    main()
