"""An `output_dir` as a self-contained model: weights, config, vocabulary and metadata."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from official_bert.checkpoints.formats import bundle
from official_bert.checkpoints.metadata import METADATA_FILE, Metadata
from official_bert.checkpoints.source import CHECKPOINT_STEM, CONFIG_FILE, VOCAB_FILE
from official_bert.errors import BertError, log
from official_bert.io import files, text_files
from official_bert.modeling import BertConfig
from official_bert.tokenization.pipeline import Pipeline
from official_bert.tokenization.tokenizer_files import PIPELINE_FILES, write_pipeline
from official_bert.tokenization.vocabulary import Vocabulary

_CHECKPOINTS_KEPT = 5


def write_config(path: str, config: BertConfig) -> None:
    """BERT itself gets the 2018 keys only, so that any BERT code reads it."""
    content = config.to_dict()
    del content["gelu_form"], content["layer_norm_eps"]
    text_files.write_json(path, dict(sorted(content.items())))


def tokenizer_files(vocabulary: Vocabulary | None) -> tuple[str, ...]:
    """The names under which it is stored. The first has the pieces."""
    return PIPELINE_FILES if isinstance(vocabulary, Pipeline) else (VOCAB_FILE,)


def newest_sound(prefixes: Mapping[int, str]) -> tuple[int, bundle.Bundle]:
    """The newest checkpoint whose checksums hold. If none does, the oldest, which will fail."""
    *newer, oldest = sorted(prefixes, reverse=True)
    for step in newer:
        try:
            (checkpoint := bundle.Bundle(prefixes[step])).verify()
            return step, checkpoint
        except BertError:
            log.warning(f"{prefixes[step]} is damaged. Falling back to the checkpoint before it.")
    return oldest, bundle.Bundle(prefixes[oldest])


class ModelFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self._stem = self.file(CHECKPOINT_STEM)

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def prefix(self, step: int) -> str:
        return f"{self._stem}-{step}"

    def checkpoints(self) -> dict[int, str]:
        """Prefixes by rising step."""
        return bundle.numbered_bundles(self._stem)

    def describe(
        self, config: BertConfig, vocabulary: Vocabulary | None, metadata: Metadata
    ) -> None:
        """Writes all but the weights. Call it first, so that no checkpoint stands without it."""
        write_config(self.file(CONFIG_FILE), config)
        arithmetic: dict[str, Any] = {
            "gelu_form": config.gelu_form,
            "layer_norm_eps": config.layer_norm_eps,
        }
        self.describe_input(config, vocabulary, dataclasses.replace(metadata, **arithmetic))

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
        metadata = dataclasses.replace(metadata, tokenizer=None if name == VOCAB_FILE else name)
        metadata.save(self.file(METADATA_FILE), config.is_plain)

    def stored_tokenizer_files(self) -> tuple[str, ...]:
        """Those that belong to a model of ours in this folder."""
        if not files.exists(path := self.file(METADATA_FILE)):
            return ()
        with contextlib.suppress(BertError):  # a damaged model can still be overwritten
            if text_files.read_json_object(path).get("tokenizer"):
                return PIPELINE_FILES
        return (VOCAB_FILE,)

    def save_weights(self, weights: Mapping[str, Any], step: int) -> None:
        bundle.write_bundle(self.prefix(step), {**weights, "global_step": np.int64(step)})
        kept = bundle.keep_bundles(self._stem, step, _CHECKPOINTS_KEPT)
        lines = [f'all_model_checkpoint_paths: "{CHECKPOINT_STEM}-{number}"' for number in kept]
        newest = f'model_checkpoint_path: "{CHECKPOINT_STEM}-{step}"'
        text_files.write_lines(self.file(bundle.STATE_FILE), [newest, *lines])

    def remove_model(self) -> None:
        bundle.keep_bundles(self._stem, last_step=-1, count=1)
        for name in files.list_dir(self.path):
            if name in (bundle.STATE_FILE, METADATA_FILE) or name.startswith(
                "events.out.tfevents."
            ):
                files.remove(self.file(name))
