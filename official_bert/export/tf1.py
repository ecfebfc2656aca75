"""The `tf1` format: the files of a 2018 zip, which the 2018 code and TensorFlow 1.15 read."""

import os

from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.formats import bundle
from official_bert.errors import BertError, log
from official_bert.export.publishing import (
    StoredTask,
    check_finite,
    publish,
    require_no_model,
    warn_of_abstaining,
)
from official_bert.tokenization.library import plain_wordpiece

CHECKPOINT_NAME = "bert_model.ckpt"


def export_tf1(stored: StoredTask, export_dir: str) -> list[str]:
    """Returns the paths that were written."""
    require_no_model(export_dir)
    check_finite(stored.network)
    warn_of_abstaining(stored.model)
    model, config = stored.model, stored.model.require_config()
    plain = plain_wordpiece(model.tokenizer())
    if not config.is_plain or plain is None:
        fault = "left-to-right" if config.left_to_right else "not a plain BERT with a vocab.txt"
        raise BertError(
            f"The model is {fault}, so the 2018 code cannot run it. Use another --format."
        )
    if plain.added_tokens:
        log.warning("The 2018 code will tokenize the model's added tokens like ordinary text.")
    if plain.tokenizer.truncates_left or not plain.tokenizer.template.second_segment:
        log.warning("The 2018 code will ignore the model's truncation_side and model_input_names.")
    has_2018_gelu = config.hidden_act != "gelu" or config.gelu_form == "tanh"
    if not has_2018_gelu or config.layer_norm_eps != 1e-12:
        log.warning(
            f"The model uses the {config.gelu_form} GELU and epsilon {config.layer_norm_eps:g}. "
            "The 2018 code always uses tanh and 1e-12, so its outputs will differ slightly."
        )

    def write(folder: str) -> None:
        ModelFolder(folder).describe(config, plain.tokenizer.vocabulary, model.metadata)
        bundle.write_bundle(os.path.join(folder, CHECKPOINT_NAME), stored.tensors())

    return publish(export_dir, write)
