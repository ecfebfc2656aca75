"""The BERT encoder. `batch.py` explains the shapes."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from official_bert import batch
from official_bert.modeling import ops
from official_bert.modeling.attention import SelfAttention
from official_bert.modeling.config import BertConfig
from official_bert.modeling.layers import Dense, LayerNorm, Part, ResidualOutput

# Each input as TF Hub, the 2018 release and transformers name it.
_INPUT_NAMES = (
    ("input_word_ids", "input_ids"),
    ("input_mask", "attention_mask"),
    ("input_type_ids", "segment_ids", "token_type_ids"),
)


class Embeddings(Part):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        size, stddev = config.hidden_size, config.initializer_range
        self.dropout_rate = config.hidden_dropout_prob
        self.words = self.add_matrix("words", (config.vocab_size, size), stddev)
        self.segments = self.add_matrix("segments", (config.type_vocab_size, size), stddev)
        self.positions = self.add_matrix(
            "positions", (config.max_position_embeddings, size), stddev
        )
        self.norm = LayerNorm(config, name="layer_norm")

    def parts(self) -> Mapping[str, Any]:
        return {
            "word_embeddings": self.words,
            "token_type_embeddings": self.segments,
            "position_embeddings": self.positions,
            "LayerNorm": self.norm,
        }

    def call(self, tokens: batch.TokenBatch, *, layout: batch.GridLayout, seed: ops.Seed) -> Any:
        def look_up(table: keras.Variable, ids: tf.Tensor) -> tf.Tensor:
            # Gathering from the variable itself would make every later read of it a copy.
            return tf.gather(tf.convert_to_tensor(table), layout.flatten(ids))

        summed = (
            look_up(self.words, tokens.token_ids)
            + look_up(self.segments, tokens.segment_ids)
            + look_up(self.positions, tokens.position_ids)
        )
        return ops.dropout(self.norm(summed, seed=seed), self.dropout_rate, seed)


class Block(Part):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        size, inner = config.hidden_size, config.intermediate_size
        self.attention = SelfAttention(config, name="attention")
        self.attention_output = ResidualOutput(size, config, name="attention_output")
        self.intermediate = Dense(size, inner, config.initializer_range, name="intermediate")
        self.config = config
        self.feed_forward_output = ResidualOutput(inner, config, name="feed_forward_output")

    def parts(self) -> Mapping[str, Any]:
        return {
            "attention/self": self.attention,
            "attention/output": self.attention_output,
            "intermediate/dense": self.intermediate,
            "output": self.feed_forward_output,
        }

    def call(
        self,
        hidden: tf.Tensor,
        *,
        layout: batch.GridLayout,
        seed: ops.Seed,
        only: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """[T, hidden] to [T, hidden], or to one row for each token index in `only`."""
        seeds = ops.split_seed(seed, 3)
        context = self.attention(hidden, layout=layout, seed=seeds[0])
        if only is not None:
            context, hidden = tf.gather(context, only), tf.gather(hidden, only)
        hidden = self.attention_output(context, hidden, seed=seeds[1])
        inner = ops.activation(self.config, seed is not None)(self.intermediate(hidden))
        return self.feed_forward_output(inner, hidden, seed=seeds[2])


@keras.saving.register_keras_serializable("official_bert")
class BertModel(keras.Model):
    """BERT as an ordinary Keras model.

    Takes a dict of int [B, S] tensors: `input_word_ids` (or `input_ids`) and, optionally,
    `input_mask` and `input_type_ids` (or `segment_ids`). Gives a dict of `pooled_output`
    [B, hidden], `sequence_output` [B, S, hidden] and `encoder_outputs`, a list with one such tensor
    a layer. Outputs after a row's last real token are zero.
    """

    def __init__(
        self, config: BertConfig, *, recompute_activations: bool = False, **kwargs: Any
    ) -> None:
        # Drawing random weights takes seconds, which `for_loading` saves.
        inner = (
            dataclasses.replace(config, initializer_range=0) if kwargs.pop("_blank", 0) else config
        )
        super().__init__(**kwargs)
        self.config = config
        self.recompute_activations = recompute_activations
        size = config.hidden_size
        self.embeddings = Embeddings(inner, name="embeddings")
        self.blocks = [Block(inner, name=f"layer_{i}") for i in range(config.num_hidden_layers)]
        self.pooler = Dense(size, size, config.initializer_range, name="pooler")
        self._seeds = keras.random.SeedGenerator()
        self.built = True

    @classmethod
    def for_loading(cls, config: BertConfig, **kwargs: Any) -> "BertModel":
        """With zeros in the embeddings and blocks, which any checkpoint must fill."""
        return cls(config, _blank=True, **kwargs)

    def parts(self) -> Mapping[str, Any]:
        blocks = {f"encoder/layer_{i}": block for i, block in enumerate(self.blocks)}
        return {"embeddings": self.embeddings, **blocks, "pooler/dense": self.pooler}

    def lay_out(self, tokens: batch.TokenBatch) -> batch.GridLayout:
        return batch.lay_out(tokens, self.config.num_attention_heads)

    def encode(
        self, layout: batch.GridLayout, seed: ops.Seed = None, only: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        """Each block's output, [T, hidden].

        A head that reads few tokens gives their indices as `only`. The last output then has just
        those rows, which saves most of that block's work.
        """
        embedding_seed, *block_seeds = ops.split_seed(seed, 1 + len(self.blocks))
        hidden = self.embeddings(layout.tokens, layout=layout, seed=embedding_seed)
        hidden = tf.cast(hidden, self.compute_dtype)
        outputs = []
        for block, block_seed in zip(self.blocks, block_seeds, strict=True):
            wanted = only if block is self.blocks[-1] else None
            step: Any = functools.partial(
                block.__call__, layout=layout, seed=block_seed, only=wanted
            )
            if self.recompute_activations and seed is not None:
                step = tf.recompute_grad(step)
            hidden = step(hidden)
            outputs.append(hidden)
        return outputs

    def pool(self, first_tokens: tf.Tensor) -> tf.Tensor:
        """The last block's output at `[CLS]`, [B, hidden], to the pooled output."""
        return tf.tanh(self.pooler(first_tokens))

    def call(self, inputs: Mapping[str, tf.Tensor], training: bool | None = None) -> dict[str, Any]:
        layout = self.lay_out(batch.TokenBatch.from_padded(*_padded_inputs(inputs)))
        flat = self.encode(layout, self._next_seed() if training else None)
        outputs = [layout.per_sequence(hidden) for hidden in flat]
        return {
            "pooled_output": self.pool(tf.gather(flat[-1], layout.first_tokens())),
            "sequence_output": outputs[-1],
            "encoder_outputs": outputs,
        }

    def _next_seed(self) -> tf.Tensor:
        seed = keras.random.randint([2], 0, 2**31 - 1, seed=self._seeds)
        context = tf.distribute.get_replica_context()
        replica = context.replica_id_in_sync_group if context else 0
        return tf.random.fold_in(seed, tf.cast(replica, tf.int32))

    def compute_output_spec(self, inputs: Mapping[str, Any], training: Any = None) -> Any:
        rows, width = _padded_inputs(inputs)[0].shape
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
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "BertModel":
        return cls(**{**config, "config": BertConfig.from_dict(config["config"])})


def _padded_inputs(inputs: Mapping[str, Any]) -> list[Any]:
    """Ids, mask and segments, under any of their usual names."""
    known = [name for names in _INPUT_NAMES for name in names]
    if not isinstance(inputs, Mapping) or inputs.keys().isdisjoint(_INPUT_NAMES[0]):
        raise ValueError("BertModel takes a dict of input_word_ids, input_mask, input_type_ids.")
    if unknown := set(inputs).difference(known):
        raise ValueError(f"BertModel has no input {min(unknown)!r}. It knows: {', '.join(known)}.")
    return [next((inputs[n] for n in names if n in inputs), None) for names in _INPUT_NAMES]
