"""keras-hub's classifier, padded to the maximum length as its preprocessor does."""

from collections.abc import Callable
from typing import Any

import huggingface_hub
import keras
import keras_hub
import numpy as np
from protocol import serve, wait_for_tensorflow

NAMES = ("token_ids", "padding_mask", "segment_ids")


def train(workload: Any) -> tuple[Any, Callable[[Any], Any]]:
    patterns = ["*.json", "vocab.txt", "model.safetensors"]
    folder = huggingface_hub.snapshot_download(workload["model"], allow_patterns=patterns)
    backbone = keras_hub.models.BertBackbone.from_preset(folder)
    model = keras_hub.models.BertTextClassifier(backbone, 2, preprocessor=None)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.AdamW(5e-5, global_clipnorm=1.0), loss)

    def padded(batch: Any) -> dict[str, np.ndarray]:
        padding = [(0, 0), (0, workload["max_seq_length"] - len(batch["input_ids"][0]))]
        arrays = (np.pad(np.array(batch[n], np.int32), padding) for n in workload["inputs"])
        return dict(zip(NAMES, arrays, strict=True))

    first = {name: values[:2] for name, values in padded(workload["rounds"][0]).items()}
    output = backbone(first)["sequence_output"][:, 0].numpy().tolist()
    return output, lambda b: model.train_on_batch(padded(b), np.array(b["targets"]["labels"]))


if __name__ == "__main__":
    serve({"train": train}, wait_for_tensorflow)
