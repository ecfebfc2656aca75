"""A decoder with BERT's blocks, each of which also attends to an encoder (Rothe et al., 2020).

Shapes: B sources of S tokens, and for each Q queries. In training those are a target's positions.
In a search they are its beams, at one position.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE
from official_bert.modeling.bert import Block, Embeddings, SelfAttention
from official_bert.modeling.config import BertConfig
from official_bert.modeling.heads import MaskedLMHead
from official_bert.modeling.layers import (
    Part,
    ResidualOutput,
    Seed,
    activation,
    dropout,
    split_seed,
)

POSITIONS = 512
_FROM_ENCODER = (
    *("vocab_size", "hidden_size", "num_attention_heads", "intermediate_size", "gelu_form"),
    *("hidden_dropout_prob", "attention_probs_dropout_prob", "layer_norm_eps"),
)

Memory = tuple[tf.Tensor, tf.Tensor]  # keys and values, each [N, heads, length, size]


class Source(NamedTuple):
    memories: list[Memory]  # for each block
    bias: tf.Tensor  # [B, 1, 1, S]


def decoder_config(encoder: BertConfig, layers: int) -> BertConfig:
    """A plain BERT of the encoder's sizes, whatever the encoder's family."""
    sizes = {name: getattr(encoder, name) for name in _FROM_ENCODER}
    return BertConfig(
        **sizes, num_hidden_layers=layers, type_vocab_size=1, max_position_embeddings=POSITIONS
    )


class DecoderBlock(Block):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, SelfAttention(config, name="attention"), **kwargs)
        self.cross = SelfAttention(config, name="cross")
        self.cross_output = ResidualOutput(config.hidden_size, config, name="cross_output")

    def parts(self) -> Mapping[str, Any]:
        cross = {"crossattention/self": self.cross, "crossattention/output": self.cross_output}
        return {**super().parts(), **cross}

    def _by_head(self, flat: tf.Tensor, rows: Any) -> tf.Tensor:
        """[rows * length, hidden] to [rows, heads, length, size]."""
        heads = self.config.num_attention_heads
        shape = [rows, -1, heads, self.config.hidden_size // heads]
        return tf.transpose(tf.reshape(flat, shape), [0, 2, 1, 3])

    def remember(self, layer: SelfAttention, hidden: tf.Tensor, rows: Any) -> Memory:
        return self._by_head(layer.key(hidden), rows), self._by_head(layer.value(hidden), rows)

    def _attend(self, layer: Any, hidden: Any, memory: Memory, bias: Any, seed: Seed) -> tf.Tensor:
        keys, values = memory
        queries = self._by_head(layer.query(hidden) * layer.scale, tf.shape(keys)[0])
        scores = tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32) + bias
        weights = dropout(tf.cast(tf.nn.softmax(scores), values.dtype), layer.dropout_rate, seed)
        context = tf.transpose(tf.matmul(weights, values), [0, 2, 1, 3])
        return tf.reshape(context, [-1, self.config.hidden_size])

    def decode(
        self, hidden: tf.Tensor, own: tuple[Memory, Any], source: tuple[Memory, Any], seed: Seed
    ) -> tf.Tensor:
        """[B * Q, hidden] to the same. `own` and `source` each come with their bias."""
        seeds = split_seed(seed, 5)
        context = self._attend(self.attention, hidden, *own, seeds[0])
        hidden = self.attention_output(context, hidden, seed=seeds[1])
        context = self._attend(self.cross, hidden, *source, seeds[2])
        hidden = self.cross_output(context, hidden, seed=seeds[3])
        inner = activation(self.config, seed is not None)(self.intermediate(hidden))
        return self.feed_forward_output(inner, hidden, seed=seeds[4])


class Decoder(Part):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.embeddings = Embeddings(config, name="embeddings")
        depth = config.num_hidden_layers
        self.blocks = [DecoderBlock(config, name=f"layer_{index}") for index in range(depth)]
        self.predictions = MaskedLMHead(config, name="predictions")

    def parts(self) -> Mapping[str, Any]:
        blocks = {f"bert/encoder/layer_{index}": block for index, block in enumerate(self.blocks)}
        return {"bert/embeddings": self.embeddings, **blocks, "cls/predictions": self.predictions}

    def read(self, encoded: tf.Tensor, lengths: tf.Tensor) -> Source:
        """The encoder's output, [B, S, hidden], as every block's keys and values."""
        rows, width, _ = tf.unstack(tf.shape(encoded))
        flat = tf.reshape(encoded, [-1, self.config.hidden_size])
        bias = tf.where(tf.range(width) < lengths[:, None], 0.0, MASKED_SCORE)[:, None, None]
        return Source([block.remember(block.cross, flat, rows) for block in self.blocks], bias)

    def _embed(self, ids: tf.Tensor, positions: tf.Tensor, seed: Seed) -> tf.Tensor:
        own = self.embeddings
        summed = tf.gather(tf.convert_to_tensor(own.words), ids) + own.segments[0]
        summed += tf.gather(tf.convert_to_tensor(own.positions), positions)
        flat = own.norm(tf.reshape(summed, [-1, self.config.hidden_size]), seed=seed)
        return tf.cast(dropout(flat, own.dropout_rate, seed), self.compute_dtype)

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        return self.predictions(hidden, word_embeddings=self.embeddings.words)

    def call(self, ids: tf.Tensor, *, source: Source, seed: Seed = None) -> tf.Tensor:
        """Every position of [B, Q] ids at once, [B * Q, hidden]. Each sees only earlier ones."""
        rows, positions = tf.shape(ids)[0], tf.range(tf.shape(ids)[1])
        first_seed, *seeds = split_seed(seed, 1 + len(self.blocks))
        bias = tf.where(positions <= positions[:, None], 0.0, MASKED_SCORE)
        hidden = self._embed(ids, positions, first_seed)
        for block, memory, own_seed in zip(self.blocks, source.memories, seeds, strict=True):
            own = block.remember(block.attention, hidden, rows)
            hidden = block.decode(hidden, (own, bias), (memory, source.bias), own_seed)
        return hidden

    def empty_cache(self, rows: Any) -> list[Memory]:
        heads = self.config.num_attention_heads
        empty = tf.zeros([rows, heads, 0, self.config.hidden_size // heads], self.compute_dtype)
        return [(empty, empty) for _ in self.blocks]

    def step(
        self, ids: tf.Tensor, position: tf.Tensor, cache: list[Memory], source: Source
    ) -> tuple[tf.Tensor, list[Memory]]:
        """[B * Q] ids at one position, to the next one's logits and the longer cache."""
        hidden, longer = self._embed(ids, position, None), []
        for block, memory, earlier in zip(self.blocks, source.memories, cache, strict=True):
            new = block.remember(block.attention, hidden, tf.size(ids))
            longer.append((tf.concat([earlier[0], new[0]], 2), tf.concat([earlier[1], new[1]], 2)))
            hidden = block.decode(hidden, (longer[-1], 0.0), (memory, source.bias), None)
        return self.logits(hidden), longer
