"""Makes a model folder of the weights that `train` wrote: FOLDER RESULTS OUTPUT_DIR [FLAGS]

It runs the exported command with those weights in place of training, so --do_eval scores them.
"""

import json
import math
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.stablehlo.export import run_with
from benchmarks.stablehlo.folder import ExportedStep


def main(folder: str, results: str, output_dir: str, *flags: str) -> int:
    facts = ExportedStep(Path(folder)).facts
    log = json.loads(Path(results, "log.json").read_text())
    flat = np.concatenate([np.load(Path(results, name)) for name in log["weights"]])

    def assign(trainer: Any, _: Any, save: Callable[[], None], history: Any, *__: Any) -> None:
        state, first = trainer.state(), 0
        for variable in (variable for variable in facts["variables"] if variable["weight"]):
            values = flat[first : (first := first + math.prod(variable["shape"]))]
            state[variable["weight"]].assign(values.astype(np.float32).reshape(variable["shape"]))
        state["global_step"].assign(log["steps"])
        history.losses.update({int(step): loss for step, loss in log["losses"].items()})
        save()

    if Path(output_dir).exists():
        sys.exit(f"{output_dir} exists. Name a new folder.")
    status = run_with(assign, [*facts["command"], *flags, f"--output_dir={output_dir}"])
    shutil.rmtree(Path(output_dir, "resume"), ignore_errors=True)  # it lacks the moments
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
