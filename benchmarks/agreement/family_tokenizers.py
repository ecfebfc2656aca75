"""Compares each family's ids with those of transformers, which runs in an environment of its own.

python -m benchmarks family_tokenizers PEER_PYTHON DATA_DIR [EVERY [MODEL ...]]

The texts are every EVERY-th distinct line and JSON string of each file under DATA_DIR. A line's
last two long cells also make a pair.
"""

import collections
import glob
import json
import os
import shutil
import subprocess
import sys
import tempfile
import unicodedata
import zlib
from collections.abc import Iterator
from typing import Any

MODELS = (
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "albert/albert-base-v2",
    "answerdotai/ModernBERT-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "distilbert/distilbert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
)
# They are compared again without their tokenizer.json.
WITH_OLDER_FILES = MODELS[:3]
TEXTS_PER_BATCH = 1000
LONG_CELL = 12

Row = tuple[str, str | None]


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def texts_in(path: str) -> Iterator[str]:
    with open(path, encoding="utf-8") as file:
        if path.endswith(".json"):
            yield from strings_in(json.load(file))
        elif path.endswith(".jsonl"):
            yield from strings_in(list(map(json.loads, file)))
        else:
            yield from (line.removesuffix("\n") for line in file)


def read_rows(data_dir: str, every: int) -> list[Row]:
    rows: dict[Row, None] = {}
    for path in filter(os.path.isfile, sorted(glob.glob(f"{data_dir}/*/**", recursive=True))):
        for text in list(dict.fromkeys(texts_in(path)))[::every]:
            rows[text, None] = None
            if len(cells := [c for c in text.split("\t") if len(c) > LONG_CELL and " " in c]) > 1:
                rows[cells[-2], cells[-1]] = None
    return list(rows)


def checksum(ids: list[int], segments: list[int]) -> int:
    return zlib.crc32(repr((ids, segments)).encode())


def peer(folder: str, rows_file: str) -> None:
    """Prints a checksum for each row."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
    with open(rows_file) as file:
        rows = json.load(file)
    for first in range(0, len(rows), TEXTS_PER_BATCH):
        batch = [a if b is None else (a, b) for a, b in rows[first : first + TEXTS_PER_BATCH]]
        cut = tokenizer(batch, return_token_type_ids=True, verbose=False)
        print(*map(checksum, cut["input_ids"], cut["token_type_ids"]), sep="\n")


def likely_cause(tokenizer: Any, text: str) -> str:
    from official_bert.tokenization import FullTokenizer, words

    if not isinstance(tokenizer, FullTokenizer):
        typed = any(
            token in text for token in tokenizer.convert_ids_to_tokens(tokenizer.special_ids)
        )
        return "a special token in the text" if typed else "unknown"
    if any(unicodedata.category(character) in ("Co", "Cn") for character in text):
        return "a private or unassigned character, which the 2018 tokenizer keeps"
    found = (w for c in words.chunks(text) for w in words.word_texts(c, tokenizer.do_lower_case))
    if any(100 < len(word) <= 200 for word in found):
        return "a word of 101 to 200 characters, which the 2018 tokenizer cuts"
    return "a final sigma" if tokenizer.do_lower_case and "Σ" in text else "unknown"


def compare(title: str, folder: str, rows: list[Row], peer_python: str, rows_file: str) -> None:
    from official_bert.batching.examples import Examples
    from official_bert.tokenization.library import make_tokenizer
    from official_bert.tokenization.tokenizer_files import read_tokenizer

    command = [peer_python, "-m", "benchmarks.family_tokenizers", "--peer", folder, rows_file]
    theirs = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    vocabulary, lower_case = read_tokenizer(folder, None)
    assert vocabulary is not None
    tokenizer = make_tokenizer(vocabulary, bool(lower_case))
    differing = collections.defaultdict(list)
    for (a, b), expected in zip(rows, theirs, strict=True):
        pieces = tokenizer.encode(a), None if b is None else tokenizer.encode(b)
        example = Examples.from_segments(tokenizer, [pieces])
        if checksum(example.token_ids.tolist(), example.segment_ids.tolist()) != int(expected):
            text = a if b is None else f"{a} {b}"
            differing[likely_cause(tokenizer, text)].append(text)
    print(f"{title}: {sum(map(len, differing.values()))} differ", flush=True)
    for cause, texts in differing.items():
        print(f"  {len(texts)} with {cause}, such as {min(texts, key=len)[:200]!a}", flush=True)


def main(peer_python: str, data_dir: str, every: str = "1", *models: str) -> None:
    from official_bert.checkpoints.formats.huggingface import download

    rows = read_rows(data_dir, int(every))
    pairs, size = sum(b is not None for _, b in rows), sum(len(a) + len(b or "") for a, b in rows)
    print(f"{len(rows) - pairs:,} texts and {pairs:,} pairs, of {size:,} characters", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        with open(rows_file := os.path.join(scratch, "rows.json"), "w") as file:
            json.dump(rows, file)
        for name in models or MODELS:
            compare(name, folder := download(name), rows, peer_python, rows_file)
            if name in WITH_OLDER_FILES:
                left_out = shutil.ignore_patterns("tokenizer.json", "*.safetensors", "*.bin")
                bare = shutil.copytree(folder, os.path.join(scratch, name), ignore=left_out)
                compare(f"{name} without tokenizer.json", bare, rows, peer_python, rows_file)


if __name__ == "__main__":
    peer(*sys.argv[2:]) if sys.argv[1] == "--peer" else main(*sys.argv[1:])
