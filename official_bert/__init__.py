"""BERT on TensorFlow 2 and Keras 3. Importing this package does not import TensorFlow."""

from official_bert.api import evaluate, load, predict, train
from official_bert.errors import BertError

__version__ = "0.1.0"
__all__ = ["BertError", "evaluate", "load", "predict", "train"]
