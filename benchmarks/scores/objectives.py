"""Pretrains tiny models from scratch with each objective, then fine-tunes them on parts of speech.

  python -m benchmarks objectives --wikipedia='wikipedia/AA/wiki_*' \\
      --ud_ewt=ud_ewt --work_dir=objectives

Name some rows to run only those. Results are kept in --work_dir, so the command goes on after a
stop. Processor minutes are least with TF_NUM_INTRAOP_THREADS and TF_NUM_INTEROP_THREADS at 1.
"""

import argparse
import importlib
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from official_bert.settings import located

VOCAB_SIZE, SEEDS = 8000, (1, 2, 3)
FAST = {"flagfile": "configs/fast_tiny.flags"}
PLAIN: dict[str, Any] = {"objective": "roberta", "bert_config_file": "tiny", "learning_rate": 1e-3}
PLAIN |= {"num_train_steps": 4000, "num_warmup_steps": 250}
SHORT: dict[str, Any] = {"bert_config_file": "no_dropout", "initializer": "structured"}
SHORT |= {"optimizer": "muon"}
SHORT |= {"learning_rate": 3e-3, "lr_schedule": "wsd", "decay_proportion": 0.6, "adam_beta2": 0.99}
SHORT |= {"num_train_steps": 1500, "num_warmup_steps": 100, "softmax_samples": 1024}
ROWS: dict[str, dict[str, Any]] = {
    "fast_tiny": FAST | {"objective": "roberta"},
    "fast_mini": FAST | {"objective": "roberta", "bert_config_file": "mini"},
    "normal": PLAIN,
    "structured": PLAIN | {"initializer": "structured"},
    "random": {"bert_config_file": "no_dropout"},
    **{name: SHORT | {"objective": name} for name in ("bert", "roberta", "albert", "spanbert")},
    "electra": SHORT | {"objective": "electra", "softmax_samples": 0},
    "albert_long": SHORT | {"objective": "albert", "num_train_steps": 6000, "max_eval_steps": 150},
}


def run(script: str, **flags: Any) -> None:
    if importlib.import_module(script).main([f"--{name}={v}" for name, v in flags.items()]):
        sys.exit(f"{script}.py failed.")


def train(script: str, output_dir: Path, **flags: Any) -> dict[str, float]:
    """The scores and the processor minutes, which are read back if the run was made before."""
    kept = output_dir.with_suffix(".json")
    if not kept.exists():
        actions = dict.fromkeys(("do_train", "do_eval", "overwrite_output_dir"), True)
        start = time.process_time()
        run(script, **flags, **actions, output_dir=output_dir)
        scores = {"minutes": (time.process_time() - start) / 60}
        for line in (output_dir / "eval_results.txt").read_text().splitlines():
            name, value = line.split(" = ")
            scores[name] = float(value)
        kept.write_text(json.dumps(scores))
    return json.loads(kept.read_text())


class Experiment:
    def __init__(self, wikipedia: str, ud_ewt: Path, folder: Path) -> None:
        self.ud_ewt, self.folder, self.vocab = ud_ewt, folder, folder / "vocab.txt"
        self.corpus = {"input_file": wikipedia, "num_workers": 1}
        folder.mkdir(parents=True, exist_ok=True)
        tiny = json.loads(Path(located("configs/tiny.json")).read_text())
        tiny["vocab_size"] = VOCAB_SIZE
        no_dropout = tiny | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        mini = json.loads(Path(located("configs/fast_tiny.json")).read_text())
        mini |= {"num_hidden_layers": 4, "num_attention_heads": 4}
        mini |= {"hidden_size": 256, "intermediate_size": 768}
        for name, config in {"tiny": tiny, "no_dropout": no_dropout, "mini": mini}.items():
            (folder / f"{name}.json").write_text(json.dumps(config))
        if not self.vocab.exists():
            run("create_vocab", **self.corpus, output_file=self.vocab, vocab_size=VOCAB_SIZE)

    def _records(self, objective: str) -> dict[str, Any]:
        records, held_out = (self.folder / f"{objective}.{part}" for part in ("train", "held_out"))
        if not records.exists():
            run(
                "create_pretraining_data",
                **self.corpus,
                objective=objective,
                vocab_file=self.vocab,
                max_seq_length=64,
                max_predictions_per_seq=10,
                dupe_factor=2 if objective in ("bert", "albert") else 1,
                output_file=records,
                held_out_file=held_out,
                held_out_fraction=0.02,
            )
        return {"input_file": records, "eval_file": held_out}

    def row(self, name: str) -> str:
        start: dict[str, Any] = ROWS[name] | {"vocab_file": self.vocab}
        scores = {}
        if config := start.get("bert_config_file"):
            start["bert_config_file"] = self.folder / f"{config}.json"
        if "objective" in start:
            flags = {"eval_batch_size": 32, "max_eval_steps": 25}
            flags |= start | self._records(start["objective"])
            scores = train("run_pretraining", self.folder / name, **flags)
            start = {"init_checkpoint": self.folder / name}
        tagging = start | {"num_train_epochs": 5, "learning_rate": 5e-4, "train_batch_size": 32}
        tagging["train_file"] = self.ud_ewt / "en_ewt-ud-dev.conllu"
        tagging["eval_file"] = self.ud_ewt / "en_ewt-ud-test.conllu"
        runs = [train("run_tagger", self.folder / f"{name}-{s}", **tagging, seed=s) for s in SEEDS]
        tagged = [own["eval_accuracy"] for own in runs]
        listed = ", ".join(f"{key} {value:.4g}" for key, value in scores.items())
        by_seed = ", ".join(f"{accuracy:.3f}" for accuracy in tagged)
        return f"| {name} | {listed} | {by_seed} | {statistics.mean(tagged):.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--wikipedia", required=True)
    for name in ("--ud_ewt", "--work_dir"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}")
    given = parser.parse_args()
    if unknown := set(given.rows) - set(ROWS):
        parser.error(f"There is no row {min(unknown)}.")
    experiment = Experiment(given.wikipedia, given.ud_ewt, given.work_dir)
    lines = [experiment.row(name) for name in given.rows or ROWS]
    print("| Row | Held out | Parts of speech by seed | Mean |", "|---" * 4 + "|", *lines, sep="\n")


if __name__ == "__main__":
    main()
