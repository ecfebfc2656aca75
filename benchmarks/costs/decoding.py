"""An abstractive summarizer's beam search beside transformers': the same summaries, and the time.

python -m benchmarks decoding MODEL scitldr/dev.jsonl PEER_PYTHON
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COUNT, ROUNDS, BATCH_SIZES = 64, 3, (8, 32, 64)


def theirs(folder: str) -> None:
    """Sources are sorted by length, and the fastest size of batch counts."""
    import torch
    import transformers

    model = transformers.EncoderDecoderModel.from_pretrained(folder).eval()
    rows = json.loads(Path(folder, "rows.json").read_text())
    order, found = (
        sorted(range(len(rows)), key=lambda index: len(rows[index][0])),
        dict[int, list[int]](),
    )

    def seconds(size: int) -> float:
        started = time.perf_counter()
        for part in (order[first : first + size] for first in range(0, len(order), size)):
            ids, segments, mask = (
                torch.nn.utils.rnn.pad_sequence([torch.tensor(rows[i][c]) for i in part], True)
                for c in range(3)
            )
            with torch.inference_mode():
                encoded = model.encoder(ids, attention_mask=mask, token_type_ids=segments)
                texts = model.generate(encoder_outputs=encoded, attention_mask=mask)
            found.update(zip(part, texts.tolist(), strict=True))
        return time.perf_counter() - started

    best = min(BATCH_SIZES, key=seconds)
    times = [seconds(best) for _ in range(ROUNDS)]
    print(json.dumps([times, [found[index] for index in range(len(rows))]]))


def main(name: str, path: str, python: str) -> None:
    import numpy as np

    import official_bert
    from official_bert.tasks.summarization.task import articles_of

    model = official_bert.load(name)
    lines = Path(path).read_text().splitlines()[:COUNT]
    texts = [" ".join(json.loads(line)["source"]) for line in lines]
    ours, times = model(texts), []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        model(texts)
        times.append(time.perf_counter() - started)
    examples = model._task.encode(articles_of(texts)).examples
    each = map(examples.take, np.arange(len(texts))[:, None])
    rows = [[e.token_ids.tolist(), e.segment_ids.tolist(), [1] * len(e.token_ids)] for e in each]
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, "huggingface")
        Path(folder, "rows.json").write_text(json.dumps(rows))
        printed = subprocess.check_output([python, __file__, folder], text=True)
    their_times, ids = json.loads(printed.splitlines()[-1])
    plain = ([i for i in own if i not in model.tokenizer.special_ids] for own in ids)
    same = sum(a["summary"] == model.tokenizer.decode(b) for a, b in zip(ours, plain, strict=True))
    own, other = map(statistics.median, (times, their_times))
    print(f"{same} of {len(texts)} summaries are the same.")
    print(f"Ours {own:.2f} s, transformers {other:.2f} s, ratio {other / own:.2f}")


if __name__ == "__main__":
    (theirs if len(sys.argv) == 2 else main)(*sys.argv[1:])
