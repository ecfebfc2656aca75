"""A family's record, and how its names for layers expand to the names of tensors."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from official_bert.modeling.bert import BertModel
from official_bert.modeling.config import BertConfig

# Our name for a layer, to transformers'. "{}" stands for a block's number.
Layers = Mapping[str, str]
Json = dict[str, Any]

POOLER = "bert/pooler/dense"
MASKED_LM_BIAS = "cls/predictions/output_bias"


class Name(NamedTuple):
    theirs: str
    transposed: bool = False  # PyTorch stores a dense kernel as [out, in]


class Head(NamedTuple):
    """One of a family's classes in transformers."""

    suffix: str  # of the class name
    task: str  # as a model folder stores it
    layers: Layers
    may_be_guessed: bool = True  # from its tensors, where the config names another class or none


def masked_lm(dense: str, norm: str, bias: str) -> dict[str, str]:
    """From transformers' names for the three parts of a masked-LM head."""
    transform = "cls/predictions/transform"
    return {f"{transform}/dense": dense, f"{transform}/LayerNorm": norm, MASKED_LM_BIAS: bias}


def task_heads(
    pooler: Layers,
    classifier: str = "classifier",
    choice_pooler: Layers | None = None,
    before_tokens: Layers | None = None,
    span: str = "qa_outputs",
) -> tuple[Head, ...]:
    """The four fine-tuning heads, which most families name alike."""
    tokens, choices = before_tokens or {}, choice_pooler or pooler
    return (
        Head("ForSequenceClassification", "classification", {**pooler, "": classifier}),
        Head("ForQuestionAnswering", "question_answering", {**tokens, "cls/squad/": span}),
        Head("ForTokenClassification", "tagging", {**tokens, "cls/tags/": "classifier"}),
        Head("ForMultipleChoice", "multiple_choice", {**choices, "cls/choices/": "classifier"}),
    )


@dataclasses.dataclass(frozen=True)
class Family:
    model_type: str
    class_name: str  # how the names of its classes start
    prefix: str  # of the encoder's tensors, in a class that has a head
    encoder: Layers  # without "bert/" and the prefix
    heads: tuple[Head, ...]  # where two fit, the earlier wins
    keys: Mapping[str, str]  # our config's fields, to their keys
    # By their keys: transformers' defaults where they are not BERT's, and the only values we allow.
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    required: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    ignored: tuple[str, ...] = ()  # keys that select other arithmetic in BERT, but not here
    # The key for the dropout before all of its heads, if it has one such key.
    classifier_dropout_key: str | None = "classifier_dropout"
    # Fields and keys that are not copies of one another.
    to_fields: Callable[[Json], Json] = lambda theirs: {}
    to_keys: Callable[[Any], Json] = lambda config: {}
    # Subclasses, for a family whose arithmetic is not BERT's.
    config_class: type[BertConfig] = BertConfig
    model_class: type[BertModel] = BertModel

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
