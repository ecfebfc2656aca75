"""BigBird (Zaheer et al., 2020): a block of tokens sees its neighbours, both ends and a few others.

The blocks of a sequence depend on its own length, and never on the padding of its batch.
"""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from official_bert.batching.layouts import MASKED_SCORE, GridLayout
from official_bert.errors import require
from official_bert.modeling import sparse_attention
from official_bert.modeling.bert import BertModel, Block, SelfAttention
from official_bert.modeling.config import BertConfig, checked_field
from official_bert.modeling.families.bert import BERT, MASKED_LM
from official_bert.modeling.families.family import POOLER, Family, Head, task_heads
from official_bert.modeling.layers import Seed, split_seed
from official_bert.modeling.packed import Sequences
from official_bert.modeling.sparse_attention import Blocks

_FIXED_BLOCKS = 5  # the first, the last, and the query's own between its two neighbours


@dataclasses.dataclass(frozen=True)
class BigBirdConfig(BertConfig):
    family: str = "big_bird"
    attention_type: str = checked_field("block_sparse", choices=("block_sparse", "original_full"))
    block_size: int = 64
    num_random_blocks: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.left_to_right, "A BigBird cannot be made left-to-right.")

    @property
    def span_head(self) -> str:
        return "feed_forward"


class BlockSparseAttention(SelfAttention):
    """Random blocks are for training. Elsewhere the first block stands in for each of them, as in
    transformers, so it counts that many times more."""

    def __init__(self, config: BigBirdConfig, layer: int, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.heads, self.size = config.num_attention_heads, config.block_size
        self.random_blocks = config.num_random_blocks
        self.most_dense = _FIXED_BLOCKS + 2 * self.random_blocks  # so few blocks all see each other
        # A layer always makes the same draws, so that an update does not depend on the packing.
        shape = (-(-config.max_position_embeddings // self.size), self.heads, self.random_blocks)
        self._draws = np.random.RandomState(layer).randint(1 << 30, size=shape).astype(np.int32)

    def _block_counts(self, sequences: Sequences) -> tf.Tensor:
        return (sequences.lengths + self.size - 1) // self.size  # [B, 1]

    def drawn_blocks(self, own: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
        """[1, n, 1, 1] query blocks and [B, 1, 1, 1] last blocks to [B, n, heads, random blocks].

        Those that a query does not see anyway are cut into equal runs, with one draw from each.
        """
        low, high = tf.maximum(own - 1, 1), tf.minimum(own + 1, last - 1)
        near = high - low + 1
        bounds = tf.range(self.random_blocks + 1) * (last - 1 - near) // self.random_blocks
        starts, ends = bounds[..., :-1], bounds[..., 1:]
        draws = tf.gather(self._draws, tf.reshape(own, [1, -1]) % len(self._draws))
        blocks = 1 + starts + draws % tf.maximum(ends - starts, 1)
        return tf.maximum(tf.where(blocks >= low, blocks + near, blocks), 0)

    def _key_blocks(self, sequences: Sequences, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """Each block's key blocks, [B, n, heads or 1, slots], and the bias of each slot."""
        counts, blocks = (
            self._block_counts(sequences),
            (sequences.width + self.size - 1) // self.size,
        )
        used = _FIXED_BLOCKS + training * self.random_blocks
        needed = tf.where(counts > self.most_dense, used, counts)
        slot = tf.range(sequences.most(needed, tf.minimum(blocks, self.most_dense)))
        own, last = (
            tf.reshape(tf.range(blocks), [1, -1, 1, 1]),
            tf.reshape(counts - 1, [-1, 1, 1, 1]),
        )
        # Slots 0 and 1 are the ends, 2 to 4 the neighbourhood, and the next ones random.
        near = own + slot - 3
        chosen = tf.where(slot < 2, slot * last, tf.maximum(near, 0))
        is_seen = (slot < 2) | ((slot < _FIXED_BLOCKS) & (near > 0) & (near < last))
        bias = tf.where(is_seen, 0.0, MASKED_SCORE)
        if training:
            number = tf.clip_by_value(slot - _FIXED_BLOCKS, 0, self.random_blocks - 1)
            is_random = (slot >= _FIXED_BLOCKS) & (slot < used)
            drawn = tf.gather(self.drawn_blocks(own, last), number, axis=3)
            chosen, bias = tf.where(is_random, drawn, chosen), tf.where(is_random, 0.0, bias)
        else:
            bias += tf.where(slot == 0, np.float32(np.log1p(self.random_blocks)), 0.0)
        is_sparse = last >= self.most_dense
        return tf.maximum(tf.where(is_sparse, chosen, slot), 0), tf.where(is_sparse, bias, 0.0)

    def scores(self, hidden: tf.Tensor, layout: GridLayout, seed: Seed = None) -> tf.Tensor:
        sequences = Sequences(layout)
        last = tf.gather(self._block_counts(sequences)[:, 0] - 1, sequences.owners)[
            :, None, :, None
        ]
        keys = sequences.positions[:, None, None] // self.size
        own = tf.linalg.matrix_transpose(keys)
        bias = tf.where((keys == last) | (tf.abs(own - keys) <= 1), 0.0, MASKED_SCORE)
        bias = tf.where(keys == 0, np.float32(np.log1p(self.random_blocks)), bias)
        sees_all = (last < self.most_dense) | (own == 0) | (own == last)
        return super().scores(hidden, layout) + tf.where(sees_all, 0.0, bias)

    def call(self, hidden: tf.Tensor, *, layout: GridLayout, seed: Seed) -> tf.Tensor:
        sequences, seeds, size = Sequences(layout), split_seed(seed, 2), self.size
        projected = self.project(hidden)

        def attend(blocks: Blocks, seed: Seed) -> tf.Tensor:
            rate = self.dropout_rate
            return sparse_attention.attend(sequences, blocks, projected, self.heads, rate, seed)

        key_blocks, bias = self._key_blocks(sequences, training=seed is not None)
        count, blocks, _, slots = tf.unstack(tf.shape(key_blocks))
        key = tf.range(slots * size)
        keys = tf.gather(key_blocks, key // size, axis=3) * size + key % size
        real = sequences.is_real(tf.reshape(keys[:, :, :1], [count, -1]))
        bias = tf.gather(bias, key // size, axis=3)
        bias = tf.where(tf.reshape(real, tf.shape(bias)), bias, MASKED_SCORE)
        queries = tf.reshape(tf.range(blocks * size), [1, blocks, size])
        local = attend(Blocks(queries, keys, bias), seeds[0])

        # The first and last blocks see everything.
        last = tf.maximum(self._block_counts(sequences) - 1, 0)
        both = tf.range(2 * size)
        ends = both // size * last * size + both % size
        overall = attend(sparse_attention.over_all_keys(sequences, ends), seeds[1])
        positions = sequences.positions
        in_last = positions - tf.gather(last[:, 0], sequences.owners) * size
        in_last = tf.where((in_last >= 0) & (in_last < size), size + in_last, -1)
        end_slots = tf.where(positions < size, positions, in_last)
        return sparse_attention.to_tokens(sequences, local, overall, end_slots)


@keras.saving.register_keras_serializable("official_bert")
class BigBirdModel(BertModel):
    """As in transformers, a classifier's pooler ends in `hidden_act`, and any other in tanh."""

    depends_on_task = True

    def _make_blocks(self, config: BigBirdConfig) -> list[Any]:
        if config.attention_type == "original_full":
            return super()._make_blocks(config)
        return [
            Block(config, BlockSparseAttention(config, i, name="attention"), name=f"layer_{i}")
            for i in range(config.distinct_layers)
        ]

    @property
    def pooled_act(self) -> str:
        return self.config.hidden_act if self.task == "classification" else super().pooled_act


_POOLER = {POOLER: "bert.pooler"}
_BEFORE_SPANS = {
    f"cls/squad/{name}": f"qa_classifier.{name.replace('/', '.')}"
    for name in ("intermediate/dense", "output/dense", "output/LayerNorm")
}
_NEXT_SENTENCE = {"cls/seq_relationship/": "cls.seq_relationship"}
_SAME_KEYS = (*BERT.keys, "attention_type", "block_size", "num_random_blocks")
_SPANS = {**_BEFORE_SPANS, "cls/squad/": "qa_classifier.qa_outputs"}

BIGBIRD = Family(
    model_type="big_bird",
    class_name="BigBird",
    prefix="bert.",
    encoder=BERT.encoder,
    heads=(
        *task_heads({POOLER: "classifier.dense"}, "classifier.out_proj", _POOLER, span=_SPANS),
        Head("ForPreTraining", "pretraining", {**_POOLER, **MASKED_LM, **_NEXT_SENTENCE}),
        Head("ForMaskedLM", "pretraining", {**_POOLER, **MASKED_LM}),
        Head("Model", "embedding", _POOLER),
    ),
    keys={name: name for name in _SAME_KEYS},
    defaults={"hidden_act": "gelu_new", "max_position_embeddings": 4096},
    required={"use_bias": True, "rescale_embeddings": False},
    config_class=BigBirdConfig,
    model_class=BigBirdModel,
)
