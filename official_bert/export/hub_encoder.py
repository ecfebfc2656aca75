"""The `encoder` model of TF Hub's text interface. `checkpoints/hub_encoder.py` reads it back."""

import logging
import os
import tempfile
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from official_bert.batching.layouts import GridLayout
from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.formats.hub_encoder import NAMED_WEIGHTS
from official_bert.checkpoints.metadata import METADATA_FILE, Metadata
from official_bert.checkpoints.source import CONFIG_FILE, VOCAB_FILE, ModelSource
from official_bert.export import saved_model, sequences
from official_bert.export.sequences import Tensors
from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.heads import MaskedLMHead
from official_bert.modeling.layers import Part, named_weights
from official_bert.tokenization.tokenizer_files import SETTINGS_FILE, TOKENIZER_FILE

log = logging.getLogger(__name__)

_MASKED_LM = "cls/predictions"
_POOLER = "bert/pooler/"
# The attribute of the encoder that names each file.
_ASSET_NAMES = {
    VOCAB_FILE: "vocab_file",
    TOKENIZER_FILE: "tokenizer_file",
    SETTINGS_FILE: "tokenizer_config_file",
    CONFIG_FILE: "config_file",
    METADATA_FILE: "metadata_file",
}


class _Encoder(Part):
    """Computes padding too, as Google's Hub models do. That also lets XLA compile it."""

    def __init__(self, config: BertConfig, with_masked_lm: bool) -> None:
        super().__init__()
        self.bert = BertModel.for_loading(config)
        self.head = MaskedLMHead(config) if with_masked_lm else None

    def parts(self) -> Mapping[str, Any]:
        return {"bert": self.bert, **({_MASKED_LM: self.head} if self.head else {})}

    def outputs(self, inputs: Tensors, training: bool) -> dict[str, Any]:
        config = self.bert.config
        tokens = sequences.tokens_of(inputs)
        seed = tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32) if training else None
        layout = GridLayout(tokens, config.num_attention_heads)
        flat = self.bert.encode(layout, seed)
        shape = [*tf.unstack(tf.shape(tokens.token_ids)), config.hidden_size]
        layers = [tf.reshape(hidden, shape) for hidden in flat]
        outputs = {
            "pooled_output": self.bert.pooled_output(layout, flat[-1]),
            "sequence_output": layers[-1],
            "encoder_outputs": layers,
        }
        if self.head is None or "masked_lm_positions" not in inputs:
            return {**outputs, "default": outputs["pooled_output"]}
        positions = inputs["masked_lm_positions"]
        masked = tf.reshape(tf.gather(layers[-1], positions, batch_dims=1), [-1, shape[-1]])
        logits = self.head(masked, word_embeddings=self.bert.embeddings.words)
        logits = tf.reshape(logits, [*tf.unstack(tf.shape(positions)), config.vocab_size])
        return {**outputs, "mlm_logits": logits}


def _load(model: ModelSource) -> _Encoder:
    encoder = _Encoder(model.require_config(), model.has_masked_lm_head)
    if model.load_into(encoder, may_be_new=(_POOLER,)).new:
        log.warning("The model has no pooler, so pooled_output is random until it is fine-tuned.")
    if not encoder.head:
        log.info("The model has no masked-LM head, so the encoder gets no .mlm.")
    return encoder


def write_encoder(folder: str, model: ModelSource) -> None:
    tokenizer, encoder = model.tokenizer(), _load(model)
    weights = named_weights(encoder)
    # Users' optimizers choose what to decay by name, so the saved variables have the 2018 names.
    variables = {name: tf.Variable(weight.value, name=name) for name, weight in weights.items()}
    in_encoder = [name for name in weights if not name.startswith(_MASKED_LM)]

    def reusable(names: list[str], specs: Mapping[str, tf.TensorSpec]) -> Any:
        @tf.function(autograph=False)
        def call(inputs: Tensors, training: bool = False) -> dict[str, Any]:
            values = [(weights[name], variables[name].read_value()) for name in names]
            with keras.StatelessScope(values):
                return encoder.outputs(inputs, training)

        for training in (False, True):
            call.get_concrete_function(dict(specs), training)
        return saved_model.reusable(call, [variables[name] for name in names])

    specs = sequences.input_specs()
    root = reusable(in_encoder, specs)
    if encoder.head:
        positions = tf.TensorSpec([None, None], tf.int32, "masked_lm_positions")
        root.mlm = reusable(list(weights), {**specs, positions.name: positions})
    setattr(root, NAMED_WEIGHTS, variables)
    root.do_lower_case = tf.Variable(tokenizer.do_lower_case, trainable=False, name="do_lower_case")

    def serve(**inputs: tf.Tensor) -> Tensors:
        outputs = root.__call__(inputs)
        return {name: outputs[name] for name in ("pooled_output", "sequence_output")}

    signatures = {saved_model.DEFAULT_SIGNATURE: saved_model.signature(serve, specs.values())}
    with tempfile.TemporaryDirectory() as assets:
        known = Metadata(do_lower_case=tokenizer.do_lower_case)
        ModelFolder(assets).describe(model.require_config(), tokenizer.vocabulary, known)
        for name in sorted(os.listdir(assets)):
            setattr(root, _ASSET_NAMES[name], tf.saved_model.Asset(os.path.join(assets, name)))
        saved_model.save(root, folder, signatures)
