"""BERT's own table, on which its relatives' build."""

from official_bert.checkpoints import metadata
from official_bert.modeling.config import KEYS_OF_2018
from official_bert.modeling.families.family import (
    MASKED_LM_BIAS,
    MASKED_LM_DENSE,
    MASKED_LM_NORM,
    POOLER,
    Family,
    Head,
    task_heads,
)

EMBEDDINGS = {
    f"embeddings/{name}": f"embeddings.{name}"
    for name in ("word_embeddings", "position_embeddings", "token_type_embeddings", "LayerNorm")
}
_BLOCK = (
    "attention/self/query",
    "attention/self/key",
    "attention/self/value",
    "attention/output/dense",
    "attention/output/LayerNorm",
    "intermediate/dense",
    "output/dense",
    "output/LayerNorm",
)
MASKED_LM = {
    MASKED_LM_DENSE: "cls.predictions.transform.dense",
    MASKED_LM_NORM: "cls.predictions.transform.LayerNorm",
    MASKED_LM_BIAS: "cls.predictions",
}
_POOLER = {POOLER: "bert.pooler.dense"}


def blocks(prefix: str, names: tuple[str, ...]) -> dict[str, str]:
    """From their names for a block's layers: query, key, value, then as `_BLOCK` goes on."""
    pairs = zip(_BLOCK, names, strict=True)
    return {f"encoder/layer_{{}}/{ours}": f"{prefix}.{theirs}" for ours, theirs in pairs}


BERT = Family(
    model_type="bert",
    class_name="Bert",
    prefix="bert.",
    encoder=EMBEDDINGS | blocks("encoder.layer.{}", tuple(n.replace("/", ".") for n in _BLOCK)),
    heads=(
        *task_heads(_POOLER),
        Head(
            "ForPreTraining",
            metadata.PRETRAINING,
            {**_POOLER, **MASKED_LM, "cls/seq_relationship/": "cls.seq_relationship"},
        ),
        Head("ForMaskedLM", metadata.PRETRAINING, _POOLER | MASKED_LM),
        Head("Model", metadata.EMBEDDING, _POOLER),
    ),
    keys={name: name for name in (*KEYS_OF_2018, "layer_norm_eps")},
)
