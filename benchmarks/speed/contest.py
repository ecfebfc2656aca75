"""Runs contenders on one workload, a round each in turn, so that noise hits all alike."""

import contextlib
import dataclasses
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed import environments

ROOT = Path(__file__).resolve().parents[2]
CONTENDERS = Path(__file__).resolve().parent / "contenders"
_PAUSE_SECONDS = 0.25  # a contender's idle threads spin for a while after its turn


class Entry(NamedTuple):
    environment: str
    script: str
    kind: str
    workload: Mapping[str, Any]
    tolerance: float | None = None  # in place of the contest's, for a lower precision


@dataclasses.dataclass
class Record:
    output: Any
    seconds: list[float] = dataclasses.field(default_factory=list)  # of each timed round
    difference: float = 0.0  # the largest, between its output and the first entry's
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
        expected = next(iter(records.values())).output
        for name, record in records.items():
            if tolerance is not None and record.output is not None:
                record.difference = float(np.abs(np.subtract(record.output, expected)).max())
                if not record.difference <= (entries[name].tolerance or tolerance):
                    raise RuntimeError(f"The outputs of {name} differ by {record.difference:.2g}.")
        for index in range(len(next(iter(entries.values())).workload["rounds"])):
            for name in list(entries)[:: -1 if index % 2 else 1]:
                time.sleep(_PAUSE_SECONDS)
                processes[name].stdin.write(f"{index}\n")
                seconds, records[name].peak_bytes = reply(name)
                if index >= warm_up:
                    records[name].seconds.append(seconds)
        return records
