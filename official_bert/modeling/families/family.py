"""A family's record, and how its names for layers expand to the names of tensors."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from official_bert.modeling.bert import BertModel
from official_bert.modeling.config import BertConfig

Json = dict[str, Any]

POOLER = "bert/pooler/dense"
MASKED_LM_BIAS = "cls/predictions/output_bias"


class Name(NamedTuple):
    """Of one tensor in transformers."""

    theirs: str
    transposed: bool = False  # PyTorch stores a dense kernel as [out, in]
    by_head: bool = False  # their matrix is [rows, heads, size]

    def within(self, prefix: str) -> "Name":
        return self._replace(theirs=prefix + self.theirs)

    def our_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        shape = (*shape[:1], math.prod(shape[1:])) if self.by_head else shape
        return shape[::-1] if self.transposed else shape

    def to_ours(self, value: np.ndarray) -> np.ndarray:
        value = value.reshape(len(value), -1) if self.by_head else value
        return value.T if self.transposed else value

    def to_theirs(self, value: np.ndarray, heads: int) -> np.ndarray:
        value = value.T if self.transposed else value
        return np.ascontiguousarray(value.reshape(len(value), heads, -1) if self.by_head else value)


# Our name for a layer or a single tensor, to transformers'. "{}" stands for a block's number.
Layers = Mapping[str, str | Name]


class Head(NamedTuple):
    """One of a family's classes in transformers."""

    suffix: str  # of the class name
    task: str  # as a model folder stores it
    layers: Layers
    may_be_guessed: bool = True  # from its tensors, where the config names another class or none
    then: str | None = None  # a linear layer of theirs after the last, which ours takes in


def masked_lm(dense: str, norm: str, bias: str) -> dict[str, str]:
    """From transformers' names for the three parts of a masked-LM head."""
    transform = "cls/predictions/transform"
    return {f"{transform}/dense": dense, f"{transform}/LayerNorm": norm, MASKED_LM_BIAS: bias}


def task_heads(
    pooler: Layers,
    classifier: str = "classifier",
    choice_pooler: Layers | None = None,
    before_tokens: Layers | None = None,
    span: str | Layers = "qa_outputs",
) -> tuple[Head, ...]:
    """The four fine-tuning heads, which most families name alike."""
    tokens, choices = before_tokens or {}, pooler if choice_pooler is None else choice_pooler
    spans = {"cls/squad/": span} if isinstance(span, str) else span
    return (
        Head("ForSequenceClassification", "classification", {**pooler, "": classifier}),
        Head("ForQuestionAnswering", "question_answering", {**tokens, **spans}),
        Head("ForTokenClassification", "tagging", {**tokens, "cls/tags/": "classifier"}),
        Head("ForMultipleChoice", "multiple_choice", {**choices, "cls/choices/": "classifier"}),
    )


def joint_span_head(prefix: str) -> Head:
    """XLNet's head for question answering. The one with BERT's is ForQuestionAnsweringSimple."""
    layers: Layers = {
        "cls/squad/": f"{prefix}start_logits.dense",
        "cls/squad/end/dense": f"{prefix}end_logits.dense_0",
        "cls/squad/end/LayerNorm": f"{prefix}end_logits.LayerNorm",
        "cls/squad/end/": f"{prefix}end_logits.dense_1",
        "cls/squad/no_answer/dense": f"{prefix}answer_class.dense_0",
        "cls/squad/no_answer/logit": f"{prefix}answer_class.dense_1",
    }
    return Head("ForQuestionAnswering", "question_answering", layers)


def reads_joint_spans(theirs: Json, usual: bool) -> bool:
    """Which of those two heads a config is for. Its class says so, or else a key of ours."""
    name = str(theirs.get("architectures"))
    if "ForQuestionAnswering" in name:
        return "Simple" not in name
    return theirs.get("joint_spans", usual)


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
        return {
            f"bert/{ours.format(block)}": name._replace(
                theirs=self.prefix + name.theirs.format(block)
            )
            for ours, name in tensor_names(self.encoder).items()
            for block in range(blocks)
        }


def tensor_names(layers: Layers) -> dict[str, Name]:
    """Their name for each tensor that these layers may have. Our name tells a layer's kind."""
    names = {}
    for ours, theirs in layers.items():
        weight, bias = f"{theirs}.weight", Name(f"{theirs}.bias")
        if isinstance(theirs, Name):
            names[ours] = theirs
        elif ours == MASKED_LM_BIAS:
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
