"""`run_embedder.py` beside sentence-transformers, on the same batches.

  python -m benchmarks embedder losses DATA_DIR PEER_PYTHON     # ten steps, with no dropout
  python -m benchmarks embedder speed DATA_DIR PEER_PYTHON

DATA_DIR holds snli_triplets/triplets.csv and glue/STS-B.
"""

import argparse
import contextlib
import csv
import dataclasses
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import official_bert
from official_bert.process import import_tensorflow_quietly

_MINI = "sentence-transformers/all-MiniLM-L6-v2"
_DISTILBERT = "distilbert/distilbert-base-uncased"
_BATCH, _WARM_UP = 32, 2


def ours(model: str, rows: list[dict[str, Any]], dropout: bool, **settings: Any) -> dict[str, Any]:
    """An epoch on the rows. Gives each step's texts, rate, loss and seconds."""
    from official_bert.checkpoints.source import open_model
    from official_bert.tasks.embedding.batches import Batches
    from official_bert.training.loop import Trainer

    run, grid, orders = Trainer.run, Batches.grid, {}
    found: dict[str, Any] = {"rates": [], "losses": [], "seconds": []}

    def timed(trainer: Trainer, *arguments: Any, **options: Any) -> Any:
        found["rates"].append(float(trainer.optimizer.learning_rate))
        started = time.perf_counter()
        outcome = run(trainer, *arguments, **options)
        found["seconds"].append(time.perf_counter() - started)
        found["losses"].append(outcome.loss)
        return outcome

    def recorded(batches: Batches, step: int) -> Any:
        orders[step], cells = grid(batches, step)
        return orders[step], cells

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mock.patch.object(Trainer, "run", timed))
        stack.enter_context(mock.patch.object(Batches, "grid", recorded))
        if not dropout:
            none: Any = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
            config = dataclasses.replace(open_model(model).require_config(), **none)
            settings["bert_config_file"] = path = folder / "no_dropout.json"
            path.write_text(config.to_json_string())
        settings |= {"init_checkpoint": model, "output_dir": folder / "out"}
        official_bert.train("embedding", rows, num_train_epochs=1, **settings)
    batches = [[rows[row] for row in orders[step]] for step in range(len(found["rates"]))]
    names = [name for name in rows[0] if name != "score"]
    found["batches"] = [[[row[name] for row in batch] for name in names] for batch in batches]
    found["scores"] = [[row["score"] for row in own] for own in batches if "score" in rows[0]]
    return found | {"model": model, "dropout": dropout}


def peer(python: str, job: dict[str, Any], sizes: list[int]) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile("w") as stream:
        json.dump(job | {"sizes": sizes}, stream)
        stream.flush()
        script = str(Path(__file__).parents[1] / "peers" / "embedder_peer.py")
        printed = subprocess.check_output([python, script, "steps", stream.name], text=True)
    return json.loads(printed.splitlines()[-1])


def distinct_triplets(data: Path, count: int) -> list[dict[str, Any]]:
    """No text comes twice, so that both sides see every negative."""
    rows, seen = [], set[str]()
    with open(data / "snli_triplets" / "triplets.csv", newline="") as stream:
        for row in csv.DictReader(stream):
            if len(texts := {text.lower() for text in row.values()}) == 3 and not texts & seen:
                rows.append(row)
                seen |= texts
    return rows[:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("losses", "speed"))
    parser.add_argument("data", type=Path)
    parser.add_argument("peer_python")
    options = parser.parse_args()
    import_tensorflow_quietly()
    triplets = distinct_triplets(options.data, 10 * _BATCH)
    if options.what == "speed":
        job = ours(_DISTILBERT, triplets, dropout=True)
        times = [own["seconds"][_WARM_UP:] for own in (job, peer(options.peer_python, job, []))]
        ratios = [theirs / own for own, theirs in zip(*times, strict=True)]
        own, theirs, ratio = map(statistics.median, (*times, ratios))
        print(f"A step: ours {own:.2f} s, theirs {theirs:.2f} s, ratio {ratio:.2f}", end=" ")
        print(f"({min(ratios):.2f} to {max(ratios):.2f})")
        return
    with open(options.data / "glue" / "STS-B" / "train.tsv", newline="") as stream:
        table = list(csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE))
    scored = [
        {"sentence1": row["sentence1"], "sentence2": row["sentence2"], "score": float(row["score"])}
        for row in table[: 10 * _BATCH]
    ]
    cases: dict[str, Any] = {
        "triplets": (triplets, []),
        "Matryoshka": (triplets, [384, 128, 32]),
        "scored pairs": (scored, []),
    }
    for name, (rows, sizes) in cases.items():
        job = ours(_MINI, rows, False, matryoshka_dims=",".join(map(str, sizes)) or None)
        theirs = peer(options.peer_python, job, sizes)["losses"]
        gap = np.abs(np.subtract(job["losses"], theirs)).max()
        print(f"{name}: over {len(job['losses'])} steps, the losses differ by at most {gap:.1e}")


if __name__ == "__main__":
    main()
