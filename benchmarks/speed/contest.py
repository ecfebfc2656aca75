"""Runs contenders on one workload, a round each in turn, so that noise hits all alike."""

import contextlib
import dataclasses
import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed import environments

ROOT = Path(__file__).resolve().parents[2]
CONTENDERS = Path(__file__).resolve().parent / "contenders"


class Entry(NamedTuple):
    environment: str
    script: str
    kind: str
    workload: Mapping[str, Any]


@dataclasses.dataclass
class Record:
    output: Any
    seconds: list[float] = dataclasses.field(default_factory=list)  # of each timed round
    peak_bytes: int = 0  # on the GPU, if the contender uses one


def hold(
    entries: Mapping[str, Entry], folder: Path, tolerance: float | None, warm_up: int = 1
) -> dict[str, Record]:
    """Outputs must agree with the first entry's within `tolerance`, if there is one."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes: dict[str, Any] = {}

        def reply(name: str) -> Any:
            if not (line := processes[name].stdout.readline()):
                raise RuntimeError(
                    f"{name} failed:\n{(scratch / f'{name}.log').read_text()[-3000:]}"
                )
            return json.loads(line)

        for name, entry in entries.items():
            (scratch / name).write_text(json.dumps(entry.workload))
            python = environments.python_of(entry.environment, folder)
            process = subprocess.Popen(
                [python, CONTENDERS / entry.script, entry.kind, scratch / name],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(open(scratch / f"{name}.log", "w")),
                env={**os.environ, "PYTHONPATH": str(ROOT)},
                bufsize=1,
                text=True,
            )
            processes[name] = stack.enter_context(process)
        records = {name: Record(reply(name)) for name in entries}
        expected, *others = (r.output for r in records.values() if r.output is not None)
        for output in others:
            if tolerance is not None:
                np.testing.assert_allclose(output, expected, atol=tolerance, rtol=0)
        for index in range(len(next(iter(entries.values())).workload["rounds"])):
            for name in list(entries)[:: -1 if index % 2 else 1]:
                processes[name].stdin.write(f"{index}\n")
                seconds, records[name].peak_bytes = reply(name)
                if index >= warm_up:
                    records[name].seconds.append(seconds)
        return records
