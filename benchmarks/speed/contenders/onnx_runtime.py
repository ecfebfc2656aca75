"""ONNX Runtime, on a graph that PyTorch exports, with all of its graph optimizations."""

import functools
import tempfile
from typing import Any

import onnxruntime
import pytorch
import torch
from onnxruntime import quantization
from prediction import predictor
from protocol import serve

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class FirstOutput(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Any) -> Any:
        return self.model(**dict(zip(INPUTS, inputs, strict=True)))[0]


def predict(workload: Any, int8: bool = False) -> pytorch.Contender:
    padded = torch.tensor([[1, 1, 1], [1, 1, 0]])
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        torch.onnx.export(
            FirstOutput(pytorch.load(workload)).eval().cpu(),
            (padded.clone(), padded.clone(), padded.clone()),
            path,
            input_names=INPUTS,
            dynamic_axes={name: {0: "batch", 1: "length"} for name in INPUTS},
            dynamo=False,
        )
        if int8:
            quantization.quantize_dynamic(path, path := f"{folder}/int8.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = workload["threads"]
        # Its idle threads would otherwise spin on through the next contender's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        provider = "CPU" if int8 else pytorch.DEVICE.upper()  # LiteRT's int8 runs on the CPU too
        session = onnxruntime.InferenceSession(path, options, [f"{provider}ExecutionProvider"])
        assert session.get_providers()[0].startswith(provider), "ONNX Runtime cannot use the GPU."
    return predictor(workload, lambda inputs: session.run(None, inputs)[0])


if __name__ == "__main__":
    serve({"predict": predict, "int8": functools.partial(predict, int8=True)})
