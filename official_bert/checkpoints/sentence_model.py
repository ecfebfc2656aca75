"""What a stored sentence model does around its encoder: prompts before it, and pooling after it.

`Metadata.pooling` lists the steps, as in "cls+mean+Dense:tanh". The modes come first, and their
vectors are joined. Each later step works on the vector before it.
"""

import dataclasses
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.windows import TextPair, encode_texts
from official_bert.checkpoints.metadata import Metadata
from official_bert.errors import BertError, require
from official_bert.tokenization import Tokenizer

if TYPE_CHECKING:
    from official_bert.checkpoints.source import ModelSource
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import SentenceVectors

MODES = ("mean", "cls", "max", "lasttoken", "mean_sqrt_len_tokens", "weightedmean")
DENSE, NORMALIZE = "Dense", "Normalize"
WEIGHTS_PREFIX = "cls/sentence/"
QUERY, DOCUMENT = "query", "document"

_STEPS = {NORMALIZE, *(f"{DENSE}:{a}" for a in ("tanh", "relu", "gelu", "sigmoid", "identity"))}
# The names under which models store a prompt for each role. A model may have none.
_ROLES = {QUERY: (QUERY,), DOCUMENT: (DOCUMENT, "passage", "corpus")}


def dense_names(step: int) -> tuple[str, str]:
    """Of the kernel and the bias of the step with this index, counting the modes too."""
    return f"{WEIGHTS_PREFIX}step_{step}/kernel", f"{WEIGHTS_PREFIX}step_{step}/bias"


def steps_of(recorded: Metadata) -> tuple[list[str], list[str]]:
    """The pooling modes, and the steps after them."""
    steps = (recorded.pooling or "mean").split("+")
    count = next((i for i, step in enumerate(steps) if step not in MODES), len(steps))
    return steps[:count], steps[count:]


def fault_of(recorded: Metadata, stored: Container[str] | None = None) -> str:
    """Why the model cannot make its own vectors, if so. `stored` has its tensors' names."""
    modes, steps = steps_of(recorded)
    kernels = [dense_names(i)[0] for i, s in enumerate(steps, len(modes)) if s.startswith(DENSE)]
    if stored is not None and not all(name in stored for name in kernels):
        cause = "but does not hold the weights of that Dense module"
    elif not modes or not _STEPS.issuperset(steps):
        cause = "which is not supported"
    else:
        return ""
    return (
        f"The model makes its vectors with {recorded.pooling}, {cause}. "
        "extract_features.py --pooling=mean gives vectors, but not the model's own."
    )


def check(recorded: Metadata, stored: Container[str] | None = None) -> None:
    if fault := fault_of(recorded, stored):
        raise BertError(fault)


def network(
    encoder: "BertModel", length: int, model: "ModelSource", layers: Sequence[int] = (-1,)
) -> "SentenceVectors":
    """With the Dense modules' weights loaded. If `check` would refuse, it gives the mean."""
    from official_bert.modeling.heads import SentenceVectors, VectorStep

    own = model.metadata
    if fault := fault_of(own, model.shapes):
        vectors = SentenceVectors(encoder, length)
        vectors.graph_fault = fault
        return vectors
    modes, names = steps_of(own)
    size, steps = len(modes) * len(layers) * encoder.config.hidden_size, {}
    for index, name in enumerate(names, len(modes)):
        kernel, bias = (
            model.weights.read(each) if model.weights and each in model.shapes else None
            for each in dense_names(index)
        )
        if kernel is not None:
            require(
                kernel.ndim == 2 and len(kernel) == size,
                f"The model's Dense module has shape {list(kernel.shape)}, but gets {size} values.",
            )
            size = kernel.shape[1]
        activation = name.partition(":")[2] or "normalize"
        steps[f"{WEIGHTS_PREFIX}step_{index}"] = VectorStep(activation, kernel, bias)
    vectors = SentenceVectors(encoder, length, "+".join(modes), own.normalize, layers, steps)
    vectors.size = size
    if skips_prompts(own):
        vectors.graph_fault = (
            "The model leaves its prompts out of the pooling (include_prompt is false), which this "
            "format cannot do. Use --format=huggingface."
        )
    return vectors


def skips_prompts(recorded: Metadata) -> bool:
    return recorded.pools_prompt is False and bool(recorded.prompts)


def prompt_of(recorded: Metadata, name: str | None) -> str:
    """None is the default prompt. So are "query" and "document", in a model that lacks them."""
    prompts = recorded.prompts or {}
    require(
        name is None or (isinstance(name, str) and name in {*prompts, *_ROLES}),
        f"The model has no prompt {repr(name)[:40]}. "
        f"Use one of {', '.join(dict.fromkeys([*_ROLES, *prompts]))}.",
    )
    names = [*_ROLES.get(name or "", [name or ""]), recorded.default_prompt_name or ""]
    return next((prompts[each] for each in names if each in prompts), "")


def encode(
    tokenizer: Tokenizer, texts: Sequence[str], length: int, recorded: Metadata, prompt: str
) -> tuple[Examples, int]:
    """Each text after the prompt, unless it has it already, and how many were truncated."""
    return encode_pairs(tokenizer, [(text, None) for text in texts], length, recorded, prompt)


def encode_pairs(
    tokenizer: Tokenizer, pairs: Sequence[TextPair], length: int, recorded: Metadata, prompt: str
) -> tuple[Examples, int]:
    prompted = [(a if a.startswith(prompt) else prompt + a, b) for a, b in pairs]
    examples, truncated = encode_texts(tokenizer, prompted, length)
    if not skips_prompts(recorded):
        return examples, truncated
    skipped = min(len(tokenizer.encode(prompt)) + 1, length - 1) if prompt else 0  # with [CLS]
    targets = {"prompt_lengths": np.full(len(examples), skipped, np.int32)}
    return dataclasses.replace(examples, targets=targets), truncated
