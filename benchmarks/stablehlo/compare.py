"""Times exported steps beside transformers. All compile at once, and then they take turns."""

import argparse
import json
import os
import statistics
import sys
from pathlib import Path

from benchmarks.speed.contest import Entry, hold
from benchmarks.stablehlo.folder import ExportedStep

RUNNER = str(Path(__file__).resolve().with_name("runner.py"))
# The value is `torch.compile`'s mode.
PEERS = {"eager": None, "compiled": "default", "graphs": "reduce-overhead"}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.stablehlo.compare", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["eager", "graphs"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=20, help="in a round")
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share the GPU

    entries, tokens, rounds = {}, {}, {"rounds": [options.steps] * (1 + options.rounds)}
    for path in options.folders:
        facts = ExportedStep(path).facts
        own = {"official_bert": Entry("ours", RUNNER, "steps", {"folder": str(path), **rounds})}
        for peer in options.peers if (path / "peer.json").exists() else ():
            workload = json.loads((path / "peer.json").read_text())
            workload |= {"dtype": facts["dtype"], "compile": PEERS[peer], **rounds}
            own[f"transformers, {peer}"] = Entry("ours", "pytorch.py", "steps", workload)
        for name, entry in own.items():
            entries[f"{path.name} | {name}"], tokens[f"{path.name} | {name}"] = (
                entry,
                facts["tokens"],
            )
    records = hold(entries, Path(), tolerance=None)

    print("| Step | Contender | ms (range) | Tokens a second | Peak GB |\n|---|---|---|---|---|")
    for name, record in records.items():
        times = [1000 * seconds / options.steps for seconds in record.seconds]
        median = statistics.median(times)
        print(
            f"| {name} | {median:.2f} ({min(times):.2f} to {max(times):.2f}) "
            f"| {1000 * tokens[name] / median:,.0f} | {record.peak_bytes / 1e9:.1f} |"
        )
    checks = {name: record.output for name, record in records.items() if record.output}
    for name, (_, comparison) in checks.items():
        print(f"{name}: {comparison}")
    sys.exit(not all(agree for agree, _ in checks.values()))


if __name__ == "__main__":
    main()
