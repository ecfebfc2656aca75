"""The network of abstractive summaries, and the weights that a new decoder starts from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import UNLABELLED, Examples
from official_bert.batching.layouts import Batch, CompactLayout, LayoutType
from official_bert.checkpoints.weights import Weights
from official_bert.modeling import BertModel
from official_bert.modeling.beam_search import Search, beam_search
from official_bert.modeling.decoder import POSITIONS, Decoder, decoder_config
from official_bert.modeling.heads import Network, Tensors
from official_bert.modeling.layers import Seed, cross_entropy, named_weights, split_seed
from official_bert.tokenization import Tokenizer

_PREFIX = "decoder/"


class EncoderDecoder(Network):
    """With the target `summaries`, [B, L] ids that end in `[SEP]`, the output is `losses`, [B, L].

    Otherwise the targets `beams`, `most_tokens`, `length_penalty` and `blocks_trigrams`, each [B]
    and alike in every row, steer a search. Its output `summaries` is padded with `[SEP]`.
    """

    idle_weights = ("bert/pooler/",)
    graph_fault = "An abstractive summarizer has only the huggingface, hub and tf1 exports."

    def __init__(
        self, bert: BertModel, length: int, tokenizer: Tokenizer, layers: int, **training: float
    ) -> None:
        super().__init__(bert, length)
        self.decoder = Decoder(decoder_config(bert.config, layers), name="decoder")
        self.rate_factors = ((_PREFIX, training["rate_factor"]),)
        self.smoothing = training["smoothing"]
        self.start_id, self.end_id = tokenizer.cls_id, tokenizer.sep_id
        # A model may have more rows than its vocabulary has pieces.
        spare = range(len(tokenizer.vocabulary), bert.config.vocab_size)
        self.never_ids = (*sorted(tokenizer.special_ids - {self.end_id}), *spare)

    def parts(self) -> Mapping[str, Any]:
        return {"bert": self.bert, "decoder": self.decoder}

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        encoder_seed, decoder_seed = split_seed(seed, 2)
        layout = self.bert.lay_out(batch.tokens, layout_type)
        encoded = layout.per_sequence(self.bert.encode(layout, encoder_seed)[-1])
        source = self.decoder.read(encoded, batch.tokens.lengths)
        if "summaries" not in batch.targets:
            chosen = {name: tf.reduce_max(values) for name, values in batch.targets.items()}
            chosen["blocks_trigrams"] = chosen["blocks_trigrams"] > 0
            chosen["beams"] = tf.maximum(chosen["beams"], 1)  # a replica may have only fillers
            search = Search(self.start_id, self.end_id, list(self.never_ids), **chosen)
            return {"summaries": beam_search(self.decoder, source, search, POSITIONS)}
        wanted = whole = batch.targets["summaries"]
        is_compact = isinstance(layout, CompactLayout)
        if is_compact:
            lengths = tf.reduce_sum(tf.cast(whole != UNLABELLED, tf.int32), 1)
            wanted = whole[:, : tf.maximum(tf.reduce_max(lengths), 1)]
        given = tf.pad(tf.maximum(wanted, 0), [[0, 0], [1, 0]], constant_values=self.start_id)
        hidden = self.decoder(given[:, :-1], source=source, seed=decoder_seed)
        labels = tf.reshape(wanted, [-1])
        # The vocabulary is most of a small decoder's work, so padding is left out if it can be.
        real = tf.where(labels != UNLABELLED) if is_compact else tf.range(tf.size(labels))[:, None]
        logits = self.decoder.logits(tf.gather(hidden, real[:, 0]))
        losses = self._smoothed_loss(tf.maximum(tf.gather(labels, real[:, 0]), 0), logits)
        losses = tf.scatter_nd(tf.cast(real, tf.int32), losses, [tf.size(labels)])
        padding = [[0, 0], [0, tf.shape(whole)[1] - tf.shape(wanted)[1]]]
        return {"losses": tf.pad(tf.reshape(losses, tf.shape(wanted)), padding)}

    def _smoothed_loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        if not self.smoothing:
            return cross_entropy(labels, logits)
        each = self.smoothing / logits.shape[1]
        targets = tf.one_hot(labels, logits.shape[1], 1 - self.smoothing + each, each)
        return tf.nn.softmax_cross_entropy_with_logits(tf.stop_gradient(targets), logits)

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        return {"loss": outputs["losses"]}

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        return {"loss": (examples.targets["summaries"] != UNLABELLED).astype(np.float32)}


class DecoderFromEncoder:
    """An encoder's stored weights, and a decoder's made of them wherever names and shapes fit.

    Attention to the source starts by passing on what it looks at. The masked-LM head turns an
    encoder's output back into its token, so the decoder can copy words before it has learnt to.
    """

    def __init__(self, stored: Weights, network: EncoderDecoder) -> None:
        self._stored, self.path, self.fingerprint = stored, stored.path, stored.fingerprint
        self._position_offset = network.bert.config.position_offset
        self._own = named_weights(network.decoder, _PREFIX[:-1])
        self.shapes = dict(stored.shapes)
        for name, weight in self._own.items():
            shape, found = tuple(weight.shape), stored.shapes.get(self._origin(name), ())
            is_table = name.endswith(("position_embeddings", "token_type_embeddings"))
            if found == shape or (is_table and found[1:] == shape[1:]):
                self.shapes[name] = shape

    @staticmethod
    def _origin(name: str) -> str:
        return name.removeprefix(_PREFIX).replace("/crossattention/", "/attention/")

    def read(self, name: str) -> np.ndarray:
        if name not in self._own:
            return self._stored.read(name)
        value = self._own[name].numpy().copy()
        if "/crossattention/output/LayerNorm/" in name:
            return value
        if "/crossattention/" in name and name.split("/")[-2] in ("value", "dense"):
            return np.eye(len(value), dtype=np.float32) if value.ndim == 2 else value
        stored = self._stored.read(self._origin(name))
        if name.endswith("position_embeddings"):
            stored = stored[self._position_offset :]
        value[: len(stored)] = stored[: len(value)]
        return value
