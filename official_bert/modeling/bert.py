"""BERT: embeddings, attention, block and encoder. `batching/layouts.py` explains the shapes."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from official_bert.batching.layouts import (
    MASKED_SCORE,
    GridLayout,
    LayoutType,
    TokenBatch,
    default_layout,
)
from official_bert.modeling.config import BertConfig
from official_bert.modeling.layers import (
    Dense,
    LayerNorm,
    Part,
    ResidualOutput,
    Seed,
    activation,
    dropout,
    split_seed,
)
from official_bert.modeling.packed import POSITIONS, token_feature
from official_bert.modeling.recomputation import recomputed

# Each input as TF Hub, the 2018 release and transformers name it.
_INPUT_NAMES = (
    ("input_word_ids", "input_ids"),
    ("input_mask", "attention_mask"),
    ("input_type_ids", "segment_ids", "token_type_ids"),
)


class Embeddings(Part):
    """`size` is that of the result, where it is not the words' own."""

    def __init__(self, config: BertConfig, size: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dropout_rate, self.position_offset = config.hidden_dropout_prob, config.position_offset

        def table(name: str, rows: int, width: int) -> Any:
            return self.add_matrix(name, (rows, width), config.initializer_range) if rows else None

        size = size or config.word_size
        self.words = table("words", config.vocab_size, config.word_size)
        self.segments = table("segments", config.type_vocab_size, size)
        self.positions = table("positions", config.position_rows, size)
        self.norm = self._make_norm(config, size)
        self.shared: Any = None  # stands in for `words` in DeBERTa v3's pretraining

    def _make_norm(self, config: BertConfig, size: int) -> Any:
        return LayerNorm(config, size, name="layer_norm")

    def _of_words(self, words: tf.Tensor, layout: GridLayout) -> tf.Tensor:
        """The words' vectors to what segments and positions are added to."""
        return words

    def parts(self) -> Mapping[str, Any]:
        return {
            "word_embeddings": self.words,
            "token_type_embeddings": self.segments,
            "position_embeddings": self.positions,
            "LayerNorm": self.norm,
        }

    def call(self, tokens: TokenBatch, *, layout: GridLayout, seed: Seed) -> Any:
        def look_up(table: keras.Variable, ids: tf.Tensor) -> tf.Tensor:
            # Gathering from the variable itself would make every later read of it a copy.
            return tf.gather(tf.convert_to_tensor(table), layout.flatten(ids))

        if self.shared is None:
            summed = self._of_words(look_up(self.words, tokens.token_ids), layout)
        else:
            summed = self._of_words(self.shared.rows(layout.flatten(tokens.token_ids)), layout)
        if self.segments is not None:
            summed += look_up(self.segments, tokens.segment_ids)
        if self.positions is not None:
            given = token_feature(layout, POSITIONS)
            positions = tokens.position_ids if given is None else given
            summed += look_up(self.positions, positions + self.position_offset)
        return dropout(self.norm(summed, seed=seed), self.dropout_rate, seed)


class SelfAttention(Part):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale = (config.hidden_size // config.num_attention_heads) ** -0.5
        self.dropout_rate = config.attention_probs_dropout_prob
        self.left_to_right = config.left_to_right
        self._make_projections(config)

    def _make_projections(self, config: Any) -> None:
        size = config.hidden_size
        self.query = Dense(size, size, config, name="query")
        self.key = Dense(size, size, config, name="key")
        self.value = Dense(size, size, config, name="value")

    def parts(self) -> Mapping[str, Any]:
        return {"query": self.query, "key": self.key, "value": self.value}

    def project(self, hidden: tf.Tensor, queries: tf.Tensor | None = None) -> tuple[Any, ...]:
        """The scaled query, the key and the value, each [T, hidden]. `queries` may ask instead."""
        query = self.query(hidden if queries is None else queries) * self.scale
        return query, self.key(hidden), self.value(hidden)

    def products(self, query: tf.Tensor, key: tf.Tensor, seed: Seed) -> tf.Tensor:
        """Each [R, heads, S, size], to [R, heads, S, S]."""
        return tf.matmul(query, key, transpose_b=True)

    def logits(self, query: Any, key: Any, layout: GridLayout, seed: Seed) -> tf.Tensor:
        """Two results of `project` to each query's float32 logits, [R, heads, S, S]."""
        query, key = layout.split_heads(query), layout.split_heads(key)  # [R, heads, S, size]
        bias = layout.attention_bias
        if self.left_to_right:
            columns = tf.range(tf.shape(key)[2])
            # Twice the mask, so that even a row of padding never looks ahead.
            bias += tf.where(columns <= columns[:, None], 0.0, 2 * MASKED_SCORE)
        return tf.cast(self.products(query, key, seed), tf.float32) + bias

    def scores(self, hidden: tf.Tensor, layout: GridLayout, seed: Seed = None) -> tf.Tensor:
        """`logits`, from the layer's input."""
        query, key, _ = self.project(hidden)
        return self.logits(query, key, layout, seed)

    def attend(self, query: Any, key: Any, value: Any, layout: GridLayout, seed: Seed) -> tf.Tensor:
        probabilities = tf.cast(tf.nn.softmax(self.logits(query, key, layout, seed)), value.dtype)
        probabilities = dropout(probabilities, self.dropout_rate, seed)
        return layout.merge_heads(tf.matmul(probabilities, layout.split_heads(value)))

    def call(self, hidden: tf.Tensor, *, layout: GridLayout, seed: Seed) -> tf.Tensor:
        """[T, hidden] to [T, hidden]."""
        query, key, value = self.project(hidden)
        return self.attend(query, key, value, layout, seed)


class DenseOutput(ResidualOutput):
    """For a family whose dense layer there is not BERT's."""

    def __init__(self, dense: Any, config: BertConfig, **kwargs: Any) -> None:
        Part.__init__(self, **kwargs)
        self.dropout_rate, self.dense = config.hidden_dropout_prob, dense
        self.norm = LayerNorm(config, name="layer_norm")


class Block(Part):
    def __init__(self, config: BertConfig, attention: SelfAttention, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config, self.attention = config, attention
        self.attention_output = self._make_attention_output(config)
        self.intermediate, self.feed_forward_output = self._make_feed_forward(config)

    def _make_attention_output(self, config: BertConfig) -> Any:
        return ResidualOutput(config.hidden_size, config, name="attention_output")

    def _make_feed_forward(self, config: Any) -> tuple[Any, Any]:
        size, inner = config.hidden_size, config.intermediate_size
        intermediate = Dense(size, inner, config, name="intermediate")
        return intermediate, ResidualOutput(inner, config, name="feed_forward_output")

    def parts(self) -> Mapping[str, Any]:
        return {
            "attention/self": self.attention,
            "attention/output": self.attention_output,
            "intermediate/dense": self.intermediate,
            "output": self.feed_forward_output,
        }

    def attention_scores(self, hidden: tf.Tensor, layout: GridLayout) -> tf.Tensor:
        """This block's input to its masked logits of attention, [R, heads, S, S]."""
        return self.attention.scores(hidden, layout)

    def call(
        self, hidden: tf.Tensor, *, layout: GridLayout, seed: Seed, only: tf.Tensor | None = None
    ) -> tf.Tensor:
        """[T, hidden] to [T, hidden], or to one row for each token index in `only`."""
        seeds = split_seed(seed, 3)
        context = self.attention(hidden, layout=layout, seed=seeds[0])
        if only is not None:
            context, hidden = tf.gather(context, only), tf.gather(hidden, only)
        return self.after_attention(context, hidden, seeds[1:])

    def after_attention(self, context: Any, residual: Any, seeds: list[Seed]) -> tf.Tensor:
        """The rest of the block, which takes each token by itself. It has two seeds."""
        hidden = self.attention_output(context, residual, seed=seeds[0])
        inner = activation(self.config, seeds[0] is not None)(self.intermediate(hidden))
        return self.feed_forward_output(inner, hidden, seed=seeds[1])


@keras.saving.register_keras_serializable("official_bert")
class BertModel(keras.Model):
    """BERT as an ordinary Keras model.

    Takes a dict of int [B, S] tensors: `input_word_ids` (or `input_ids`) and, optionally,
    `input_mask` and `input_type_ids` (or `segment_ids`). Gives a dict of `pooled_output`
    [B, hidden], `sequence_output` [B, S, hidden] and `encoder_outputs`, a list with one such tensor
    a layer. Outputs after a row's last real token are zero.
    """

    # Prefixes of the weights that `for_token_heads` does not read.
    token_idle_weights: tuple[str, ...] = ("bert/pooler/",)
    token_features: tuple[str, ...] = ()  # further int [B, S] inputs, by transformers' names
    depends_on_task = False  # see `prepare_for`
    task: str | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> "BertModel":
        """The config's family chooses the class, so callers need not know it."""
        from official_bert.modeling.families import FAMILIES  # the families import this module

        family = FAMILIES.get(getattr(args[0] if args else kwargs.get("config"), "family", ""))
        chosen = family.model_class if family and cls is BertModel else cls
        return super().__new__(chosen, *args, **kwargs)

    def __init__(
        self, config: BertConfig, *, recompute_activations: bool = False, **kwargs: Any
    ) -> None:
        blank = kwargs.pop("_blank", False)
        inner = dataclasses.replace(config, initializer_range=0) if blank else config
        super().__init__(**kwargs)
        self.config = config
        self.recompute_activations = recompute_activations
        self.embeddings, self.projection = self._make_embeddings(inner)
        distinct, depth = self._make_blocks(inner), config.num_hidden_layers
        self.blocks = [distinct[layer * len(distinct) // depth] for layer in range(depth)]
        size = config.hidden_size
        self.pooler: Any = Dense(size, size, config, name="pooler") if self.has_pooler else None
        self._seeds = keras.random.SeedGenerator()
        self.built = True

    def _make_embeddings(self, config: Any) -> tuple[Any, Any]:
        """The embeddings, and the layer that widens them, if there is one."""
        return Embeddings(config, name="embeddings"), self._make_projection(config)

    def _make_projection(self, config: BertConfig) -> Dense | None:
        size = config.embedding_size
        return Dense(size, config.hidden_size, config, name="projection") if size else None

    def _make_blocks(self, config: Any) -> list[Any]:
        return [
            Block(config, SelfAttention(config, name="attention"), name=f"layer_{index}")
            for index in range(config.distinct_layers)
        ]

    @classmethod
    def for_loading(cls, config: BertConfig, **kwargs: Any) -> "BertModel":
        """Saves seconds by leaving the embeddings and blocks at zero, for a checkpoint to fill."""
        return cls(config, _blank=True, **kwargs)

    def prepare_for(self, task: str | None) -> None:
        """A head names its task before the first call. Longformer's global tokens follow it."""
        if self.depends_on_task:
            self.task = "classification" if task in ("multi_label", "regression") else task

    @property
    def has_pooler(self) -> bool:
        return True

    @property
    def pooled_act(self) -> str:
        return self.config.pooled_act

    def parts(self) -> Mapping[str, Any]:
        distinct = dict.fromkeys(self.blocks)
        return {
            "embeddings": self.embeddings,
            "encoder/embedding_projection": self.projection,
            **{f"encoder/layer_{index}": block for index, block in enumerate(distinct)},
            "pooler/dense": self.pooler if self.has_pooler else None,
        }

    def lay_out(self, tokens: TokenBatch, layout_type: LayoutType, **features: Any) -> GridLayout:
        """`features` are [R, S] grids with a value for each token. `packed.py` names them."""
        layout: Any = layout_type(tokens, self.config.num_attention_heads)
        if features:
            layout.features = features
        return layout

    def hidden_states(
        self, layout: GridLayout, seed: Seed = None, only: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        """The first block's input, then each block's output. Each is [T, hidden].

        A head that reads few tokens gives their indices as `only`. The last output then has just
        those rows, which saves most of that block's work.
        """
        embedding_seed, *block_seeds = split_seed(seed, 1 + len(self.blocks))
        hidden = getattr(layout, "embeddings", None)  # an explanation brings its own
        if hidden is None:
            hidden = self.embeddings(layout.tokens, layout=layout, seed=embedding_seed)
        hidden = tf.cast(hidden, self.compute_dtype)
        states = [hidden if self.projection is None else self.projection(hidden)]
        for block, block_seed in zip(self.blocks, block_seeds, strict=True):
            wanted = only if len(states) == len(self.blocks) else None
            step: Any = functools.partial(
                block.__call__, layout=layout, seed=block_seed, only=wanted
            )
            if self.recompute_activations and seed is not None:
                step = recomputed(step, block.weights)
            states.append(step(states[-1]))
        return states

    def encode(
        self, layout: GridLayout, seed: Seed = None, only: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        """Each block's output. See `hidden_states`."""
        return self.hidden_states(layout, seed, only)[1:]

    def pool(self, summaries: tf.Tensor) -> tf.Tensor:
        """The last block's output at `[CLS]`, [B, hidden], to the pooled output."""
        if not self.has_pooler:
            return summaries
        return activation(self.config, name=self.pooled_act)(self.pooler(summaries))

    def summary_tokens(self, layout: GridLayout) -> tf.Tensor:
        """The index of the token that stands for each sequence, [B]."""
        # From left to right, only the last token has seen the whole text.
        is_last = self.config.left_to_right or self.config.cls_last
        return layout.last_tokens() if is_last else layout.first_tokens()

    def pooled_output(self, layout: GridLayout, last_hidden: tf.Tensor) -> tf.Tensor:
        """The last block's output, [T, hidden], to a vector for each sequence, [B, hidden]."""
        return self.pool(self.summaries(layout, last_hidden))

    def summaries(self, layout: GridLayout, last_hidden: tf.Tensor) -> tf.Tensor:
        """What the pooler reads, [B, hidden]. A mean is normalised, like a token's own output."""
        if self.config.classifier_pooling == "cls":
            return tf.gather(last_hidden, self.summary_tokens(layout))
        sums = tf.reduce_sum(layout.per_sequence(tf.cast(last_hidden, tf.float32)), axis=1)
        centred = sums - tf.reduce_mean(sums, -1, keepdims=True)
        scale = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-12)
        return tf.cast(centred * scale, last_hidden.dtype)

    def encode_and_pool(self, layout: GridLayout, seed: Seed = None) -> tf.Tensor:
        """`pooled_output`, with no work in the last block on tokens that it does not read."""
        if self.config.classifier_pooling != "cls":
            return self.pooled_output(layout, self.encode(layout, seed)[-1])
        return self.pool(self.encode(layout, seed, only=self.summary_tokens(layout))[-1])

    def for_token_heads(self, last_hidden: tf.Tensor) -> tf.Tensor:
        """The last block's output to the input of a tagging or span head."""
        return last_hidden

    def call(self, inputs: Mapping[str, tf.Tensor], training: bool | None = None) -> dict[str, Any]:
        tokens = TokenBatch.from_padded(*_padded_inputs(inputs, self.token_features))
        features = {n: tf.cast(inputs[n], tf.int32) for n in self.token_features if n in inputs}
        layout = self.lay_out(tokens, default_layout(), **features)
        flat = self.encode(layout, self._next_seed() if training else None)
        outputs = [layout.per_sequence(hidden) for hidden in flat]
        return {
            "pooled_output": self.pooled_output(layout, flat[-1]),
            "sequence_output": outputs[-1],
            "encoder_outputs": outputs,
        }

    def _next_seed(self) -> tf.Tensor:
        seed = keras.random.randint([2], 0, 2**31 - 1, seed=self._seeds)
        context = tf.distribute.get_replica_context()
        replica = context.replica_id_in_sync_group if context else 0
        return tf.random.fold_in(seed, tf.cast(replica, tf.int32))

    def compute_output_spec(self, inputs: Mapping[str, Any], training: Any = None) -> Any:
        rows, width = _padded_inputs(inputs, self.token_features)[0].shape
        size, dtype = self.config.hidden_size, self.compute_dtype
        outputs = [keras.KerasTensor((rows, width, size), dtype) for _ in range(len(self.blocks))]
        return {
            "pooled_output": keras.KerasTensor((rows, size), dtype),
            "sequence_output": keras.KerasTensor((rows, width, size), dtype),
            "encoder_outputs": outputs,
        }

    def get_config(self) -> dict[str, Any]:
        return {
            "config": self.config.to_dict(),
            "recompute_activations": self.recompute_activations,
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            **({"task": self.task} if self.task else {}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "BertModel":
        values = {**config, "config": BertConfig.from_dict(config["config"])}
        task = values.pop("task", None)
        model = cls(**values)
        model.prepare_for(task)
        return model


def _padded_inputs(inputs: Mapping[str, Any], features: tuple[str, ...]) -> list[Any]:
    """Ids, mask and segments, under any of their usual names."""
    names = [name for aliases in _INPUT_NAMES for name in aliases] + list(features)
    if not isinstance(inputs, Mapping) or inputs.keys().isdisjoint(_INPUT_NAMES[0]):
        raise ValueError("BertModel takes a dict of input_word_ids, input_mask, input_type_ids.")
    if unknown := set(inputs).difference(names):
        raise ValueError(f"BertModel has no input {min(unknown)!r}. It knows: {', '.join(names)}.")
    return [next((inputs[n] for n in each if n in inputs), None) for each in _INPUT_NAMES]
