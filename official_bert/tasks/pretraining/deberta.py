"""DeBERTa's enhanced mask decoder (He et al., 2021), and v3's way to share embeddings (2023)."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from official_bert.batching.layouts import Batch, GridLayout, LayoutType
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.families.deberta import DebertaConfig
from official_bert.modeling.heads import MaskedLMHead, Tensors
from official_bert.modeling.layers import Part, Seed, split_seed
from official_bert.tasks.pretraining.electra import ReplacedTokenDetection
from official_bert.tasks.pretraining.head import MaskFilling, Pretraining, Slots

MASK_DECODER = "cls/mask_decoder"
_DECODER_PASSES = 2


class MaskDecoder(MaskedLMHead):
    """DeBERTa's blocks know only distances. Absolute positions enter here, just before the softmax.

    They are added to the last block's input, which then serves as the queries. That block runs
    twice on them, with the same keys and values each time.
    """

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        shape = (config.max_position_embeddings, config.hidden_size)
        self.positions = self.add_matrix("positions", shape, config.initializer_range)

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "position_embeddings": self.positions}

    def decode(self, bert: BertModel, layout: GridLayout, seed: Seed, only: tf.Tensor) -> tf.Tensor:
        """The head's input, for each token index in `only`."""
        encoder_seed, *seeds = split_seed(seed, 1 + _DECODER_PASSES)
        hidden, block = bert.hidden_states(layout, encoder_seed, only)[-2], bert.blocks[-1]
        places = layout.flatten(layout.tokens.position_ids)
        positions = tf.gather(tf.convert_to_tensor(self.positions), places)
        queries = hidden + tf.cast(positions, hidden.dtype)
        for number, pass_seed in enumerate(seeds, 1):
            attention_seed, *others = split_seed(pass_seed, 3)
            projected = block.attention.project(hidden, queries)
            context = block.attention.attend(*projected, layout, attention_seed)
            if number == _DECODER_PASSES:
                context, queries = tf.gather(context, only), tf.gather(queries, only)
            queries = block.after_attention(context, queries, others)
        return queries


class MaskDecoding(Pretraining):
    """Its head has a name of its own, since it does not fit the encoder's output."""

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length, next_sentence=False, head_type=MaskDecoder)

    def parts(self) -> Mapping[str, Any]:
        return {"bert": self.bert, MASK_DECODER: self.masked_lm_head}

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout, head = self.bert.lay_out(batch.tokens, layout_type), self.masked_lm_head
        slots = Slots(layout, batch.targets)
        hidden = head.decode(self.bert, layout, seed, slots.tokens)
        return self._predict("masked_lm", head, hidden, slots, seed)


class DecoderFilling(MaskFilling):
    head_name, head_type = MASK_DECODER, MaskDecoder

    def _hidden(self, layout: Any, positions: tf.Tensor, seed: Seed) -> tf.Tensor:
        return self.head.decode(self.bert, layout, seed, layout.index(positions)[:, 0])


class _ShallowGenerator(Part):
    """As wide as the discriminator and half as deep, with embeddings of its own."""

    def __init__(self, bert: BertModel, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        depth, groups = max(1, bert.config.num_hidden_layers // 2), bert.config.num_hidden_groups
        config = dataclasses.replace(
            bert.config, num_hidden_layers=depth, num_hidden_groups=groups and 1
        )
        self.encoder = BertModel(config, recompute_activations=bert.recompute_activations)
        self.has_decoder = isinstance(config, DebertaConfig) and not config.conv_kernel_size
        self.head = (MaskDecoder if self.has_decoder else MaskedLMHead)(config, name="masked_lm")

    def parts(self) -> Mapping[str, Any]:
        own = {name: p for name, p in self.encoder.parts().items() if not name.startswith("pooler")}
        return {**own, "mask_decoder" if self.has_decoder else "predictions": self.head}

    def logits(self, layout: GridLayout, seed: Seed, only: tf.Tensor) -> tf.Tensor:
        if self.has_decoder:
            hidden = self.head.decode(self.encoder, layout, seed, only)
        else:
            hidden = self.encoder.encode(layout, seed, only)[-1]
        return self.head(hidden, word_embeddings=self.encoder.embeddings.words)


class _SharedWords(Part):
    """Another table, which gets no gradient from here, plus a trained difference."""

    def __init__(self, source: keras.Variable, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.source = source
        self.difference = self.add_matrix("difference", tuple(source.shape), 0)

    def parts(self) -> Mapping[str, Any]:
        return {"word_differences": self.difference}

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        tables = tf.stop_gradient(self.source), tf.convert_to_tensor(self.difference)
        return tf.gather(tables[0], ids) + tf.gather(tables[1], ids)

    def table(self) -> tf.Tensor:
        return self.source + self.difference


class DisentangledDetection(ReplacedTokenDetection):
    """ELECTRA's objective, where only the generator's loss moves the word embeddings they share.

    The discriminator's own table is not read in this training. It gets the sum when it is saved.
    """

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length, _ShallowGenerator(bert, name="generator"))
        self.shared = _SharedWords(self.generator.encoder.embeddings.words, name="shared")
        bert.embeddings.shared = self.shared
        bert.embeddings.words.trainable = False

    def parts(self) -> Mapping[str, Any]:
        return {**super().parts(), "cls/shared": self.shared}

    def start_sharing(self, is_new_generator: bool) -> None:
        """Before training, so that the discriminator starts with the words that it has."""
        words, shared = self.bert.embeddings.words, self.shared
        if is_new_generator:
            shared.source.assign(words)
        shared.difference.assign(words - shared.source)
