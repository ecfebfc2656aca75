"""How TF Serving joins requests under `pad_variable_length_inputs` (its `batching_util.cc`)."""

import numpy as np


def batched(requests):
    """Each tensor is padded at its ends, with its own first element, to the batch's largest."""

    def joined(tensors):
        shape = np.max([tensor.shape for tensor in tensors], axis=0)[1:]
        padded = [np.full((len(tensor), *shape), tensor.flat[0], object) for tensor in tensors]
        for whole, tensor in zip(padded, tensors, strict=True):
            whole[tuple(map(slice, tensor.shape))] = tensor
        return np.concatenate(padded).tolist()

    return {
        name: joined([np.array(each[name], object) for each in requests]) for name in requests[0]
    }


def ids_request(tokenizer, texts):
    """Nested lists of texts to padded ids, with one more dimension."""
    texts = np.array(texts, object)
    rows = [[tokenizer.cls_id, *tokenizer.encode(text), tokenizer.sep_id] for text in texts.flat]
    ids, mask = np.zeros((2, len(rows), max(map(len, rows))), np.int32)
    for index, row in enumerate(rows):
        ids[index, : len(row)], mask[index, : len(row)] = row, 1
    inputs = {"input_word_ids": ids, "input_mask": mask, "input_type_ids": 0 * ids}
    return {name: values.reshape(*texts.shape, -1) for name, values in inputs.items()}


def assert_batching_changes_nothing(serve, requests):
    """An output may come back wider than it would alone."""
    together, first = serve(**batched(requests)), 0
    for request in requests:
        for name, alone in serve(**request).items():
            found = together[name][first:][tuple(map(slice, alone.shape))]
            if alone.dtype != np.float32:
                assert found.tolist() == alone.tolist()
            else:
                real = request["input_mask"] > 0 if name.endswith("_logits") else ...
                np.testing.assert_allclose(found[real], alone[real], atol=1e-5)
        first += len(alone)
