"""ELECTRA. Its discriminator is ForPreTraining, and its generator ForMaskedLM."""

from official_bert.checkpoints import metadata
from official_bert.modeling.families.bert import BERT
from official_bert.modeling.families.family import (
    MASKED_LM_BIAS,
    MASKED_LM_DENSE,
    MASKED_LM_NORM,
    POOLER,
    Family,
    Head,
    Json,
    task_heads,
)

_GENERATOR = {
    MASKED_LM_DENSE: "generator_predictions.dense",
    MASKED_LM_NORM: "generator_predictions.LayerNorm",
    MASKED_LM_BIAS: "generator_lm_head",
}
_DISCRIMINATOR = {
    "cls/replaced_tokens/dense": "discriminator_predictions.dense",
    "cls/replaced_tokens/": "discriminator_predictions.dense_prediction",
}


def _fields(theirs: Json) -> Json:
    projected = theirs["embedding_size"] != theirs["hidden_size"]
    return {"embedding_size": theirs["embedding_size"] if projected else None, "pooled_act": "gelu"}


ELECTRA = Family(
    model_type="electra",
    class_name="Electra",
    prefix="electra.",
    encoder={**BERT.encoder, "encoder/embedding_projection": "embeddings_project"},
    heads=(
        *task_heads(
            {POOLER: "classifier.dense"},
            "classifier.out_proj",
            choice_pooler={POOLER: "sequence_summary.summary"},
        ),
        Head("ForMaskedLM", metadata.PRETRAINING, _GENERATOR),
        Head("ForPreTraining", metadata.EMBEDDING, _DISCRIMINATOR),
        Head("Model", metadata.EMBEDDING, {}),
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
