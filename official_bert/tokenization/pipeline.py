"""A vocabulary that comes with its own tokenization rules: the content of a `tokenizer.json`."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from official_bert.errors import BertError
from official_bert.tokenization.vocabulary import SPECIAL_TOKENS, Vocabulary

MOSES = {"type": "Moses"}  # a pre-tokenizer of our own


@dataclasses.dataclass(frozen=True)
class Pipeline(Vocabulary):
    """What `vocab.txt` cannot describe. `tokens` has the added tokens too."""

    definition: str = dataclasses.field(default="{}", repr=False)  # JSON, for `tokenizers`
    # The token that has each role. A role has the name of BERT's token for it, such as [CLS].
    roles: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)
    lower_case: bool = False
    is_wordpiece: bool = False
    is_moses: bool = False  # XLM's, which only `moses.py` can run

    @classmethod
    def of(cls, definition: Mapping[str, Any], roles: Mapping[str, str], path: str) -> "Pipeline":
        by_id = dict(enumerate(model_tokens(definition["model"])))
        by_id |= {token["id"]: token["content"] for token in definition["added_tokens"]}
        normalizer = json.dumps(definition["normalizer"])
        return cls(
            tokens=tuple(by_id.get(index, "") for index in range(max(by_id) + 1)),
            path=path,
            definition=json.dumps(definition, ensure_ascii=False, sort_keys=True),
            roles=dict(roles),
            lower_case='"Lowercase"' in normalizer or '"lowercase": true' in normalizer,
            is_wordpiece=definition["model"]["type"] == "WordPiece",
            is_moses=definition["pre_tokenizer"] == MOSES,
        )

    def spelling(self, role: str) -> str:
        return self.roles.get(role, role)

    def special_id(self, token: str) -> int:
        if self.spelling(token) not in self.ids:
            raise BertError(
                f"{self.path} has no token in the role of {token}. Name one in the "
                f"tokenizer_config.json beside it, as {token.strip('[]').lower()}_token."
            )
        return self.ids[self.spelling(token)]

    def looks_uncased(self) -> bool:
        return self.lower_case

    def with_casing(self, lower_case: bool) -> "Pipeline":
        if lower_case == self.lower_case:
            return self
        definition = json.loads(self.definition)
        if "lowercase" not in (definition["normalizer"] or {}):
            raise BertError(f"{self.path} fixes the model's casing. Drop --do_lower_case.")
        definition["normalizer"]["lowercase"] = lower_case
        return Pipeline.of(definition, self.roles, self.path)

    def with_prefix_space(self) -> "Pipeline":
        """Byte-level BPE then encodes a text's first word like any other. Other kinds always do."""
        definition = json.loads(self.definition)
        step = definition["pre_tokenizer"] or {}
        for each in step.get("pretokenizers", [step]):
            if each.get("type") == "ByteLevel":
                each["add_prefix_space"] = True
        return Pipeline.of(definition, self.roles, self.path)


def model_tokens(model: Mapping[str, Any]) -> list[str]:
    """By id, without added tokens. An id that no piece has gets an empty string."""
    pieces = model["vocab"]
    if isinstance(pieces, list):
        return [piece for piece, _ in pieces]
    by_id = {index: piece for piece, index in pieces.items()}
    if not 0 <= min(by_id) <= max(by_id) < 2 * len(by_id):
        raise ValueError("its ids do not count up from 0")
    return [by_id.get(index, "") for index in range(max(by_id) + 1)]


def is_matched_in_text(
    token: Mapping[str, Any], roles: Mapping[str, str], model: Mapping[str, Any]
) -> bool:
    """Whether an added token is found in texts, and gets its own id there.

    A family's own special tokens are not. Markers that a model's authors added, such as [E1], are.
    """
    if token["content"] in roles.values():
        return False
    return (
        not token["special"] or model["type"] == "WordPiece" or token["id"] >= len(model["vocab"])
    )


def additions_to_2018(definition: Mapping[str, Any], roles: Mapping[str, str]) -> list[str] | None:
    """The added tokens that it finds in texts. None if it differs from 2018 in more than those."""
    model, normalizer = definition["model"], definition["normalizer"] or {}
    has_rules_of_2018 = (
        model["type"] == "WordPiece"
        and definition["pre_tokenizer"] == {"type": "BertPreTokenizer"}
        and normalizer.get("type") == "BertNormalizer"
        and normalizer["clean_text"]
        and normalizer["handle_chinese_chars"]
        and normalizer.get("strip_accents") in (None, normalizer["lowercase"])
        and all(roles.get(role, role) == role for role in SPECIAL_TOKENS)
    )
    matched = (t for t in definition["added_tokens"] if is_matched_in_text(t, roles, model))
    return [token["content"] for token in matched] if has_rules_of_2018 else None
