"""Compares published models here and in transformers, which runs in an environment of its own.

python -m benchmarks transformers_parity PEER_PYTHON dev-v1.1.json [MODEL ...]
"""

import json
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

LARGE = "google-bert/bert-large-uncased-whole-word-masking-finetuned-squad"
ALBERT, MODERNBERT = "albert/albert-base-v2", "answerdotai/ModernBERT-base"
LONG = f"{MODERNBERT}:4000"  # one text of this many tokens
MODELS = (
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    ALBERT,
    MODERNBERT,
    LONG,
    LARGE,
)
QUESTIONS, TEXTS, MOST_ANSWER_PIECES = 100, 8, 30
MASK_EVERY = 7
_CUTTING = {"truncation": "only_second", "return_tensors": "pt", "padding": True}


def questions(path: str) -> list[tuple[str, str]]:
    """Spread evenly over the file."""
    with open(path) as stream:
        paragraphs = [p for article in json.load(stream)["data"] for p in article["paragraphs"]]
    pairs = [(entry["question"], p["context"]) for p in paragraphs for entry in p["qas"]]
    return pairs[:: len(pairs) // QUESTIONS][:QUESTIONS]


def record_states(path: str, model: str) -> dict[str, Any]:
    import torch
    import transformers

    name, _, length = model.partition(":")
    pairs, tokenizer = questions(path), transformers.AutoTokenizer.from_pretrained(name)
    if length:
        pairs = [(pairs[0][0], " ".join(context for _, context in pairs))]
    texts = map(list, zip(*pairs[:TEXTS], strict=True))
    inputs = tokenizer(*texts, max_length=int(length or 128), **_CUTTING)
    real = inputs["attention_mask"] > 0
    masked = real & (torch.arange(real.shape[1]) % MASK_EVERY == 3)
    inputs["input_ids"][masked] = tokenizer.mask_token_id
    peer = transformers.AutoModelForMaskedLM.from_pretrained(name)
    if name == ALBERT:  # transformers 5 uses the file's other copy of this bias, which is all zeros
        peer.predictions.decoder.bias = peer.predictions.bias
    outputs = peer(**inputs, output_hidden_states=True)
    states = torch.stack(outputs.hidden_states[1:])[:, real]
    results = {"masked": masked[real], "states": states, "logits": outputs.logits[real]}
    if not length:
        exact = peer.double()(**inputs)
        results |= {"exact": exact.logits[real]}
    return {**inputs, **results}


def record_answers(path: str, name: str) -> dict[str, Any]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model, answers = transformers.AutoModelForQuestionAnswering.from_pretrained(name), []
    for question, context in questions(path):
        windows = {"return_overflowing_tokens": True, "return_offsets_mapping": True, "stride": 128}
        encoded = tokenizer(question, context, max_length=384, **windows, **_CUTTING)
        outputs = model(**{name: encoded[name] for name in tokenizer.model_input_names})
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
    return {"answers": answers}


def compare_states(model: str, peer: Any) -> None:
    from official_bert.checkpoints.source import open_model
    from official_bert.tasks.model import stored_task

    task: Any = stored_task(open_model(model.partition(":")[0])).network
    names = ("input_ids", "attention_mask", "token_type_ids")
    real = peer["attention_mask"] > 0
    outputs = task.bert({name: peer[name] for name in names if name in peer})
    states, theirs = np.stack(outputs["encoder_outputs"])[:, real], peer["states"]
    logits = task.head(states[-1], word_embeddings=task.bert.embeddings.words).numpy()
    same = (logits.argmax(-1) == peer["logits"].argmax(-1))[peer["masked"]]
    print(f"{model}, {real.sum()} tokens: {same.sum()} of {len(same)} masks get the same piece.")
    # Some models have hidden values in the tens of thousands.
    relative = np.abs(states - theirs).max(axis=(1, 2)) / np.abs(theirs).max(axis=(1, 2))
    print(f"  hidden states, over the layer's largest value: {relative.max():.1e}")
    compared = [("hidden states", states, theirs), ("logits", logits, peer["logits"])]
    if "exact" in peer:
        compared += [
            ("logits, against transformers in float64", logits, peer["exact"]),
            ("transformers' own float32 and float64", peer["logits"], peer["exact"]),
        ]
    for name, first, second in compared:
        print(f"  {name}: {np.abs(first - second).max():.1e}", flush=True)


def compare_answers(path: str, peer: Any) -> None:
    import official_bert

    answers = official_bert.load(LARGE)(*zip(*questions(path), strict=True))
    pairs = list(zip((each["answer"] for each in answers), peer["answers"].tolist(), strict=True))
    print(f"{LARGE}: {sum(a == b for a, b in pairs)} of {len(pairs)} answers are the same.")
    for ours, theirs in pairs:
        if ours != theirs:
            print(f"  ours {ours!r}, theirs {theirs!r}")


def main(python: str, path: str, *models: str) -> None:
    for model in models or MODELS:
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            subprocess.run([python, __file__, "--record", path, model, file.name], check=True)
            if model == LARGE:
                compare_answers(path, np.load(file.name))
            else:
                compare_states(model, np.load(file.name))


def record(path: str, model: str, output: str) -> None:
    import torch

    torch.set_grad_enabled(False)
    np.savez(output, **(record_answers if model == LARGE else record_states)(path, model))


if __name__ == "__main__":
    record(*sys.argv[2:]) if sys.argv[1] == "--record" else main(*sys.argv[1:])
