"""The 2018 tokenizer that stands in for a model's own, where only that one will do."""

import json
from typing import NamedTuple

from official_bert.tokenization.base import Tokenizer
from official_bert.tokenization.pipeline import Pipeline, has_rules_of_2018, matched_tokens
from official_bert.tokenization.vocabulary import Vocabulary
from official_bert.tokenization.wordpiece import FullTokenizer


class PlainWordPiece(NamedTuple):
    tokenizer: FullTokenizer
    added_tokens: list[str]  # it gives other ids than the model's own for a text with one of these


def plain_wordpiece(tokenizer: Tokenizer) -> PlainWordPiece | None:
    """None if the tokenizer differs from the 2018 one in more than added tokens."""
    if isinstance(tokenizer, FullTokenizer):
        return PlainWordPiece(tokenizer, [])
    pipeline = tokenizer.vocabulary
    if not isinstance(pipeline, Pipeline) or not pipeline.is_wordpiece:
        return None
    if not has_rules_of_2018(definition := json.loads(pipeline.definition), pipeline.roles):
        return None
    plain = FullTokenizer(Vocabulary(pipeline.tokens, pipeline.path), pipeline.lower_case)
    plain.pair = tokenizer.pair
    return PlainWordPiece(plain, matched_tokens(definition, pipeline.roles))
