"""Writes SavedModels that hold no Keras object, which is what the session loader needs."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from official_bert import tf_private

GRAPH_FILE = "saved_model.pb"
DEFAULT_SIGNATURE = "serving_default"

_DROPPED_ATTRIBUTES = {
    # The model's custom gradients only save time. The ops' own give the same values.
    "IdentityN": tf_private.CUSTOM_GRADIENT_ATTRIBUTE,
    # TensorFlow 2.12 logs an error about it.
    "VarHandleOp": "debug_name",
}


def reusable(call: Any, variables: Sequence[tf.Variable] = ()) -> tf.train.Checkpoint:
    """An object with the attributes that TF Hub asks of a Reusable SavedModel."""
    holder = tf.train.Checkpoint()
    holder.__call__ = call
    holder.variables = list(variables)
    holder.trainable_variables = list(variables)
    holder.regularization_losses = []
    return holder


def signature(function: Callable[..., Any], specs: Iterable[tf.TensorSpec]) -> Any:
    """Traces a function that takes each spec as a keyword of the spec's name."""
    traced = tf.function(lambda **inputs: function(**inputs), autograph=False)
    return traced.get_concrete_function(**{spec.name: spec for spec in specs})


def read_graph(folder: str) -> Any:
    with open(os.path.join(folder, GRAPH_FILE), "rb") as file:
        return tf_private.parse_saved_model(file.read())


def nodes(saved_model: Any) -> Iterator[Any]:
    for meta_graph in saved_model.meta_graphs:
        yield from meta_graph.graph_def.node
        for function in meta_graph.graph_def.library.function:
            yield from function.node_def


def save(root: tf.train.Checkpoint, folder: str, signatures: Mapping[str, Any]) -> None:
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, folder, dict(signatures), options)
    graph = read_graph(folder)
    for node in nodes(graph):
        if node.op in _DROPPED_ATTRIBUTES:
            node.attr.pop(_DROPPED_ATTRIBUTES[node.op], None)
        elif node.op in ("While", "StatelessWhile"):
            # Lowered to Switch and Merge nodes, a loop slows every op of the graph.
            node.attr[tf_private.LOWERING_ATTRIBUTE].b = False
    with open(os.path.join(folder, GRAPH_FILE), "wb") as file:
        file.write(graph.SerializeToString(deterministic=True))
