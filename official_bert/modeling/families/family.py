"""What a family's table holds, and how its layer names expand to the names of tensors."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from official_bert.checkpoints import metadata

# Our name for a layer, to transformers'. "{}" stands for a block's number.
Layers = Mapping[str, str]
Json = dict[str, Any]

POOLER = "bert/pooler/dense"
MASKED_LM_DENSE = "cls/predictions/transform/dense"
MASKED_LM_NORM = "cls/predictions/transform/LayerNorm"
MASKED_LM_BIAS = "cls/predictions/output_bias"


class Name(NamedTuple):
    theirs: str
    transposed: bool = False  # PyTorch stores a dense kernel as [out, in]


class Head(NamedTuple):
    """One of a family's classes in transformers."""

    suffix: str  # of the class name
    task: str
    layers: Layers
    may_be_guessed: bool = True  # from its tensors, where the config names another class or none


def task_heads(
    pooler: Layers,
    classifier: str = "classifier",
    choice_pooler: Layers | None = None,
    before_tokens: Layers | None = None,
    answerer: str = "qa_outputs",
) -> tuple[Head, ...]:
    """The four fine-tuning heads, which most families name alike."""
    tokens = before_tokens or {}
    choices = {**(choice_pooler or pooler), "cls/choices/": "classifier"}
    return (
        Head("ForSequenceClassification", metadata.CLASSIFICATION, {**pooler, "": classifier}),
        Head(
            "ForQuestionAnswering", metadata.QUESTION_ANSWERING, {**tokens, "cls/squad/": answerer}
        ),
        Head("ForTokenClassification", metadata.TAGGING, {**tokens, "cls/tags/": "classifier"}),
        Head("ForMultipleChoice", metadata.MULTIPLE_CHOICE, choices),
    )


@dataclasses.dataclass(frozen=True)
class Family:
    model_type: str
    class_name: str  # how the names of its classes start
    prefix: str  # of the encoder's tensors, in a class that has a head
    encoder: Layers  # without "bert/" and the prefix
    heads: tuple[Head, ...]  # where two fit, the earlier wins
    keys: Mapping[str, str]  # our config's fields, to their keys
    # By their keys: what transformers assumes where that is not BERT's; the only values we compute.
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    required: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    ignored: tuple[str, ...] = ()  # keys that select other arithmetic in BERT, but not here
    # Fields and keys that are not copies of one another.
    to_fields: Callable[[Json], Json] = lambda theirs: {}
    to_keys: Callable[[Any], Json] = lambda config: {}

    def encoder_names(self, blocks: int) -> dict[str, Name]:
        layers = {
            f"bert/{ours.format(block)}": self.prefix + theirs.format(block)
            for ours, theirs in self.encoder.items()
            for block in range(blocks)
        }
        return tensor_names(layers)


def tensor_names(layers: Layers) -> dict[str, Name]:
    """Their name for each tensor that these layers may have. Our name tells a layer's kind."""
    names = {}
    for ours, theirs in layers.items():
        weight, bias = f"{theirs}.weight", Name(f"{theirs}.bias")
        if ours == MASKED_LM_BIAS:
            names[ours] = bias
        elif ours.endswith("_embeddings"):
            names[ours] = Name(weight)
        elif ours.endswith("LayerNorm"):
            names |= {f"{ours}/gamma": Name(weight), f"{ours}/beta": bias}
        elif not ours or ours.endswith("/"):  # a head's last layer
            names |= {f"{ours}output_weights": Name(weight), f"{ours}output_bias": bias}
        else:
            names |= {f"{ours}/kernel": Name(weight, transposed=True), f"{ours}/bias": bias}
    return names
