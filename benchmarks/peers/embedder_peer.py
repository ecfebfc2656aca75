"""sentence-transformers' side of the benchmark `embedder`.

python -m benchmarks embedder_peer steps JOB.json
python -m benchmarks embedder_peer whole MODEL TRIPLETS.csv STS-B/dev.tsv [--bf16]
"""

import csv
import json
import sys
import tempfile
import time
from typing import Any

import sentence_transformers as st
import torch
from sentence_transformers.sentence_transformer import evaluation, losses


def steps(path: str) -> None:
    """Takes the job's batches with our optimizer's arithmetic, and prints losses and seconds."""
    with open(path) as stream:
        job = json.load(stream)
    model = st.SentenceTransformer(job["model"], device="cpu")
    model.train(job["dropout"])
    loss: Any = losses.CoSENTLoss if job["scores"] else losses.MultipleNegativesRankingLoss
    loss = loss(model)
    if job["sizes"]:
        loss = losses.MatryoshkaLoss(model, loss, job["sizes"])
    weights = list(model.parameters())
    groups = [
        {"params": [w for w in weights if (w.ndim > 1) == decays], "weight_decay": 0.01 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, eps=1e-6, fused=True)
    for weight in weights:  # after so many steps, there is no bias correction, as in 2018
        moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[weight] = {"step": torch.tensor(1e6), **moments}
    found: dict[str, list[float]] = {"losses": [], "seconds": []}
    for index, (columns, rate) in enumerate(zip(job["batches"], job["rates"], strict=True)):
        features = [model.preprocess(texts) for texts in columns]
        started = time.perf_counter()
        value = loss(features, torch.tensor(job["scores"][index]) if job["scores"] else None)
        value.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
        found["seconds"].append(time.perf_counter() - started)
        found["losses"].append(value.item())
    print(json.dumps(found))


def whole(name: str, triplets: str, dev: str, *options: str) -> None:
    """An epoch with the library's own trainer and rate, and then Spearman's correlation."""
    import datasets

    with open(triplets, newline="") as stream:
        rows = datasets.Dataset.from_list(list(csv.DictReader(stream)))
    with open(dev, newline="") as stream:
        pairs = list(csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE))
    model = st.SentenceTransformer(name, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        arguments = st.SentenceTransformerTrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=32,
            warmup_steps=0.1,
            batch_sampler="no_duplicates",
            bf16="--bf16" in options,
            use_cpu=True,
            save_strategy="no",
        )
        loss = losses.MultipleNegativesRankingLoss(model)
        st.SentenceTransformerTrainer(model, arguments, rows, loss=loss).train()
    sides = ([pair[key] for pair in pairs] for key in ("sentence1", "sentence2"))
    scores = [float(pair["score"]) for pair in pairs]
    print(evaluation.EmbeddingSimilarityEvaluator(*sides, scores)(model))


if __name__ == "__main__":
    commands: dict[str, Any] = {"steps": steps, "whole": whole}
    commands[sys.argv[1]](*sys.argv[2:])
