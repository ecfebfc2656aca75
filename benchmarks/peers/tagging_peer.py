"""Fine-tunes a tagger with transformers, at the settings of `run_tagger.py`, and scores it.

Run it in an environment that has torch, transformers and seqeval:

  python -m benchmarks tagging_peer eng.train eng.testa --learning_rate=3e-4 --num_train_epochs=3
"""

import functools
from pathlib import Path
from typing import Any

import seqeval.metrics
import torch
import transformers

from benchmarks.peers import peer_training

IGNORED = -100


def read(path: str) -> list[Any]:
    """Sentences as (words, tags), with entities in IOB2."""
    sentences = []
    for block in Path(path).read_text(encoding="utf-8").split("\n\n"):
        if path.endswith(".conllu"):
            rows = [line.split("\t") for line in block.splitlines()]
            pairs = [(row[1], row[3]) for row in rows if row[0].isdigit()]
        else:
            rows = [line.split() for line in block.strip().splitlines()]
            rows = [row for row in rows if row[0] != "-DOCSTART-"]
            tags = [row[-1] for row in rows]
            pairs = [
                (row[0], "B" + tag[1:] if tag != "O" and tag[1:] != before[1:] else tag)
                for row, tag, before in zip(rows, tags, ["O", *tags], strict=False)
            ]
        if pairs:
            sentences.append(tuple(map(list, zip(*pairs, strict=True))))
    return sentences


def encode(tokenizer: Any, sentences: list[Any], labels: list[str]) -> dict[str, Any]:
    """Only a word's first piece has a label."""
    words = [words for words, _ in sentences]
    batch = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
    targets = torch.full_like(batch["input_ids"], IGNORED)
    for row, (_, tags) in enumerate(sentences):
        for word, tag in enumerate(tags):
            targets[row, batch.word_to_tokens(row, word).start] = labels.index(tag)
    return {**batch, "labels": targets}


def main() -> None:
    options = peer_training.argument_parser(__doc__).parse_args()
    transformers.set_seed(options.seed)
    training, dev = read(options.train_file), read(options.eval_file)
    labels = sorted({tag for _, tags in training + dev for tag in tags})
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.init_checkpoint)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        options.init_checkpoint, num_labels=len(labels)
    )
    collate = functools.partial(encode, tokenizer, labels=labels)
    peer_training.train_on_examples(model, training, collate, options)

    guesses, truths = [], [tags for _, tags in dev]
    for first in range(0, len(dev), 32):
        batch = encode(tokenizer, dev[first : first + 32], labels)
        with torch.no_grad():
            best = model(**batch).logits.argmax(-1)
        for row, targets in zip(best, batch["labels"], strict=True):
            guesses.append([labels[index] for index in row[targets != IGNORED]])
    print(f"eval_accuracy = {seqeval.metrics.accuracy_score(truths, guesses):.4f}")
    if "O" in labels:
        print(f"eval_f1 = {seqeval.metrics.f1_score(truths, guesses):.4f}")


if __name__ == "__main__":
    main()
