"""ONNX Runtime on PyTorch's export: as it is, after the transformer optimizer, and in int8."""

import functools
from typing import Any

import onnxruntime
from prediction import Contender, predictor
from protocol import serve


def predict(form: str, workload: Any) -> Contender:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = workload["threads"]
    on_gpu = form != "int8" and onnxruntime.get_device() == "GPU"
    if on_gpu:
        onnxruntime.preload_dlls()
    provider = "CUDAExecutionProvider" if on_gpu else "CPUExecutionProvider"
    path = f"{workload['peer_files']}/{form}.onnx"
    session = onnxruntime.InferenceSession(path, options, [provider])
    assert session.get_providers()[0] == provider, "ONNX Runtime cannot use the GPU."

    def forward(batches: list[Any]) -> list[Any]:
        return [session.run(None, inputs)[0] for inputs in batches]

    return predictor(workload, [forward], (8, 16, 32))


if __name__ == "__main__":
    serve({form: functools.partial(predict, form) for form in ("plain", "fused", "int8")})
