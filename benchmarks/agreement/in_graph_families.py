"""Counts the texts on which other families' in-graph tokenizers differ from Python's.

  python -m benchmarks in_graph_families FILE...

Each field of a TSV file is a text, and so is each string of a JSON file. Ids and offsets are
compared, and for every tenth text also those that a tagger gets, with the starts of its words.
"""

import json
import sys
import time
import unicodedata
from pathlib import Path
from typing import Any

import huggingface_hub
import tensorflow as tf

from benchmarks.agreement.family_tokenizers import strings_in
from official_bert.export.sequences import in_graph
from official_bert.tokenization.library import make_tokenizer
from official_bert.tokenization.tokenizer_files import read_tokenizer
from tests.export_support.tokenizer_agreement import disagreements

MODELS = [
    *("FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", "albert/albert-base-v2"),
    *("answerdotai/ModernBERT-base", "sentence-transformers/all-mpnet-base-v2"),
]


def texts_in(path: Path) -> list[str]:
    content = path.read_text("utf-8")
    if path.suffix == ".json":
        return list(strings_in(json.loads(content)))
    return [field for field in content.replace("\n", "\t").split("\t") if not field.isdecimal()]


def characters_in_contexts() -> list[str]:
    """Each assigned character alone, before an accent, and after a letter that normalizes."""
    characters = map(chr, range(sys.maxunicode + 1))
    own = [f"x {c} {c}\u0301ª{c}" for c in characters if unicodedata.category(c) not in "CnCoCs"]
    return ["".join(own[first : first + 10]) for first in range(0, len(own), 10)]


def compare(name: str, sets: dict[str, list[str]]) -> int:
    files = ["config.json", "tokenizer*.json", "special_tokens_map.json"]
    folder = huggingface_hub.snapshot_download(name, allow_patterns=files)
    pipeline: Any = read_tokenizer(folder, None)[0]
    twin, total = in_graph(tokenizer := make_tokenizer(pipeline, pipeline.lower_case)), 0
    for title, texts in sets.items():
        batches = (texts[first : first + 2000] for first in range(0, len(texts), 2000))
        wrong = [t for b in batches for t in disagreements(tokenizer, twin, b, title == "tagger")]
        print(f"{name}, {title}: {len(wrong)} of {len(texts):,} differ", flush=True)
        for text in wrong[:3]:
            print(f"  {text[:300]!a}")
        total += len(wrong)
    sample, start = sets["texts"][:: len(sets["texts"]) // 100 + 1], time.process_time()
    for text in sample:
        twin(tf.constant([text]))
    print(f"{name}: {1000 * (time.process_time() - start) / len(sample):.1f} ms for one text")
    return total


def main(*paths: str) -> int:
    texts = list(dict.fromkeys(text for path in paths for text in texts_in(Path(path))))
    print(f"{len(''.join(texts).encode()) / 1e6:.1f} MB of text")
    sets = {"texts": texts, "tagger": texts[::10], "characters": characters_in_contexts()}
    return int(sum(compare(name, sets) for name in MODELS) > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
