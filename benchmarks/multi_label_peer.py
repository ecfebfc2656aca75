"""Fine-tunes on GoEmotions with transformers, at the settings of `run_classifier.py`.

Run it in an environment that has torch, transformers and scikit-learn:

  python benchmarks/multi_label_peer.py goemotions/train.tsv goemotions/dev.tsv
"""

import argparse
import csv
from collections.abc import Iterator
from typing import Any

import sklearn.metrics
import torch
import transformers

LABELS = 28
BATCH_SIZE = 32


def read(path: str) -> tuple[list[str], torch.Tensor]:
    with open(path, encoding="utf-8", newline="") as stream:
        rows = list(csv.reader(stream, delimiter="\t"))
    targets = torch.zeros(len(rows), LABELS)
    for target, row in zip(targets, rows, strict=True):
        target[[int(label) for label in row[1].split(",")]] = 1
    return [row[0] for row in rows], targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_file")
    parser.add_argument("eval_file")
    parser.add_argument("--init_checkpoint", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--learning_rate", type=float, default=5e-4)
    parser.add_argument("--num_train_epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=12345)
    parser.add_argument("--base_rate_bias", action="store_true", help="start the head as we do")
    options = parser.parse_args()

    transformers.set_seed(options.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.init_checkpoint)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        options.init_checkpoint, num_labels=LABELS, problem_type="multi_label_classification"
    )

    def batches(texts: list[str], order: torch.Tensor) -> Iterator[tuple[torch.Tensor, Any]]:
        for rows in order.split(BATCH_SIZE):
            chosen = [texts[row] for row in rows]
            yield (
                rows,
                tokenizer(
                    chosen, padding=True, truncation=True, max_length=128, return_tensors="pt"
                ),
            )

    texts, targets = read(options.train_file)
    if options.base_rate_bias:
        model.classifier.bias.data = torch.logit(targets.mean(dim=0))
    steps = options.num_train_epochs * -(-len(texts) // BATCH_SIZE)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, options.learning_rate, eps=1e-6, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    model.train()
    for _ in range(options.num_train_epochs):
        for rows, inputs in batches(texts, torch.randperm(len(texts))):
            model(**inputs, labels=targets[rows]).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()

    texts, targets = read(options.eval_file)
    model.eval()
    with torch.no_grad():
        in_order = batches(texts, torch.arange(len(texts)))
        logits = torch.cat([model(**inputs).logits for _, inputs in in_order])
    for average in ("micro", "macro"):
        print(f"{average} F1:", sklearn.metrics.f1_score(targets, logits > 0, average=average))
    print("average precision:", sklearn.metrics.average_precision_score(targets, logits))


if __name__ == "__main__":
    main()
