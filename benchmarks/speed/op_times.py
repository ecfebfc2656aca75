"""Where a round's time goes, by kind of op.

python -m benchmarks.speed.op_times mrpc|minilm [DATA_DIR]
"""

import collections
import importlib
import sys
import tempfile
import time
from pathlib import Path

from official_bert.process import import_tensorflow_quietly

ROUNDS = 2


def main(name: str, data_dir: str = "../shared/data") -> None:
    started = time.perf_counter()
    import_tensorflow_quietly()
    import tensorflow as tf
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    from benchmarks.speed import contest, workloads

    tf.config.threading.set_inter_op_parallelism_threads(1)  # so that ops' times do not overlap
    sys.path.append(str(contest.CONTENDERS))
    ours = importlib.import_module("ours")
    print(f"{time.perf_counter() - started:.1f} s: imported")
    with tempfile.TemporaryDirectory() as scratch:
        data = workloads.Workloads(Path(data_dir), Path(scratch), ROUNDS)
        if name == "mrpc":
            _, run = ours.train(workload := data.fine_tuning("MRPC"))
        else:
            workload = data.prediction(workloads.MINILM, embeds=True, bulk_size=1000, calls=0)
            _, run = ours.predict(workload)
        print(f"{time.perf_counter() - started:.1f} s: loaded")
        first, *others = filter(None, workload["rounds"])
        run(first)
        print(f"{time.perf_counter() - started:.1f} s: traced, and ran the first round")
        with tf.profiler.experimental.Profile(scratch):
            for each in others:
                run(each)
        trace = xplane_pb2.XSpace.FromString(next(Path(scratch).rglob("*.xplane.pb")).read_bytes())
    seconds: dict[str, float] = collections.defaultdict(float)
    for plane in trace.planes:
        for event in (event for line in plane.lines for event in line.events):
            _, *kind = plane.event_metadata[event.metadata_id].name.split(":")
            if len(kind) == 1 and "__inference" not in kind[0]:
                seconds[kind[0]] += event.duration_ps / 1e12 / ROUNDS
    total = sum(seconds.values())
    print(f"{total:.2f} s a round in ops")
    for op in sorted(seconds, key=seconds.__getitem__, reverse=True)[:25]:
        print(f"{seconds[op] / total:6.1%} {op}")


if __name__ == "__main__":
    main(*sys.argv[1:])
