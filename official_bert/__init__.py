"""BERT on TensorFlow 2 and Keras 3. Importing this package does not import TensorFlow."""

import os
from typing import TYPE_CHECKING

from official_bert.errors import BertError

if TYPE_CHECKING:
    from official_bert.inference.model import Model

__version__ = "0.1.0"
__all__ = ["BertError", "load"]


def load(
    name_or_folder: str | os.PathLike[str],
    *,
    max_seq_length: int | None = None,
    vocab_file: str | os.PathLike[str] | None = None,
    bert_config_file: str | os.PathLike[str] | None = None,
) -> "Model":
    """A model that answers for its task when called on a string or a list of strings.

    Takes whatever `--init_checkpoint` takes. The two files are needed only for a 2018 `output_dir`,
    which has neither.
    """
    from official_bert.process import import_tensorflow_quietly

    import_tensorflow_quietly()
    from official_bert.checkpoints.source import Overrides, open_model
    from official_bert.inference import stored

    overrides = Overrides(
        config_file=os.fspath(bert_config_file) if bert_config_file else None,
        vocab_file=os.fspath(vocab_file) if vocab_file else None,
    )
    return stored.ready_model(open_model(name_or_folder).settled(overrides), max_seq_length)
