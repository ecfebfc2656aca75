"""Times official_bert beside its peers. Run nothing else meanwhile."""

import argparse
import dataclasses
import json
import os
import tempfile
from pathlib import Path

from official_bert.process import import_tensorflow_quietly


def main() -> None:
    # The contenders share one GPU, and all multiply in float32: only TensorFlow would choose TF32.
    os.environ |= {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "NVIDIA_TF32_OVERRIDE": "0"}
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import_tensorflow_quietly()
    from benchmarks.speed import environments, results, rows, workloads

    parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
    parser.add_argument(
        "--data_dir", type=Path, default="../shared/data", help="has glue/, squad/, wikipedia/"
    )
    parser.add_argument(
        "--output_dir",
        type=Path,
        default="bench_output",
        help="for results, and the peers' environments and models",
    )
    parser.add_argument("--only", nargs="+", choices=rows.NAMES, default=list(rows.NAMES))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if not (options.data_dir / "glue").is_dir():
        parser.error(f"{options.data_dir} has no glue/. docs/performance.md lists what is needed.")
    folder = options.output_dir.resolve()
    folder.mkdir(parents=True, exist_ok=True)

    # Rows from an earlier run stay until they are measured again.
    stored = folder / "results.json"
    found = json.loads(stored.read_text()) if stored.exists() else {}
    print(results.HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        data = workloads.Workloads(options.data_dir, Path(scratch), options.rounds)
        for name in options.only:
            try:
                items = list(rows.NAMES[name](rows.Benchmarks(data, folder)))
            except environments.Unavailable as error:
                items = [f"Skipped {name}: {error}"]
            for item in items:
                print(item if isinstance(item, str) else results.table_line(item), flush=True)
            found[name] = [i if isinstance(i, str) else dataclasses.asdict(i) for i in items]
            stored.write_text(json.dumps(found))

    saved = [item for name in rows.NAMES for item in found.get(name, [])]
    table = [rows.Row(**item) for item in saved if isinstance(item, dict)]
    remarks = [f"- {item}" for item in saved if isinstance(item, str)]
    lines = [results.HEADER, *map(results.table_line, table), "", *remarks, ""]
    (folder / "results.md").write_text("\n".join(lines))
    results.draw_chart(table, folder / "chart.png")


if __name__ == "__main__":
    main()
