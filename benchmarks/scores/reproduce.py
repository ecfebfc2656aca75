"""Reruns rows of the table of published scores in docs/results.md, with the public scripts.

  python -m benchmarks reproduce DATA_DIR [ROW ...]

docs/guides/data.md lists the datasets of DATA_DIR. An interrupted run continues where it stopped.
Any other flag, such as --dtype=bf16, goes to the script.
"""

import argparse
import json
import random
import re
import resource
import shlex
import subprocess
import sys
import time
from pathlib import Path

import official_bert

CASED, UNCASED = "google-bert/bert-base-cased", "google-bert/bert-base-uncased"
TINY = "google/bert_uncased_L-2_H-128_A-2"
GLUE_TASKS = ("CoLA", "SST-2", "MRPC", "STS-B", "QQP", "MNLI", "QNLI", "RTE", "WNLI")
DISTILBERT = "distilbert/distilbert-base-cased"
_TRAIN = "--do_train --save_checkpoints_steps=200"


def _glue(model: str, task: str, learning_rate: str) -> str:
    return (
        f"run_classifier.py --init_checkpoint={model} --task_name={task} {_TRAIN} --do_eval "
        f"--data_dir={{data}}/glue/{task} --learning_rate={learning_rate}"
    )


_SQUAD_DEV = "--do_predict --predict_file={data}/squad/dev-v1.1.json"
ROWS = {
    "mrpc": _glue(UNCASED, "MRPC", "2e-5"),
    "mrpc-lora": _glue(UNCASED, "MRPC", "2e-4") + " --lora_rank=8",
    "cola": _glue(CASED, "CoLA", "2e-5"),
    "sts-b": _glue(CASED, "STS-B", "2e-5"),
    "rte": _glue(CASED, "RTE", "2e-5"),
    "conll": f"run_tagger.py --init_checkpoint={CASED} {_TRAIN} --do_eval --learning_rate=5e-5 "
    "--train_file={data}/conll2003/eng.train --eval_file={data}/conll2003/eng.testb",
    "squad": "run_squad.py --init_checkpoint=distilbert/distilbert-base-cased-distilled-squad "
    + _SQUAD_DEV,
    "tiny-squad": f"run_squad.py --init_checkpoint={TINY} {_TRAIN} --learning_rate=5e-5 "
    f"--train_file={{data}}/squad/train-v1.1.subset.json {_SQUAD_DEV}",
    "semeval": f"run_relations.py --init_checkpoint={UNCASED} {_TRAIN} --do_eval "
    "--train_file={data}/semeval2010_task8/TRAIN_FILE.TXT "
    "--eval_file={data}/semeval2010_task8/TEST_FILE_FULL.TXT",
    "wic": f"run_relations.py --init_checkpoint={UNCASED} {_TRAIN} --do_eval --learning_rate=3e-5 "
    "--num_train_epochs=2 --train_file={data}/wic/train.data.txt "
    "--eval_file={data}/wic/dev.data.txt",
    "events": f"run_tagger.py --init_checkpoint={CASED} {_TRAIN} --do_eval "
    "--num_train_epochs=2 --train_file={made}/events.train.conll "
    "--eval_file={made}/events.test.conll",
    "coreference": f"run_coreference.py --init_checkpoint={DISTILBERT} {_TRAIN} --do_eval "
    "--train_file={made}/coref.train.conll --eval_file={made}/coref.test.conll",
    "jfleg": f"run_corrector.py --init_checkpoint={DISTILBERT} {_TRAIN} --do_eval "
    "--num_train_epochs=1 --learning_rate=1e-4 --train_file={data}/jfleg/dev.src "
    "--clean_file={made}/prose.txt --eval_file={data}/jfleg/test.src",
    "scitldr": f"run_summarizer.py --abstractive --init_checkpoint={TINY} {_TRAIN} --do_eval "
    "--num_train_epochs=4 --train_batch_size=8 --learning_rate=3e-4 --max_summary_length=48 "
    "--max_seq_length=256 --alternative_summaries --train_file={data}/scitldr/train.jsonl "
    "--eval_file={data}/scitldr/test.jsonl",
    **{f"tiny-{task.lower()}": _glue(TINY, task, "5e-5") for task in GLUE_TASKS},
}


def write_litbank(data: Path, made: Path) -> None:
    """Fold 0 of the coreference documents, and the events with each trigger word as an entity."""
    for split in ("train", "dev", "test"):
        names = (data / f"litbank/coref/splits/0/{split}.ids").read_text().split()
        paths = (data / "litbank/coref/conll" / name.replace(".tsv", ".conll") for name in names)
        (made / f"coref.{split}.conll").write_text("\n".join(path.read_text() for path in paths))
        names = (data / f"litbank/events/splits/{split}.ids").read_text().split()
        texts = ((data / f"litbank/events/tsv/{name}.tsv").read_text() for name in names)
        (made / f"events.{split}.conll").write_text(
            "\n".join(texts).replace("\tEVENT", "\tB-EVENT")
        )


def write_prose(data: Path, made: Path) -> None:
    """Short sentences of Wikipedia. `unseen.txt` has ones of any length from other articles."""

    def sentences(paths: list[Path]) -> list[str]:
        lines = (line for path in paths for line in path.read_text().splitlines())
        split = (one for line in lines for one in re.split(r"(?<=[a-z]{2}[.?!]) (?=[A-Z])", line))
        return [one for one in split if re.fullmatch(r"[A-Z][^<>]{30,250}[.?!]", one)]

    *seen, unseen, _ = sorted((data / "wikipedia/AA").iterdir())  # the last is for tuning
    draw, short = random.Random(0), [one for one in sentences(seen) if len(one) <= 130]
    (made / "prose.txt").write_text("\n".join(draw.sample(short, 18_000)))
    (made / "unseen.txt").write_text("\n".join(draw.sample(sentences([unseen]), 1000)))


def further_scores(row: str, model: Path, data: Path, made: Path) -> dict[str, float]:
    """A model of LitBank on GAP, and a corrector on sentences that need no correction."""
    if row == "coreference":
        scores = official_bert.evaluate(model, data / "gap/gap-test.tsv")
        return {name.replace("eval", "gap"): value for name, value in scores.items()}
    if row == "jfleg":
        answers = official_bert.load(model)((made / "unseen.txt").read_text().splitlines())
        return {"unchanged": sum(not one["edits"] for one in answers) / len(answers)}
    return {}


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(
    row: str, seed: int, data_dir: Path, output_root: Path, more: list[str]
) -> dict[str, object]:
    output_dir = output_root / f"{row}-{seed}"
    (made := output_root / "data").mkdir(parents=True, exist_ok=True)
    if "{made}" in ROWS[row]:
        (write_prose if row == "jfleg" else write_litbank)(data_dir, made)
    script, *flags = (word.format(data=data_dir, made=made) for word in ROWS[row].split())
    flags += [f"--seed={seed}", f"--output_dir={output_dir}", *more]
    print("python", script, shlex.join(flags), flush=True)
    started, used = time.monotonic(), _processor_seconds()
    subprocess.run([sys.executable, Path(__file__).parents[2] / script, *flags], check=True)
    lines = (output_dir / "eval_results.txt").read_text().splitlines()
    return {
        "row": row,
        "seed": seed,
        "minutes": round((time.monotonic() - started) / 60, 1),
        "processor_minutes": round((_processor_seconds() - used) / 60, 1),
        **dict(line.split(" = ") for line in lines),
        **further_scores(row, output_dir, data_dir, made),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Reruns rows of the table of published scores.")
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("rows", nargs="*", help=f"Of {', '.join(ROWS)}. Default: all.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--output_root", type=Path, default=Path("bench_output/reproduce"))
    arguments, more = parser.parse_known_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row is called {', '.join(sorted(unknown))}")
    for row in arguments.rows or ROWS:
        for seed in arguments.seeds:
            result = json.dumps(run(row, seed, arguments.data_dir, arguments.output_root, more))
            print(result, flush=True)
            with open(arguments.output_root / "results.jsonl", "a") as results:
                print(result, file=results)


if __name__ == "__main__":
    main()
