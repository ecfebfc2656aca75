"""The special and added tokens of a Hugging Face folder, which four of its files may list."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from official_bert.io import text_files
from official_bert.tokenization.pipeline import model_tokens
from official_bert.tokenization.tokenizer_classes import Part, Settings

log = logging.getLogger(__name__)

# Each role, by the key that names its token in tokenizer_config.json.
ROLE_KEYS = {
    f"{name}_token": f"[{name.upper()}]"
    for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
}


def _entry(token: str | Mapping[str, Any], special: bool) -> Part:
    """Files give a token as a string, or as an object with some of its switches."""
    given: Mapping[str, Any] = {"content": token} if isinstance(token, str) else token
    special = given.get("special", special)
    switches = {"single_word": False, "lstrip": False, "rstrip": False}
    switches |= {"normalized": not special, "special": special}
    if not isinstance(given["content"], str):
        raise TypeError(f"the token {given['content']!r} is not a string")
    return {"content": given["content"], **{k: bool(given.get(k, v)) for k, v in switches.items()}}


def named_roles(settings: Settings) -> dict[str, str]:
    named = ((role, settings.get(key)) for key, role in ROLE_KEYS.items())
    return {role: _entry(token, True)["content"] for role, token in named if token}


def listed_tokens(
    folder: str, settings: Settings, in_tokenizer_json: Iterable[Part], roles: Mapping[str, str]
) -> list[Part]:
    """In the order in which those that the model lacks get their ids."""
    numbered = {token["id"]: _entry(token, False) for token in in_tokenizer_json}
    if decoder := settings.get("added_tokens_decoder"):
        numbered |= {int(index): _entry(token, False) for index, token in decoder.items()}
    else:
        plain = text_files.read_optional_json(folder, "added_tokens.json")
        numbered = {index: _entry(token, False) for token, index in plain.items()} | numbered
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    special = [roles[role] for role in ROLE_KEYS.values() if role in roles]
    special += extra.values() if isinstance(extra, dict) else extra
    return [numbered[index] for index in sorted(numbered)] + [_entry(t, True) for t in special]


def with_ids(tokens: Iterable[Part], model: Part, vocab_size: int | None, path: str) -> list[Part]:
    """Numbers them as the library does. Those for which the model has no row are left out."""
    ids = {token: index for index, token in enumerate(model_tokens(model))}
    free, kept, lost = len(model["vocab"]), {}, set()
    for token in tokens:
        if not (content := token["content"]) or content in kept:
            continue
        if content in ids:
            kept[content] = {"id": ids[content], **token}
        elif vocab_size is None or free < vocab_size:
            kept[content], free = {"id": free, **token}, free + 1
        elif not token["special"]:
            lost.add(content)
    if lost:
        log.warning(
            f"{path}: the model's vocab_size has no room for {len(lost):,} added tokens. "
            "They are cut like ordinary text."
        )
    return sorted(kept.values(), key=lambda token: token["id"])
