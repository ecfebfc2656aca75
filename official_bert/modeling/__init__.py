"""BERT in Keras 3."""

from official_bert.modeling.bert import BertModel
from official_bert.modeling.config import BertConfig

__all__ = ["BertConfig", "BertModel"]
