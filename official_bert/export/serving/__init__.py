"""The `serving` format: numbered SavedModels for TF Serving that take raw text or ids.

A task joins with a module that has `signatures(served: Served) -> Signatures`, and a line in
`_SIGNATURES`.
"""

import logging
import os
from collections.abc import Callable

import tensorflow as tf

from official_bert.checkpoints import metadata
from official_bert.checkpoints.folder import ModelFolder
from official_bert.errors import BertError
from official_bert.export import publishing, saved_model
from official_bert.export.serving import classification, multi_label, regression, warmup
from official_bert.export.signatures import Served, Signatures
from official_bert.inference.stored import StoredTask
from official_bert.modeling.layers import named_weights
from official_bert.tasks.embedding import serving as embedding
from official_bert.tasks.multiple_choice import serving as multiple_choice
from official_bert.tasks.question_answering import serving as answering
from official_bert.tasks.summarization import serving as summarization
from official_bert.tasks.tagging import serving as tagging
from official_bert.tokenization.pipeline import Pipeline

log = logging.getLogger(__name__)

_SIGNATURES: dict[str | None, Callable[[Served], Signatures]] = {
    metadata.CLASSIFICATION: classification.signatures,
    metadata.MULTI_LABEL: multi_label.signatures,
    metadata.REGRESSION: regression.signatures,
    metadata.QUESTION_ANSWERING: answering.signatures,
    metadata.TAGGING: tagging.signatures,
    metadata.MULTIPLE_CHOICE: multiple_choice.signatures,
    metadata.SUMMARIZATION: summarization.signatures,
    metadata.EMBEDDING: embedding.signatures,
}
_EXTRA_ASSETS = "assets.extra"


def export_serving(stored: StoredTask, export_dir: str) -> str:
    """Writes the next version in `export_dir`, and returns its folder."""
    known = stored.model.metadata
    if known.task not in _SIGNATURES:
        raise BertError(
            f"The model has no head that can be served: its task is {known.task}. "
            "Fine-tune it first, or export its encoder with --format=hub."
        )

    served = Served(stored)
    if not served.takes_text:
        log.warning(
            "The model's tokenizer has no exact form in TensorFlow ops, so the export takes ids "
            f"only. Make them with its {_EXTRA_ASSETS}/tokenizer.json."
        )

    def write(folder: str) -> None:
        signatures = _SIGNATURES[known.task](served)
        root = tf.train.Checkpoint()
        root.variables = [weight.value for weight in named_weights(stored.task).values()]
        saved_model.save(root, folder, signatures)
        os.mkdir(extra := os.path.join(folder, _EXTRA_ASSETS))
        warmup.write_requests(os.path.join(extra, warmup.FILE_NAME), signatures, stored)
        vocabulary = served.tokenizer.vocabulary
        for_clients = vocabulary if isinstance(vocabulary, Pipeline) else None
        ModelFolder(extra).describe_input(stored.task.bert.config, for_clients, known)

    return publishing.publish_version(export_dir, write)
