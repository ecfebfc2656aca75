"""Compares published models here and in transformers, which runs in an environment of its own.

python -m benchmarks.transformers_parity PEER_PYTHON dev-v1.1.json
"""

import json
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

BASE = "google-bert/bert-base-uncased"
LARGE = "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad"
QUESTIONS, TEXTS, MOST_ANSWER_PIECES = 100, 8, 30


def questions(path: str) -> list[tuple[str, str]]:
    """Spread evenly over the file."""
    with open(path) as stream:
        paragraphs = [p for article in json.load(stream)["data"] for p in article["paragraphs"]]
    pairs = [(entry["question"], p["context"]) for p in paragraphs for entry in p["qas"]]
    return pairs[:: len(pairs) // QUESTIONS][:QUESTIONS]


def record_peer(path: str, output: str) -> None:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    pairs, tokenizer = questions(path), transformers.AutoTokenizer.from_pretrained(BASE)
    cutting = {"truncation": "only_second", "return_tensors": "pt", "padding": True}
    inputs = tokenizer(*map(list, zip(*pairs[:TEXTS], strict=True)), max_length=128, **cutting)
    model = transformers.BertForMaskedLM.from_pretrained(BASE)
    base = model(**inputs, output_hidden_states=True)
    exact = model.double()(**inputs).logits
    model, answers = transformers.BertForQuestionAnswering.from_pretrained(LARGE), []
    for question, context in pairs:
        windows = {"return_overflowing_tokens": True, "return_offsets_mapping": True, "stride": 128}
        encoded = tokenizer(question, context, max_length=384, **windows, **cutting)
        outputs = model(**{name: encoded[name] for name in inputs})
        offsets, spans = encoded["offset_mapping"].numpy(), []
        for row, (start, end) in enumerate(
            zip(outputs[0].numpy(), outputs[1].numpy(), strict=True)
        ):
            inside = [i for i, part in enumerate(encoded.sequence_ids(row)) if part == 1]
            spans += [
                (start[i] + end[j], context[offsets[row, i, 0] : offsets[row, j, 1]])
                for i in inside
                for j in range(i, min(i + MOST_ANSWER_PIECES, inside[-1] + 1))
            ]
        answers.append(max(spans)[1])
    results = {"states": torch.stack(base.hidden_states[1:]), "logits": base.logits, "exact": exact}
    np.savez(output, answers=answers, **inputs, **results)


def compare(path: str, peer: Any) -> None:
    import official_bert
    from official_bert.checkpoints.source import open_model
    from official_bert.inference.stored import stored_task

    task: Any = stored_task(open_model(BASE)).task
    inputs = {name: peer[name] for name in ("input_ids", "attention_mask", "token_type_ids")}
    real = peer["attention_mask"] > 0
    states = np.stack(task.bert(inputs)["encoder_outputs"])[:, real]
    logits = task.head(states[-1], word_embeddings=task.bert.embeddings.words).numpy()
    print(f"Largest differences over {real.sum()} tokens of {BASE}:")
    for name, first, second in (
        ("hidden states", states, peer["states"][:, real]),
        ("masked-LM logits", logits, peer["logits"][real]),
        ("logits, against transformers in float64", logits, peer["exact"][real]),
        ("transformers' own float32 and float64", peer["logits"][real], peer["exact"][real]),
    ):
        print(f"  {name}: {np.abs(first - second).max():.1e}")
    answers = official_bert.load(LARGE)(*zip(*questions(path), strict=True))
    pairs = list(zip((each["answer"] for each in answers), peer["answers"].tolist(), strict=True))
    print(f"{LARGE}: {sum(a == b for a, b in pairs)} of {len(pairs)} answers are the same.")
    for ours, theirs in pairs:
        if ours != theirs:
            print(f"  ours {ours!r}, theirs {theirs!r}")


if __name__ == "__main__":
    if sys.argv[1] == "--record":
        record_peer(*sys.argv[2:])
    else:
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            subprocess.run([sys.argv[1], __file__, "--record", sys.argv[2], file.name], check=True)
            compare(sys.argv[2], np.load(file.name))
