"""ELECTRA. Its discriminator is ForPreTraining, and its generator ForMaskedLM."""

from typing import Any

from official_bert.modeling.families.bert import BERT
from official_bert.modeling.families.family import POOLER, Family, Head, masked_lm, task_heads

GENERATOR = masked_lm(
    "generator_predictions.dense", "generator_predictions.LayerNorm", "generator_lm_head"
)
_DISCRIMINATOR = {
    "cls/replaced_tokens/dense": "discriminator_predictions.dense",
    "cls/replaced_tokens/": "discriminator_predictions.dense_prediction",
}
_CHOICE_POOLER = {POOLER: "sequence_summary.summary"}


def _fields(theirs: dict[str, Any]) -> dict[str, Any]:
    projected = theirs["embedding_size"] != theirs["hidden_size"]
    return {"embedding_size": theirs["embedding_size"] if projected else None, "pooled_act": "gelu"}


ELECTRA = Family(
    model_type="electra",
    class_name="Electra",
    prefix="electra.",
    encoder={**BERT.encoder, "encoder/embedding_projection": "embeddings_project"},
    heads=(
        *task_heads({POOLER: "classifier.dense"}, "classifier.out_proj", _CHOICE_POOLER),
        Head("ForMaskedLM", "pretraining", GENERATOR),
        Head("ForPreTraining", "embedding", _DISCRIMINATOR),
        Head("Model", "embedding", {}),
    ),
    keys=BERT.keys,
    defaults={
        "embedding_size": 128,
        "hidden_size": 256,
        "num_attention_heads": 4,
        "intermediate_size": 1024,
    },
    required={
        "hidden_act": "gelu",  # its heads ignore the key
        "summary_type": "first",
        "summary_use_proj": True,
        "summary_activation": "gelu",
    },
    to_fields=_fields,
    to_keys=lambda config: {"embedding_size": config.word_size},
)
