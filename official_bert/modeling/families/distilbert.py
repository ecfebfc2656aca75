"""DistilBERT: BERT without segments, under other names."""

from official_bert.modeling.families.bert import EMBEDDINGS, blocks
from official_bert.modeling.families.family import POOLER, Family, Head, masked_lm, task_heads

_BLOCK = (
    *("attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin"),
    *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
)
_MASKED_LM = masked_lm("vocab_transform", "vocab_layer_norm", "vocab_projector")

DISTILBERT = Family(
    model_type="distilbert",
    class_name="DistilBert",
    prefix="distilbert.",
    encoder=EMBEDDINGS | blocks("transformer.layer.{}", _BLOCK),
    heads=(
        *task_heads({POOLER: "pre_classifier"}),
        Head("ForMaskedLM", "pretraining", _MASKED_LM),
        Head("Model", "embedding", {}),
    ),
    keys={
        "vocab_size": "vocab_size",
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "max_position_embeddings": "max_position_embeddings",
        "initializer_range": "initializer_range",
    },
    defaults={"n_layers": 6},
    classifier_dropout_key=None,
    to_fields=lambda theirs: {"type_vocab_size": 0, "pooled_act": "relu"},
)
