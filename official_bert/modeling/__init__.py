"""BERT and its relatives in Keras 3."""

from official_bert.modeling import families  # noqa: F401  (registers their classes with Keras)
from official_bert.modeling.bert import BertModel
from official_bert.modeling.config import BertConfig

__all__ = ["BertConfig", "BertModel"]
