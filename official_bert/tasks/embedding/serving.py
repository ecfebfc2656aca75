"""An embedder's signatures. Each gives `vector`, [B, size]."""

import functools
from typing import Any

import tensorflow as tf

from official_bert.checkpoints import sentence_model
from official_bert.errors import require
from official_bert.export.sequences import Tensors
from official_bert.export.signatures import Served, Signatures


def signatures(served: Served) -> Signatures:
    """Beside the usual ones, `query` and `document` put the model's prompt before each text."""
    network: Any = served.network
    require(not network.graph_fault, network.graph_fault)
    shapes, size = {"vectors": [network.size]}, served.metadata.truncate_dim

    def from_text(text: tf.Tensor, prompt: bytes) -> Tensors:
        if prompt:
            has_it = tf.equal(tf.strings.substr(text, 0, len(prompt)), prompt)
            text = tf.where(has_it, text, prompt + text)
        segments = served.truncate([served.segment(text)])
        return {"vector": served.segment_outputs(segments, shapes)["vectors"][:, :size]}

    def from_ids(inputs: Tensors) -> Tensors:
        return {"vector": served.row_outputs(inputs, shapes)["vectors"][:, :size]}

    @functools.cache
    def traced(prompt: str) -> Any:
        return served.text_signature(functools.partial(from_text, prompt=prompt.encode()), "text")

    def for_prompt(name: str | None) -> Any:
        return traced(sentence_model.prompt_of(served.metadata, name))

    found = served.signatures(lambda: for_prompt(None), served.ids_signature(from_ids))
    roles = (sentence_model.QUERY, sentence_model.DOCUMENT) if served.takes_text else ()
    return found | {name: for_prompt(name) for name in roles}
