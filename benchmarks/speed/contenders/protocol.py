"""The contender's side of a contest. It runs in any environment, Python 3.7 included.

A contender is started with a kind of work and a workload file. It answers once with an output to
compare, and then once for each round number that it is sent.
"""

from __future__ import annotations

import json
import os
import resource
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any


def serve(
    kinds: Mapping[str, Callable[[Any], tuple[Any, Callable[[Any], Any]]]],
    wait_for_gpu: Callable[[], int] = lambda: 0,
) -> None:
    """Each kind takes the workload, and gives the output to compare and a function for a round.

    `wait_for_gpu` returns once the GPU is idle, with its peak memory in bytes, or 0 without one.
    """
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print, and must not be heard as replies
    with open(sys.argv[2]) as stream:
        workload = json.load(stream)
    output, run = kinds[sys.argv[1]](workload)
    print(json.dumps(output), file=replies)
    for line in sys.stdin:
        started = time.perf_counter()
        run(workload["rounds"][int(line)])
        peak, seconds = wait_for_gpu(), time.perf_counter() - started
        print(json.dumps([seconds, peak or _peak_bytes()]), file=replies)


def _peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/status") as status:  # Linux's ru_maxrss starts at the parent's
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def wait_for_tensorflow() -> int:
    tf = sys.modules.get("tensorflow")
    if not tf or not tf.config.list_logical_devices("GPU"):
        return 0
    tf.test.experimental.sync_devices()
    return tf.config.experimental.get_memory_info("GPU:0")["peak"]
