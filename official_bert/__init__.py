"""BERT on TensorFlow 2 and Keras 3. Importing this package does not import TensorFlow."""

from official_bert.api import audit, evaluate, load, predict, select_to_label, train
from official_bert.errors import BertError
from official_bert.search import build_index, open_index

__version__ = "0.1.0"
__all__ = [
    "BertError",
    "audit",
    "build_index",
    "evaluate",
    "load",
    "open_index",
    "predict",
    "select_to_label",
    "train",
]
