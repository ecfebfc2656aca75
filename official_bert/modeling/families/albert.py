"""ALBERT: narrow embeddings, and blocks that serve several layers."""

from official_bert.checkpoints import metadata
from official_bert.modeling.families.bert import BERT, EMBEDDINGS, blocks
from official_bert.modeling.families.family import (
    MASKED_LM_BIAS,
    MASKED_LM_DENSE,
    MASKED_LM_NORM,
    POOLER,
    Family,
    Head,
    task_heads,
)

_BLOCK = (
    *("attention.query", "attention.key", "attention.value", "attention.dense"),
    *("attention.LayerNorm", "ffn", "ffn_output", "full_layer_layer_norm"),
)
_POOLER = {POOLER: "albert.pooler"}
_MASKED_LM = {
    MASKED_LM_DENSE: "predictions.dense",
    MASKED_LM_NORM: "predictions.LayerNorm",
    MASKED_LM_BIAS: "predictions",
}

ALBERT = Family(
    model_type="albert",
    class_name="Albert",
    prefix="albert.",
    encoder={
        **EMBEDDINGS,
        "encoder/embedding_projection": "encoder.embedding_hidden_mapping_in",
        **blocks("encoder.albert_layer_groups.{}.albert_layers.0", _BLOCK),
    },
    heads=(
        *task_heads(_POOLER),
        Head(
            "ForPreTraining",
            metadata.PRETRAINING,
            {**_POOLER, **_MASKED_LM, "cls/seq_relationship/": "sop_classifier.classifier"},
        ),
        Head("ForMaskedLM", metadata.PRETRAINING, _POOLER | _MASKED_LM),
        Head("Model", metadata.EMBEDDING, _POOLER),
    ),
    keys={
        **BERT.keys,
        "embedding_size": "embedding_size",
        "num_hidden_groups": "num_hidden_groups",
    },
    defaults={
        "embedding_size": 128,
        "num_hidden_groups": 1,
        "hidden_size": 4096,
        "num_attention_heads": 64,
        "intermediate_size": 16384,
        "hidden_act": "gelu_new",
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    },
    required={"inner_group_num": 1},
)
