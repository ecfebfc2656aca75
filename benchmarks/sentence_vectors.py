"""Scores sentence vectors on STS-B, and the search of `examples/` on a set in BEIR's layout.

python -m benchmarks.sentence_vectors --stsb=glue/STS-B/dev.tsv --beir=scifact
"""

import argparse
import collections
import json
import math
import os
from typing import Any

import scipy.stats

import official_bert
from examples.semantic_search import ENCODER, RERANKER, Search, unit_length
from official_bert.io.text_files import read_lines


def tsv_rows(path: str) -> list[list[str]]:
    return [line.split("\t") for line in read_lines(path)][1:]


def score_stsb(path: str) -> None:
    first, second, truth = zip(*(row[7:10] for row in tsv_rows(path)), strict=True)
    model = official_bert.load(ENCODER)
    cosines = (unit_length(model.embed(first)) * unit_length(model.embed(second))).sum(axis=1)
    spearman = scipy.stats.spearmanr(cosines, [float(score) for score in truth]).statistic
    print(f"Spearman on {len(truth):,} pairs: {spearman:.4f}", flush=True)


def ndcg_at_10(ranked: list[str], gains: dict[str, int]) -> float:
    def discounted(values: list[int]) -> float:
        return sum(value / math.log2(rank + 2) for rank, value in enumerate(values[:10]))

    ideal = sorted(gains.values(), reverse=True)
    return discounted([gains.get(key, 0) for key in ranked]) / discounted(ideal)


def score_beir(folder: str, depth: int) -> None:
    corpus, queries = (
        {row["_id"]: row for row in map(json.loads, read_lines(os.path.join(folder, name)))}
        for name in ("corpus.jsonl", "queries.jsonl")
    )
    judged: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for query, document, gain in tsv_rows(os.path.join(folder, "qrels", "test.tsv")):
        judged[query][document] = int(gain)
    keys = list(corpus)
    search = Search([f"{row['title']} {row['text']}" for row in corpus.values()], ENCODER, RERANKER)

    def show(name: str, hits: dict[str, Any]) -> None:
        scores = [ndcg_at_10([keys[n] for n, _ in hits[key]], judged[key]) for key in judged]
        print(
            f"nDCG@10 on {len(scores)} queries, {name}: {sum(scores) / len(scores):.4f}", flush=True
        )

    nearest = {key: search.nearest(queries[key]["text"], depth) for key in judged}
    show("by cosine", nearest)
    reranked = {key: search.rerank(queries[key]["text"], nearest[key]) for key in judged}
    show(f"with the best {depth} reranked", reranked)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stsb")
    parser.add_argument("--beir")
    parser.add_argument("--rerank_depth", type=int, default=10)
    options = parser.parse_args()
    if options.stsb:
        score_stsb(options.stsb)
    if options.beir:
        score_beir(options.beir, options.rerank_depth)
