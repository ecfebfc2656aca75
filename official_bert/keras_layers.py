"""Keras 3 layers for TF Hub's text models. `hub.KerasLayer` works in Keras 2 only.

A SavedModel is a program. These layers are not registered with Keras, so a `.keras` file can make
them load one only if you pass them to `load_model` as `custom_objects`.
"""

import os
from typing import Any

import keras
import tensorflow as tf

from official_bert.errors import BertError

__all__ = ["HubEncoder", "HubPreprocessor"]


def _load(handle: str) -> Any:
    if handle.startswith(("http://", "https://")):
        import tensorflow_hub  # slow, because it imports Keras 2

        handle = tensorflow_hub.resolve(handle)
    if not tf.saved_model.contains_saved_model(handle):
        raise BertError(f"{handle} has no saved_model.pb. Name an encoder or preprocess folder.")
    with tf.init_scope():
        return tf.saved_model.load(handle)


def _as_tensors(texts: Any) -> Any:
    """Keras takes no Python strings. A list of them is one batch, not a pair."""
    if not isinstance(texts, list | tuple):
        return texts
    if all(isinstance(text, str | bytes) for text in texts):
        return tf.constant(texts, tf.string)
    return [_as_tensors(batch) for batch in texts]


class _HubLayer(keras.layers.Layer):
    def __init__(self, handle: str | os.PathLike[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.handle = os.path.expanduser(handle)
        self.resolved_object = _load(self.handle)
        if not callable(self.resolved_object):
            raise BertError(f"{handle} cannot be called. Export the model with --format=hub.")
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "handle": self.handle}


class HubEncoder(_HubLayer):
    """Any Hub encoder, by folder or URL. Its weights are trained unless `trainable=False`.

    Takes a dict of int [B, S] tensors: `input_word_ids`, `input_mask` and `input_type_ids`. Gives
    the encoder's dict, with `pooled_output` and `sequence_output`.
    """

    def __init__(self, handle: str | os.PathLike[str], **kwargs: Any) -> None:
        super().__init__(handle, **kwargs)
        trainable = {v.ref() for v in getattr(self.resolved_object, "trainable_variables", ())}
        # Each Keras variable shares the loaded one's memory. A copy would train and change nothing.
        self._adopted = [
            keras.Variable(
                variable,
                dtype=variable.dtype.name,
                trainable=variable.ref() in trainable,
                autocast=False,
                name=variable.name.partition(":")[0].replace("/", "."),
            )
            for variable in getattr(self.resolved_object, "variables", ())
        ]

    def call(self, inputs: dict[str, tf.Tensor], training: bool | None = None) -> Any:
        if self.trainable:
            for loss in getattr(self.resolved_object, "regularization_losses", ()):
                self.add_loss(loss())
        ids = {name: tf.cast(tensor, tf.int32) for name, tensor in inputs.items()}
        return self.resolved_object(ids, training=bool(training) and self.trainable)


class HubPreprocessor(_HubLayer):
    """Any Hub preprocessor, by folder or URL.

    Takes [B] strings, or a list of two such tensors for pairs. Gives an encoder's inputs, of
    `seq_length` or else of the preprocessor's own length.
    """

    def __init__(
        self, handle: str | os.PathLike[str], seq_length: int | None = None, **kwargs: Any
    ) -> None:
        import tensorflow_text  # noqa: F401  (registers the tokenizer's ops)

        super().__init__(handle, **kwargs)
        self.seq_length = seq_length
        self.supports_jit = False  # XLA has no strings

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(_as_tensors(inputs), *args, **kwargs)

    def call(self, inputs: Any) -> dict[str, tf.Tensor]:
        model = self.resolved_object
        texts = [tf.reshape(text, [-1]) for text in tf.nest.flatten(inputs)]
        if len(texts) == 1 and self.seq_length is None:
            return model(texts[0])
        length = {} if self.seq_length is None else {"seq_length": self.seq_length}
        return model.bert_pack_inputs([model.tokenize(text) for text in texts], **length)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seq_length": self.seq_length}
