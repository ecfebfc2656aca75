"""Pretrains a tiny XLNet, XLM and two DeBERTas from scratch, each with the objective of its paper.

  python -m benchmarks family_objectives --wikipedia='wikipedia/AA/wiki_0*' \\
      --xnli=xnli/xnli.dev.tsv --work_dir=objectives [NAME ...]

Each run ends by logging its held-out loss beside the unigram entropy.
"""

import argparse
import csv
import json
from pathlib import Path
from typing import Any

from benchmarks.scores.objectives import run, train

VOCAB_SIZE, LENGTH = 2000, 64
SIZES = {"vocab_size": VOCAB_SIZE, "hidden_size": 64, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "intermediate_size": 256, "max_position_embeddings": LENGTH}
SIZES |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "type_vocab_size": 0}
DEBERTA = {"family": "deberta-v2", "max_relative_positions": LENGTH, "position_buckets": 32}
CONFIGS: dict[str, dict[str, Any]] = {
    "xlnet": {"family": "xlnet"},
    "xlm": {"family": "xlm", "languages": "en,sw"},
    "deberta": DEBERTA,
    # Its generator has half the layers. `structured` needs absolute positions to aim the heads.
    "deberta_v3": DEBERTA | {"num_hidden_layers": 4, "position_biased_input": True},
}
TRAINING = {"initializer": "structured", "optimizer": "muon", "learning_rate": 3e-3}
TRAINING |= {"lr_schedule": "wsd", "num_train_steps": 800, "num_warmup_steps": 50}


def write_translations(xnli: str, path: Path) -> None:
    """XNLI lists the same rows for each language."""
    with open(xnli, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    english, swahili = (
        [
            row[name]
            for row in rows
            if row["language"] == code
            for name in ("sentence1", "sentence2")
        ]
        for code in ("en", "sw")
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [("en", "sw"), *dict(zip(english, swahili, strict=True)).items()]
        )


def measure(name: str, corpus: dict[str, Any], work: Path) -> dict[str, float]:
    vocab = work / f"{'xnli' if name == 'xlm' else 'wikipedia'}.vocab.txt"
    if not vocab.exists():
        run("create_vocab", **corpus, output_file=vocab, vocab_size=VOCAB_SIZE, num_workers=1)
    (config := work / f"{name}.config.json").write_text(json.dumps(SIZES | CONFIGS[name]))
    records, held_out = work / f"{name}.records", work / f"{name}.held_out"
    both = {"vocab_file": vocab, "objective": name}
    files = {"output_file": records, "held_out_file": held_out, "held_out_fraction": 0.05}
    run("create_pretraining_data", **corpus, **both, **files, max_seq_length=LENGTH, num_workers=1)
    inputs = {"input_file": records, "eval_file": held_out, "bert_config_file": config}
    return train("run_pretraining", work / name, **inputs, **both, **TRAINING)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("wikipedia", "xnli", "work_dir"):
        parser.add_argument(f"--{flag}", required=True)
    parser.add_argument("names", nargs="*", default=list(CONFIGS))
    given = parser.parse_args()
    (work := Path(given.work_dir)).mkdir(parents=True, exist_ok=True)
    write_translations(given.xnli, table := work / "translations.csv")
    for name in given.names:
        parallel = {"input_file": table, "text_column": "en,sw"}
        print(
            name,
            measure(name, parallel if name == "xlm" else {"input_file": given.wikipedia}, work),
        )
