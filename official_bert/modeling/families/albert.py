"""ALBERT: narrow embeddings, and blocks that serve several layers."""

from official_bert.modeling.families.bert import BERT, EMBEDDINGS, blocks
from official_bert.modeling.families.family import POOLER, Family, Head, masked_lm, task_heads

_BLOCK = (
    *("attention.query", "attention.key", "attention.value", "attention.dense"),
    *("attention.LayerNorm", "ffn", "ffn_output", "full_layer_layer_norm"),
)
_POOLER = {POOLER: "albert.pooler"}
_SENTENCE_ORDER = {"cls/seq_relationship/": "sop_classifier.classifier"}
_MASKED_LM = masked_lm("predictions.dense", "predictions.LayerNorm", "predictions")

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
        Head("ForPreTraining", "pretraining", _POOLER | _MASKED_LM | _SENTENCE_ORDER),
        Head("ForMaskedLM", "pretraining", _POOLER | _MASKED_LM),
        Head("Model", "embedding", _POOLER),
    ),
    keys={name: name for name in (*BERT.keys, "embedding_size", "num_hidden_groups")},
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
    classifier_dropout_key="classifier_dropout_prob",
    required={"inner_group_num": 1},
)
