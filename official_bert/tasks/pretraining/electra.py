"""ELECTRA (Clark et al., 2020): a generator fills the masks, and the model finds its fakes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch, GridLayout, LayoutType, TokenBatch
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.heads import MaskedLMHead, Network, Tensors
from official_bert.modeling.layers import Dense, Part, Projection, Seed, activation, split_seed
from official_bert.tasks.pretraining.head import Slots
from official_bert.tasks.pretraining.masking import SAMPLING_DRAWS
from official_bert.tasks.pretraining.metrics import REPLACED_TOKEN_WEIGHT


def generator_config(config: BertConfig, fraction: float) -> BertConfig:
    """As deep as `config`, with `fraction` of its width and heads, on embeddings of its size."""
    heads = max(1, round(config.num_attention_heads * fraction))
    # Rotary positions need heads of an even size.
    hidden_size = 2 * heads * max(1, round(config.hidden_size * fraction / (2 * heads)))
    return dataclasses.replace(
        config,
        hidden_size=hidden_size,
        num_attention_heads=heads,
        intermediate_size=max(1, config.intermediate_size * hidden_size // config.hidden_size),
        embedding_size=None if hidden_size == config.word_size else config.word_size,
    )


class _NarrowGenerator(Part):
    """A masked language model that reads and predicts with another encoder's embeddings."""

    def __init__(self, bert: BertModel, fraction: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        config = generator_config(bert.config, fraction)
        no_table = dataclasses.replace(config, vocab_size=1)  # its own table is never used
        self.encoder = BertModel(no_table, recompute_activations=bert.recompute_activations)
        self.encoder.embeddings = bert.embeddings
        self.head = MaskedLMHead(config, name="masked_lm")

    def parts(self) -> Mapping[str, Any]:
        own = {name: p for name, p in self.encoder.parts().items() if name.startswith("encoder")}
        return {**own, "predictions": self.head}

    def logits(self, layout: GridLayout, seed: Seed, only: tf.Tensor) -> tf.Tensor:
        hidden = self.encoder.encode(layout, seed, only)[-1]
        return self.head(hidden, word_embeddings=self.encoder.embeddings.words)


class _ReplacedTokenHead(Part):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dense = Dense(config.hidden_size, config.hidden_size, config, name="dense")
        self.activation = activation(config)
        self.projection = Projection(config.hidden_size, 1, config.initializer_range, name="logit")

    def parts(self) -> Mapping[str, Any]:
        return {"dense": self.dense, "": self.projection}

    def call(self, hidden: tf.Tensor) -> tf.Tensor:
        """[T, hidden] to the logit that each token was replaced, [T]."""
        return self.projection(self.activation(self.dense(hidden)))[:, 0]


def sample(logits: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """[N, vocabulary] and [N] uniform draws to [N] ids, with the softmax's probabilities."""
    below = tf.cumsum(tf.nn.softmax(tf.stop_gradient(logits)), axis=-1)
    passed = tf.cast(below[:, :-1] <= draws[:, None] * below[:, -1:], tf.int32)
    return tf.reduce_sum(passed, -1)


def _on_grid(values: tf.Tensor, positions: tf.Tensor, tokens: TokenBatch) -> tf.Tensor:
    """[B, P] values at positions in their sequences to [R, S], with zeros elsewhere."""
    rows, columns = tokens.starts[:, :1], tokens.starts[:, 1:] + positions
    cells = tf.stack([rows + tf.zeros_like(columns), columns], -1)
    return tf.scatter_nd(cells, values, tf.shape(tokens.token_ids))


class ReplacedTokenDetection(Network):
    """`bert` is the discriminator. Its outputs are a mean loss and counts, for each sequence."""

    head_name = "cls/replaced_tokens"
    idle_weights = ("bert/pooler/",)

    def __init__(self, bert: BertModel, max_seq_length: int, generator: Any) -> None:
        """`generator` has an `encoder` and `logits`, or else is ELECTRA's share of the width."""
        super().__init__(bert, max_seq_length)
        if not isinstance(generator, Part):
            generator = _NarrowGenerator(bert, generator, name="generator")
        self.generator = generator
        self.head = _ReplacedTokenHead(bert.config, name="replaced_tokens")

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "generator": self.generator}

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        tokens, targets, generator = batch.tokens, batch.targets, self.generator
        generator_seed, own_seed = split_seed(seed, 2)
        layout = generator.encoder.lay_out(tokens, layout_type)
        slots = Slots(layout, targets)
        logits = generator.logits(layout, generator_seed, slots.tokens)
        outputs = slots.outputs("masked_lm", logits, training=seed is not None)

        samples = slots.spread(sample(logits, slots.take(targets[SAMPLING_DRAWS])))
        used = tf.cast(targets["masked_lm_weights"] > 0, tf.int32)
        wrong = tf.cast(samples != targets["masked_lm_ids"], tf.int32)  # a right guess is no fake
        filled, sampled, replaced = (
            _on_grid(values * used, targets["masked_lm_positions"], tokens)
            for values in (1, samples, wrong)
        )
        corrupted = tokens._replace(token_ids=tf.where(filled > 0, sampled, tokens.token_ids))
        return outputs | self._discriminate(corrupted, replaced, layout_type, own_seed)

    def _discriminate(
        self, tokens: TokenBatch, replaced: tf.Tensor, layout_type: LayoutType, seed: Seed
    ) -> Tensors:
        layout = self.bert.lay_out(tokens, layout_type)
        logits = self.head(self.bert.encode(layout, seed)[-1])
        labels = tf.cast(layout.flatten(replaced), tf.float32)

        def summed(values: tf.Tensor) -> tf.Tensor:  # [T] to [B]
            return tf.reduce_sum(layout.per_sequence(values[:, None]), [1, 2])

        lengths = tf.cast(tokens.lengths, tf.float32)
        losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
        outputs = {"replaced_token_loss": summed(losses) / lengths}
        if seed is None:
            flagged = tf.cast(logits > 0, tf.float32)
            counted = {"replaced": labels, "flagged": flagged, "found": flagged * labels}
            outputs |= {"tokens": lengths} | {n: summed(values) for n, values in counted.items()}
        return outputs

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        weighted = REPLACED_TOKEN_WEIGHT * outputs["replaced_token_loss"]
        return {"masked_lm_loss": outputs["masked_lm_loss"], "replaced_token_loss": weighted}

    def weights_of(self, examples: Examples) -> dict[str, np.ndarray]:
        masks, tokens = examples.targets["masked_lm_weights"], examples.lengths.astype(np.float32)
        return {"masked_lm_loss": masks, "replaced_token_loss": tokens}
