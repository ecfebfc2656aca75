"""OpenVINO on PyTorch's export, compiled both for latency and for throughput."""

import functools
from typing import Any

import openvino
from prediction import Contender, predictor
from protocol import serve


def predict(precision: str, workload: Any) -> Contender:
    core, path = openvino.Core(), f"{workload['peer_files']}/plain.onnx"
    settings = {"INFERENCE_PRECISION_HINT": precision}
    one = core.compile_model(path, "CPU", settings | {"PERFORMANCE_HINT": "LATENCY"})
    streams = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": workload["threads"]}
    queue = openvino.AsyncInferQueue(core.compile_model(path, "CPU", settings | streams))

    def in_turn(batches: list[Any]) -> list[Any]:
        return [one(inputs)[0] for inputs in batches]

    def side_by_side(batches: list[Any]) -> list[Any]:
        results: dict[int, Any] = {}
        queue.set_callback(
            lambda done, at: results.update({at: done.get_output_tensor().data.copy()})
        )
        for index, inputs in enumerate(batches):
            queue.start_async(inputs, index)
        queue.wait_all()
        return [results[index] for index in range(len(batches))]

    return predictor(workload, [in_turn, side_by_side], (8, 32))


if __name__ == "__main__":
    serve({precision: functools.partial(predict, precision) for precision in ("f32", "bf16")})
