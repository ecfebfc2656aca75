"""Text to WordPiece ids, exactly as the 2018 release cuts it. Needs no TensorFlow."""

from official_bert.tokenization.wordpiece import FullTokenizer

__all__ = ["FullTokenizer"]
