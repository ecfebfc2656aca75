"""Counts the texts on which the in-graph tokenizer's ids or offsets differ from Python's.

  python -m benchmarks in_graph_tokenizer [DATA_DIR]

Every code point is tried in five contexts. DATA_DIR adds every line of every text file below it,
and every string of every JSON file, with bert-base-uncased and bert-base-multilingual-cased.
"""

import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub

from benchmarks.agreement.family_tokenizers import strings_in
from official_bert.tokenization import FullTokenizer
from official_bert.tokenization.in_graph import InGraphTokenizer
from tests.export_support.tokenizer_agreement import disagreements, in_contexts, spelling_vocabulary

MODELS = {"google-bert/bert-base-uncased": True, "google-bert/bert-base-multilingual-cased": False}


def texts_in(folder: str) -> Iterator[str]:
    for path in sorted(path for path in Path(folder).rglob("*") if path.is_file()):
        content = path.read_bytes().decode(errors="replace")
        yield from (
            strings_in(json.loads(content)) if path.suffix == ".json" else content.split("\n")
        )


def compare(title: str, tokenizer: FullTokenizer, texts: Iterator[str]) -> int:
    in_graph, count, size, wrong = InGraphTokenizer(tokenizer), 0, 0, []
    while batch := list(itertools.islice(texts, 2000)):
        wrong += disagreements(tokenizer, in_graph, batch)
        count, size = count + len(batch), size + len("".join(batch).encode())
    print(f"{title}: {len(wrong)} of {count:,} texts ({size / 1e6:.0f} MB) differ", flush=True)
    for text in wrong[:5]:
        print(f"  {text[:200]!a}")
    return len(wrong)


def main(data_dir: str | None = None) -> int:
    characters = [chr(c) for c in range(sys.maxunicode + 1) if not 0xD800 <= c <= 0xDFFF]
    vocabulary, wrong = spelling_vocabulary(characters), 0
    for name, lower_case in MODELS.items():
        texts = map(in_contexts, characters)
        title = f"Code points, do_lower_case={lower_case}"
        wrong += compare(title, FullTokenizer(vocabulary, lower_case), texts)
        if data_dir:
            tokenizer = FullTokenizer(
                huggingface_hub.hf_hub_download(name, "vocab.txt"), lower_case
            )
            wrong += compare(name, tokenizer, texts_in(data_dir))
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
