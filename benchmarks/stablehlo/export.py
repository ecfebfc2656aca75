"""Exports the training step of a command, such as: FOLDER run_pretraining.py --do_train ..."""

import argparse
import dataclasses
import importlib
import json
import lzma
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.stablehlo import folder
from official_bert.process import import_tensorflow_quietly

import_tensorflow_quietly()

import tensorflow as tf  # noqa: E402

from benchmarks.speed.workloads import INPUTS, padded  # noqa: E402
from official_bert.batching import layouts  # noqa: E402
from official_bert.modeling.layers import named_weights  # noqa: E402
from official_bert.tasks.pretraining import masking  # noqa: E402
from official_bert.training import loop  # noqa: E402

_PEER_HEADS = {
    "Classification": "classifier",
    "SpanExtraction": "span",
    "Pretraining": "pretraining",
}
_LEAST_DRAWN_SIZE = 1 << 14


def run_with(train: Callable[..., None], command: Sequence[str]) -> int:
    """Runs a script with `train` in place of its training loop."""
    with mock.patch.object(loop, "train", train):
        return importlib.import_module(Path(command[0]).stem).main(command[1:])


def lower(trainer: loop.Trainer, batch: layouts.Batch) -> tuple[str, list[tf.Variable]]:
    """A program from (batch vector, *variables) to (loss, gradient norm, *variables)."""
    arrays = tf.nest.flatten(batch)

    def step(vector: tf.Tensor) -> tuple[tf.Tensor, ...]:
        parts = []
        for part, array in zip(tf.split(vector, [a.size for a in arrays]), arrays, strict=True):
            convert = tf.bitcast if array.dtype.kind == "f" else tf.cast
            parts.append(tf.reshape(convert(part, array.dtype), array.shape))
        batches = tf.nest.pack_sequence_as(batch, parts)
        results = trainer._steps(batches, tf.constant(1), tf.constant(0))[:2]
        for variable in list(vector.graph.variables):
            variable.assign(variable)  # XLA returns only the variables that are assigned
        return results

    function = tf.function(step, jit_compile=True, autograph=False)
    vector = tf.constant(folder.as_vector(arrays))
    concrete = function.get_concrete_function(vector)
    by_handle = {id(variable.handle): variable for variable in concrete.variables}
    text = function.experimental_get_compiler_ir(vector)(stage="stablehlo")
    # A copy changes no value, and is the one op in the text that StableHLO does not have.
    text = re.sub(r'"?mhlo\.copy"?', "stablehlo.convert", text)
    return text, [by_handle[id(handle)] for handle in concrete.captured_inputs]


def _write_state(
    path: Path, trainer: loop.Trainer, variables: list[tf.Variable], random_weights: bool
) -> list[dict[str, Any]]:
    names = {id(weight.value): name for name, weight in named_weights(trainer.network).items()}
    listed, stored = [], dict[str, Any]()
    for index, variable in enumerate(variables):
        values = np.asarray(variable.numpy())
        facts: dict[str, Any] = {
            "weight": names.get(id(variable)),
            "shape": values.shape,
            "dtype": values.dtype.name,
        }
        facts["is_step"] = variable is trainer.optimizer.iterations.value
        if not values.any() or (random_weights and values.size >= _LEAST_DRAWN_SIZE):
            facts |= {"mean": float(values.mean()), "std": float(values.std())}
            variable.assign(folder.drawn(index, facts))
        elif values.size >= _LEAST_DRAWN_SIZE:  # rounded, so that the folder is half the size
            stored[str(index)] = values.astype(np.float16)
            variable.assign(stored[str(index)].astype(values.dtype))
        else:
            stored[str(index)] = values
        listed.append(facts)
    np.savez_compressed(path / "state.npz", **stored)
    return listed


def _write_corpus(path: Path, trainer: loop.Trainer, stream: Any) -> dict[str, Any]:
    """Returns how the run masks it."""
    with mock.patch.object(masking, "mask_afresh", side_effect=lambda e, *_: e) as unmasked:
        stream.read(0, 1)
        if not unmasked.called:
            sys.exit("--fresh_masks needs unmasked records, such as those of --objective=roberta.")
        corpus = stream.read(0, stream.stream.epoch_size)
    arrays = {name: getattr(corpus, name) for name in ("token_ids", "segment_ids", "offsets")}
    np.savez_compressed(path / "corpus.npz", **arrays, **corpus.targets)
    _, header, how, seed, _ = unmasked.call_args.args
    sample = stream.read(0, 8)
    kinds = folder.loss_weights(sample)
    return {
        "header": dataclasses.asdict(header),
        "masking": dataclasses.asdict(how),
        "seed": seed,
        "loss_weights": [
            next(kind for kind in kinds if np.array_equal(kinds[kind], weights))
            for _, weights in sorted(trainer.network.weights_of(sample).items())
        ],
    }


def _write_peer(path: Path, network: Any, examples: Sequence[Any]) -> None:
    config, head = network.bert.config, _PEER_HEADS.get(type(network).__name__)
    if config.is_plain and head and getattr(network, "next_sentence", True):
        batches = [padded(own) for own in examples]
        workload = {"config": config.to_dict(), "head": head, "inputs": INPUTS, "batches": batches}
        (path / "peer.json").write_text(json.dumps(workload, separators=(",", ":")))


def export(trainer: loop.Trainer, stream: Any, options: argparse.Namespace) -> None:
    path, size = options.folder, trainer.options.batch_size
    path.mkdir(parents=True)
    examples = [stream.read(step * size, size) for step in range(options.batches)]
    batches = [trainer.split(own) for own in examples]
    vectors = [folder.as_vector(tf.nest.flatten(batch)) for batch in batches]
    np.savez_compressed(path / "batches.npz", *vectors)
    for length, batch in dict(zip(map(len, vectors), batches, strict=True)).items():
        text, variables = lower(trainer, batch)
        (path / f"{length}.mlir.xz").write_bytes(lzma.compress(text.encode(), preset=1))
    _write_peer(path, trainer.network, examples)
    facts = {
        "format_version": folder.FORMAT_VERSION,
        "command": options.command,
        "dtype": trainer.hardware.settings.dtype,
        "steps": trainer.options.num_steps,
        "batch_size": size,
        "width": trainer.network.max_seq_length,
        "tokens": float(np.mean([own.lengths.sum() for own in examples])),
        "fresh_masks": _write_corpus(path, trainer, stream) if options.fresh_masks else None,
        "variables": _write_state(path, trainer, variables, options.random_weights),
        "outcomes": [trainer.run([batch])[:2] for batch in batches[: options.check_steps]],
    }
    (path / "step.json").write_text(json.dumps(facts))
    if options.fresh_masks:
        np.testing.assert_array_equal(folder.ExportedStep(path).fresh_batch(0), vectors[0])
    megabytes = sum(file.stat().st_size for file in path.iterdir()) / 2**20
    print(f"Wrote {path}, {megabytes:.1f} MiB. Losses and gradient norms: {facts['outcomes']}")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.stablehlo.export", description=__doc__)
    add = parser.add_argument
    add("--batches", type=int, default=20, help="to export; without fresh masks they repeat")
    add("--check_steps", type=int, default=3, help="that TensorFlow takes here, to compare with")
    add("--random_weights", action="store_true", help="keep only large weights' mean and spread")
    add("--fresh_masks", action="store_true", help="export the corpus, for a long pretraining run")
    add("folder", type=Path, help="a new one")
    add("command", nargs=argparse.REMAINDER, help="a script and its flags, without --output_dir")
    options = parser.parse_args(arguments)
    if options.folder.exists() or not options.command:
        parser.error("Give a folder that does not exist yet, and then a command.")

    def export_and_exit(trainer: loop.Trainer, stream: Any, *_: Any, **__: Any) -> None:
        export(trainer, stream, options)
        sys.exit()

    def own_rows(lengths: np.ndarray, _: int) -> np.ndarray:
        return np.array([(row, 0) for row in range(len(lengths))], np.int32)

    place = own_rows if options.fresh_masks else layouts.place
    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(layouts, "place", place):
        own = ["--xla", "--distribution_strategy=one_device", f"--output_dir={scratch}"]
        return run_with(export_and_exit, [*options.command, *own])


if __name__ == "__main__":
    sys.exit(main())
