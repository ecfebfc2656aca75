"""LoRA (Hu et al., 2021): a frozen encoder, with a trained update of low rank to its matrices.

Adapters exist only in training and in resume states. A model folder gets the merged matrices.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from official_bert.errors import log, require
from official_bert.modeling.heads import Network
from official_bert.modeling.layers import Dense, Part, named_weights

_FROZEN = ("bert/embeddings/", "bert/encoder/")  # the pooler is trained, with the head
# An update is scaled by this over the rank, so that one learning rate suits every rank.
_ALPHA = 32


class Adapter(Part):
    """The update to an [inputs, outputs] matrix is `down @ up`, scaled. It starts at zero."""

    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__(name="lora")
        self.scale = _ALPHA / rank
        uniform = keras.initializers.RandomUniform(-(inputs**-0.5), inputs**-0.5)
        self.down = self.add_weight((inputs, rank), uniform, name="down", autocast=False)
        self.up = self.add_matrix("up", (rank, outputs), 0)

    def parts(self) -> Mapping[str, Any]:
        return {"down": self.down, "up": self.up}

    def call(self, values: tf.Tensor) -> tf.Tensor:
        narrow = tf.matmul(values, tf.cast(self.down, values.dtype)) * self.scale  # [T, rank]
        return tf.matmul(narrow, tf.cast(self.up, values.dtype))

    def added_to(self, kernel: keras.Variable) -> tf.Tensor:
        return tf.matmul(self.down * self.scale, self.up) + kernel


def _dense_layers(layer: Any, prefix: str = "") -> Iterator[tuple[str, Dense]]:
    for name, part in layer.parts().items():
        path = "/".join(filter(None, (prefix, name)))
        if isinstance(part, Dense):
            yield path, part
        elif isinstance(part, keras.Layer):
            yield from _dense_layers(part, path)


def add_adapters(network: Network, rank: int) -> None:
    """Freezes the loaded encoder. Call it before the network's first call.

    The matrix that ends each feed-forward layer gets no adapter. Its input is a block's widest
    activation, which then need not be kept for the gradient.
    """
    size = network.bert.config.hidden_size
    require(network.bert.trainable, "This run trains no part of the encoder. Drop --lora_rank.")
    require(rank <= size, f"--lora_rank cannot exceed the model's hidden size, {size}. Try 8.")
    for name, weight in named_weights(network).items():
        weight.trainable &= not name.startswith(_FROZEN)
    for name, dense in _dense_layers(network):
        if name.startswith("bert/encoder/layer_") and name.split("/", 3)[3] != "output/dense":
            inputs, outputs = dense.kernel.shape
            dense.adapter = Adapter(inputs, outputs, rank)
    sizes = [(w.value.shape.num_elements(), w.trainable) for w in named_weights(network).values()]
    trained, total = sum(n for n, trainable in sizes if trainable), sum(n for n, _ in sizes)
    log.info(f"LoRA of rank {rank} trains {trained:,} of {total:,} parameters.")


def merged_weights(network: Network) -> dict[str, Any]:
    """`named_weights`, with each adapter's update added to its matrix and the adapter left out.

    Word embeddings that were trained as a sum of two tables are added up too.
    """
    result = named_weights(network)
    if (shared := network.bert.embeddings.shared) is not None:
        result["bert/embeddings/word_embeddings"] = shared.table()
    for name, dense in _dense_layers(network):
        if dense.adapter is not None:
            result[f"{name}/kernel"] = dense.adapter.added_to(dense.kernel)
            del result[f"{name}/lora/down"], result[f"{name}/lora/up"]
    return result


def merge(network: Network) -> None:
    """Ends LoRA, if it is on: the network then holds what `merged_weights` gave."""
    if (shared := (embeddings := network.bert.embeddings).shared) is not None:
        embeddings.words.assign(shared.table())
        embeddings.shared = None
    for _, dense in _dense_layers(network):
        if (adapter := dense.adapter) is not None:
            dense.kernel.assign(adapter.added_to(dense.kernel))
            # Functions that are already traced go on reading the adapter.
            adapter.up.assign(tf.zeros(adapter.up.shape))
            dense.adapter, dense.merged_adapter = None, adapter
