"""BERT's names in transformers, which its relatives reuse. Its arithmetic is `modeling/bert.py`."""

from official_bert.modeling.config import KEYS_OF_2018
from official_bert.modeling.families.family import POOLER, Family, Head, masked_lm, task_heads

EMBEDDINGS = {
    f"embeddings/{name}": f"embeddings.{name}"
    for name in ("word_embeddings", "position_embeddings", "token_type_embeddings", "LayerNorm")
}
_BLOCK = (
    *("attention/self/query", "attention/self/key", "attention/self/value"),
    *("attention/output/dense", "attention/output/LayerNorm"),
    *("intermediate/dense", "output/dense", "output/LayerNorm"),
)
MASKED_LM = masked_lm(
    "cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions"
)
_POOLER = {POOLER: "bert.pooler.dense"}
_NEXT_SENTENCE = {"cls/seq_relationship/": "cls.seq_relationship"}


def blocks(prefix: str, names: tuple[str, ...]) -> dict[str, str]:
    """`names` are transformers' for a block's layers, in the order of `_BLOCK`."""
    pairs = zip(_BLOCK, names, strict=True)
    return {
        f"encoder/layer_{{}}/{ours}": f"{prefix}.{theirs}".lstrip(".") for ours, theirs in pairs
    }


BERT = Family(
    model_type="bert",
    class_name="Bert",
    prefix="bert.",
    encoder=EMBEDDINGS | blocks("encoder.layer.{}", tuple(n.replace("/", ".") for n in _BLOCK)),
    heads=(
        *task_heads(_POOLER),
        Head("ForPreTraining", "pretraining", _POOLER | MASKED_LM | _NEXT_SENTENCE),
        Head("ForMaskedLM", "pretraining", _POOLER | MASKED_LM),
        Head("Model", "embedding", _POOLER),
    ),
    keys={name: name for name in (*KEYS_OF_2018, "layer_norm_eps")},
)
