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


def serve(kinds: Mapping[str, Callable[[Any], tuple[Any, Callable[[Any], Any]]]]) -> None:
    """Each kind takes the workload, and gives the output to compare and a function for a round."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print, and must not be heard as replies
    with open(sys.argv[2]) as stream:
        workload = json.load(stream)
    output, run = kinds[sys.argv[1]](workload)
    print(json.dumps(output), file=replies)
    for line in sys.stdin:
        started = time.perf_counter()
        run(workload["rounds"][int(line)])
        seconds = time.perf_counter() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(json.dumps([seconds, peak * (1 if sys.platform == "darwin" else 1024)]), file=replies)
