"""RoBERTa, and the models that differ from it only in their text and tokenizer."""

import dataclasses
from typing import Any

from official_bert.modeling.families.bert import BERT
from official_bert.modeling.families.family import POOLER, Family, Head, masked_lm, task_heads

_MASKED_LM = masked_lm("lm_head.dense", "lm_head.layer_norm", "lm_head")


def roberta_heads(prefix: str) -> tuple[Head, ...]:
    pooler = {POOLER: f"{prefix}pooler.dense"}
    return (
        *task_heads({POOLER: "classifier.dense"}, "classifier.out_proj", choice_pooler=pooler),
        Head("ForMaskedLM", "pretraining", _MASKED_LM),
        Head("Model", "embedding", pooler),
    )


def _positions(theirs: dict[str, Any]) -> dict[str, Any]:
    """Positions count from the id after padding's, and their limit includes the unused rows."""
    offset = theirs["pad_token_id"] + 1
    usable = theirs["max_position_embeddings"] - offset
    return {"position_offset": offset, "max_position_embeddings": usable}


ROBERTA = Family(
    model_type="roberta",
    class_name="Roberta",
    prefix="roberta.",
    encoder=BERT.encoder,
    heads=roberta_heads("roberta."),
    keys=BERT.keys,
    defaults={"pad_token_id": 1},
    required={"hidden_act": "gelu"},  # its masked-LM head ignores the key
    to_fields=_positions,
    to_keys=lambda config: {
        "pad_token_id": config.position_offset - 1,
        "max_position_embeddings": config.position_rows,
    },
)
XLM_ROBERTA = dataclasses.replace(ROBERTA, model_type="xlm-roberta", class_name="XLMRoberta")
CAMEMBERT = dataclasses.replace(ROBERTA, model_type="camembert", class_name="Camembert")
