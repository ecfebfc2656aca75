"""A coreference model's time and peak memory on one document: the first words of some text files.

python -m benchmarks long_documents MODEL FILE...
"""

import multiprocessing
import resource
import sys
import time
from pathlib import Path

import official_bert

WORDS = (8_000, 32_000, 128_000)


def measure(folder: str, words: list[str]) -> None:
    model = official_bert.load(folder)
    model(" ".join(words[:1000]))  # traces
    started = time.process_time()
    mentions = sum(map(len, model(" ".join(words))))
    print(
        f"{len(words):,} words, {mentions:,} mentions: {time.process_time() - started:.1f} "
        f"processor seconds, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"
    )


def main(folder: str, *paths: str) -> None:
    words = [word for path in paths for word in Path(path).read_text("utf-8").split()]
    for count in WORDS:  # each in a process of its own, for the peak's sake
        process = multiprocessing.Process(target=measure, args=(folder, words[:count]))
        process.start()
        process.join()


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[2:] else sys.exit(__doc__)
