"""What `make check-serving` checks inside TensorFlow 2.12, with the server's own protos.

python oldest_server_checks.py OP,OP,... FOLDER...
"""

import os
import sys

import tensorflow as tf
import tensorflow_text
from session_loader import Session
from tensorflow.python.framework import kernels, op_def_registry
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog


def replay_warmup(folder):
    path = os.path.join(folder, "assets.extra", "tf_serving_warmup_requests")
    if not os.path.exists(path):
        return 0
    session, records = Session(folder), list(tf.data.TFRecordDataset(path).as_numpy_iterator())
    for record in records:
        request = PredictionLog.FromString(record).predict_log.request
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        outputs = session(request.model_spec.signature_name, **inputs)
        assert all(len(output) == 1 for output in outputs.values()), outputs
    return len(records)


def runs_on_cpu(op):
    if op_def_registry.get(op) is None:
        return False
    found = kernels.get_registered_kernels_for_op(op).kernel
    return any(kernel.device_type in ("CPU", "DEFAULT") for kernel in found)


if __name__ == "__main__":
    print(f"TensorFlow {tf.__version__}, tensorflow-text {tensorflow_text.__version__}")
    assert tf.__version__.startswith("2.12.") and tensorflow_text.__version__ == "2.12.1"
    ops = sys.argv[1].split(",")
    assert not (missing := [op for op in ops if not runs_on_cpu(op)]), f"No kernel: {missing}"
    print(f"All {len(ops)} allowed ops have a CPU kernel.")
    print(f"{sum(map(replay_warmup, sys.argv[2:]))} warm-up requests were parsed and replayed.")
