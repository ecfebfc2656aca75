"""Opens whatever `--init_checkpoint` names, and resolves its config, vocabulary and casing.

The formats need TensorFlow, and are imported where they are used, since an ONNX export does not.
"""

from __future__ import annotations

import dataclasses
import difflib
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from official_bert.checkpoints.formats import onnx_folder
from official_bert.checkpoints.metadata import (
    ARITHMETIC,
    METADATA_FILE,
    REGRESSION,
    VECTORS,
    Metadata,
)
from official_bert.checkpoints.vocabulary_digest import DIGEST_FILE, VocabularyDigest
from official_bert.checkpoints.weights import LoadReport, Weights, load_weights
from official_bert.errors import BertError, log, require
from official_bert.io import files
from official_bert.settings import ModelSettings
from official_bert.tokenization import Tokenizer, tokenizer_files
from official_bert.tokenization.base import Template
from official_bert.tokenization.library import make_tokenizer
from official_bert.tokenization.tokenizer_files import TOKENIZER_FILE, VOCAB_FILE
from official_bert.tokenization.vocabulary import Vocabulary, resolve_casing

if TYPE_CHECKING:
    from official_bert.modeling import BertConfig

CONFIG_FILE = "bert_config.json"
CHECKPOINT_STEM = "model.ckpt"
# What the metadata records about the encoder and not about its task. Fine-tuning keeps it.
_TOKENIZING = ("do_lower_case", "truncation_side", "segment_ids")

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


@dataclasses.dataclass(frozen=True)
class Overrides:
    """What a command says about a model, beyond naming it."""

    config_file: str | None = None
    vocab_file: str | None = None
    do_lower_case: bool | None = None
    allow_casing_mismatch: bool = False
    grow_embeddings: bool = False
    left_to_right: bool | None = None
    language: str | None = None

    @classmethod
    def of(cls, settings: ModelSettings) -> Overrides:
        paths = settings.bert_config_file, settings.vocab_file
        casing = settings.given("do_lower_case"), settings.allow_casing_mismatch
        grows = settings.given("grow_embeddings", False)
        return cls(*paths, *casing, grows, language=settings.model_language)


@dataclasses.dataclass(frozen=True)
class ModelSource:
    """A stored model. Anything may be missing, and a model trained from scratch has no weights."""

    weights: Weights | None = None
    config: BertConfig | None = None
    vocabulary: Vocabulary | None = None
    metadata: Metadata = Metadata()
    vocabulary_digest: VocabularyDigest | None = None  # as stored. `resolved` checks it

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        return self.weights.shapes if self.weights else {}

    @property
    def classifier_outputs(self) -> int:
        """0 without the head of a classifier or regressor."""
        outputs = self.shapes.get("output_weights", [0])[0]
        require(
            outputs < 2 or self.metadata.task != REGRESSION,
            f"The model's problem_type is regression with {outputs} outputs, but only one score is "
            "supported. Fine-tune it on one score, or on labels.",
        )
        return outputs

    @property
    def embed_length(self) -> int | None:
        """The most tokens that a sentence model reads for a vector. None for any other model."""
        own, positions = self.metadata, self.require_config().max_position_embeddings
        length = own.embed_max_seq_length or own.max_seq_length or positions
        return min(length, positions) if own.pooling else None

    @property
    def has_masked_lm_head(self) -> bool:
        return "cls/predictions/output_bias" in self.shapes

    @property
    def has_span_head(self) -> bool:
        return "cls/squad/output_weights" in self.shapes

    def require_config(self) -> BertConfig:
        if self.config is None:
            raise BertError(self._lacks(CONFIG_FILE, "--bert_config_file"))
        return self.config

    def tokenizer(self) -> Tokenizer:
        if self.vocabulary is None:
            raise BertError(self._lacks(VOCAB_FILE, "--vocab_file"))
        lower_case = resolve_casing(self.vocabulary, None, self.metadata.do_lower_case)
        return self.fitted(make_tokenizer(self.vocabulary, lower_case))

    def fitted(self, tokenizer: Tokenizer) -> Tokenizer:
        """The tokenizer, set to the model's segment ids and side of truncation."""
        if self.config and self.config.cls_last != tokenizer.template.cls_last:
            tokenizer.template = Template(cls_last=self.config.cls_last)
        # As a RoBERTa with a WordPiece vocabulary: only the separator marks a second text.
        has_one_segment = self.config and self.config.segment_limit < 2 and not self.config.is_plain
        if has_one_segment or self.metadata.segment_ids is False:
            tokenizer.template = tokenizer.template._replace(second_segment=0)
        tokenizer.truncates_left = self.metadata.truncation_side == "left"
        return tokenizer

    def _lacks(self, file_name: str, flag: str) -> str:
        if self.weights is None:
            return f"No model was given. Give --init_checkpoint, or {flag} to start from scratch."
        return f"{self.weights.path} has no {file_name} beside it. Give {flag}."

    def load_into(
        self, model: Any, may_be_new: tuple[str, ...] = (), grow_vocabulary: bool = False
    ) -> LoadReport:
        """See `load_weights`."""
        if self.weights is None:
            raise BertError("No model was given. Give --init_checkpoint.")
        return load_weights(model, self.weights, may_be_new, grow_vocabulary)

    def check_input(self, max_seq_length: int, text_pair: bool = False) -> None:
        config = self.require_config()
        if text_pair and config.segment_limit < 2 and config.is_plain:
            require(
                self.vocabulary and not self.tokenizer().template.second_segment,
                "The model's type_vocab_size is 1, so it cannot take pairs of texts.",
            )
        require(
            max_seq_length <= (limit := config.max_position_embeddings),
            f"max_seq_length is {max_seq_length}, but the model has {limit} positions. "
            f"Use --max_seq_length={limit} or less.",
        )

    def require_both_directions(self, what: str, remedy: str) -> None:
        """`what` reads a `[CLS]` that stands before its text, and so needs to look ahead."""
        if self.require_config().left_to_right:
            raise BertError(
                f"The model reads left to right, so a [CLS] sees nothing of the text after it, "
                f"which {what} needs. {remedy}"
            )

    def with_metadata(self, **values: Any) -> ModelSource:
        return dataclasses.replace(self, metadata=self.metadata.updated(**values))

    def described_as(self, metadata: Metadata) -> ModelSource:
        """For another task. How the encoder reads, computes and makes vectors stays."""
        kept = {n: getattr(self.metadata, n) for n in (*_TOKENIZING, *ARITHMETIC, *VECTORS)}
        length = self.embed_length if self.metadata.pooling else None
        kept["embed_max_seq_length"] = None if length == metadata.max_seq_length else length
        return dataclasses.replace(self, metadata=metadata.updated(**kept))

    def with_tokenizer_of(self, other: ModelSource) -> ModelSource:
        """A model that has no vocabulary gets the other's, and its way of reading text."""
        if self.vocabulary or not other.vocabulary:
            return self
        model = self.with_metadata(**{name: getattr(other.metadata, name) for name in _TOKENIZING})
        return dataclasses.replace(model, vocabulary=other.vocabulary)

    def borrowing_from(self, other: ModelSource) -> ModelSource:
        """A 2018 `output_dir` has weights only, and they were trained with the 2018 arithmetic."""
        from official_bert.modeling import BertConfig

        in_2018 = Metadata(gelu_form=BertConfig.gelu_form, layer_norm_eps=BertConfig.layer_norm_eps)
        config = self.config or (other.config and _with_arithmetic(other.config, in_2018))
        vocabulary = self.vocabulary or other.vocabulary
        return dataclasses.replace(self, config=config, vocabulary=vocabulary)

    def checked_vocabulary(
        self, vocab_file: str | None, may_grow: bool = False
    ) -> Vocabulary | None:
        """The one in `vocab_file`, or else the model's own. That must be unchanged to be used."""
        own, digest = self.vocabulary, self.vocabulary_digest
        if own and digest and not digest.matches(own.tokens, may_grow):
            counts = f"it has {len(own):,} entries, not {digest.entries:,}"
            require(
                vocab_file and not files.same_path(vocab_file, own.path),
                f"{own.path} is not the vocabulary that the model was trained with: "
                f"{'its entries have changed' if len(own) == digest.entries else counts}. Restore "
                f"the file. If the change is meant, delete the {DIGEST_FILE} beside it.",
            )
            own = None
        if not vocab_file:
            return own
        given = tokenizer_files.replaced_vocabulary(own, vocab_file)
        if digest and not own and not digest.matches(given.tokens, may_be_longer=True):
            log.warning(f"{given.path} is not the vocabulary that the model was trained with.")
        return given

    def resolved(self, overrides: Overrides) -> ModelSource:
        """This model with the overrides applied, checked to fit together."""
        config, metadata = self.config, self.metadata
        if overrides.config_file:
            config = _with_arithmetic(_overridden(config, overrides.config_file), metadata)
        config = config or self.require_config()
        if overrides.left_to_right is not None:
            config = dataclasses.replace(config, left_to_right=overrides.left_to_right)
        if overrides.language is not None:
            config = config.with_language(overrides.language)
        vocabulary = self.checked_vocabulary(overrides.vocab_file, overrides.grow_embeddings)
        if vocabulary and len(vocabulary) > config.vocab_size:
            require(
                overrides.grow_embeddings,
                f"{vocabulary.path} has {len(vocabulary):,} entries, but the model's "
                f"vocab_size is {config.vocab_size:,}. Use the model's own vocabulary, or "
                "train with --grow_embeddings to add rows for the new entries.",
            )
            config = dataclasses.replace(config, vocab_size=len(vocabulary))
        lower_case = metadata.do_lower_case
        if vocabulary:
            lower_case = resolve_casing(
                vocabulary, overrides.do_lower_case, lower_case, overrides.allow_casing_mismatch
            )
            vocabulary = vocabulary.with_casing(lower_case)
        metadata = metadata.updated(do_lower_case=lower_case)
        return ModelSource(self.weights, config, vocabulary, metadata)


class StoredTask(NamedTuple):
    """In float32 on one device. `model.metadata` has every setting that the task needs."""

    task: Any  # a `tasks.base.Task`
    network: Any  # a `Network`, or None for an ONNX export
    model: ModelSource

    def tensors(self) -> dict[str, np.ndarray]:
        """Every stored weight, of whichever head, by its 2018 name. None is random or Adam's."""
        from official_bert.modeling.families import find_family
        from official_bert.modeling.families.family import tensor_names
        from official_bert.modeling.layers import named_weights

        weights: Any = self.model.weights
        heads = find_family(self.network.bert.config.family).heads
        wanted = set(named_weights(self.network)).union(*(tensor_names(h.layers) for h in heads))
        names = (name for name in weights.shapes if name in wanted)
        return {name: np.ascontiguousarray(weights.read(name), np.float32) for name in names}


def _overridden(own: BertConfig | None, config_file: str) -> BertConfig:
    """A file of 2018 keys cannot say what else the weights need, so the model keeps that."""
    from official_bert.checkpoints.formats import huggingface
    from official_bert.modeling.config import KEYS_OF_2018

    given = huggingface.read_config(config_file)
    if own is None:
        return given
    if given.is_plain and not own.is_plain:
        return dataclasses.replace(own, **{key: getattr(given, key) for key in KEYS_OF_2018})
    return dataclasses.replace(given, left_to_right=given.left_to_right or own.left_to_right)


def _with_arithmetic(config: BertConfig, metadata: Metadata) -> BertConfig:
    """The GELU form and epsilon belong to the weights, whichever config file is used."""
    gelu_form = metadata.gelu_form or config.gelu_form
    epsilon = metadata.layer_norm_eps or config.layer_norm_eps
    if config.classifier_dropout is None:
        config = dataclasses.replace(config, classifier_dropout=metadata.classifier_dropout)
    return dataclasses.replace(config, gelu_form=gelu_form, layer_norm_eps=epsilon)


def open_bundle(prefix: str) -> ModelSource:
    """A 2018 checkpoint or one of ours, with whatever lies beside it."""
    from official_bert.checkpoints.formats import bundle

    folder, name = os.path.split(prefix)
    model = _described_in(folder, bundle.Bundle(prefix))
    trained_here = bundle.numbered_bundles(os.path.join(folder, CHECKPOINT_STEM))
    if trained_here and not name.startswith(CHECKPOINT_STEM):  # the task is theirs, not this one's
        metadata = Metadata(do_lower_case=model.metadata.do_lower_case)
        return dataclasses.replace(model, metadata=metadata)
    return model


def _described_in(folder: str, weights: Weights, config: BertConfig | None = None) -> ModelSource:
    metadata, vocabulary, digest = Metadata(), None, None
    if files.exists(path := os.path.join(folder, METADATA_FILE)):
        metadata = Metadata.from_file(path)
    if config is None and files.exists(path := os.path.join(folder, CONFIG_FILE)):
        from official_bert.modeling import BertConfig

        config = _with_arithmetic(BertConfig.from_json_file(path), metadata)
    path = os.path.join(folder, TOKENIZER_FILE if metadata.tokenizer else VOCAB_FILE)
    if metadata.tokenizer or files.exists(path):
        vocabulary = tokenizer_files.read_vocab_file(path)
    if files.exists(path := os.path.join(folder, DIGEST_FILE)):
        digest = VocabularyDigest.from_file(path)
    return ModelSource(weights, config, vocabulary, metadata, digest)


def open_onnx(folder: str) -> ModelSource:
    """An ONNX export. It can answer for its task, and nothing else."""
    weights = onnx_folder.OnnxWeights(folder)
    model = _described_in(folder, weights, weights.config)
    for name, found in ((METADATA_FILE, model.metadata.task), (VOCAB_FILE, model.vocabulary)):
        require(found, f"{folder} has no whole {name}. Copy the export again.")
    weights.require_fit(model.metadata)
    return model


def _missing(name: str) -> str:
    """Says that there is nothing at a path, and names what may have been meant."""
    from official_bert.checkpoints.formats import bundle

    folder, last = os.path.split(name.rstrip("/"))
    entries = files.list_dir(folder or ".") if files.is_dir(folder or ".") else []
    near = (os.path.join(folder, n) for n in difflib.get_close_matches(last, entries, cutoff=0.8))
    meant = next(filter(files.is_dir, near), None) or (
        entries and bundle.find_prefix(folder or ".")
    )
    remedy = f"Did you mean {meant}?" if meant else "Check the path."
    return f"There is no checkpoint or folder {name}. {remedy}"


def open_model(name: str | os.PathLike[str]) -> ModelSource:
    """A checkpoint prefix, a model folder in any layout, a TF Hub encoder or a hub name."""
    from official_bert.checkpoints.formats import bundle, hub_encoder, huggingface, model_garden

    name = os.path.expanduser(name)
    if encoder := hub_encoder.find_encoder(name):
        if not encoder.shapes:  # not one of ours
            return ModelSource(*model_garden.open_encoder(encoder))
        return _described_in(encoder.assets, encoder)
    if prefix := bundle.find_prefix(name):
        from_garden = model_garden.open_checkpoint(prefix)
        return ModelSource(*from_garden) if from_garden else open_bundle(prefix)
    if export := onnx_folder.find_export(name):
        raise onnx_folder.OnnxWeights(export).refusal("start a run or another export")
    folder = os.path.dirname(name) or "." if name.endswith((".safetensors", ".bin")) else name
    if any(files.exists(os.path.join(folder, mark)) for mark in huggingface.FOLDER_MARKS):
        return ModelSource(*huggingface.open_folder(folder, name))
    graph = name if name.endswith(".onnx") else os.path.join(name, onnx_folder.GRAPH_FILE)
    require(
        not (files.exists(name) and files.exists(graph)),
        f"{graph} opens only in a whole export of official_bert: on a local disk, named "
        f"{onnx_folder.GRAPH_FILE}, and with its {onnx_folder.MANIFEST_FILE}.",
    )
    require(
        not files.is_dir(name),
        f"{name} holds no model: it has neither a checkpoint (*.index) nor a config.json. "
        "Check the path.",
    )
    if files.exists(name):
        raise BertError(f"{name} is not a checkpoint. Name the model's folder, unpacked.")
    if _HUB_NAME.fullmatch(name) and ".ckpt" not in name and not files.is_dir(name.split("/")[0]):
        try:
            folder = huggingface.download(name)
        except BertError as error:
            raise BertError(f"{_missing(name)} {error}") from error.__cause__
        return ModelSource(*huggingface.open_folder(folder, name))
    raise BertError(_missing(name))
