"""BERT and its relatives in Keras 3."""

# Importing these two makes their configs known to BertConfig.from_dict and BertModel.
from official_bert.modeling.bert import BertModel
from official_bert.modeling.config import BertConfig
from official_bert.modeling.families import deberta, modernbert  # noqa: F401

__all__ = ["BertConfig", "BertModel"]
