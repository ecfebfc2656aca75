"""How the peers predict: a fast tokenizer, batches of 32 sorted by length, dynamic padding."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special
import transformers

BATCH_SIZE = 32


def predictor(workload: Any, forward: Callable[[Any], Any]) -> tuple[Any, Callable[[Any], Any]]:
    """`forward` gives logits or, if the workload embeds, hidden states."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload["model"])

    def predict(texts: Any) -> Any:
        encoded = tokenizer(*texts, truncation=True, max_length=workload["max_seq_length"])
        order, results = np.argsort([len(ids) for ids in encoded["input_ids"]]), []
        for first in range(0, len(order), BATCH_SIZE):
            chosen = order[first : first + BATCH_SIZE]
            rows = {name: [values[i] for i in chosen] for name, values in encoded.items()}
            inputs = dict(tokenizer.pad(rows, return_tensors="np"))
            output = forward(inputs)
            if workload["embeds"]:
                sums = (output * np.float32(inputs["attention_mask"][..., None])).sum(axis=1)
                results.append(sums / np.linalg.norm(sums, axis=1, keepdims=True))
            else:
                results.append(scipy.special.softmax(output, axis=-1))
        return np.concatenate(results)[np.argsort(order)]

    return predict(workload["sample"]).tolist(), predict
