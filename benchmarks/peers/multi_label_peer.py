"""Fine-tunes on GoEmotions with transformers, at the settings of `run_classifier.py`.

Run it in an environment that has torch, transformers and scikit-learn:

  python -m benchmarks multi_label_peer goemotions/train.tsv goemotions/dev.tsv
"""

import csv
import itertools
from collections.abc import Iterator
from typing import Any

import sklearn.metrics
import torch
import transformers

from benchmarks.peers import peer_training

LABELS = 28


def read(path: str) -> tuple[list[str], torch.Tensor]:
    with open(path, encoding="utf-8", newline="") as stream:
        rows = list(csv.reader(stream, delimiter="\t"))
    targets = torch.zeros(len(rows), LABELS)
    for target, row in zip(targets, rows, strict=True):
        target[[int(label) for label in row[1].split(",")]] = 1
    return [row[0] for row in rows], targets


def main() -> None:
    parser = peer_training.argument_parser(__doc__, learning_rate=5e-4)
    parser.add_argument("--base_rate_bias", action="store_true", help="start the head as we do")
    options = parser.parse_args()

    transformers.set_seed(options.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.init_checkpoint)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        options.init_checkpoint, num_labels=LABELS, problem_type="multi_label_classification"
    )

    def batches(texts: list[str], order: torch.Tensor) -> Iterator[tuple[torch.Tensor, Any]]:
        for rows in order.split(options.train_batch_size):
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
    steps = int(options.num_train_epochs * -(-len(texts) // options.train_batch_size))
    epochs = (batches(texts, torch.randperm(len(texts))) for _ in itertools.count())
    labelled = ({**inputs, "labels": targets[rows]} for epoch in epochs for rows, inputs in epoch)
    peer_training.train(model, labelled, steps, options)

    texts, targets = read(options.eval_file)
    with torch.no_grad():
        in_order = batches(texts, torch.arange(len(texts)))
        logits = torch.cat([model(**inputs).logits for _, inputs in in_order])
    for average in ("micro", "macro"):
        print(f"{average} F1:", sklearn.metrics.f1_score(targets, logits > 0, average=average))
    print("average precision:", sklearn.metrics.average_precision_score(targets, logits))


if __name__ == "__main__":
    main()
