"""Text to ids: the 2018 WordPiece, and other families' tokenizers. Needs no TensorFlow."""

from official_bert.tokenization import names_of_2018, words
from official_bert.tokenization.base import Tokenizer
from official_bert.tokenization.names_of_2018 import (
    BasicTokenizer,
    WordpieceTokenizer,
    convert_by_vocab,
    convert_ids_to_tokens,
    convert_to_unicode,
    convert_tokens_to_ids,
    load_vocab,
    printable_text,
    validate_case_matches_checkpoint,
    whitespace_tokenize,
)
from official_bert.tokenization.wordpiece import FullTokenizer

__all__ = [
    "BasicTokenizer",
    "FullTokenizer",
    "Tokenizer",
    "WordpieceTokenizer",
    "convert_by_vocab",
    "convert_ids_to_tokens",
    "convert_to_unicode",
    "convert_tokens_to_ids",
    "load_vocab",
    "printable_text",
    "validate_case_matches_checkpoint",
    "whitespace_tokenize",
]

# Private in 2018 too, but much code calls them.
_is_whitespace, _is_control = names_of_2018.is_whitespace, names_of_2018.is_control
_is_punctuation = words.is_punctuation
