"""BERT on TensorFlow 2 and Keras 3. Importing this package does not import TensorFlow."""

from official_bert.api import audit, evaluate, load, predict, select_to_label, train
from official_bert.errors import BertError

__version__ = "0.1.0"
__all__ = ["BertError", "audit", "evaluate", "load", "predict", "select_to_label", "train"]
