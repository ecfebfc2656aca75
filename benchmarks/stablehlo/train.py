"""Takes all the steps of an exported run, and writes the weights for `restore`."""

import argparse
import collections
import functools
import itertools
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.stablehlo.folder import ExportedStep

_STEPS_PER_TASK = 8
_BYTES_PER_FILE = 15 << 20
_open = functools.cache(ExportedStep)


def _fresh_batches(path: Path, first: int) -> list[np.ndarray]:
    return [_open(path).fresh_batch(step) for step in range(first, first + _STEPS_PER_TASK)]


def _batches(path: Path, workers: int) -> Iterator[np.ndarray]:
    """Endless. Worker processes draw fresh masks a little ahead of the GPU."""
    if not _open(path).facts["fresh_masks"]:
        yield from itertools.cycle(_open(path).first_batches())
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        tasks = (pool.submit(_fresh_batches, path, s) for s in itertools.count(0, _STEPS_PER_TASK))
        pending = collections.deque(itertools.islice(tasks, 4 * workers))
        for task in tasks:
            pending.append(task)
            yield from pending.popleft().result()


def main() -> None:
    import jax  # here, because the workers import this module

    from benchmarks.stablehlo.runner import Runner

    parser = argparse.ArgumentParser("python -m benchmarks.stablehlo.train", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("results", type=Path)
    add("--seconds", type=float, default=np.inf, help="if steps are slow, the schedule is hurried")
    add("--float16", action="store_true", help="write the weights at half the size")
    add("--workers", type=int, default=max(1, (os.cpu_count() or 1) - 2), help="that draw masks")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    facts, runner = _open(options.folder).facts, Runner(_open(options.folder))
    agree, comparison = runner.check()
    print(comparison, flush=True)
    if not agree:
        sys.exit(1)

    counter = next(i for i, variable in enumerate(facts["variables"]) if variable["is_step"])
    last, position, recent, losses = facts["steps"], 0, [], {}
    for step, batch in enumerate(_batches(options.folder, options.workers), 1):
        if step == 1:
            started = time.perf_counter()
        recent.append(runner.step(batch)[0])
        recent[-min(4, len(recent))].block_until_ready()  # so that the clock keeps up with the GPU
        seconds, position = time.perf_counter() - started, position + 1
        if (due := int(last * seconds / options.seconds)) > position + last // 1000:
            runner.state[counter] = jax.device_put(np.int64(position := due))
        if step % max(1, last // 50) == 0 or position >= last:
            losses[step], recent = float(np.mean(jax.device_get(recent))), []
            rate = step * facts["tokens"] / seconds
            print(f"Step {step:,}: loss {losses[step]:.4f}, {rate:,.0f} tokens/s", flush=True)
        if position >= last:
            break

    pairs = zip(facts["variables"], runner.state, strict=True)
    flat = np.concatenate([np.ravel(values) for variable, values in pairs if variable["weight"]])
    flat = flat.astype(np.float16 if options.float16 else np.float32)
    parts = np.array_split(flat, flat.nbytes // _BYTES_PER_FILE + 1)
    for name, part in (files := {f"weights-{i}.npy": p for i, p in enumerate(parts)}).items():
        np.save(options.results / name, part)
    log = {"steps": step, "seconds": seconds, "losses": losses, "weights": list(files)}
    (options.results / "log.json").write_text(json.dumps(log | {"check": comparison}))
    print(f"{step:,} steps in {seconds:.1f} s. Wrote {flat.nbytes / 2**20:.0f} MiB of weights.")


if __name__ == "__main__":
    main()
