"""Runs an exported step with JAX's XLA client. As a script, it is a contender in `compare`."""

import lzma
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import backend

from benchmarks.speed.contenders.protocol import serve
from benchmarks.stablehlo.folder import ExportedStep

jax.config.update("jax_enable_x64", True)  # the step counter is int64

# Of a loss and of a gradient norm, relative. On a GPU, float32 products round to 10 bits.
TOLERANCES = {"fp32": (2e-3, 1e-2), "bf16": (2e-2, 5e-2), "fp16": (2e-2, 5e-2)}


class Runner:
    def __init__(self, exported: ExportedStep) -> None:
        self.exported, self.device = exported, jax.devices()[0]
        with ThreadPoolExecutor() as pool:
            self._programs = dict(pool.map(self._compile, exported.path.glob("*.mlir.xz")))
        self.reset()

    def _compile(self, path: Path) -> tuple[int, Any]:
        text, options = lzma.decompress(path.read_bytes()), backend.get_compile_options(1, 1)
        program = self.device.client.compile_and_load(text.decode(), [self.device], options)
        return int(path.name.split(".")[0]), program

    def reset(self) -> None:
        self.state = [jax.numpy.array(values) for values in self.exported.state()]

    def step(self, batch: np.ndarray) -> tuple[jax.Array, jax.Array]:
        """Starts a step without waiting for it. Gives its loss and gradient norm."""
        inputs = [jax.device_put(batch, self.device), *self.state]
        loss, norm, *self.state = self._programs[len(batch)].execute(inputs)
        return loss, norm

    def check(self) -> tuple[bool, str]:
        """Whether the first steps match TensorFlow's on the CPU, and both sides' figures."""
        facts = self.exported.facts
        if not (theirs := np.array(facts["outcomes"])).size:
            return True, "No step is compared with TensorFlow's."
        ours = np.array([self.step(b) for b in self.exported.first_batches()[: len(theirs)]])
        self.reset()
        errors = np.abs(ours / theirs - 1).max(axis=0)
        agree = bool((errors <= TOLERANCES[facts["dtype"]]).all())
        return agree, (
            f"Losses on {self.device.device_kind} {ours[:, 0].round(4)}, in TensorFlow "
            f"{theirs[:, 0].round(4)}. They {'agree' if agree else 'DISAGREE'}: losses differ by "
            f"{errors[0]:.2%} at most, and gradient norms by {errors[1]:.2%}."
        )


def steps(workload: Any) -> tuple[Any, Callable[[int], Any]]:
    runner = Runner(ExportedStep(Path(workload["folder"])))
    batches = runner.exported.first_batches()

    def run(count: int) -> None:
        for index in range(count):
            runner.step(batches[index % len(batches)])
        jax.block_until_ready(runner.state)

    return runner.check(), run


def _peak_bytes() -> int:
    return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)


if __name__ == "__main__":
    serve({"steps": steps}, _peak_bytes)
