"""The table between 2018 weight names and transformers' names. It is used in both directions."""

from typing import NamedTuple

from official_bert.checkpoints import metadata


class Name(NamedTuple):
    theirs: str
    transposed: bool = False  # PyTorch stores a dense kernel as [out, in]


# Each entry is (our prefix, their prefix). "{}" stands for a layer's number.
_DENSE = [
    *(
        (f"bert/encoder/layer_{{}}/{part}", f"bert.encoder.layer.{{}}.{part.replace('/', '.')}")
        for part in (
            "attention/self/query",
            "attention/self/key",
            "attention/self/value",
            "attention/output/dense",
            "intermediate/dense",
            "output/dense",
        )
    ),
    ("bert/pooler/dense", "bert.pooler.dense"),
    ("cls/predictions/transform/dense", "cls.predictions.transform.dense"),
]
_LAYER_NORMS = [
    ("bert/embeddings/LayerNorm", "bert.embeddings.LayerNorm"),
    (
        "bert/encoder/layer_{}/attention/output/LayerNorm",
        "bert.encoder.layer.{}.attention.output.LayerNorm",
    ),
    ("bert/encoder/layer_{}/output/LayerNorm", "bert.encoder.layer.{}.output.LayerNorm"),
    ("cls/predictions/transform/LayerNorm", "cls.predictions.transform.LayerNorm"),
]
_PROJECTIONS = [
    ("cls/seq_relationship/", "cls.seq_relationship"),
    ("cls/squad/", "qa_outputs"),
]
# transformers calls three different heads "classifier". A text classifier's prefix is empty.
_CLASSIFIER_PREFIXES: dict[str | None, str] = {
    metadata.TAGGING: "cls/tags/",
    metadata.MULTIPLE_CHOICE: "cls/choices/",
}


def name_table(num_layers: int, task: str | None = None) -> dict[str, Name]:
    """Their name for each of ours."""
    table = {"cls/predictions/output_bias": Name("cls.predictions.bias")}
    for kind in ("word", "position", "token_type"):
        table[f"bert/embeddings/{kind}_embeddings"] = Name(
            f"bert.embeddings.{kind}_embeddings.weight"
        )
    for ours, theirs in _DENSE:
        table[f"{ours}/kernel"] = Name(f"{theirs}.weight", transposed=True)
        table[f"{ours}/bias"] = Name(f"{theirs}.bias")
    for ours, theirs in _LAYER_NORMS:
        table[f"{ours}/gamma"] = Name(f"{theirs}.weight")
        table[f"{ours}/beta"] = Name(f"{theirs}.bias")
    for ours, theirs in [*_PROJECTIONS, (_CLASSIFIER_PREFIXES.get(task, ""), "classifier")]:
        table[f"{ours}output_weights"] = Name(f"{theirs}.weight")
        table[f"{ours}output_bias"] = Name(f"{theirs}.bias")
    return {
        ours.format(layer): name._replace(theirs=name.theirs.format(layer))
        for ours, name in table.items()
        for layer in range(num_layers)
    }


def current_spelling(stored_name: str) -> str:
    """Old files say gamma and beta, and a bare encoder's names have no "bert."."""
    name = stored_name.replace("LayerNorm.gamma", "LayerNorm.weight")
    name = name.replace("LayerNorm.beta", "LayerNorm.bias")
    return f"bert.{name}" if name.startswith(("embeddings.", "encoder.", "pooler.")) else name
