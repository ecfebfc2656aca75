"""Longformer (Beltagy et al., 2020): a sliding window, and a few tokens that see everything."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from official_bert.batching.layouts import GridLayout, visible
from official_bert.errors import require
from official_bert.modeling import sparse_attention
from official_bert.modeling.bert import BertModel, Block, SelfAttention
from official_bert.modeling.config import BertConfig
from official_bert.modeling.families.roberta import ROBERTA, roberta_heads
from official_bert.modeling.layers import Dense, Seed, split_seed
from official_bert.modeling.packed import Sequences, cropped, token_feature
from official_bert.modeling.sparse_attention import Blocks, mask_bias

GLOBAL_MASK = "global_attention_mask"


@dataclasses.dataclass(frozen=True)
class LongformerConfig(BertConfig):
    family: str = "longformer"
    # A token sees half of this many to each side. One number, or a list with one for each layer.
    attention_window: Any = 512

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.attention_window
        windows = tuple(given) if isinstance(given, list | tuple) else (given,)
        require(
            all(type(size) is int and size > 0 and size % 2 == 0 for size in windows)
            and (len(set(windows)) == 1 or len(windows) == self.num_hidden_layers),
            f"attention_window is {given!r}, but must be an even number, or one for each layer.",
        )
        one = len(set(windows)) == 1
        object.__setattr__(self, "attention_window", windows[0] if one else list(windows))
        require(not self.left_to_right, "A Longformer cannot be made left-to-right.")

    def reach(self, layer: int) -> int:
        window = self.attention_window
        return (window if isinstance(window, int) else window[layer]) // 2


class _WindowedAttention(SelfAttention):
    """A global token is a key for all others. As a query, it has projections of its own."""

    def __init__(self, config: LongformerConfig, reach: int, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        size, self.heads, self.reach = config.hidden_size, config.num_attention_heads, reach
        self.query_global = Dense(size, size, config, name="query_global")
        self.key_global = Dense(size, size, config, name="key_global")
        self.value_global = Dense(size, size, config, name="value_global")

    def parts(self) -> Mapping[str, Any]:
        names = ("query_global", "key_global", "value_global")
        return {**super().parts(), **{name: getattr(self, name) for name in names}}

    def _project_globally(self, hidden: tf.Tensor) -> tuple[Any, Any, Any]:
        query = self.query_global(hidden) * self.scale
        return query, self.key_global(hidden), self.value_global(hidden)

    def scores(self, hidden: tf.Tensor, layout: GridLayout, seed: Seed = None) -> tf.Tensor:
        def products(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
            product = self.products(layout.split_heads(query), layout.split_heads(key), None)
            return tf.cast(product, tf.float32)

        ids, scores = layout.sequence_ids, products(*self.project(hidden))
        columns = tf.range(tf.shape(ids)[1])
        seen = tf.abs(columns - columns[:, None]) <= self.reach
        if (marks := token_feature(layout, GLOBAL_MASK)) is not None:
            marks = cropped(layout, marks)[:, None, None] > 0
            asks = tf.linalg.matrix_transpose(marks)
            scores = tf.where(asks, products(*self._project_globally(hidden)), scores)
            seen |= marks | asks
        return scores + mask_bias(seen & visible(ids, ids))

    def _windows(self, sequences: Sequences, is_key: tf.Tensor) -> Blocks:
        """Blocks of `reach` queries, each with the keys among `is_key`, [B, S], that any sees."""
        width = sequences.width
        size, span = tf.minimum(self.reach, width), tf.minimum(3 * self.reach, width)
        firsts = tf.range((width + size - 1) // size)[:, None] * size
        queries = firsts + tf.range(size)  # [n, Q]
        keys = tf.clip_by_value(firsts - self.reach, 0, width - span) + tf.range(span)  # [n, K]
        near = tf.abs(tf.expand_dims(queries, 2) - tf.expand_dims(keys, 1)) <= self.reach
        seen = near & tf.expand_dims(tf.gather(is_key, keys, axis=1), 2)
        return Blocks(queries[None], tf.reshape(keys, [1, -1, 1, span]), mask_bias(seen))

    def call(self, hidden: tf.Tensor, *, layout: GridLayout, seed: Seed) -> tf.Tensor:
        sequences, seeds = Sequences(layout), split_seed(seed, 2)
        columns, count = sequences.columns, sequences.count
        real = sequences.is_real(columns)

        def attend(blocks: Blocks, projected: Any, seed: Seed) -> tf.Tensor:
            rate = self.dropout_rate
            return sparse_attention.attend(sequences, blocks, projected, self.heads, rate, seed)

        if (marks := token_feature(layout, GLOBAL_MASK)) is None:
            local = attend(self._windows(sequences, real), self.project(hidden), seeds[0])
            return sparse_attention.to_tokens(sequences, local)

        is_global = real & (sequences.at(marks, columns) > 0)  # [B, S]
        flags = tf.cast(is_global, tf.int32)
        bound = getattr(layout, "most_global_tokens", sequences.width)
        most = sequences.most(tf.reduce_sum(flags, 1), bound)
        # Their positions, [B, G], in order. A sequence that has fewer fills up with others.
        ranks, chosen = tf.math.top_k(
            tf.cast(flags * (sequences.width - columns), tf.float32), most
        )
        queries, keys, bias = self._windows(sequences, real & ~is_global)
        _, blocks, size = tf.unstack(tf.shape(queries))

        def for_each_block(values: tf.Tensor, copies: Any) -> tf.Tensor:
            return tf.tile(tf.reshape(values, [count, 1, 1, most]), [1, blocks, copies, 1])

        keys = tf.concat([tf.tile(keys, [count, 1, 1, 1]), for_each_block(chosen, 1)], -1)
        bias = tf.concat([bias, for_each_block(mask_bias(ranks > 0), size)], -1)
        local = attend(Blocks(queries, keys, bias), self.project(hidden), seeds[0])
        everything = sparse_attention.over_all_keys(sequences, chosen)
        overall = attend(everything, self._project_globally(hidden), seeds[1])
        slots = sequences.to_grid(tf.cumsum(flags, 1) * flags - 1)
        return sparse_attention.to_tokens(sequences, local, overall, slots)


@keras.saving.register_keras_serializable("official_bert")
class LongformerModel(BertModel):
    depends_on_task = True
    token_features = (GLOBAL_MASK,)

    def _make_blocks(self, config: LongformerConfig) -> list[Any]:
        return [
            Block(
                config,
                _WindowedAttention(config, config.reach(i), name="attention"),
                name=f"layer_{i}",
            )
            for i in range(config.distinct_layers)
        ]

    def hidden_states(
        self, layout: Any, seed: Seed = None, only: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        if token_feature(layout, GLOBAL_MASK) is None:
            self._mark_global_tokens(layout)
        return super().hidden_states(layout, seed, only)

    def _mark_global_tokens(self, layout: Any) -> None:
        """Those of the task. Masked LM, tagging and sentence vectors have none."""
        sequences = Sequences(layout)
        columns, ids = sequences.columns, layout.tokens.token_ids
        if self.task == "classification":
            marks, layout.most_global_tokens = sequences.is_real(columns) & (columns == 0), 1
        elif self.task == "question_answering":  # [CLS] and the question
            marks = (columns == 0) | sequences.texts()[0]
        elif self.task == "multiple_choice":  # the choice and its separator
            marks = (columns == sequences.lengths - 1) | sequences.texts()[1]
        elif self.task == "summarization":  # each sentence's [CLS]
            marks = sequences.at(ids, columns) == sequences.at(ids, columns[:, :1])
        else:
            return
        grid = sequences.to_grid(tf.cast(marks, tf.int32))
        layout.features = {**getattr(layout, "features", {}), GLOBAL_MASK: grid}


LONGFORMER = dataclasses.replace(
    ROBERTA,
    model_type="longformer",
    class_name="Longformer",
    prefix="longformer.",
    encoder={
        **ROBERTA.encoder,
        **{
            f"encoder/layer_{{}}/attention/self/{name}": f"encoder.layer.{{}}.attention.self.{name}"
            for name in ("query_global", "key_global", "value_global")
        },
    },
    heads=roberta_heads("longformer."),
    keys={**ROBERTA.keys, "attention_window": "attention_window"},
    required={**ROBERTA.required, "attention_mode": "longformer"},
    classifier_dropout_key=None,
    config_class=LongformerConfig,
    model_class=LongformerModel,
)
