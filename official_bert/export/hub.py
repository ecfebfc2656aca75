"""The `hub` format: the `encoder` and `preprocess` models of TF Hub's text interface.

`checkpoints/formats/hub_encoder.py` reads the encoder back.
"""

import operator
import os
import tarfile
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from official_bert.batching.layouts import GridLayout
from official_bert.checkpoints import sentence_model
from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.formats.hub_encoder import NAMED_WEIGHTS
from official_bert.checkpoints.metadata import METADATA_FILE, Metadata
from official_bert.checkpoints.source import CONFIG_FILE, ModelSource
from official_bert.checkpoints.vocabulary_digest import DIGEST_FILE
from official_bert.errors import log
from official_bert.export import publishing, saved_model, sequences
from official_bert.export.sequences import Segment, Tensors
from official_bert.io import files
from official_bert.modeling import BertModel
from official_bert.modeling.heads import MaskedLMHead
from official_bert.modeling.layers import Part, named_weights
from official_bert.tokenization import Tokenizer
from official_bert.tokenization.in_graph import Pieces
from official_bert.tokenization.in_graph_text import Inexact
from official_bert.tokenization.tokenizer_files import SETTINGS_FILE, TOKENIZER_FILE, VOCAB_FILE
from official_bert.tokenization.vocabulary import MASK

_DEFAULT_LENGTH = 128
_MASKED_LM = "cls/predictions"
_VECTOR = "sentence_embedding"
# The attribute of the encoder that names each file.
_ASSET_NAMES = {
    VOCAB_FILE: "vocab_file",
    TOKENIZER_FILE: "tokenizer_file",
    SETTINGS_FILE: "tokenizer_config_file",
    CONFIG_FILE: "config_file",
    METADATA_FILE: "metadata_file",
    DIGEST_FILE: "vocab_digest_file",
}


class _Encoder(Part):
    """Computes padding too, as Google's Hub models do. That also lets XLA compile it."""

    def __init__(self, model: ModelSource) -> None:
        super().__init__()
        self.bert = BertModel.for_loading(config := model.require_config())
        self.bert.prepare_for(model.metadata.task)
        with_masked_lm = model.has_masked_lm_head and not config.has_query_stream
        self.head = MaskedLMHead(config) if with_masked_lm else None
        length, self.vector_size = model.embed_length, model.metadata.truncate_dim
        self.vectors = sentence_model.network(self.bert, length, model) if length else None

    def parts(self) -> Mapping[str, Any]:
        steps = self.vectors.steps if self.vectors else {}
        return {"bert": self.bert, _MASKED_LM: self.head, **steps}

    def outputs(self, inputs: Tensors, training: bool) -> dict[str, Any]:
        config, tokens = self.bert.config, sequences.tokens_of(inputs)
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
        if self.vectors and not self.vectors.graph_fault:
            outputs[_VECTOR] = self.vectors.pool(layout, flat)[:, : self.vector_size]
        if self.head is None or "masked_lm_positions" not in inputs:
            return {**outputs, "default": outputs["pooled_output"]}
        positions = inputs["masked_lm_positions"]
        masked = tf.reshape(tf.gather(layers[-1], positions, batch_dims=1), [-1, shape[-1]])
        logits = self.head(masked, word_embeddings=self.bert.embeddings.words)
        logits = tf.reshape(logits, [*tf.unstack(tf.shape(positions)), config.vocab_size])
        return {**outputs, "mlm_logits": logits}


def _write_encoder(folder: str, model: ModelSource, tokenizer: Tokenizer) -> None:
    encoder = _Encoder(model)
    if model.load_into(encoder, may_be_new=("bert/pooler/",)).new:
        log.warning("The model has no pooler, so pooled_output is random until it is fine-tuned.")
    publishing.check_finite(encoder)
    if not encoder.head:
        log.info("The model has no masked-LM head, so the encoder gets no .mlm.")
    if encoder.vectors and encoder.vectors.graph_fault:
        log.warning(f"The encoder gets no {_VECTOR}. {encoder.vectors.graph_fault}")
    weights = named_weights(encoder)
    # Users' optimizers choose what to decay by name, so the saved variables have the 2018 names.
    variables = {name: tf.Variable(weight.value, name=name) for name, weight in weights.items()}

    def reusable(names: list[str], specs: list[tf.TensorSpec]) -> Any:
        # Google's encoders are Keras models, and so take a `mask`, which must be None.
        @tf.function(autograph=False)
        def call(inputs: Tensors, training: bool = False, mask: None = None) -> dict[str, Any]:
            values = [(weights[name], variables[name].read_value()) for name in names]
            with keras.StatelessScope(values):
                return encoder.outputs(inputs, training)

        for training in (False, True):
            call.get_concrete_function({spec.name: spec for spec in specs}, training)
        return saved_model.reusable(call, [variables[name] for name in names])

    specs = sequences.input_specs()
    root = reusable([name for name in weights if not name.startswith(_MASKED_LM)], specs)
    if encoder.head:
        positions = tf.TensorSpec([None, None], tf.int32, "masked_lm_positions")
        root.mlm = reusable(list(weights), [*specs, positions])
    setattr(root, NAMED_WEIGHTS, variables)
    root.do_lower_case = tf.Variable(tokenizer.do_lower_case, trainable=False, name="do_lower_case")

    def serve(**inputs: tf.Tensor) -> Tensors:
        outputs = root.__call__(inputs)
        names = ("pooled_output", "sequence_output", _VECTOR)
        return {name: outputs[name] for name in names if name in outputs}

    signatures = {saved_model.DEFAULT_SIGNATURE: saved_model.signature(serve, specs)}
    with tempfile.TemporaryDirectory() as assets:
        recorded = model.described_as(Metadata(max_seq_length=model.embed_length)).metadata
        ModelFolder(assets).describe(model.require_config(), tokenizer.vocabulary, recorded)
        for name in sorted(os.listdir(assets)):
            setattr(root, _ASSET_NAMES[name], tf.saved_model.Asset(os.path.join(assets, name)))
        saved_model.save(root, folder, signatures)


def _write_preprocess(
    folder: str, tokenizer: Tokenizer, in_graph: Callable[..., Pieces], length: int
) -> None:
    vocabulary = tokenizer.vocabulary
    special_ids = {
        "vocab_size": len(vocabulary),
        "padding_id": tokenizer.pad_id,
        "start_of_sequence_id": tokenizer.cls_id,
        "end_of_segment_id": tokenizer.sep_id,
    }
    if vocabulary.spelling(MASK) in vocabulary.ids:
        special_ids["mask_id"] = tokenizer.mask_id

    def pack(inputs: Sequence[tf.RaggedTensor], width: tf.Tensor | int) -> Tensors:
        """Each input is [B, pieces] or [B, words, pieces]."""
        segments = []
        for ids in inputs:
            splits = ids.row_splits
            splits = tf.gather(ids.values.row_splits, splits) if ids.ragged_rank == 2 else splits
            segments.append(Segment.from_splits(ids.flat_values, splits))
        return sequences.pack(sequences.fit(segments, tokenizer, width), tokenizer, width)

    # Each takes `training`, and ignores it, because hub.KerasLayer may pass it.
    @tf.function(autograph=False)
    def preprocess(inputs: tf.Tensor, training: bool = False) -> Tensors:
        return pack([tokenize(inputs)], length)

    @tf.function(autograph=False)
    def tokenize(inputs: tf.Tensor, training: bool = False) -> tf.RaggedTensor:
        return in_graph(inputs).by_word()

    @tf.function(autograph=False)
    def bert_pack_inputs(
        inputs: Sequence[tf.RaggedTensor], seq_length: tf.Tensor | int = length
    ) -> Tensors:
        least = tokenizer.special_count(is_pair=len(inputs) > 1)
        tf.debugging.Assert(seq_length >= least, [f"seq_length must be at least {least}."])
        return pack(inputs, seq_length)

    @tf.function(input_signature=[], autograph=False)
    def get_special_tokens_dict() -> Tensors:
        return {name: tf.constant(value, tf.int32) for name, value in special_ids.items()}

    # A SavedModel answers only the calls that were traced.
    strings = tf.TensorSpec([None], tf.string, "text")
    for training in (False, True):
        preprocess.get_concrete_function(strings, training)
        tokenize.get_concrete_function(strings, training)
    ragged = [tf.RaggedTensorSpec([None] * rank, tf.int32) for rank in (2, 3)]
    for first in ragged:
        for rest in ([], *([second] for second in ragged)):
            bert_pack_inputs.get_concrete_function([first, *rest], tf.TensorSpec([], tf.int32))

    root = saved_model.reusable(preprocess)
    root.tokenize = saved_model.reusable(tokenize)
    root.tokenize.get_special_tokens_dict = get_special_tokens_dict
    root.bert_pack_inputs = saved_model.reusable(bert_pack_inputs)
    signature = saved_model.signature(lambda text: preprocess(text), [strings])
    saved_model.save(root, folder, {saved_model.DEFAULT_SIGNATURE: signature})


def _write_archive(folder: str) -> None:
    no_owner = operator.methodcaller("replace", uid=0, gid=0, uname="", gname="", deep=False)
    # Weights hardly compress, so the fastest level loses nothing.
    with tarfile.open(f"{folder}.tar.gz", "w:gz", compresslevel=1) as archive:
        for name in sorted(os.listdir(folder)):
            archive.add(os.path.join(folder, name), name, filter=no_owner)


def export_hub(
    model: ModelSource, export_dir: str, max_seq_length: int | None = None, archive: bool = False
) -> list[str]:
    """`max_seq_length` is the preprocessor's default. Returns the paths that were written."""
    length = max_seq_length or min(_DEFAULT_LENGTH, model.require_config().max_position_embeddings)
    model.check_input(length)
    # An earlier export's archives must not stay beside newer folders.
    archive = archive or files.exists(os.path.join(export_dir, "encoder.tar.gz"))
    tokenizer, in_graph, inexact = model.tokenizer(), None, None
    try:
        in_graph = sequences.in_graph(tokenizer)
    except Inexact as reason:
        inexact = reason
    had_encoder = files.exists(os.path.join(export_dir, "encoder"))

    def write(folder: str) -> None:
        _write_encoder(os.path.join(folder, "encoder"), model, tokenizer)
        if in_graph:
            _write_preprocess(os.path.join(folder, "preprocess"), tokenizer, in_graph, length)
        for name in os.listdir(folder) if archive else ():
            _write_archive(os.path.join(folder, name))

    written = publishing.publish(export_dir, write)
    if inexact:
        if had_encoder:  # the earlier export's preprocessor would give this encoder wrong ids
            for name in ("preprocess", "preprocess.tar.gz"):
                files.remove(os.path.join(export_dir, name))
        log.warning(
            f"The model's tokenizer has no exact form in TensorFlow ops: {inexact}. So there is no "
            "preprocess model. Make ids with official_bert.load(model).tokenizer."
        )
    return written
