"""Compares each export of two fine-tuned models with what the fine-tuning scripts wrote.

  python -m benchmarks exports SST2_MODEL SST2_DATA SQUAD_MODEL SQUAD_FILE [PEER_PYTHON]

SST2_MODEL has been run with --do_predict on SST2_DATA, and SQUAD_MODEL on SQUAD_FILE.
PEER_PYTHON is a Python that has transformers.
"""

import concurrent.futures
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import export_model
import official_bert
from official_bert.process import import_tensorflow_quietly
from official_bert.tasks.question_answering.data import read_questions

TRANSFORMERS_LOGITS = """
import json, sys, torch, transformers
model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
    sys.argv[1], output_loading_info=True)
assert not any(report.values()), report
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
with torch.no_grad():
    inputs = tokenizer(json.load(sys.stdin), padding=True, truncation=True, return_tensors="pt")
    print(model(**inputs).logits.tolist())
"""


def export(model: Path, folder: Path, *flags: str) -> Path:
    assert export_model.main([f"--init_checkpoint={model}", f"--export_dir={folder}", *flags]) == 0
    return folder


def serve(model: Path, folder: Path) -> Any:
    from tests.export_support.session_loader import Session

    return Session(export(model, folder, "--format=serving") / "1")


def column(path: Path, index: int) -> list[str]:
    return [line.split("\t")[index] for line in path.read_text().splitlines()[1:]]


def try_load(session: Any, rows: list[dict[str, Any]], long_request: dict[str, Any]) -> None:
    """`rows` are requests of one row each."""
    alone = [session(**row) for row in rows]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(lambda row: session(**row), rows)), alone)
    print(f"  Eight threads gave the results of one on {len(rows)} requests.")
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    session(**long_request)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"  A megabyte took {time.process_time() - started:.1f} s of CPU. The process's peak "
        f"memory went from {before >> 10} to {peak >> 10} MiB."
    )


def check_classifier(model: Path, data: Path, scratch: Path) -> None:
    session, texts = serve(model, scratch / "classifier"), column(data / "test.tsv", 1)
    gap = abs(session(text=texts)["probabilities"] - np.loadtxt(model / "test_results.tsv")).max()
    print(f"Served probabilities of {len(texts)} texts differ by at most {gap:.1e}.")
    megabyte = (" ".join(texts) * 20)[: 1 << 20]
    try_load(session, [{"text": [text]} for text in texts[:200]], {"text": [megabyte]})


def check_answerer(model: Path, file: Path, scratch: Path) -> None:
    session, questions = serve(model, scratch / "answerer"), read_questions(str(file), True)
    expected = json.loads((model / "predictions.json").read_text())
    found = session(question=[q.text for q in questions], context=[q.context for q in questions])
    same = sum(a == expected[q.id] for a, q in zip(found["answer"], questions, strict=True))
    print(f"Served answers are run_squad.py's on {same} of {len(questions)} questions.")
    rows = [{"question": [q.text], "context": [q.context]} for q in questions[:50]]
    megabyte = (" ".join(q.context for q in questions) * 20)[: 1 << 20]
    try_load(session, rows, {**rows[0], "context": [megabyte]})


def litert_logits(folder: Path, tokenizer: Any, texts: list[str]) -> np.ndarray:
    run, logits = Interpreter(str(folder / "model.tflite")).get_signature_runner(), []
    for text in texts:
        ids = np.array([[tokenizer.cls_id, *tokenizer.encode(text), tokenizer.sep_id]], np.int32)
        logits.append(run(input_word_ids=ids, input_mask=ids * 0 + 1, input_type_ids=ids * 0))
    return np.concatenate([each["logits"] for each in logits])


def check_other_formats(model: Path, data: Path, scratch: Path, peer_python: str | None) -> None:
    texts, truth = column(data / "dev.tsv", 0), np.array(column(data / "dev.tsv", 1), int)
    loaded = official_bert.load(model)
    ours = np.array([list(each["probabilities"].values()) for each in loaded(texts)])

    def report(title: str, logits: Any) -> None:
        # With two classes, the ratio of the probabilities gives the difference of the logits.
        gap = abs(np.diff(logits) - np.diff(np.log(ours))).max()
        accuracy = np.mean(np.argmax(logits, 1) == truth)
        print(f"{title}: accuracy {accuracy:.4f}; log odds differ from ours by at most {gap:.1e}.")

    for name, flags in (("float", []), ("int8", ["--int8"])):
        folder = export(model, scratch / name, "--format=litert", *flags)
        size = (folder / "model.tflite").stat().st_size
        report(f"LiteRT {name}, {size:,} bytes", litert_logits(folder, loaded.tokenizer, texts))
    if peer_python:
        folder = export(model, scratch / "transformers", "--format=huggingface")
        command = [peer_python, "-c", TRANSFORMERS_LOGITS, str(folder)]
        printed = subprocess.check_output(command, input=json.dumps(texts), text=True)
        report("transformers", np.array(json.loads(printed)))


def main(
    classifier: str, data: str, answerer: str, questions: str, peer_python: str | None = None
) -> None:
    import_tensorflow_quietly()
    with tempfile.TemporaryDirectory() as scratch:
        check_classifier(Path(classifier), Path(data), Path(scratch))
        check_answerer(Path(answerer), Path(questions), Path(scratch))
        check_other_formats(Path(classifier), Path(data), Path(scratch), peer_python)


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
