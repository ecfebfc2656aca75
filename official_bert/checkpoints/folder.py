"""An `output_dir` as a self-contained model: weights, config, vocabulary and metadata."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from official_bert.checkpoints.formats import bundle
from official_bert.checkpoints.metadata import ARITHMETIC, METADATA_FILE, Metadata
from official_bert.checkpoints.source import CHECKPOINT_STEM, CONFIG_FILE, VOCAB_FILE
from official_bert.checkpoints.vocabulary_digest import DIGEST_FILE, VocabularyDigest
from official_bert.io import files, text_files
from official_bert.modeling import BertConfig
from official_bert.tokenization.pipeline import Pipeline
from official_bert.tokenization.tokenizer_files import PIPELINE_FILES, write_pipeline
from official_bert.tokenization.vocabulary import Vocabulary

_CHECKPOINTS_KEPT = 5


def tokenizer_files(vocabulary: Vocabulary | None) -> tuple[str, ...]:
    """The names under which it is stored. The first has the pieces."""
    return PIPELINE_FILES if isinstance(vocabulary, Pipeline) else (VOCAB_FILE,)


def _version_for(config: BertConfig) -> int:
    """The oldest version of a model folder whose readers know the config's fields."""
    if "classifier_pooling" in config.to_dict():
        return 3
    return 1 if config.is_plain else 2


class ModelFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self._stem = self.file(CHECKPOINT_STEM)

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def prefix(self, step: int) -> str:
        return f"{self._stem}-{step}"

    def describe(
        self, config: BertConfig, vocabulary: Vocabulary | None, metadata: Metadata
    ) -> None:
        """Writes all but the weights. Call it first, so that no checkpoint stands without it."""
        content = dict(sorted(config.to_dict().items()))
        # BERT's own config gets the 2018 keys only, so that any BERT code reads it.
        arithmetic = {name: content.pop(name, None) for name in ARITHMETIC}
        text_files.write_json(self.file(CONFIG_FILE), content)
        self.describe_input(config, vocabulary, metadata.updated(**arithmetic))
        if vocabulary:
            VocabularyDigest.of(vocabulary.tokens).save(self.file(DIGEST_FILE))
        else:
            files.remove(self.file(DIGEST_FILE))

    def describe_input(
        self, config: BertConfig, vocabulary: Vocabulary | None, metadata: Metadata
    ) -> None:
        """Writes the tokenizer and the metadata: what it takes to feed the model."""
        name = tokenizer_files(vocabulary)[0]
        if vocabulary and not files.same_path(vocabulary.path, self.file(name)):
            if isinstance(vocabulary, Pipeline):
                write_pipeline(self.path, vocabulary)
            else:
                vocabulary.save(self.file(name))
        metadata = metadata.updated(tokenizer=None if name == VOCAB_FILE else name)
        metadata.save(self.file(METADATA_FILE), _version_for(config))

    def save_weights(self, weights: Mapping[str, Any], step: int) -> None:
        bundle.write_bundle(self.prefix(step), {**weights, "global_step": np.int64(step)})
        kept = bundle.keep_bundles(self._stem, step, _CHECKPOINTS_KEPT)
        lines = [f'all_model_checkpoint_paths: "{CHECKPOINT_STEM}-{number}"' for number in kept]
        newest = f'model_checkpoint_path: "{CHECKPOINT_STEM}-{step}"'
        text_files.write_lines(self.file(bundle.STATE_FILE), [newest, *lines])
